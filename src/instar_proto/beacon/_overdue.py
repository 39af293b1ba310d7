"""Finding what is overdue without reading every topic."""

from typing import Any

from msgspec import Struct

from instar_proto import flow
from instar_proto.beacon._commitment import Commitment, number_of
from instar_proto.beacon.machine import Beacon
from instar_proto.flow import Flow
from instar_proto.machine import Effect, Event, Machine
from instar_proto.records import Records


class SetDueTime(Event, frozen=True):
    topic: str
    due: float | None


class MarkWhole(Event, frozen=True):
    pass


class _Head(Struct):
    is_whole: bool = False
    """Whether it has the topics of a store that is older than this index."""


class DueTimes(Machine):
    """The one index of each topic's earliest due time, kept for as long as that is pending."""

    kind = "commitment-due"

    def __init__(self, name: str, records: Records) -> None:
        super().__init__(name, records)
        self._head = records.head(_Head)
        self._times = records.table("topics", float)

    @property
    def is_whole(self) -> bool:
        return self._head.is_whole

    def due_topics(self, now: float) -> list[str]:
        return [topic for topic, due in self._times.rows.items() if due <= now]

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case SetDueTime(topic, None):
                self._times.pop(topic, None)
            case SetDueTime(topic, due) if due is not None:
                self._times[topic] = due
            case MarkWhole():
                self._head.is_whole = True
            case _:
                return self.other(event)
        return []


def index(topic: str) -> Flow[None]:
    """Update a topic's entry in `DueTimes`.

    Each writer reads again after writing, so the last one of a race leaves the right time.
    """
    due = yield from _earliest_due(topic)
    while True:
        yield from flow.send(DueTimes, "", SetDueTime(topic, due))
        written, due = due, (yield from _earliest_due(topic))
        if due == written:
            return


def overdue() -> Flow[list[Commitment]]:
    """All topics' pending commitments that are past their time, the longest overdue first."""
    if not (yield from flow.read(DueTimes, "", lambda times, _: times.is_whole, queued=True)):
        for topic in (yield from flow.names(Beacon)):
            if (yield from _earliest_due(topic)) is not None:
                yield from index(topic)
        yield from flow.send(DueTimes, "", MarkWhole())
    found = []
    for topic in (yield from flow.read(DueTimes, "", DueTimes.due_topics, queued=True)):
        found += yield from flow.read(Beacon, topic, Beacon.overdue, queued=True)
    return sorted(found, key=lambda one: (one.due_at, number_of(one.id)))


def _earliest_due(topic: str) -> Flow[float | None]:
    return flow.read(Beacon, topic, lambda beacon, _: beacon.earliest_due, queued=True)
