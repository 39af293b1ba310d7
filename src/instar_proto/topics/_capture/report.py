"""The operator's report of the messages that have not been read."""

from collections.abc import Iterable

from msgspec import Struct

from instar_proto import flow
from instar_proto._topic_tags import BEHIND
from instar_proto.flow import Flow
from instar_proto.message import public_topic_id
from instar_proto.times import iso
from instar_proto.topics._state import TopicState
from instar_proto.topics.machine import Topic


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


def _backlog_of(topic: str, state: TopicState, now: float) -> BacklogReport:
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


def _summed(reports: list[BacklogReport]) -> BacklogReport:
    rows = sorted((row for each in reports for row in each.topics), key=lambda r: -r.age_seconds)
    aside = [message for each in reports for message in each.set_aside]
    return BacklogReport(
        sum(r.waiting for r in rows), rows[0].age_seconds if rows else 0, rows, aside
    )


def backlog(busy: Iterable[str] = ()) -> Flow[BacklogReport]:
    """Report what waits or is set aside in all topics.

    Only those where capture is failing are loaded, and `busy`: those with a stored `Capture` task.
    """
    behind = yield from flow.all_tagged(Topic, BEHIND)
    reports = []
    for topic in sorted({*behind, *busy}):
        reports.append((yield from backlog_in(topic)))
    return _summed(reports)


def backlog_in(topic: str) -> Flow[BacklogReport]:
    """What waits or is set aside in one topic."""
    return flow.read(Topic, topic, lambda m, now: _backlog_of(topic, m.state, now), queued=True)
