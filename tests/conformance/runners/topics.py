import json
import re
from itertools import groupby

from instar_proto import flow
from instar_proto.message import Message
from instar_proto.questions import Answer, Ask
from instar_proto.questions.offline import answer_offline
from instar_proto.runtime import Assembly
from instar_proto.sim import Host
from instar_proto.sim._host import Outcome
from instar_proto.topics import SPEC, Topic, events
from instar_proto.topics._briefing.text import brief
from instar_proto.topics._checking.verdict import arc_question, arc_verdict
from instar_proto.topics._items.beliefs import Beliefs
from instar_proto.topics._items.confirmations import Confirmations
from instar_proto.topics._items.evidence import Evidence
from instar_proto.topics.settings import TopicSettings

MARKERS = ("===", "ACTIVE TASK FRAME", "SETTLED", "TENTATIVE", "PENDING CONFIRMATION")


def _beliefs(case):
    decay = {kind: tuple(days) for kind, days in case.get("decay", {}).items()}
    beliefs = Beliefs(TopicSettings(decay=decay))
    for ref_id, kind in case["refs"].items():
        beliefs.add(ref_id, kind, case.get("texts", {}).get(ref_id, f"item {ref_id}"))
    for event in case["events"]:
        beliefs.fold(Evidence(*event))
    return beliefs


def project(case):
    beliefs = _beliefs(case)
    keys = ("confidence", "tier", "status", "clamped", "evidence_count")
    seen = {ref.id: beliefs.project(ref, case["now"]) for ref in beliefs.refs.values()}
    return {"refs": {i: {key: getattr(p, key) for key in keys} for i, p in seen.items()}}


def pending(case):
    beliefs = _beliefs(case)
    confirmations = Confirmations(beliefs)
    steps = []
    for step in case["steps"]:
        when = (step.get("turn", 0), step["at"])
        match step["op"]:
            case "ask":
                result = confirmations.ask(step["ref"], *when)
            case "answer":
                result = confirmations.answer(step["verdict"], step["message"], *when)
            case "sweep":
                result = confirmations.sweep(*when)
            case "cancel":
                result = confirmations.cancel(*when)
            case "evidence":
                beliefs.fold(Evidence(*step["event"]))
                result = "none"
        question = confirmations.state.outstanding
        steps.append(
            {
                "result": result,
                "outstanding": question and question.ref_id,
                "retries": question and question.retries,
                "queue": [queued.ref_id for queued in confirmations.state.queue],
            }
        )
    names = ("created", "queue_dropped", "abandoned", "expired")
    end = case["steps"][-1]["at"]
    return {
        "steps": steps,
        "counters": {name: confirmations.counts[f"pending_confirm_{name}_total"] for name in names},
        "confidence": {ref.id: beliefs.confidence(ref, end) for ref in beliefs.refs.values()},
    }


def briefing(case):
    beliefs = _beliefs(case)
    confirmations = Confirmations(beliefs)
    if case.get("ask"):
        confirmations.ask(case["ask"], 0, case["now"])
    question = confirmations.state.outstanding
    made = brief(beliefs, question, case["now"], case.get("max_per_section", 8))
    markers = [m for line in made.text.splitlines() for m in MARKERS if line.startswith(m)]
    sections = {"frame": made.frame, "settled": made.settled, "tentative": made.tentative}
    return {
        **{name: section.shown for name, section in sections.items()},
        "omitted": [section.omitted for section in sections.values()],
        "pending": made.pending,
        # What has only aged is in the tentative section, under a heading of its own.
        "markers": [marker for marker, _ in groupby(markers)],
    }


def arccheck(case):
    beliefs = _beliefs(case)
    question = arc_question(beliefs, "a draft", case["now"])
    if question is None:
        return {"asked": False, "fire": False}
    answer = Answer(failure="error")
    if (said := case["answer"]) is not None:
        lists = {"actsOn": said.get("acts_on", []), "contradicts": said.get("contradicts", [])}
        answer = Answer(json.dumps(lists))
    verdict = arc_verdict(beliefs, question, answer, case["now"])
    keys = ("fire", "kind", "ref_id", "current_tier", "current_confidence")
    return {"asked": True, **{key: getattr(verdict, key) for key in keys}}


def score_conversation(cases):
    standing = found = items = standing_items = agent_only = 0
    for case in cases:
        texts, expect = _offline_items(case["input"]["messages"]), case["expect"]
        standing += len(expect["standing"])
        found += sum(any(_matches(text, group) for text in texts) for group in expect["standing"])
        items += len(texts)
        standing_items += sum(any(_matches(t, g) for g in expect["standing"]) for t in texts)
        agent_only += sum(any(_matches(t, g) for g in expect["agent_only"]) for t in texts)
    return {
        f"standing items found ({found} of {standing})": (found / standing, 0.85, 1),
        f"items that stand ({standing_items} of {items})": (standing_items / items, 0.55, 1),
        "items that only the agent proposed": (agent_only / items, 0, 0),
    }


def _offline_items(messages):
    def assemble(new_id):
        assembly = Assembly(new_id)
        assembly.add(SPEC, TopicSettings())
        return assembly

    host = Host(assemble)
    host.handle(Ask, lambda ask: Outcome(Answer(answer_offline(ask.question), verbatim=True)))
    for index, message in enumerate(messages):
        author = "user" if message["role"] == "user" else "agent"
        heard = events.Heard(Message(str(index), author, message["content"]))
        host.run(flow.send(Topic, "corpus", heard))
        host.advance(30)
    standing = host.run(flow.read(Topic, "corpus", lambda topic, now: topic.beliefs.standing(now)))
    return [ref.text for _, _, ref in standing]


def _matches(text, keywords):
    return any(re.search(rf"(?<!\w){re.escape(word)}", text, re.IGNORECASE) for word in keywords)
