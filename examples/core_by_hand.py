"""Drive a machine yourself: no adapter, no event loop, no clock."""

from itertools import count

from instar_proto.machine import Done
from instar_proto.message import Message
from instar_proto.questions import Answer
from instar_proto.questions.offline import answer_offline
from instar_proto.records import Records
from instar_proto.topics import Topic, events

numbers = count()
saved: dict[str, bytes] = {}  # Your database.


def new_id() -> str:
    return f"{next(numbers):032x}"


def step(topic: Topic, event, now: float) -> None:
    effects = topic.handle(event, now)
    for name, body in topic.records.take_changes().items():  # Commit, then act.
        if body is None:
            saved.pop(name, None)
        else:
            saved[name] = body
    for effect in effects:
        if isinstance(effect, events.Capture):
            question = topic.question(effect.id, now)
            reply = answer_offline(question)  # Or send question.prompt() to any model.
            step(topic, Done(effect.id, Answer(reply, verbatim=True)), now)


topic = Topic("launch", new_id)
step(topic, events.Heard(Message("1", "user", "We launch on the first of May.")), now=0)

restored = Topic("launch", new_id, records=Records(saved))
for day in (0, 120):
    print(f"Day {day}:\n{restored.briefing(now=day * 86400).text or 'It has faded.'}\n")
