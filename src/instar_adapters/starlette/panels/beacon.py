"""Promises: the overdue and the pending ones of all topics, and all of one topic's."""

from starlette.requests import Request

from instar_adapters.instar import Instar
from instar_adapters.starlette.panel import Context, panel
from instar_adapters.starlette.panels._pages import first_of
from instar_proto.beacon import Commitment, flows

_FEW = 5
_MOST_TOPICS = 10_000


@panel("Overdue promises", "beacon.html", order=30, place="attention")
async def overdue(instar: Instar, request: Request) -> Context:
    late = await instar.beacon.overdue()
    return first_of(late, request, _FEW) if late else None


@panel("Promises", "beacon.html", order=30)
async def pending(instar: Instar, request: Request) -> Context:
    instar.beacon.require_on()
    most = _MOST_TOPICS if "panel" in request.query_params else _FEW + 1
    topics = await instar.driver.run(flows.owing(most))
    on_time = [
        promise
        for topic in topics
        for promise in await instar.driver.run(flows.commitments(topic, only_pending=True))
        if not promise.overdue
    ]
    if not on_time and len(topics) < most:
        return None
    return first_of(sorted(on_time, key=_rank), request, _FEW, is_whole=len(topics) < most)


@panel("Promises", "beacon.html", order=30)
async def of_topic(instar: Instar, request: Request, topic: str) -> Context:
    found = await instar.beacon.commitments(topic)
    return first_of(sorted(found, key=_rank), request, _FEW) if found else None


def _rank(promise: Commitment) -> tuple[bool, bool, float]:
    return promise.status != "pending", not promise.overdue, -promise.created_at
