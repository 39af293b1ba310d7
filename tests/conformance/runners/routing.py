"""`routing.*` cases: the router on the synchronous host, with scripted doors."""

import msgspec

from instar_proto import flow
from instar_proto.questions.confirmation import Confirmation
from instar_proto.routing import Attempt, DoorResult, lint_registry
from instar_proto.routing._doors import Policy, Route
from instar_proto.routing._lints import lint_routes
from instar_proto.routing.events import Call
from instar_proto.routing.machine import Router
from instar_proto.runtime import Assembly
from instar_proto.sim import Host
from instar_proto.sim._host import Outcome


def calls(case):
    def assemble(new_id):
        assembly = Assembly(new_id)
        assembly.host(Router, lambda *_: Router(msgspec.convert(case["config"], Policy)))
        return assembly

    scripts = case["calls"]
    results = [{"attempts": []} for _ in scripts]

    def door(attempt):
        index = int(attempt.question.statement)
        seen = {"door": attempt.door, "tier": attempt.tier, "limit": attempt.limit}
        results[index]["attempts"].append(seen)
        script = scripts[index].get("doors", {}).get(attempt.door, {})
        result = DoorResult(script.get("outcome", "ok"), "{}", script.get("retry_after"))
        return Outcome(result, script.get("after", 1))

    def call(index):
        given = {key: value for key, value in scripts[index].items() if value is not None}
        event = Call(str(index), Confirmation(str(index), ""), msgspec.convert(given, Route))
        answer = yield from flow.request(Router, "", event, event.id)
        results[index] |= {"result": answer.failure or "ok", "ended": host.now}

    host = Host(assemble, now=0)
    host.handle(Attempt, door)
    for index in sorted(range(len(scripts)), key=lambda index: scripts[index]["at"]):
        host.advance(scripts[index]["at"] - host.now)
        host.start(call(index))
    host.advance(10**6)
    return {"calls": results}


def lint(case):
    config = case["config"]
    routes = {name: Route(*pair) for name, pair in case["components"].items()}
    registry = lint_registry(routes, case["rows"], case.get("allow", ()))
    banned = lint_routes(msgspec.convert(config, Policy), config.get("models", {}))
    return {"findings": sorted(registry + banned)}
