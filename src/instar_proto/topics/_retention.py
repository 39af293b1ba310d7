"""Following a change of the limit on how long messages are kept."""

from contextlib import suppress
from math import inf
from typing import Any

from msgspec import Struct

from instar_proto import flow
from instar_proto.errors import DamagedData
from instar_proto.flow import Flow
from instar_proto.machine import Effect, Event, Machine, Notice, Task, Tick
from instar_proto.records import Records
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import TopicSettings

_KEPT_FOR_GOOD = (
    "Messages are now kept, redacted, until they are forgotten. To limit that, set `history_days`"
    " under `[topics]`, or `history = 0` to keep only the last few turns."
)


class Retaining(Event, frozen=True):
    """A worker starts with this limit on how long messages are kept, or with None."""

    seconds: float | None


class ApplyRetention(Task, frozen=True):
    """Have every topic go by a shorter limit, also one in which nobody writes again."""

    durable = True
    answered = False


class _Head(Struct):
    seconds: float | None = None


class RetentionLimit(Machine):
    """The one machine that remembers the last worker's limit, so that a change is noticed."""

    kind = "retention"

    def __init__(self, name: str = "", records: Records | None = None) -> None:
        super().__init__(name, records)
        self._head = self.records.head(_Head)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, Retaining):
            return self.other(event)
        old, new = self._head.seconds, event.seconds
        self._head.seconds = new
        if new is None:
            return [] if old is None else [Notice("messages-kept", _KEPT_FOR_GOOD)]
        return [ApplyRetention()] if old is None or new < old else []


def note_limit(settings: TopicSettings) -> Flow[None]:
    seconds = settings.retention().seconds
    return flow.send(RetentionLimit, "", Retaining(None if seconds == inf else seconds))


def tick_all() -> Flow[None]:
    for name in (yield from flow.names(Topic)):
        with suppress(DamagedData):
            yield from flow.send(Topic, name, Tick())
