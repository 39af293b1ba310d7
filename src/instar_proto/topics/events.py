"""The events that a `Topic` takes, and the tasks that it gives. A "ref" in a name is an item."""

from typing import Any, Literal

from msgspec import Struct, field

from instar_proto import history
from instar_proto.history._prompts import ModelCall
from instar_proto.history._rows import DELIVERED, Briefed, Called, Checked, Drafted, Figures
from instar_proto.machine import Effect, Event, Task
from instar_proto.message import Message
from instar_proto.questions import Answer
from instar_proto.questions.confirmation import Verdict
from instar_proto.questions.extraction import RefKind
from instar_proto.topics._items.confirmations import AnswerResult, AskResult, OpenQuestion
from instar_proto.topics._items.evidence import Evidence
from instar_proto.topics._items.vectors import Space, Vector
from instar_proto.topics._scopes.outbox import ItemCopy

Receipt = Literal["accepted", "duplicate", "overflow"]


class Arrived(Event[history.Verdict | None], frozen=True):
    """A message has reached the gates. Gives its earlier verdict, or else reserves its position."""

    message_id: str


class Heard(Event[Receipt], frozen=True):
    """A message for the record. `asked` is the item that an agent's message asks the user about.

    An agent's message may give the `generation` that its draft was written in; it is dropped if
    the topic has been forgotten since.
    """

    message: Message
    asked: str | None = None
    generation: int | None = None
    also_asked: tuple[str, ...] = ()
    """Other items that its question reads back."""
    completes: tuple[str, ...] = ()
    """The tasks that it finishes."""
    scopes: tuple[str, ...] = ()
    """The scopes of a user's message. What outlasts the conversation goes to the first."""
    copies: tuple[ItemCopy, ...] = ()
    """Copies of the scope's items that it asks about or finishes."""
    to: str | None = None
    """The sender whom an agent's message answers: by default, the last to speak to the agent."""
    answers: str | None = None
    """The id of the message that it answers. It is forgotten with that one's sender."""
    is_unchecked: bool = False
    """Whether it went out without a whole check, so `completes` may lack a task."""
    verdict: history.Verdict = DELIVERED
    effects: tuple[Effect, ...] = ()
    """The gates' rows and commands. They are committed with it, unless it is a duplicate."""
    followers: tuple[Task[Any], ...] = ()
    """The tasks of other areas that are to read it, committed like `effects`."""
    is_context: bool = False
    """Whether another area needs its text for a while, even with topics off."""
    channel: str | None = None


class TurnNoted(Event, frozen=True):
    """A part of a message's turn, for the record.

    With no id, the message that awaits its answer.
    """

    message_id: str | None
    briefed: Briefed | None = None
    draft: Drafted | None = None
    check: Checked | None = None
    cost: Figures | None = None
    blocks: tuple[str, ...] = ()
    prompts: tuple[ModelCall, ...] | None = None
    through: int = 0
    """If the `prompts` read a batch, the `seq` of its last message."""


class TurnSeen(Event, frozen=True):
    """An operator has seen that a message's answer went out against a check."""

    message_id: str


class DropPrompts(Event, frozen=True):
    """Remove all the prompts that the topic keeps."""


class FoundLate(Event, frozen=True):
    """An answer that has gone out went against these items (True), or relied on them (False)."""

    refs: dict[str, bool]
    generation: int | None


class CallStopped(Event, frozen=True):
    """The agent has been told to ask whether a call may go against these items."""

    ref_ids: tuple[str, ...]


class Overruled(Event, frozen=True):
    """For each item, the digest of the organisation's rules that it goes against, or None."""

    refs: dict[str, str | None]


class CallNoted(Event, frozen=True):
    """A tool call has ended. It is dropped if the topic is no longer in that `generation`."""

    call: Called
    generation: int


class Backfill(Event[list[Receipt]], frozen=True):
    """Past messages, for a caller who waits. One that was left unread may be sent again."""

    messages: tuple[Message, ...]
    scopes: tuple[str, ...] = ()
    is_live: bool = False
    """Whether the last has just been said, so that a user's may waive an item for its turn."""


class Retry(Event[int], frozen=True):
    """Queue a set-aside message again, or with None all of them. Gives their number."""

    message_id: str | None = None


class Edited(Event, frozen=True):
    """A message was edited: its evidence goes, and its new text is captured in its place."""

    message: Message


class Deleted(Event, frozen=True):
    """A message was deleted: its text and its evidence go."""

    message_id: str


class Record(Event[str], frozen=True):
    """The host vouches that the user stated this, or with `settled` confirmed it. Gives its id."""

    text: str
    kind: RefKind = "decision"
    settled: bool = False
    replaces: str | None = None
    by_operator: bool = False
    first: str | None = None
    until: str | None = None
    """Its dates, in ISO 8601. Both are inclusive."""


class Confirm(Event, frozen=True):
    """The host vouches that the user has confirmed an item, which settles it."""

    ref_id: str
    by_operator: bool = False


class Retract(Event, frozen=True):
    """The user took an item back.

    It is not briefed or checked against until they state it again.
    """

    ref_id: str
    by_operator: bool = False


class Pin(Event, frozen=True):
    """Pin or unpin an item. A pinned one never fades, and is first in line for a briefing."""

    ref_id: str
    pinned: bool = True


class Embedded(Event, frozen=True):
    """Vectors for items, by id. Those of any other embedder go, and what lacks one is embedded."""

    space: Space
    vectors: tuple[tuple[str, Vector], ...] = ()
    passages: tuple[tuple[int, str, Vector], ...] = ()
    """Vectors for passages, each with its number and its text."""
    read_to: int = 0
    """The `seq` of the last message that those are from."""


class Asked(Event[AskResult], frozen=True):
    """The host has asked a user to confirm an item. `to` is who: by default, the item's author."""

    ref_id: str
    to: str | None = None
    copies: tuple[ItemCopy, ...] = ()
    """A copy of the item, if it is a scope's."""


class Answered(Event[AnswerResult], frozen=True):
    """The host's verdict on the open question, from a button say.

    Dropped if its id is another's.
    """

    verdict: Verdict
    question_id: str | None = None


class CancelQuestion(Event[AnswerResult], frozen=True):
    """Abandon the outstanding question."""


class MayPropose(Event[bool], frozen=True):
    """May a hint propose asking about this item? A yes uses up its turn for a day."""

    ref_id: str


class Summarised(Event, frozen=True):
    """The host's summary of the topic, as context for extraction."""

    summary: str | None


class Titled(Event, frozen=True):
    """The topic's name for people. One that is not `current` replaces no other."""

    title: str
    current: bool = True


class Forget(Event, frozen=True):
    """Remove an item, or with None the whole topic, for good."""

    ref_id: str | None = None


class ForgetWords(Event, frozen=True):
    """Remove forgotten words from the record, and from the quotes on the items that stay."""

    words: history.ForgetEchoes
    candidates: tuple[int, ...]
    """The `seq` of the messages that may repeat them."""
    ref_ids: tuple[str, ...] = ()
    """Items that go too."""


class DropUnread(Event, frozen=True):
    """Stop reading the messages of a sender who is about to be forgotten."""

    sender: str


class ImportedRef(Struct, frozen=True):
    """An item with its evidence, as `Import` takes it."""

    id: str
    kind: RefKind
    text: str
    evidence: tuple[Evidence, ...]
    arc_id: str | None = None
    source_turn: int | None = None


class Import(Event[int], frozen=True):
    """Fold in state from elsewhere, and give the number of new items. A repeat changes nothing.

    `counts` has the telemetry's names, with a dot between levels.
    """

    refs: tuple[ImportedRef, ...]
    turn: int = 0
    outstanding: OpenQuestion | None = None
    queue: tuple[OpenQuestion, ...] = ()
    counts: dict[str, int] = field(default_factory=dict)
    last_capture_at: float | None = None


class Capture(Task[Answer], frozen=True):
    """Put `Topic.question(id, now)` to a model.

    The question is built when the task runs, so it reflects the current state and no message
    text is stored with the task.
    """

    topic: str

    durable = True

    def topic_id(self) -> str:
        return self.topic


class EraseItem(Task, frozen=True):
    """A user has asked for one of their items to be forgotten."""

    topic: str
    ref_id: str

    durable = True
    answered = False


class EmbedItems(Task, frozen=True):
    """Embed the items that lack a vector. It is not stored, as what is lacking can be seen."""

    topic: str

    answered = False


class Embed(Task[tuple[str, list[list[float]]]], frozen=True):
    """Give the embedder's name, and a vector for each text."""

    texts: tuple[str, ...]
    seconds: float

    def time_limit(self) -> float:
        return self.seconds


class WarnScope(Task, frozen=True):
    """Tell a scope that capture is failing in a conversation which may write to it."""

    scope: str

    durable = True
    answered = False


class StalledElsewhere(Event, frozen=True):
    """Capture is failing in a conversation that may write to this scope.

    Only a scope that has had this looks for such conversations, as looking costs a query.
    """
