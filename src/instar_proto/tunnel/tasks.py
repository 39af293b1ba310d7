"""The tunnel's I/O. No task here is durable, so no nonce, URL or PIN is ever stored."""

from typing import Literal

from msgspec import Struct

from instar_proto.machine import Task
from instar_proto.tunnel import _wording as wording
from instar_proto.tunnel._stored_fields import Stored
from instar_proto.tunnel._wording import Ending, GroupNews

UNRESOLVED = "unresolved"


class PendingConsent(Struct, frozen=True):
    """An open question to the owner. Whoever has its `nonce` can answer it."""

    episode_id: str
    provider: str
    nonce: str
    issued_at: float
    expires_at: float
    text: str
    """What the owner must be shown before they answer."""

    def __repr__(self) -> str:
        return f"PendingConsent(episode_id={self.episode_id!r}, provider={self.provider!r})"


class OpenTunnel(Task[str], frozen=True):
    """Gives the public URL. The task's id names the attempt until a `CloseTunnel` ends it."""

    provider: str
    is_relay: bool

    def time_limit(self) -> float:
        return 20 if self.is_relay else 30


class CloseTunnel(Task, frozen=True):
    """Ends only when the attempt's tunnel is closed and can no longer open."""

    attempt: str


class Probe(Task, frozen=True):
    """One request for the health path under `url`. It fails on anything but 2xx.

    Its reason is `UNRESOLVED` if the host's name could not be looked up.
    """

    url: str

    def time_limit(self) -> float:
        return 8


class Load(Task[Stored], frozen=True):
    """Read the lasting fields."""

    name: str


class Save(Task, frozen=True):
    """Store the lasting fields.

    It has no time limit: after a timeout, nobody would know what is stored.
    """

    name: str
    stored: Stored


class Rotate(Task, frozen=True):
    """Replace the token and the PIN, and store them."""

    def time_limit(self) -> float:
        return 30


class Tell(Task[str | None], frozen=True):
    """The base of the tasks that send people a message."""

    def time_limit(self) -> float:
        return 30


class SendPrompt(Tell, frozen=True):
    """Ask the owner, privately. Gives the message's id."""

    consent: PendingConsent


class ClosePrompt(Tell, frozen=True):
    """Take the buttons off a prompt."""

    message_id: str
    ending: Ending

    @property
    def text(self) -> str:
        return wording.ENDINGS[self.ending]


class TellOwner(Tell, frozen=True):
    """Tell the owner a link, or of a rotation. The host adds the PIN, which the core never sees."""

    kind: Literal["link", "relay-link", "rotated"]
    url: str | None = None

    def text(self, pin: str | None) -> str:
        news = wording.OWNER_NEWS[self.kind].format(url=self.url)
        return news if pin is None else f"{news}\nPIN: {pin}"


class TellGroup(Tell, frozen=True):
    """Tell the group of an outage or its end, with no link or PIN."""

    kind: GroupNews

    @property
    def text(self) -> str:
        return wording.GROUP_NEWS[self.kind]
