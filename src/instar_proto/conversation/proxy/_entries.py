"""A request to a model, free of any one API's shape."""

from hashlib import blake2b
from typing import Literal

from msgspec import Struct

from instar_proto.message import Author


class Call(Struct, frozen=True):
    """A tool call. `arguments` is what the model wrote, which may be no JSON object."""

    id: str
    name: str
    arguments: object


class Entry(Struct, frozen=True):
    """One message of a history, or a model's reply."""

    role: Literal["user", "agent", "other"]
    texts: tuple[str, ...] = ()
    """Its text parts, in order."""
    calls: tuple[Call, ...] = ()
    results: tuple[str, ...] = ()
    """What tools returned."""
    asides: str = ""
    """Of a reply that `is_reviewed`, any other words that would reach the client with it."""
    result_ids: tuple[str, ...] = ()
    """For each result, the id of its call."""

    @property
    def text(self) -> str:
        return "".join(self.texts).strip()


class Request(Struct, frozen=True):
    """A history, and who sends it. `author` is of the new messages in the user's role."""

    topic: str
    entries: tuple[Entry, ...]
    sender: str | None = None
    scopes: tuple[str, ...] = ()
    channel: str | None = None
    author: Author = "user"
    streams: bool = False
    offers_tools: bool = False
    descriptions: dict[str, str] = {}
    """Of the tools that it offers, by name."""
    time_zone: str | None = None

    @property
    def last(self) -> int:
        """The entry that the model answers. One of the agent's after it only starts the answer."""
        places = reversed(range(len(self.entries)))
        return next((place for place in places if self.entries[place].role != "agent"), -1)


def digest(*texts: str) -> str:
    return blake2b("\0".join(texts).encode(errors="replace"), digest_size=12).hexdigest()


def reply_digest(reply: Entry) -> str:
    """Clients keep a call's id, though they may respell its arguments or drop the text with it."""
    return digest(*(call.id + call.name for call in reply.calls) if reply.calls else [reply.text])
