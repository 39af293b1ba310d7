"""`Ask`, from any area: past the daily cap, to the router, and into the usage counts."""

from contextlib import suppress

from instar_proto import flow
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.questions import Answer, Ask
from instar_proto.routing._doors import OFFLINE
from instar_proto.routing._usage import Admit, Attempted, Refund, Usage
from instar_proto.routing.events import Call, Report
from instar_proto.routing.machine import Router, offline_answer
from instar_proto.routing.settings import RoutingSettings
from instar_proto.times import DAY

_UNSPENT = ("no_door", "circuit_open", "capacity")


def ask(settings: RoutingSettings, task: Ask) -> Flow[Answer]:
    route = settings.route_of(task.question)
    doors = settings.chain_doors[route.chain]
    if not doors:
        return Answer(failure="no_door")
    if doors[0] == OFFLINE:
        # It is free and cannot fail, so it needs no router, cap or commit.
        answer = offline_answer(task.question)
        if answer.text or len(doors) == 1:
            return answer
    call = Call((yield from flow.new_id()), task.question, route, must_parse=route.gating)
    if settings.has_cap:
        return (yield from _capped(call))
    return (yield from flow.request(Router, "", call, call.id))


def _capped(call: Call) -> Flow[Answer]:
    retry_at = None
    try:
        admit = Admit(call.id, call.question.component, call.route)
        is_far = yield from flow.read(Usage, "", Usage.is_far_from_cap, queued=True)
        is_admitted = yield from (flow.post if is_far else flow.send)(Usage, "", admit)
        retry_at = ((yield from flow.now()) // DAY + 1) * DAY
    except StoreError:
        # Spending cannot be counted, so only what someone waits for goes on.
        is_admitted = call.route.gating or not call.route.is_background
    if not is_admitted:
        return Answer(failure="shed", retry_at=retry_at)
    answer = yield from flow.request(Router, "", call, call.id)
    if answer.failure in _UNSPENT:
        with suppress(StoreError):
            yield from flow.post(Usage, "", Refund())
    return answer


def report(task: Report) -> Flow[None]:
    return flow.post(Usage, "", Attempted(task.record))
