import msgspec

from instar_proto import InstarError, NotFound, StateError, UsageError, hub
from instar_proto.hub import CreateTopic, ListTopics
from instar_proto.hub._gate import decide as hub_decide
from instar_proto.hub.settings import HubSettings
from instar_proto.hub.views import audit_record
from instar_proto.questions.hub import HubTurn, OfferedTopic
from instar_proto.runtime import Assembly
from instar_proto.sim import Host
from instar_proto.sim._host import Outcome
from tests.support.gates import scripted_host


def decide(given):
    settings = HubSettings(given.get("mode") or "off", "hub", **(given.get("config") or {}))
    text = given.get("text") or ""
    context = [HubTurn(bool(t.get("from_user")), t["text"]) for t in given.get("context") or []]
    topics = [OfferedTopic(t["id"], t.get("name") or "") for t in given.get("topics") or []]
    host, asked = scripted_host(given.get("model"))
    decision = host.run(hub_decide(settings, text, context, topics))
    record = audit_record(settings, text, decision)
    return msgspec.to_builtins(decision) | {
        "target_topic_id": decision.target and decision.target.id,
        "target_topic_name": decision.target and decision.target.name,
        "model_called": bool(asked),
        "audit": record and msgspec.structs.asdict(record),
        "request": msgspec.to_builtins(asked[0]) if asked else None,
    }


def bind(given):
    settings = HubSettings("live", "hub")

    def assemble(new_id):
        assembly = Assembly(new_id)
        assembly.add(hub.SPEC, settings)
        return assembly

    host = Host(assemble, now=0)
    host.handle(ListTopics, lambda task: Outcome({}))
    host.handle(CreateTopic, lambda task: Outcome("new"))
    for each in sorted(given.get("conversations") or [], key=lambda c: c.get("surfaced_at", 0)):
        host.advance(each.get("surfaced_at", 0) - host.now)
        host.run(hub.surface(settings, each["thread_id"], "peer", "A subject"))
        if each.get("bound"):
            host.run(hub.bind(settings, "tie", thread_id=each["thread_id"], topic="earlier"))
    binding = hub.bind(
        settings,
        given.get("action"),
        thread_id=given.get("thread_id"),
        topic=given.get("target_topic_id"),
        topic_name=given.get("target_topic_name"),
        auto_pick=bool(given.get("auto_pick")),
    )
    try:
        bound = host.run(binding)
    except InstarError as error:
        statuses = {NotFound: 404, StateError: 409, UsageError: 400}
        return {"ok": False, "status": statuses.get(type(error), 500)}
    topic_id = None if bound.topic == "new" else int(bound.topic)
    return {"ok": True, "thread_id": bound.thread_id, "topic_id": topic_id}


def score_classify(cases):
    """With no model, only the pre-filter can be measured."""
    commands = [case["input"] for case in cases if case["expect"]["intent"]]
    admitted = sum(decide(c | {"mode": "live"})["source"] != "prefilter-skip" for c in commands)
    return {"commands that the pre-filter admits": (admitted / len(commands), 0.85, 1)}
