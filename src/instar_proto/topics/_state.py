"""All that one topic stores."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from msgspec import Struct, field

from instar_proto._topic_tags import in_scope
from instar_proto.history._history import Cursors, History
from instar_proto.machine import Effect, IdSource
from instar_proto.message import scopes_for
from instar_proto.people import People
from instar_proto.questions.extraction import RefKind
from instar_proto.records import Records
from instar_proto.text import comparable, digest
from instar_proto.topics._capture.backlog import Backlog, Progress, Stall
from instar_proto.topics._items.confirmations import Confirmations, Questions
from instar_proto.topics._items.disputes import RankedBeliefs
from instar_proto.topics._items.evidence import STATES, Evidence, Kept, Ref
from instar_proto.topics._items.speakers import Speakers
from instar_proto.topics._items.vectors import MessageVectors, Vectors
from instar_proto.topics._leases import Leases
from instar_proto.topics._scopes.outbox import Askable, Outbox, OutboxState
from instar_proto.topics.settings import TopicHooks, TopicSettings, consult

_UNTIL_READ = 10**12 - 1


class Head(Struct, omit_defaults=True):
    """A topic's small stored state, which is loaded for every step."""

    turn: int = 0
    history: Cursors = field(default_factory=Cursors)
    progress: Progress = field(default_factory=Progress)
    generation: int = 0
    """How often the topic has been forgotten."""
    questions: Questions = field(default_factory=Questions)
    counts: dict[str, int] = field(default_factory=Counter)
    last_capture_at: float | None = None
    last_failure: str | None = None
    task_id: str | None = None
    """The running `Capture`, which is always about the first waiting message."""
    retry_at: float | None = None
    imported: bool = False
    speakers: Speakers = field(default_factory=Speakers)
    has_dispute: bool = False
    title: str = ""
    active_at: float | None = None
    """The time of its latest message or change to an item. None while it has no content."""
    batch_end: int = 0
    """If the running task reads a batch, the `seq` of its last message."""
    is_judging: bool = False
    """Whether the running task asks only for a verdict."""
    singly_until: int = 0
    """Messages up to this `seq` are read one at a time, as their batch failed."""
    stall: Stall | None = None
    answering: str | None = None
    """The user's latest message, until the agent has answered it."""
    is_behind: bool = False
    """Whether it has the tag `BEHIND`."""
    has_overflowed: bool = False
    expiry_told_at: float | None = None
    sending: OutboxState = field(default_factory=OutboxState)
    speaker: str | None = None
    """Whom the agent is taken to answer, by digest. Unlike `speakers`, it may be a stranger."""
    warned_at: float | None = None
    """As a scope, when it last heard that capture was failing in one of its conversations."""
    related: tuple[str, float] | None = None
    """Its tag among the conversations that may quote one another, and the time on that."""
    stalled_for: str | None = None
    """The writable scope of the message on which capture is failing."""
    unchecked_at: float | None = None
    """When the agent last sent something that was not checked against every task."""
    lost_until: float = 0
    """Until when a user's words that were given up unread keep checks from being complete."""
    unread_scopes: dict[str, float] = {}
    """The writable scopes of the messages since all was last read, with their tags' values."""
    stopped_by: tuple[str, ...] = ()
    """The items that have stopped a call since the agent last spoke."""
    found_late: dict[str, bool] = {}
    """The items of `FoundLate`, briefed until a message after `found_late_at` has its answer."""
    found_late_at: int = 0
    forgotten_to: int = 0
    """The `seq` of the last message before the whole topic was forgotten."""
    words_forgotten_to: int = 0
    """The last message before an item was forgotten. An answer under way then may repeat it."""


class TopicState:
    """A topic's head and tables, shared by the parts of its machine."""

    def __init__(
        self, records: Records, settings: TopicSettings, hooks: TopicHooks, new_id: IdSource
    ) -> None:
        self.records = records
        self.people = People(records)
        self.hooks = hooks
        self.new_id = new_id
        self.head = records.head(Head)
        self.head.counts = self.counts = Counter(self.head.counts)
        self.beliefs = records.derived(RankedBeliefs, settings, records, self.counts, hooks)
        self.beliefs.catch_up(self.counts)
        self.outbox = Outbox(records, self.head.sending)
        self.askable = Askable(self.beliefs, self.outbox, records)
        self.confirmations = Confirmations(
            self.askable,
            self.head.questions,
            self.counts,
            lambda statement: consult(hooks.still_relevant, statement, default=True),
        )
        self.vectors = Vectors(records)
        self.effects: list[Effect] = []
        """What the event in hand has given rise to so far. It is empty between events."""
        self.to_forget: list[str] = []
        """The items that the event in hand has asked to have erased."""
        retention = settings.retention(hooks.context_turns)
        self.history = History(records, self.head.history, retention, self.effects)
        self.message_vectors = MessageVectors(self.history, self.vectors)
        self.backlog = Backlog(records, self.history, self.head.progress)
        self.leases = Leases(records, self.history)
        self.zones = records.table("zone", str)
        self.summary = records.table("summary", str)
        """The host's, under "", as context for the reader."""
        self.scopes = records.table("scope", bool)
        """The scopes that messages have named, and whether one was named first, to write to."""
        self.proposed_at = records.table("proposed", float)
        self.tombstones = records.table("tombstone", int)
        """For a forgotten item's id and its text's digest, the last message's `seq` then."""

    def zone_of(self, person: str | None) -> str | None:
        """A person's time zone, by their digest: as they gave it, or else the settings'."""
        return self.zones.get(person or "") or self.hooks.time_zone

    @property
    def time_zone(self) -> str | None:
        """The time zone of the person whom the agent is answering."""
        return self.zone_of(self.head.speaker)

    def related_tag(
        self, topic: str, scopes: Sequence[str], *, is_shared: bool = False
    ) -> str | None:
        """The tag of the conversations that may quote one another, for one with these scopes.

        They have the same first scope, and are one person's alone or threads of that channel.
        """
        written = {scope for scope, is_first in self.scopes.items() if is_first}
        if not scopes or written - {scopes[0]}:
            return None
        only = None if is_shared else self.people.only
        who = "threads" if scopes[0] in scopes_for(topic) else only
        return who and f"related/{digest(f'{scopes[0]} {who}')}"

    def note_scopes(self, scopes: tuple[str, ...]) -> None:
        for scope in scopes:
            if scope not in self.scopes:
                self.records.tags[in_scope(scope)] = ""
            if self.scopes.get(scope) not in (True, scope == scopes[0]):
                self.scopes[scope] = scope == scopes[0]

    @property
    def unread_until(self) -> float:
        """Until when it holds words of a user's that no item, here or in a scope, reflects."""
        waiting = chain(reversed(self.backlog), self.backlog.aside.values())
        is_unread = self.outbox or any(each.message.author == "user" for each in waiting)
        return _UNTIL_READ if is_unread else self.head.lost_until

    def create_ref(self, kind: RefKind, text: str, arrival: int, verbatim: bool) -> Ref | None:
        """A new item, unless it was forgotten after the message that states it had arrived."""
        if arrival <= self.tombstones.get(digest(comparable(text)), -1):
            return None
        ref_id = f"ref-{self.new_id()[-12:]}"
        return self.beliefs.add(ref_id, kind, text, verbatim=verbatim, turn=self.head.turn)

    def is_backed_after(self, ref_id: str, at: float, arrival: int) -> bool:
        """Whether the user has backed an item since the message with that time and place."""
        for kept in self.beliefs.evidence(ref_id):
            event = kept.evidence
            if kept.by_user and kept.weight > 0 and event.at >= at:
                said = self.history.find(event.message_id) if event.at == at else None
                if event.at > at or (said and said.seq > arrival):
                    return True
        return False

    def withdraw(self, message_id: str, now: float) -> list[Kept]:
        """Remove a message's evidence, and the items that have no other."""
        withdrawn = self.beliefs.withdraw(message_id)
        for kept in withdrawn:
            left = self.beliefs.evidence(kept.evidence.ref_id)
            if all(each.evidence.kind == "override" for each in left):
                self.remove_ref(kept.evidence.ref_id, now)
        return withdrawn

    def drop_unbacked(self, withdrawn: list[Kept], now: float) -> None:
        """Remove the items that a deleted message stated, and that only the agent has repeated."""
        for event in (kept.evidence for kept in withdrawn if kept.by_user):
            is_stated = event.kind in STATES and event.ref_id in self.beliefs.refs
            if is_stated and not any(k.by_user for k in self.beliefs.evidence(event.ref_id)):
                self.remove_ref(event.ref_id, now)

    def remove_ref(self, ref_id: str, now: float) -> None:
        self.confirmations.drop(ref_id, self.head.turn, now)
        self.beliefs.remove(ref_id)
        self.vectors.remove(ref_id)
        self.proposed_at.pop(ref_id, None)

    def forget_ref(self, ref_id: str, now: float) -> None:
        ref = self.beliefs.get(ref_id)
        for old in self.beliefs.giving_way_to(ref):
            if self.beliefs.phase(old, now) == "replaced":  # It must not come back for that.
                name = f"forgotten-{self.new_id()[-12:]}"
                self.beliefs.fold(Evidence(old.id, "contradiction", name, now, retires=True))
        last = self.history.cursors.last
        self.tombstones[ref_id] = self.tombstones[digest(comparable(ref.text))] = last
        # Its messages' words may stand as a quote on another item, such as the one it replaced.
        its_own = {kept.evidence.message_id for kept in self.beliefs.evidence(ref_id)}
        self.beliefs.unquote(lambda event: event.message_id in its_own)
        self.remove_ref(ref_id, now)
