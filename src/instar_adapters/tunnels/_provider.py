"""The interfaces that a host may implement: a tunnel's provider, and the way to its owner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from instar_adapters.chat._platform import Button
from instar_proto.internal.tunnel import BUTTONS, callback_data
from instar_proto.tunnel.settings import TunnelSettings
from instar_proto.tunnel.tasks import PendingConsent


class Provider(ABC):
    """A service that gives a local port a public URL."""

    name: str
    tier: Literal[1, 2] = 2
    """Tier 1 is used without asking. Tier 2 is a relay, and needs the owner's consent each time."""
    has_new_names = False
    """Whether each URL's host name is new to DNS, so that a probe must wait for it."""

    @abstractmethod
    async def run(self, port: int, ready: Callable[[str], None]) -> None:
        """Carry traffic to `127.0.0.1:port`, and call `ready` with the public URL once it can.

        It is cancelled to close the tunnel, and must leave nothing open. To return or raise means
        that the tunnel failed or died; `TaskFailed(reason)` says why.
        """


class _Chats(Protocol):
    """The part of `instar.chats` that a messenger needs."""

    async def send(self, topic: str, text: str, *, buttons: Sequence[Button] = ()) -> str: ...
    async def remove_buttons(self, topic: str, message_id: str) -> None: ...


class Messenger:
    """How the tunnel reaches its owner and the group.

    Subclass it for your own UI. As it is, it reaches nobody, and the command line answers.
    """

    async def ask(self, consent: PendingConsent) -> str | None:
        """Show `consent.text` to the owner alone. Give the message's id; raise if it was lost."""
        return None

    async def withdraw(self, message_id: str, text: str) -> None:
        """Close the request for consent in this message. `text` says how it ended."""

    async def tell_owner(self, text: str) -> None:
        """Send the owner a text, which may hold the link and the PIN."""

    async def tell_group(self, text: str) -> None:
        """Send the group a text, which holds no secret."""


def is_telegram_user(owner: str | None) -> bool:
    """Whether an id is a person's. A group's is negative, and must never get a link or a PIN."""
    return owner is not None and owner.isascii() and owner.isdigit()


class TelegramMessenger(Messenger):
    """The default messenger, where Telegram is in use."""

    def __init__(self, chats: _Chats, settings: TunnelSettings) -> None:
        self._chats = chats
        self._owner = f"telegram:{settings.owner_id}" if is_telegram_user(settings.owner_id) else ""
        self._group = "" if settings.group is None else f"telegram:{settings.group}"

    async def ask(self, consent: PendingConsent) -> str | None:
        if not self._owner:
            return None
        buttons = [
            Button(label, callback_data(action, consent.nonce)) for action, label in BUTTONS.items()
        ]
        return await self._chats.send(self._owner, consent.text, buttons=buttons)

    async def withdraw(self, message_id: str, text: str) -> None:
        if self._owner and message_id:
            await self._chats.remove_buttons(self._owner, message_id)
            await self._chats.send(self._owner, text)

    async def tell_owner(self, text: str) -> None:
        if self._owner:
            await self._chats.send(self._owner, text)

    async def tell_group(self, text: str) -> None:
        if self._group:
            await self._chats.send(self._group, text)
