"""How a conversation changes its scope, so that a crash between the two loses and doubles nothing.

Each `ScopeChange` is queued in the same commit as the rest of the reading.
One durable task delivers them in order, and the scope ignores a number that it has had. The next
message is not read before they have arrived, since it may reverse one of them.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping

from msgspec import Struct

from instar_proto.machine import Cancel, Effect, Event, IdSource, Notice, Purge, Task
from instar_proto.records import Records
from instar_proto.text import digest
from instar_proto.topics._capture.backlog import Waiting
from instar_proto.topics._items.beliefs import Beliefs
from instar_proto.topics._items.evidence import Evidence, Ref

_RETRY_SECONDS = 300.0


class ScopeChange(Struct, frozen=True, omit_defaults=True):
    """A change queued for a scope: a message's signals, some evidence, or else a withdrawal."""

    scope: str
    since: float
    message_id: str | None
    """The message that it comes from. None withdraws the whole conversation."""
    said: Waiting | None = None
    agent_said: str = ""
    evidence: Evidence | None = None
    overtakes: bool = False
    """Whether what it withdraws had not arrived yet, and may be on its way."""

    @property
    def is_withdrawal(self) -> bool:
        return self.said is None and self.evidence is None


class ForwardToScope(Task[int], frozen=True):
    """Deliver a topic's queued changes to their scopes, and give the last one's number."""

    topic: str

    durable = True


class Delivered(Event, frozen=True):
    """The event that brings a scope a conversation's queued changes, with their numbers."""

    topic: str
    changes: tuple[tuple[int, ScopeChange], ...]


class Acknowledged(Event, frozen=True):
    """A conversation's queued changes up to this number have reached their scope."""

    number: int


class OutboxState(Struct, omit_defaults=True):
    """The outbox's stored state: its last number, its running task, and when to retry."""

    number: int = 0
    task_id: str | None = None
    retry_at: float | None = None


def writable(topic: str, scopes: tuple[str, ...]) -> str | None:
    """The one scope that a message may change."""
    return scopes[0] if scopes and scopes[0] != topic else None


class Outbox:
    """The queue of a conversation's changes that have yet to reach its scope."""

    def __init__(self, records: Records, state: OutboxState) -> None:
        self._rows = records.table("parcel", ScopeChange)
        self.state = state

    def __bool__(self) -> bool:
        return bool(self._rows.rows)

    def changes(self) -> list[tuple[int, ScopeChange]]:
        return sorted((int(name), change) for name, change in self._rows.rows.items())

    def add(self, change: ScopeChange, now: float) -> None:
        # The clock keeps the numbers growing even if the topic is erased and starts again.
        self.state.number = max(self.state.number + 1, int(now * 1000))
        self._rows[str(self.state.number)] = change

    def withdraw(self, scopes: Iterable[str], message_id: str | None, now: float) -> None:
        """Take back what one message, or the whole conversation, has put in these scopes."""
        overtaken = set()
        for number, change in self.changes():
            if not change.is_withdrawal and message_id in (None, change.message_id):
                overtaken.add(change.scope)
                del self._rows[str(number)]
        for scope in sorted({*scopes, *overtaken}):
            self.add(ScopeChange(scope, now, message_id, overtakes=scope in overtaken), now)

    def advance(self, topic: str, new_id: IdSource, now: float) -> list[Effect]:
        state = self.state
        if not self._rows.rows:
            state.retry_at = None
        elif state.task_id is None and now >= (state.retry_at or now):
            state.task_id, state.retry_at = new_id(), None
            return [ForwardToScope(topic, id=state.task_id)]
        return []

    def acknowledge(self, last: int) -> list[Effect]:
        arrived = [self._rows.pop(str(number)) for number, _ in self.changes() if number <= last]
        return [Purge()] if any(change.is_withdrawal for change in arrived) else []

    def restart(self) -> list[Effect]:
        """Stop the task, which may be a dead process's. Another starts if a change is left."""
        task_id, self.state.task_id, self.state.retry_at = self.state.task_id, None, None
        return [Cancel(task_id)] if task_id else []

    def done(self, last: int) -> list[Effect]:
        self.state.task_id = None
        return self.acknowledge(last)

    def failed(self, topic: str, keep_seconds: float, now: float) -> list[Effect]:
        """Schedule a new task after one has used up its attempts, and drop the expired changes."""
        effects = self.restart()
        self.state.retry_at = now + _RETRY_SECONDS
        changes = self.changes()
        expired = [number for number, change in changes if now >= change.since + keep_seconds]
        for number in expired:
            del self._rows[str(number)]
        if expired:
            text = (
                f"Topic {topic}: its scope {changes[0][1].scope} cannot be written, so"
                f" {len(expired):,} changes to it were dropped."
            )
            effects.append(Notice("capture-expired", text, data={"topic": topic}, about=topic))
        return effects


class ItemCopy(Struct, frozen=True):
    """A copy of a scope's item, which a conversation keeps while it asks the user about it."""

    scope: str
    ref: Ref


class OriginalsGone(Event, frozen=True):
    """The scope no longer has these items, so a conversation must drop its copies."""

    ref_ids: tuple[str, ...]


def copies_tag(scope: str) -> str:
    """The tag of the topics that have a copy of one of a scope's items."""
    return f"borrows/{digest(scope)}"


class Askable:
    """The items that a question may be about: the topic's own, and copies of its scope's.

    A copy is kept only while a question needs it, and evidence about it goes to its scope.
    """

    def __init__(self, beliefs: Beliefs, outbox: Outbox, records: Records) -> None:
        self._beliefs = beliefs
        self._outbox = outbox
        self.copies = records.table("loan", ItemCopy)
        self._tags = records.tags
        self.confidence = beliefs.confidence

    @property
    def refs(self) -> Mapping[str, Ref]:
        if not self.copies.rows:
            return self._beliefs.refs
        return ChainMap(self._beliefs.refs, {i: copy.ref for i, copy in self.copies.items()})

    def fold(self, event: Evidence) -> bool:
        copy = self.copies.get(event.ref_id)
        if copy is None:
            return self._beliefs.fold(event)
        self._outbox.add(
            ScopeChange(copy.scope, event.at, event.message_id, evidence=event), event.at
        )
        return True

    def keep_copies(self, copies: Iterable[ItemCopy]) -> None:
        for copy in copies:
            self.copies[copy.ref.id] = copy
            self._tags[copies_tag(copy.scope)] = ""

    def drop_copy(self, ref_id: str) -> None:
        copy = self.copies.pop(ref_id, None)
        if copy and all(other.scope != copy.scope for other in self.copies.values()):
            del self._tags[copies_tag(copy.scope)]

    def keep_only(self, ref_ids: Iterable[str]) -> None:
        for ref_id in sorted(set(self.copies).difference(ref_ids)):
            self.drop_copy(ref_id)
