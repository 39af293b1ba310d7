"""The flows that wait for capture, report on it, and read past messages."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec import Struct

from instar_proto import flow
from instar_proto._topic_tags import BEHIND
from instar_proto.flow import Flow
from instar_proto.machine import Task, Tick
from instar_proto.message import Message, scopes_for
from instar_proto.topics._capture.report import BacklogReport, backlog_of, summed
from instar_proto.topics._capture.tasks import reach_scopes
from instar_proto.topics.events import Backfill, Retry
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import TopicSettings

T = TypeVar("T")

_BACKFILL_PART = 100
_STALLED_SECONDS = 5


def caught_up(topic: str, seconds: float | None) -> Flow[bool]:
    """Wait for the messages that the topic has now to be captured. False if time ran out."""
    return wait_for_capture(topic, seconds, lambda machine: False)


def wait_for_capture(
    topic: str, seconds: float | None, is_in_vain: Callable[[Topic], bool]
) -> Flow[bool]:
    """Like `caught_up`, but False as soon as waiting is in vain."""

    def start(machine: Topic, now: float) -> tuple[int, bool]:
        head = machine.state.head
        return machine.state.backlog.last, head.stall is not None and head.stall.is_from_the_future(
            now
        )

    is_captured = False

    def is_over(machine: Topic, _: float) -> bool:
        nonlocal is_captured
        is_captured = machine.has_captured(arrivals)
        return is_captured or is_in_vain(machine)

    arrivals, is_frozen = yield from flow.read(Topic, topic, start, queued=True)
    if is_frozen:
        yield from flow.send(Topic, topic, Tick())
    yield from flow.wait_until(Topic, topic, is_over, seconds)
    return is_captured


def backlog(busy: Iterable[str] = ()) -> Flow[BacklogReport]:
    """Report what waits or is set aside in all topics.

    Only those where capture is failing are loaded, and `busy`: those with a stored `Capture` task.
    """
    behind = yield from flow.all_tagged(Topic, BEHIND)
    reports = []
    for topic in sorted({*behind, *busy}):
        reports.append((yield from backlog_in(topic)))
    return summed(reports)


def backlog_in(topic: str) -> Flow[BacklogReport]:
    """What waits or is set aside in one topic."""
    return flow.read(Topic, topic, lambda m, now: backlog_of(topic, m.state, now), queued=True)


class Backfilled(Struct, frozen=True):
    """The result of `backfill`. `degraded` messages went unread, for `failure`; a rerun retries."""

    new: int
    degraded: int
    failure: str | None


class Progressed(Task, frozen=True):
    """A progress report from `backfill`: how many of the past messages are done."""

    done: int


def expected_calls(topic: str, messages: Sequence[Message]) -> Flow[int]:
    """How many model calls `backfill` will make for these messages, if each is answered."""

    def view(machine: Topic, _: float) -> int:
        return sum(map(machine.expected_calls, _parts(messages, machine.settings)))

    return flow.read(Topic, topic, view, queued=True)


def _parts(messages: Sequence[Message], settings: TopicSettings) -> list[tuple[Message, ...]]:
    size = min(_BACKFILL_PART, settings.backlog_messages)
    return [tuple(messages[start : start + size]) for start in range(0, len(messages), size)]


def backfill(
    topic: str,
    messages: Sequence[Message],
    scopes: Sequence[str | int] | None = None,
    *,
    is_live: bool = False,
) -> Flow[Backfilled]:
    """Capture past messages, a part at a time so that the backlog never overflows.

    It stops when the model is down. The part in hand then waits in the store, in its order, and
    the next call reads it first, even one with no messages. With `is_live` the last message is
    the one that the agent now answers, and progress is first reported as soon as it is stored.
    """

    def look(view: Callable[[Topic], T]) -> Flow[T]:
        return flow.read(Topic, topic, lambda machine, _: view(machine), queued=True)

    def has_given_up(machine: Topic) -> bool:
        return machine.has_given_up

    new, done, named = 0, 0, scopes_for(topic, scopes)
    for part in _parts(messages, (yield from look(lambda machine: machine.settings))) or [()]:
        receipts = yield from flow.send(Topic, topic, Backfill(part, named, is_live))
        new += receipts.count("accepted")
        if is_live:
            yield from flow.perform(Progressed(done))
        done += len(part)
        while not (yield from wait_for_capture(topic, _STALLED_SECONDS, has_given_up)):
            if (yield from look(has_given_up)):
                break
            yield from flow.send(Topic, topic, Tick())  # No worker may be there to end a wait.
            yield from reach_scopes(topic)
            waiting = yield from look(lambda machine: len(machine.state.backlog))
            yield from flow.perform(Progressed(done - min(waiting, len(part))))
        yield from flow.perform(Progressed(done))
        if (yield from look(has_given_up)):
            break

    def count_unread(machine: Topic) -> int:
        machine.history.fetch_named(message.id for message in messages)
        return sum(machine.lacks(message.id) for message in messages)

    unread = yield from look(count_unread)
    failure = yield from look(lambda machine: machine.state.head.last_failure)
    return Backfilled(new, unread, failure if unread else None)


def resume(report: BacklogReport, prefix: str, run_seconds: float) -> Flow[None]:
    """Read the messages that earlier runs left, where there is no worker to do so.

    It takes those whose ids start with `prefix`. A run lasts `run_seconds` at most. A message that
    is set aside is tried at doubling intervals.
    """

    def left(machine: Topic, now: float) -> tuple[list[str], bool]:
        backlog = machine.state.backlog
        again = [
            aside.message.id
            for aside in backlog.aside.values()
            if aside.message.id.startswith(prefix)
            if now - aside.waits_since >= aside.waits_since - aside.at - run_seconds
        ]
        first = backlog.first
        if first is None or not first.message.id.startswith(prefix):
            return again, False
        return again, machine.is_stalled or now - first.waits_since > run_seconds

    behind = [row.topic_id for row in report.topics] + [row.topic_id for row in report.set_aside]
    for topic in dict.fromkeys(map(str, behind)):
        again, is_stuck = yield from flow.read(Topic, topic, left, queued=True)
        for message_id in again:
            yield from flow.send(Topic, topic, Retry(message_id))
        if again or is_stuck:
            yield from backfill(topic, ())
            if (yield from flow.read(Topic, topic, lambda m, _: m.has_given_up, queued=True)):
                return


def is_stalled(machine: Topic) -> bool:
    return machine.is_stalled
