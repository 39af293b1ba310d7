"""What a chat platform must do, and what it is given to do it with."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import ClassVar, TypeAlias

from msgspec import Struct

from instar_adapters.anyio import Driver
from instar_proto import flow
from instar_proto.errors import FeatureOff, InstarError, NotFound, UsageError
from instar_proto.inbox import Arrived, Inbox, Named, StyledText, TopicNames, Update, chat_of
from instar_proto.internal.conversation import is_forgotten
from instar_proto.message import check_topic
from instar_proto.topics import Topic
from instar_proto.topics.events import Titled

logger = logging.getLogger("instar.chat")

NOT_SHOWN = "content not shown"

_PRESS_SECONDS = 10
_BOUNDARIES = ("\n\n", "\n", " ")


class ChatError(InstarError):
    """A platform refused a call or could not be reached. No retry cures a `permanent` one."""

    def __init__(self, message: str, *, permanent: bool = False, fix: str | None = None) -> None:
        super().__init__(message)
        self.fix = fix
        self.permanent = permanent


class Forged(InstarError):
    """Raised for a webhook request that does not prove that the platform sent it just now."""


class Button(Struct, frozen=True):
    """A button under a message. Its `data` comes back in a `Press`."""

    label: str
    data: str

    def __repr__(self) -> str:
        return f"Button({self.label!r}, ...)"


class Press(Struct, frozen=True):
    """A press of a `Button`. Anyone who sees one can press it, and a client can send any `data`."""

    topic: str
    message_id: str
    sender: str
    data: str

    def __repr__(self) -> str:
        return f"Press({self.topic!r}, {self.message_id!r}, {self.sender!r}, ...)"


PressHandler: TypeAlias = Callable[[Press], Awaitable[str | None]]


class Intake:
    """Where a platform puts what it hears."""

    def __init__(self, driver: Driver, press_handlers: Mapping[str, PressHandler]) -> None:
        self._driver = driver
        self._press_handlers = press_handlers

    async def put(self, update: Update) -> None:
        """Store an update. Confirm it to the platform only once this has returned."""
        topic = check_topic(update.topic)
        if await self._driver.run(is_forgotten(topic, update.message_id)):
            return
        if await self._driver.run(flow.send(Inbox, topic, Arrived(update))) == "full":
            logger.warning("the inbox of %s is full, so an update was skipped", topic)

    async def name(self, topic: str, name: str, *, current: bool = True) -> None:
        """Note a topic's name. One that is not `current` replaces no other."""
        named = Named(check_topic(topic), name, current)
        await self._driver.run(flow.send(TopicNames, chat_of(topic), named))
        with suppress(FeatureOff):
            self._driver.assembly.require_on("topics")
            await self._driver.run(flow.send(Topic, topic, Titled(name, current)))

    async def press(self, press: Press) -> str | None:
        """Pass a press to its handler, and give the text to show to whoever pressed.

        A press may hold a secret, so it is never stored.
        """
        prefixes = [prefix for prefix in self._press_handlers if press.data.startswith(prefix)]
        if not prefixes:
            return "This button is no longer active."
        try:
            with self._driver.clock.move_on_after(_PRESS_SECONDS):
                return await self._press_handlers[max(prefixes, key=len)](press)
        except Exception as error:
            self._driver.report("a button's handler", error)
        return "Something went wrong, so that may not have worked."


class Platform(ABC):
    """The base class for a chat platform.

    Set `name`, write `send`, and hear updates in `listen` or in `webhook`.

    Its topics are `name:chat` or `name:chat:thread`. A failed call raises `ChatError`.
    """

    name: ClassVar[str]
    max_length: ClassVar[int] = 4000
    """The longest message, in UTF-16 units."""
    operator_topic: str | None = None
    """Where notices that have no topic go."""

    @abstractmethod
    async def send(self, topic: str, text: str, buttons: Sequence[Button] = ()) -> str:
        """Send one message as plain text, and give its id."""

    async def listen(self, intake: Intake) -> None:  # noqa: B027
        """Fetch updates until cancelled. It runs in one process, and again if it raises."""

    async def webhook(self, headers: Mapping[str, str], body: bytes, intake: Intake) -> str:
        """Take a request, whose header names are in lower case, and give the response's text.

        Raise `Forged` unless it is authentic, and `UsageError` if it is malformed.
        """
        raise NotFound(f"{self.name} has no webhook")

    async def remove_buttons(self, topic: str, message_id: str) -> None:
        raise UsageError(f"{self.name} has no buttons")

    async def create_topic(self, chat: str, name: str) -> str:
        """Start a named thread in the chat with this topic id, and give the thread's."""
        raise UsageError(f"{self.name} cannot create topics")

    async def check(self) -> str:
        """Try the credentials, for `instar-proto doctor`, and say whose they are."""
        return "added by the host"


class StyledPlatform(Platform):
    """A built-in platform, which can show a model's Markdown in its own formatting."""

    @abstractmethod
    async def send(
        self, topic: str, text: str, buttons: Sequence[Button] = (), runs: Sequence[StyledText] = ()
    ) -> str:
        """Send a message. `runs` are the same text with its styles, if it has any."""


def split(text: str, limit: int) -> list[str]:
    """Cut text into parts of at most `limit` UTF-16 units, at the widest gap near each end."""
    parts, start = [], 0
    while start < len(text):
        units = text[start : start + limit].encode("utf-16-le")[: 2 * limit]
        part = units.decode("utf-16-le", errors="ignore")  # Drops half of a surrogate pair.
        if start + len(part) < len(text):
            for boundary in _BOUNDARIES:
                if (cut := part.rfind(boundary, len(part) // 2)) >= 0:
                    part = part[: cut + len(boundary)]
                    break
        start += len(part)
        if part.strip():
            parts.append(part)
    return parts
