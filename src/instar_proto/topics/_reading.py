"""The topic area's background work."""

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.questions import Answer
from instar_proto.topics.events import Capture
from instar_proto.topics.machine import Topic


def capture(task: Capture) -> Flow[Answer]:
    question = yield from flow.read(
        Topic, task.topic, lambda topic, now: topic.question(task.id, now), queued=True
    )
    if question is None:
        return Answer(failure="outdated")
    return (yield from flow.ask(question))
