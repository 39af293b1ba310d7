"""The topic area's background tasks."""

from itertools import groupby
from typing import Any

from msgspec.structs import asdict, replace

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.questions import Answer, Question
from instar_proto.questions.batch import BatchExtraction
from instar_proto.questions.extraction import Extraction
from instar_proto.topics._capture.backlog import PROBE
from instar_proto.topics._capture.capturer import OFFERED_REFS, OFFERED_REFS_IN_BATCH
from instar_proto.topics._checking.context import rules_shown
from instar_proto.topics._items.embedding import meaning_of
from instar_proto.topics._items.vectors import Meaning
from instar_proto.topics._scopes.addressing import ScopedAnswer
from instar_proto.topics._scopes.outbox import Acknowledged, Delivered, writable
from instar_proto.topics._scopes.reads import Lent, lend, others, refs_of
from instar_proto.topics._turn_notes import model_calls
from instar_proto.topics.events import Capture, TurnNoted
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import TopicSettings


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

    def read(meaning: Meaning | None) -> Flow[tuple[Question[Any] | None, list[Lent]]]:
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
        return question, (yield from lend(task.topic, scopes, about, meaning, most, weak=True))

    question, lent = yield from read(None)
    if isinstance(question, Extraction | BatchExtraction):
        is_full = len(question.known_items) >= _room(question)
        crowded = _said(question) if is_full or any(each.is_crowded for each in lent) else ""
        if meaning := (yield from meaning_of(task.topic, crowded, wait, scopes)):
            question, lent = yield from read(meaning)
    if question is None:
        return Answer(failure="outdated")
    if find_rules and isinstance(question, Extraction | BatchExtraction) and question is not PROBE:
        rules = rules_shown((yield from find_rules), _said(question))
        question = replace(question, org_rules=rules)
    if not (scopes and isinstance(question, Extraction | BatchExtraction)) or question is PROBE:
        return (yield from flow.ask(question))
    if len(lent) < len(list(others(task.topic, scopes))):
        # Read without them, a message could fail to reverse an item, or override a fixed one.
        return Answer(failure="scope_unreadable")
    refs, first = refs_of(lent), writable(task.topic, scopes)
    retired = sum((each.retired for each in lent), ())
    question = replace(question, known_items=refs + question.known_items)
    answer = yield from flow.ask(replace(question, retired_items=retired + question.retired_items))
    forgets = next((each.forgets for each in lent if each.scope == first), None)
    return ScopedAnswer(**asdict(answer), lent=refs + retired, forgets=forgets)


def _said(question: Extraction | BatchExtraction) -> str:
    if isinstance(question, Extraction):
        return question.message.text
    return "\n".join(turn.text for turn in question.messages if turn.author == "user")


def _room(question: Extraction | BatchExtraction) -> int:
    return OFFERED_REFS if isinstance(question, Extraction) else OFFERED_REFS_IN_BATCH


def forward(topic: str) -> Flow[int]:
    """Deliver a topic's queued changes to their scopes, and give the last one's number, or 0."""
    parcels = yield from flow.read(Topic, topic, lambda m, _: m.state.outbox.parcels(), queued=True)
    for scope, run in groupby(parcels, key=lambda numbered: numbered[1].scope):
        yield from flow.send(Topic, scope, Delivered(topic, tuple(run)))
    return parcels[-1][0] if parcels else 0


def reach_scopes(topic: str) -> Flow[None]:
    """Bring a topic's scopes up to date now, so that what it lost is gone from them as well."""
    if last := (yield from forward(topic)):
        yield from flow.send(Topic, topic, Acknowledged(last))
