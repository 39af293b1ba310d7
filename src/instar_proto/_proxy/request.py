"""A request to a model, free of any one API's shape."""

from hashlib import blake2b
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.injected import Purpose, is_side_prompt, staged, typed_parts
from instar_proto.message import Author


class Call(Struct, frozen=True):
    """A tool call. `arguments` is what the model wrote, which may be no JSON object."""

    id: str
    name: str
    arguments: object
    kind: str = ""
    """Its type in the API, where there are several."""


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
    id: str = ""
    """Of a reply, the upstream's name for it."""
    signature: str = ""
    """Of a reply, that of its thinking, which binds it to all that came before."""
    takes_no_text: bool = False
    """The API lets nothing follow its results, as one of the provider's own tools is waiting."""
    is_partial: bool = False
    """Of a reply, that it is still being written."""

    @property
    def text(self) -> str:
        return "".join(self.texts).strip()


class Link(Struct, frozen=True, omit_defaults=True):
    """Where a reply left off, for a request that names it and sends only what has come since.

    The client knows the reply as `id`. The upstream knows the same point by `upstream_id`, which
    differs after a redraft or a line of ours, and is None if it has been told nothing yet.
    """

    id: str
    upstream_id: str | None
    message_id: str | None = None
    """The message that the reply answers."""
    calls: dict[str, str] = {}
    """The tool of each call that went out, by the call's id."""
    unrun: tuple[tuple[str, str], ...] = ()
    """The id and kind of each call that was stopped. The upstream awaits their results."""
    lost: tuple[tuple[str, str], ...] = ()
    """Likewise for calls whose results came in a request that was refused."""
    strays: tuple[str, ...] = ()
    """The ids of calls that went out from an earlier draft than the upstream's."""
    is_replaced: bool = False
    """The client got a line of ours in place of the upstream's reply."""
    stands_for: str | None = None
    """If `id` is an item that a later draft finished: the whole reply's id in the record."""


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
    purpose: Purpose = "turn"
    """What the request is for. A side request stores nothing, and gets no new note."""
    is_gated: bool = True
    """False for a side request whose structure shows it to be one. Anyone can type a mark."""
    is_structured: bool = False
    """Whether the answer must be JSON."""
    continues: Link | None = None
    """The reply that `entries` follow, if the upstream keeps the history up to it."""
    session: str = ""
    """Whatever sets the client's session apart from others on the topic."""

    @property
    def last(self) -> int:
        """The entry that the model answers. One of the agent's after it only starts the answer."""
        places = reversed(range(len(self.entries)))
        return next((place for place in places if self.entries[place].role != "agent"), -1)

    @property
    def since_reply(self) -> int:
        """The first entry that no reply has followed."""
        places = reversed(range(self.last))
        return next((place + 1 for place in places if self.entries[place].role == "agent"), 0)


def with_purpose(request: Request) -> Request:
    """The request, marked as a side request if its words show it to be one."""
    start = request.since_reply
    texts = [t for entry in request.entries[start:] if entry.role == "user" for t in entry.texts]
    is_side = is_side_prompt(
        texts, is_lone=not (start or request.offers_tools or request.continues)
    )
    return replace(request, purpose="side") if is_side else request


def as_typed(request: Request) -> Request:
    """The request with only what a person typed in the user's role. All parts keep their places."""
    entries = list(request.entries)
    made_up = staged([(e.role, e.texts[0] if e.texts else "") for e in entries[: request.last + 1]])
    for place, entry in enumerate(entries):
        if place in made_up:
            entries[place] = replace(entry, role="other", texts=("",) * len(entry.texts))
        elif entry.role == "user" and entry.texts:
            entries[place] = replace(entry, texts=typed_parts(entry.texts))
    return replace(request, entries=tuple(entries))


def digest(*texts: str) -> str:
    return blake2b("\0".join(texts).encode(errors="replace"), digest_size=12).hexdigest()


def reply_digest(reply: Entry) -> str:
    """Clients keep a call's id, though they may respell its arguments or drop the text with it."""
    return digest(*(call.id + call.name for call in reply.calls) if reply.calls else [reply.text])
