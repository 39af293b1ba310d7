"""The topic area's background work."""

from typing import Any

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.questions import Answer, Question
from instar_proto.questions.batch import BatchExtraction
from instar_proto.questions.extraction import Extraction
from instar_proto.topics._behind import ListBehind, Listed, TopicsBehind
from instar_proto.topics._capture import OFFERED_REFS, OFFERED_REFS_IN_BATCH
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
    if text := _crowded(question):
        meaning = yield from meaning_of(task.topic, text, wait)
        if meaning:
            question, _ = yield from read(meaning)
    if question is None:
        return Answer(failure="outdated")
    return (yield from flow.ask(question))


def _crowded(question: Question[Any] | None) -> str | None:
    """The text that a question is about, if it had no room for all the refs."""
    if isinstance(question, Extraction) and len(question.known_items) >= OFFERED_REFS:
        return question.message.text
    if isinstance(question, BatchExtraction) and len(question.known_items) >= OFFERED_REFS_IN_BATCH:
        return "\n".join(turn.text for turn in question.messages if turn.author == "user")
    return None


def list_behind(task: ListBehind) -> Flow[None]:
    return flow.send(TopicsBehind, "", Listed(task.topic, task.serial))
