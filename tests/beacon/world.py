"""The beacon alone on the synchronous host, with scripted output and a scripted model."""

import json

from instar_proto import flow
from instar_proto.beacon import SPEC, Commitment, SourceSnapshot, Terms, events, flows
from instar_proto.beacon.settings import BeaconSettings
from instar_proto.machine import NOTICES, Task
from instar_proto.message import Message
from instar_proto.questions import Answer, Ask
from instar_proto.runtime import Assembly
from instar_proto.sim import Host
from instar_proto.sim._host import START, Outcome


class _Wait(Task, frozen=True):
    seconds: float


class World:
    def __init__(self, now=START, **settings):
        def assemble(new_id):
            assembly = Assembly(new_id)
            assembly.add(SPEC, BeaconSettings(enabled=True, **settings))
            return assembly

        self.start = now
        self.outputs, self.verdicts, self.questions = {}, {}, []
        self.host = Host(assemble, now=now)
        self.host.handle(events.TakeSnapshot, self._snapshot)
        self.host.handle(Ask, self._answer)
        self.host.handle(_Wait, lambda task: Outcome(after=task.seconds))
        self.run, self.advance = self.host.run, self.host.advance

    def _snapshot(self, task):
        shown = self.outputs.get(task.topic, "")
        if shown is None:
            return Outcome(failure="error")
        return Outcome(shown if isinstance(shown, SourceSnapshot) else SourceSnapshot(shown))

    def _answer(self, task):
        self.questions.append(task.question)
        verdict = self.verdicts.get(task.question.promises[0], "working")
        return Outcome(Answer(json.dumps({"line": "Busy.", "verdict": verdict})))

    def reach(self, at):
        """Run the timers due before so many seconds from the start, but not those due then."""
        if (seconds := self.start + at - self.host.now) > 0:
            self.run(flow.perform(_Wait(seconds)), within=seconds + 1)

    def promise(self, topic="t", text="I'll report back", session=None, **terms):
        draft = Commitment(text, topic, terms=Terms(**terms), session=session)
        return self.run(flows.record(draft)).id

    def say(self, topic, text):
        for listener in self.host.assembly.on_user_message:
            self.run(listener(topic, Message("m", "user", text)))

    def messages(self):
        rows = self.run(flow.entries(NOTICES, NOTICES.keep_entries))
        return [(row.at - self.start, row.entry) for row in rows]

    def timeline(self):
        return [
            (at, *(item["kind"] for item in notice.data["notices"]))
            for at, notice in self.messages()
        ]
