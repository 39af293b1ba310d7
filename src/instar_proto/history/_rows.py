"""The rows of the record, and the daily sums of its turns. Their fields are the store format."""

from operator import add, sub
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from instar_proto.history._passages import PASSAGES, SENDERS
from instar_proto.message import Author, Message, forwarder_of
from instar_proto.records import Records
from instar_proto.times import DAY

Fate = Literal["taken", "degraded", "gone"]
"""What became of a message: `degraded` was never read by capture, `gone` deleted or forgotten."""

NO_GATE = "no-gate"
UNDER_WAY = "under-way"
"""The outcome of a `Drafted` that is what has gone out so far of a streamed answer."""
ROUND = "round"
"""The outcome of a `Drafted` that holds the checks of a streamed draft that is not yet whole."""
WEEK = "week"
"""The tag of a topic that has had turns. Its value is the latest one's time, then its `Day`s."""
DAYS = 7
_encode = msgspec.json.Encoder().encode


class Verdict(Struct, frozen=True, omit_defaults=True):
    """What the gates decided about a message. `reply` is our own wording, never its sender's."""

    deliver: bool = True
    reason: str | None = None
    reply: str | None = None
    is_evidence: bool = True
    is_overheard: bool = False
    """Whether the message is evidence although it is not for the agent to answer."""
    is_stranger: bool = False
    is_judged: bool = False
    """False where no gate was on."""

    @property
    def is_kept(self) -> bool:
        """Whether the message is part of the conversation."""
        return self.deliver or self.is_overheard


DELIVERED = Verdict()
"""The default verdict. A stored row leaves its verdict out only if it is this very object."""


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
    verdict: Verdict = DELIVERED
    fate: Fate = "taken"
    digest: str = ""
    """The digest of the text as it came, by which an edit that changes nothing is known."""
    person: str | None = None
    """The digest of its sender or, for an agent's message, of whom it answered."""
    answers: int | None = None
    """For an agent's message, the `seq` of the message that it answered."""
    replies_to: int | None = None
    """The `seq` of the earlier message that its sender picked to answer, if that is known."""
    scopes: tuple[str, ...] = ()
    time_zone: str | None = None
    """The time zone of its `person`. None is UTC."""
    is_unquotable: bool = False
    """Whether it asked for something to be forgotten, and so must not be quoted."""
    turn: int | None = None
    """How many messages users had written by then. None if it is not for capture to read."""
    is_followed: bool = False
    """Whether another area was given a task to read it."""
    channel: str | None = None
    """Its channel, kept only where the organisation has rules, which may depend on it."""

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
        """The message as models are shown it. An author whose words are no evidence is `system`."""
        author = self.author if self.verdict.is_evidence else "system"
        said = (self.id, author, self.text, self.sender, self.at, self.name, self.rank)
        return Message(*said, self.directed, time_zone=self.time_zone)


class Sender(Struct, frozen=True):
    """A sender's entry in the search index. Their id and name are only in the message `seq`."""

    seq: int
    codes: tuple[int, ...]

    @property
    def document(self) -> int:
        return (SENDERS - self.seq) * PASSAGES


class Figures(Struct, frozen=True, array_like=True):
    """Counts of cost and of what the checks did: in a part of a turn, in a turn, or in many."""

    wait_ms: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    turns: int = 0
    sent_back: int = 0
    stopped: int = 0
    """Tool calls that a check stopped."""
    unchecked: int = 0
    """Answers and calls that went out without a whole check."""
    objected: int = 0
    """Answers that went out although a check objected."""
    unseen: int = 0
    """The `objected` answers that no operator has marked as seen."""

    def __add__(self, other: "Figures") -> "Figures":
        return Figures(*map(add, astuple(self), astuple(other)))

    def __sub__(self, other: "Figures") -> "Figures":
        return Figures(*map(sub, astuple(self), astuple(other)))

    @property
    def is_credit(self) -> bool:
        """Whether it adds to a sum, and takes nothing from it."""
        return bool(min(astuple(self)) >= 0)

    @property
    def cost(self) -> tuple[int, ...]:
        return self.wait_ms, self.model_calls, self.input_tokens, self.output_tokens

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Remark(Struct, frozen=True, array_like=True):
    """What one of the organisation's reviewers said."""

    reviewer: str
    verdict: str
    """`pass`, `warn`, `block` or `abstained`."""
    words: str = ""
    """Its finding, or why it abstained."""
    only_observes: bool = False


class Drafted(Struct, frozen=True, omit_defaults=True):
    """A draft, and what each check said of it. Items are named by their ids."""

    text: str = ""
    """Its text. Empty for the draft that was sent, which is stored as a message."""
    outcome: str = NO_GATE
    """The review gate's outcome, if there is a gate."""
    is_checked: bool = False
    """Whether it was checked against the items."""
    goes_against: tuple[str, ...] = ()
    unchecked: str = ""
    """Why it was not checked, unless there were no items."""
    relies_on: str | None = None
    """An item that is unconfirmed."""
    waived: tuple[str, ...] = ()
    """Items that it goes against, but that the message or a rule has lifted."""
    remarks: tuple[Remark, ...] = ()
    review_id: str | None = None
    is_sent_back: bool = False
    """Whether the checks asked for another."""
    cost: tuple[int, ...] = ()
    """The first four `Figures` of its checks."""
    is_part: bool = False
    """Whether it is the start of a streamed answer whose rest was stopped or broke off."""


class Checked(Struct, frozen=True, omit_defaults=True):
    """A tool call, and what the checks said of it."""

    tool: str
    outcome: str
    arguments: str = ""
    """Its arguments, redacted and cut."""
    goes_against: tuple[str, ...] = ()
    remarks: tuple[Remark, ...] = ()

    @property
    def is_stopped(self) -> bool:
        return not self.outcome.startswith("pass")


class Briefed(Struct, frozen=True, array_like=True):
    """What was in a briefing, by reference. The empty name stands for the topic itself."""

    items: dict[str, tuple[int, ...]] = {}
    """The `seq` of each item that was briefed, by the scope that holds it."""
    messages: tuple[tuple[str, int], ...] = ()
    """The conversation and the `seq` of each that it quoted."""
    places: str = ""
    """A letter for each item's section, in the order of `items`. The rest were settled."""
    omitted: int = 0
    """How many items there was no room for."""


class Reading(Struct, frozen=True, omit_defaults=True):
    """What capture made of a message, in numbers of signals."""

    taken: int = 0
    forwarded: int = 0
    """Signals passed on to its scope."""
    unquoted: int = 0
    """Signals dropped because their quotes are not in the message."""
    refused: int = 0
    """Signals dropped because they are malformed, name no item or may not change it."""
    is_offline: bool = False


class TurnRow(Struct, frozen=True, array_like=True):
    """How the message with this `seq` was read and answered."""

    seq: int
    kept_at: float
    figures: Figures = Figures()
    briefed: Briefed | None = None
    reading: Reading | None = None
    drafts: tuple[Drafted, ...] = ()
    answer: int | None = None
    """The `seq` of the agent's first message for it."""
    blocks: tuple[str, ...] = ()
    """The titles of the briefing's other blocks."""
    checks: tuple[Checked, ...] = ()
    """The turn's tool calls that did not simply pass."""
    is_seen: bool = False
    rounds: Drafted | None = None
    """The checks so far of a streamed draft. The next draft takes over their cost and remarks."""

    @property
    def sent(self) -> Drafted | None:
        return next((draft for draft in reversed(self.drafts) if not draft.text), None)

    def counted(self) -> Figures:
        """The turn's figures, with those that follow from what was sent."""
        if self.answer is None:
            return self.figures
        if (sent := self.sent) is None:
            return self.figures + Figures(unchecked=1)
        unchecked = bool(sent.unchecked) or sent.outcome == "pass-failopen"
        objected = bool(sent.goes_against) or sent.outcome == "pass-exhausted"
        if not (unchecked or objected or sent.is_sent_back):
            return self.figures
        unseen = objected and not self.is_seen
        return self.figures + Figures(
            0, 0, 0, 0, 0, -sent.is_sent_back, 0, unchecked, objected, unseen
        )


class Called(Struct, frozen=True, omit_defaults=True):
    """A tool call that has ended, with its result. Both are JSON: redacted, and cut if long."""

    tool: str
    arguments: str
    result: str
    message_id: str | None = None
    sender: str | None = None
    call_id: str | None = None
    """The call's id, or None for a tool that only reads."""
    has_failed: bool = False
    """Whether the tool failed. If so, `result` is the class of its error."""
    report: str = ""
    """For a call that a framework or a client ran, a digest by which it is known again."""
    seq: int = 0
    after: int = 0
    """The `seq` of the last message before it."""
    kept_at: float = 0


def decoded(kept: str) -> Any:
    """Decode a call's stored arguments or result.

    What is not JSON, like `FORGOTTEN`, stays text.
    """
    try:
        return msgspec.json.decode(kept)
    except msgspec.DecodeError:
        return kept


class Day(Struct, array_like=True):
    """The turns that began on one day, in UTC. `first` and `last` are the ends of their `seq`."""

    number: int
    first: int
    last: int
    figures: Figures


_decode = msgspec.json.Decoder(list[Day]).decode


def first_day(now: float) -> int:
    """The number of the first of the last seven days."""
    return int(now // DAY) - DAYS + 1


def days_in(tag_value: str) -> list[Day]:
    return _decode(tag_value.partition(" ")[2])


def add_to_week(records: Records, days: list[Day], row: TurnRow, figures: Figures) -> None:
    """Add figures, which may be negative, to a turn's day."""
    number = int(row.kept_at // DAY)
    if day := next((each for each in reversed(days) if each.number == number), None):
        day.first, day.last = min(day.first, row.seq), max(day.last, row.seq)
        day.figures += figures
    elif figures.is_credit and (not days or number > days[-1].number - DAYS):
        days.append(Day(number, row.seq, row.seq, figures))
        days.sort(key=lambda each: each.number)
        days[:] = [each for each in days if each.number > days[-1].number - DAYS]
    else:
        return
    latest = int(max(row.kept_at, days[-1].number * DAY))
    records.tags[WEEK] = f"{latest:012d} {_encode(days).decode()}"
