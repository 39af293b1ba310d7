"""The notes that a topic's agents were sent, and which of them each history holds.

An *anchor* is the digest of a point in a history. Its row lists the notes before that point, so
one look-up finds a session's notes, and sessions that have parted never share a row.
"""

from collections.abc import Sequence
from math import inf
from typing import Any, Self, TypeVar

from msgspec import Struct

from instar_proto import flow
from instar_proto.errors import DamagedData
from instar_proto.flow import Flow
from instar_proto.history._history import Retention
from instar_proto.machine import Effect, Event, Machine, Purge, Reply, Setup, Tick
from instar_proto.people import Person
from instar_proto.records import Records
from instar_proto.runtime import AreaSpec
from instar_proto.text import digest
from instar_proto.times import iso
from instar_proto.topics import Topic
from instar_proto.topics.settings import TopicSettings

T = TypeVar("T")

MAX_BYTES = 8_000_000
"""Past this, the anchors that were used longest ago go, with the notes that only they list."""
_ROW_BYTES, _ID_BYTES = 80, 6
_EARLY_SHARE = 0.05
"""A note may go by this share of its time early, so that one tick does for many."""


class Note(Struct, frozen=True, omit_defaults=True):
    """Text that we put in a history. `place` is the index of its entry there."""

    place: int
    text: str
    is_feedback: bool = False
    """Whether it answers a stopped draft, which the history itself never had."""
    reader: str | None = None
    """The digest of the only sender for whom it may be put back."""
    at: float = 0
    quotes_from: float | None = None
    """The day of the oldest message that it quotes, whose retention it shares."""


class Held(Struct, frozen=True, omit_defaults=True):
    """An anchor's row: the ids of the notes that a history holds at that point."""

    ids: tuple[int, ...] = ()
    lost_before: int = 0
    """Replies before this entry were written over notes that are gone."""
    at: float = 0


class Keep(Event[tuple[int, ...]], frozen=True):
    """Store that these anchors hold the notes in `held`, and then `new`. Gives the ids of all.

    Nothing is kept if anything has been forgotten since `generation`.
    """

    anchors: tuple[str, ...]
    held: Held
    generation: int
    new: Note | None = None
    sources: tuple[str, ...] = ()
    """Digests of the scopes and people whose other conversations it may quote."""


class ForgetNotes(Event, frozen=True):
    """Remove all the notes."""


class _Head(Struct, omit_defaults=True):
    """The head of `SentNotes`."""

    last: int = 0
    generation: int = 0
    size: int = 0
    oldest: float | None = None
    oldest_quote: float | None = None


class SentNotes(Machine):
    """The notes and anchors of one topic. Its name is the topic's digest."""

    kind = "sent-notes"
    looked_up = ("anchor", "note", "tag")

    def __init__(self, name: str, records: Records, retention: Retention) -> None:
        super().__init__(name, records)
        self.head = records.head(_Head)
        self._anchors = records.lookup("anchor", Held)
        self._notes = records.lookup("note", Note)
        self._seconds, self._quote_seconds = retention.detail_seconds, retention.seconds or inf

    @classmethod
    def restore(cls, name: str, records: Records, setup: Setup) -> Self:
        return cls(name, records, setup.settings.retention())

    def find(self, anchors: Sequence[str]) -> tuple[str, Held | None, list[Note | None]]:
        """The first of these anchors that has a row, the row, and its notes: None if gone."""
        for page in (anchors[:2], anchors[2:]) if self.head.size else ():
            self.records.need([f"anchor/{anchor}" for anchor in page])
            for anchor in page:
                if held := self._anchors.get(anchor):
                    self.records.need([f"note/{number}" for number in held.ids])
                    return anchor, held, [self._notes.rows.get(str(n)) for n in held.ids]
        return "", None, []

    def exported(self, person: Person) -> list[dict[str, str]]:
        """The notes of a topic that is theirs alone, unless they may quote a shared scope."""
        if set(self.records.tags) - {person.digest, *map(digest, person.own_topics)}:
            return []
        notes = sorted(self._notes.items(), key=lambda row: int(row[0]))
        return [{"at": iso(note.at), "text": note.text} for _, note in notes]

    @property
    def deadline(self) -> float | None:
        if self.head.oldest is None:
            return None
        return self._due(self.head.oldest, self.head.oldest_quote)

    def _due(self, at: float, quoted: float | None, share: float = 1) -> float:
        quote_due = inf if quoted is None else quoted + self._quote_seconds * share
        return min(at + self._seconds * share, quote_due)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Keep() if event.generation != self.head.generation:
                return [Reply(event.held.ids)]
            case Keep():
                return [Reply(self._keep(event, now))]
            case ForgetNotes():
                self.head.generation += 1
                self._sweep(inf)
                return [Purge()]
            case Tick() if (self.deadline or inf) <= now:
                self._sweep(now)
                return [Purge()]
        return self.other(event)

    def _keep(self, event: Keep, now: float) -> tuple[int, ...]:
        head, ids = self.head, event.held.ids
        if head.size > MAX_BYTES:
            self._sweep(now, MAX_BYTES // 2, ids)
        if note := event.new:
            head.last += 1
            ids, self._notes[str(head.last)] = (*ids, head.last), note
            self._count(len(note.text), note.at, note.quotes_from)
            self.records.tags.update(dict.fromkeys(event.sources, ""))
        for anchor in event.anchors:
            self._anchors[anchor] = Held(ids, event.held.lost_before, now)
            self._count(_ID_BYTES * len(ids), now)
        return ids

    def _count(self, size: int, at: float, quoted: float | None = None) -> None:
        head = self.head
        head.size += _ROW_BYTES + size
        head.oldest = at if head.oldest is None else min(at, head.oldest)
        if quoted is not None:
            head.oldest_quote = min(quoted, head.oldest_quote or quoted)

    def _sweep(self, now: float, room: float = inf, in_use: Sequence[int] = ()) -> None:
        """Keep the newest anchors that fit, and those of their notes whose time is not up."""
        head, notes, share = self.head, dict(self._notes.items()), 1 - _EARLY_SHARE
        head.size, head.oldest, head.oldest_quote = 0, None, None

        def spare(ids: Sequence[int]) -> None:
            for name in notes.keys() & set(map(str, ids)):
                if now < self._due((note := notes[name]).at, note.quotes_from, share):
                    self._count(len(notes.pop(name).text), note.at, note.quotes_from)

        spare(in_use)
        for anchor, held in sorted(self._anchors.items(), key=lambda row: -row[1].at):
            if head.size < room and now < self._due(held.at, None, share):
                self._count(_ID_BYTES * len(held.ids), held.at)
                spare(held.ids)
            else:
                del self._anchors[anchor]
        for name in notes:
            del self._notes[name]
        if not head.size:
            self.records.tags.clear()


def forgetting_notes(topic: str, work: Flow[T]) -> Flow[T]:
    """Run a flow that forgets something in a topic, and remove every note that may quote it.

    They go first, in case of a crash, and again last, as a turn may have made one meanwhile.
    """

    def view(machine: Topic, _: float) -> list[str]:
        state = machine.state
        return [*map(digest, (topic, *state.scopes)), *filter(None, state.people.everyone)]

    try:
        sources = yield from flow.read(Topic, topic, view, queued=True)
    except DamagedData:
        sources = [digest(topic)]
    yield from _forget(sources)
    result = yield from work
    yield from _forget(sources)
    return result


def _forget(sources: list[str]) -> Flow[None]:
    names = {sources[0]}
    for source in sorted(sources):
        names.update((yield from flow.all_tagged(SentNotes, source)))
    for name in sorted(names):
        try:
            if (yield from flow.read(SentNotes, name, lambda m, _: m.head.size, queued=True)):
                yield from flow.send(SentNotes, name, ForgetNotes())
        except DamagedData:
            yield from flow.erase(SentNotes, name)


def apply_retention() -> Flow[None]:
    """Drop the notes that are past their retention, after a change of settings."""
    for name in (yield from flow.names(SentNotes)):
        try:
            yield from flow.send(SentNotes, name, Tick())
        except DamagedData:
            yield from flow.erase(SentNotes, name)


NOTES = AreaSpec[TopicSettings](name="notes", machines=(SentNotes,))
