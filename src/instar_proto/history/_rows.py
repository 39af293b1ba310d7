"""The rows of the record. Their fields are part of the store format."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from instar_proto.history._passages import PASSAGES, SENDERS
from instar_proto.message import Author, Message, forwarder_of

Fate = Literal["taken", "degraded", "gone"]
"""`degraded` was never read by capture, and `gone` was deleted or forgotten."""

UNDER_WAY = "under-way"
"""The outcome of a `Drafted` that is what has gone out so far of a streamed answer."""


class Verdict(Struct, frozen=True, omit_defaults=True):
    """What the gates decided about a message. `reply` is our own wording, never its sender's."""

    deliver: bool = True
    reason: str | None = None
    reply: str | None = None
    is_evidence: bool = True
    is_overheard: bool = False
    """It is not for the agent to answer, and yet it is evidence."""
    is_stranger: bool = False
    is_judged: bool = False
    """False where no gate was on."""

    @property
    def is_kept(self) -> bool:
        """Whether it is part of the conversation."""
        return self.deliver or self.is_overheard


class Entry(Struct, frozen=True, omit_defaults=True):
    """One message, redacted. When its text goes the rest stays, so that it counts only once."""

    seq: int
    id: str
    author: Author = "user"
    text: str = ""
    at: float = 0
    """When it was written."""
    delay: float = 0
    """How much later it was stored."""
    sender: str | None = None
    name: str | None = None
    rank: int | None = None
    directed: bool = True
    verdict: Verdict = Verdict()
    fate: Fate = "taken"
    digest: str = ""
    """Of the text as it came, by which an edit that changes nothing is known."""
    person: str | None = None
    """The digest of its sender or, for the agent's, of whom it answered."""
    answers: int | None = None
    """For the agent's, the `seq` of the message that it answered."""
    replies_to: int | None = None
    """The `seq` of the earlier message that its sender picked to answer, if that is known."""
    scopes: tuple[str, ...] = ()
    time_zone: str | None = None
    """That of its sender or, for the agent's, of whom it answered. None is UTC."""
    is_unquotable: bool = False
    """It asked for something to be forgotten."""
    turn: int | None = None
    """How many messages users had written by then. None if it is not for capture to read."""
    is_followed: bool = False
    """Whether another area was given a task to read it."""
    channel: str | None = None
    """Kept only where there are rules, which may depend on it."""

    @property
    def kept_at(self) -> float:
        return self.at + self.delay

    @property
    def is_refused(self) -> bool:
        """Whether a gate kept its words from the agent. A forward is there to be asked about."""
        verdict = self.verdict
        is_turned_down = not verdict.deliver and bool(verdict.reply)
        return not verdict.is_kept or (is_turned_down and not forwarder_of(self.sender))

    @property
    def message(self) -> Message:
        """As models are shown it: whoever's words are no evidence counts as `system`."""
        author = self.author if self.verdict.is_evidence else "system"
        said = (self.id, author, self.text, self.sender, self.at, self.name, self.rank)
        return Message(*said, self.directed, time_zone=self.time_zone)


class Sender(Struct, frozen=True):
    """How the index finds someone who has written. Their id and name are only in the message."""

    seq: int
    codes: tuple[int, ...]

    @property
    def document(self) -> int:
        return (SENDERS - self.seq) * PASSAGES


class Drafted(Struct, frozen=True, omit_defaults=True):
    """A draft, and what each check said of it."""

    text: str
    """Empty for the one that was sent, which is a message."""
    outcome: str
    """The review gate's, or `no-gate`."""
    is_checked: bool = False
    """Whether it was checked against the items."""
    goes_against: tuple[str, ...] = ()
    """The ids of those that it went against."""
    feedback: str = ""


class Briefed(Struct, frozen=True, omit_defaults=True):
    """What was in a briefing, by reference. The empty name stands for the topic itself."""

    items: dict[str, tuple[int, ...]] = {}
    """By the scope that holds them, the `seq` of each."""
    messages: tuple[tuple[str, int], ...] = ()
    """The conversation and the `seq` of each that it quoted."""


class TurnRow(Struct, frozen=True, omit_defaults=True):
    """How the message with this `seq` was answered."""

    seq: int
    kept_at: float
    briefed: Briefed | None = None
    drafts: tuple[Drafted, ...] = ()


class Called(Struct, frozen=True, omit_defaults=True):
    """A tool call that has ended, with its result. Both are JSON: redacted, and cut if long."""

    tool: str
    arguments: str
    result: str
    message_id: str | None = None
    sender: str | None = None
    call_id: str | None = None
    """None for a tool that only reads."""
    has_failed: bool = False
    """If so, `result` is the class of its error."""
    report: str = ""
    """For one that a framework or a client ran, a digest by which it is known again."""
    seq: int = 0
    after: int = 0
    """The `seq` of the last message before it."""
    kept_at: float = 0


def decoded(kept: str) -> Any:
    """A call's arguments or result. The mark of one that was forgotten stays text."""
    try:
        return msgspec.json.decode(kept)
    except msgspec.DecodeError:
        return kept
