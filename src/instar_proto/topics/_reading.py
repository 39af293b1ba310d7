"""The topic area's background work."""

from typing import Any

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.questions import Answer, Question
from instar_proto.questions.extraction import Extraction
from instar_proto.topics._capture import OFFERED_REFS
from instar_proto.topics._embedding import meaning_of
from instar_proto.topics._vectors import Meaning
from instar_proto.topics.events import Capture
from instar_proto.topics.machine import Topic


def capture(task: Capture) -> Flow[Answer]:
    def read(meaning: Meaning | None) -> Flow[tuple[Question[Any] | None, float | None]]:
        return flow.read(
            Topic,
            task.topic,
            lambda topic, now: (topic.question(task.id, now, meaning), topic.embed_wait),
            queued=True,
        )

    question, wait = yield from read(None)
    if isinstance(question, Extraction) and len(question.known_items) >= OFFERED_REFS:
        meaning = yield from meaning_of(task.topic, question.message.text, wait)
        if meaning:
            question, _ = yield from read(meaning)
    if question is None:
        return Answer(failure="outdated")
    return (yield from flow.ask(question))
