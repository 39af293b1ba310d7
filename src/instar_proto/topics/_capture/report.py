"""The operator's report of the messages that have not been read."""

from typing import Any

from msgspec import Struct

from instar_proto.machine import Effect, Event, Machine, Notice, Task
from instar_proto.message import public_topic_id
from instar_proto.records import Records
from instar_proto.times import iso
from instar_proto.topics._state import TopicState

_KEPT_FOR_GOOD = (
    "Messages are now kept, redacted, until they are forgotten. To limit that, set `history_days`"
    " under `[topics]`, or `history = 0` to keep only the last few turns."
)


class SetAside(Struct, frozen=True, rename="camel"):
    """A message on which a working model failed every time. Its text is kept, and not shown."""

    topic_id: str | int
    message_id: str
    failure: str | None
    set_aside_at: str


class TopicBacklog(Struct, frozen=True, rename="camel"):
    """What waits to be read in one topic.

    `failure` is set while capture is failing, and `retry_at` while it waits to try again.
    """

    topic_id: str | int
    waiting: int
    age_seconds: float
    failure: str | None
    retry_at: str | None


class BacklogReport(Struct, frozen=True, rename="camel"):
    """What waits to be read in all topics. `age_seconds` is the longest wait, or 0."""

    waiting: int
    age_seconds: float
    topics: list[TopicBacklog]
    """The topics in which something waits, the longest wait first."""
    set_aside: list[SetAside]


def backlog_of(topic: str, state: TopicState, now: float) -> BacklogReport:
    name, head, backlog = public_topic_id(topic), state.head, state.backlog
    asides = sorted(backlog.aside.values(), key=lambda waiting: waiting.seq)
    aside = [SetAside(name, w.message.id, w.failure, iso(w.waits_since)) for w in asides]
    if not backlog:
        return BacklogReport(0, 0, [], aside)
    age = max(0.0, now - first.waits_since) if (first := backlog.first) else 0.0
    failure = head.last_failure if head.stall else None
    retry_at = None if head.retry_at is None else iso(head.retry_at)
    row = TopicBacklog(name, len(backlog), age, failure, retry_at)
    return BacklogReport(len(backlog), age, [row], aside)


def summed(reports: list[BacklogReport]) -> BacklogReport:
    rows = sorted((row for each in reports for row in each.topics), key=lambda r: -r.age_seconds)
    aside = [message for each in reports for message in each.set_aside]
    return BacklogReport(
        sum(r.waiting for r in rows), rows[0].age_seconds if rows else 0, rows, aside
    )


class ListBehind(Task, frozen=True):
    """Tell `TopicsBehind` about a topic. An odd `serial` lists it; an even one ends that."""

    topic: str
    serial: int

    durable = True
    answered = False


class WarnScope(Task, frozen=True):
    """Tell a scope that capture is failing in a conversation which may write to it."""

    scope: str

    durable = True
    answered = False


class StalledElsewhere(Event, frozen=True):
    """Capture is failing in a conversation that may write to this scope.

    Only a scope that has had this looks for such conversations, as looking costs a query.
    """


class Listed(Event, frozen=True):
    """A topic has fallen behind, if `serial` is odd, or has caught up, if it is even."""

    topic: str
    serial: int


class Unlisted(Event, frozen=True):
    """A topic was forgotten, so it leaves the list. Its own `ListBehind` may have gone with it."""

    topic: str


class Retaining(Event, frozen=True):
    """A worker starts with this limit on how long messages are kept, or with None."""

    seconds: float | None


class ApplyRetention(Task, frozen=True):
    """Have every topic go by a shorter limit, also one in which nobody writes again."""

    durable = True
    answered = False


class TopicsBehind(Machine):
    """A list of the topics where capture is failing or has set messages aside.

    It spares a report from loading every topic.

    A healthy turn never writes here. It may name a topic that has caught up, but misses none.
    """

    kind = "topics-behind"

    def __init__(self, name: str = "", records: Records | None = None) -> None:
        super().__init__(name, records)
        self._serials = self.records.table("topic", int)
        self._limit = self.records.table("retention", float)

    @property
    def topics(self) -> list[str]:
        return list(self._serials)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if isinstance(event, Listed):
            if event.serial > self._serials.get(event.topic, 0):
                self._serials[event.topic] = event.serial
                if event.serial % 2 == 0:
                    del self._serials[event.topic]
            return []
        if isinstance(event, Retaining):
            old, new = self._limit.get("seconds"), event.seconds
            if new == old:
                return []
            if new is None:
                del self._limit["seconds"]
                return [Notice("messages-kept", _KEPT_FOR_GOOD)]
            self._limit["seconds"] = new
            return [ApplyRetention()] if old is None or new < old else []
        if isinstance(event, Unlisted):
            self._serials.pop(event.topic, None)
            return []
        return self.other(event)


def listing(topic: str, state: TopicState) -> list[Effect]:
    """The task that keeps `TopicsBehind` right, if this step changed what it should say."""
    head, backlog = state.head, state.backlog
    is_listed = head.listings % 2 == 1
    is_behind = head.retry_at is not None or backlog.aside or (is_listed and backlog)
    if bool(is_behind) == is_listed:
        return []
    head.listings += 1
    return [ListBehind(topic, head.listings)]
