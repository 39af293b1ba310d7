"""The flows that put unread messages to a model, wait for that, and read past messages."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.machine import Task, Tick
from instar_proto.message import Message, scopes_for
from instar_proto.questions import Answer, Question
from instar_proto.questions.extraction import BatchExtraction, Extraction
from instar_proto.topics._capture.backlog import PROBE
from instar_proto.topics._capture.capturer import OFFERED_REFS, OFFERED_REFS_IN_BATCH
from instar_proto.topics._capture.report import BacklogReport
from instar_proto.topics._checking.context import rules_shown
from instar_proto.topics._items.embedding import meaning_of
from instar_proto.topics._items.vectors import Meaning
from instar_proto.topics._scopes.flows import (
    ScopeItems,
    items_in_scopes,
    others,
    reach_scopes,
    refs_of,
)
from instar_proto.topics._scopes.outbox import writable
from instar_proto.topics._scopes.writes import ScopedAnswer
from instar_proto.topics._turn_notes import model_calls
from instar_proto.topics.events import Backfill, Capture, Retry, TurnNoted
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import TopicSettings

T = TypeVar("T")
_BACKFILL_PART = 100
_STALLED_SECONDS = 5


def capture(settings: TopicSettings, task: Capture) -> Flow[Answer]:
    """Run a `Capture` task: build the question about the next unread messages, and ask a model."""
    if not settings.keep_prompts:
        return (yield from _capture(task))

    def in_hand(topic: Topic, _: float) -> tuple[str | None, int]:
        first = topic.state.backlog.first
        return first.message.id if first else None, topic.state.head.batch_end

    message_id, through = yield from flow.read(Topic, task.topic, in_hand, queued=True)
    traced = yield from flow.traced(_capture(task))
    if message_id and (
        prompts := model_calls(each for each in traced.asked if each[0] is not PROBE)
    ):
        yield from flow.note(
            Topic, task.topic, TurnNoted(message_id, prompts=prompts, through=through)
        )
    return traced.result


def _capture(task: Capture) -> Flow[Answer]:
    scopes: tuple[str, ...] = ()
    wait: float | None = None
    find_rules: Flow[tuple[str, ...]] | None = None

    def read(meaning: Meaning | None) -> Flow[tuple[Question[Any] | None, list[ScopeItems]]]:
        def view(topic: Topic, now: float) -> Question[Any] | None:
            nonlocal scopes, wait, find_rules
            scopes, wait = topic.capture_scopes, topic.embed_wait
            if (rules_for := topic.state.hooks.rules_for) and (first := topic.state.backlog.first):
                find_rules = rules_for(first.channel, None)
            return topic.question(task.id, now, meaning)

        question = yield from flow.read(Topic, task.topic, view, queued=True)
        if not (scopes and isinstance(question, Extraction | BatchExtraction)) or question is PROBE:
            return question, []
        # "No, scrap that" names nothing, but the turn before it does.
        before = question.turn_before.text[-300:] if question.turn_before else ""
        about, most = f"{_said(question)}\n{before}", _room(question)
        return question, (
            yield from items_in_scopes(task.topic, scopes, about, meaning, most, weak=True)
        )

    question, from_scopes = yield from read(None)
    if isinstance(question, Extraction | BatchExtraction):
        is_full = len(question.known_items) >= _room(question)
        crowded = _said(question) if is_full or any(each.is_crowded for each in from_scopes) else ""
        if meaning := (yield from meaning_of(task.topic, crowded, wait, scopes)):
            question, from_scopes = yield from read(meaning)
    if question is None:
        return Answer(failure="outdated")
    if find_rules and isinstance(question, Extraction | BatchExtraction) and question is not PROBE:
        rules = rules_shown((yield from find_rules), _said(question))
        question = replace(question, org_rules=rules)
    if not (scopes and isinstance(question, Extraction | BatchExtraction)) or question is PROBE:
        return (yield from flow.ask(question))
    if len(from_scopes) < len(list(others(task.topic, scopes))):
        # Read without them, a message could fail to reverse an item, or override a fixed one.
        return Answer(failure="scope_unreadable")
    refs, first = refs_of(from_scopes), writable(task.topic, scopes)
    retired = sum((each.retired for each in from_scopes), ())
    question = replace(question, known_items=refs + question.known_items)
    answer = yield from flow.ask(replace(question, retired_items=retired + question.retired_items))
    forgets = next((each.forgets for each in from_scopes if each.scope == first), None)
    return ScopedAnswer(**asdict(answer), from_scopes=refs + retired, forgets=forgets)


def _said(question: Extraction | BatchExtraction) -> str:
    if isinstance(question, Extraction):
        return question.message.text
    return "\n".join(turn.text for turn in question.messages if turn.author == "user")


def _room(question: Extraction | BatchExtraction) -> int:
    return OFFERED_REFS if isinstance(question, Extraction) else OFFERED_REFS_IN_BATCH


def caught_up(topic: str, seconds: float | None) -> Flow[bool]:
    """Wait for the messages that the topic has now to be captured. False if time ran out."""
    return wait_for_capture(topic, seconds, lambda machine: False)


def wait_for_capture(
    topic: str, seconds: float | None, is_in_vain: Callable[[Topic], bool]
) -> Flow[bool]:
    """Wait for the topic's messages to be captured. False on timeout, or once `is_in_vain`."""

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
