import msgspec

from instar_proto import org
from instar_proto.machine import Logged
from instar_proto.org._candidate import Candidate
from instar_proto.org._drift import analyse_drift
from instar_proto.org._intent import Audience, OrgIntent
from instar_proto.org._matrix import Opinion, Reviewed
from instar_proto.org._parser import parse as org_parse
from instar_proto.org.events import Consult
from instar_proto.questions import Answer, Ask
from instar_proto.runtime import Assembly
from instar_proto.sim import Host
from instar_proto.sim._host import START, Outcome

BUILT_IN = "value-alignment"
REPLIES = {
    "pass": '{"pass": true}',
    "warn": '{"pass": false, "severity": "warn", "issue": "a doubt"}',
    "block": '{"pass": false, "severity": "block", "issue": "a breach"}',
}


def parse(case):
    parsed = org_parse(case["text"])
    found = msgspec.to_builtins(parsed.intent or OrgIntent())
    return found | {"present": parsed.intent is not None, "warned": bool(parsed.warnings)}


class _World:
    """The file and the reviewers, around a host."""

    def __init__(self, case):
        config = case["config"]
        reviewers = {BUILT_IN: {"enabled": False}} | config["reviewers"]
        self.settings = msgspec.convert(
            config | {"intent_file": "ORG-INTENT.md", "reviewers": reviewers}, org.OrgSettings
        )
        self.text, self.is_reported, self.replies, self.shown = case["text"], False, {}, []
        self.host = Host(self._assemble)
        self.host.handle(org.CheckFile, self._check)
        # In these cases no file means no rules. In service a vanished or emptied file keeps its
        # last good copy, so "no rules" is given as a file that holds only a template.
        self.host.handle(org.ReadFile, lambda _: Outcome(self.text or "# Constraints"))
        self.host.handle(Consult, lambda task: self._reply(task.reviewer, str))
        self.host.handle(Ask, self._ask)

    def _assemble(self, new_id):
        assembly = Assembly(new_id)
        assembly.add(org.SPEC, self.settings)
        return assembly

    def _check(self, task):
        is_reported, self.is_reported = self.is_reported, False
        return Outcome(is_reported)

    def _ask(self, task):
        self.shown = list(task.question.submission.constraints)
        return self._reply(BUILT_IN, Answer)

    def _reply(self, reviewer, wrap):
        reply = self.replies.get(reviewer, "pass")
        if reply == "timeout":
            return Outcome(after=None)
        if reply == "error":
            return Outcome(failure="error")
        return Outcome(wrap(reply["raw"] if isinstance(reply, dict) else REPLIES[reply]))

    def evaluate(self, step):
        self.replies, self.shown = step.get("replies", {}), []
        candidate = Candidate(
            "A draft.",
            step.get("session", "default"),
            Audience.of(step["channel"], step.get("external")),
            revision=step.get("revision", False),
        )
        decision = self.host.run(org.evaluate(self.settings, candidate))
        if decision.draft_id:
            # A later look at a queued draft would be a use of the file that the case does not have.
            self.host.run(org.drop(decision.draft_id))
        return {
            "outcome": decision.outcome,
            "pass": decision.send,
            "retry_count": decision.retry_count,
            "constraints": self.shown,
        }


def gate(case):
    world, results = _World(case), []
    for step in case["steps"]:
        # A timeout takes virtual time, which the case does not count: the clock steps back.
        world.host.advance(START + step["at"] - world.host.now)
        if step["op"] == "write":
            world.text = step["text"]
            world.is_reported |= step["notify"]
        else:
            results.append(world.evaluate(step))
    return {"results": results}


def tradeoff(case):
    resolved = org.resolve_tradeoff(case["value_a"], case["value_b"], case["hierarchy"])
    return msgspec.structs.asdict(resolved)


def drift(case):
    history = []
    for entry in case["entries"]:
        opinions = tuple(Opinion(*finding) for finding in entry.get("findings", {}).items())
        row = Logged(0, entry["at"], Reviewed(entry["outcome"], opinions))
        history += [row] * entry.get("repeat", 1)
    options = {key: case[key] for key in ("has_intent", "lookback_days") if key in case}
    return msgspec.structs.asdict(analyse_drift(history, case["now"], **options))
