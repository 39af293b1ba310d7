"""The list of topics, and what needs a person among the topics."""

from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request

from instar_adapters.instar import Instar
from instar_adapters.starlette import _inputs as inputs
from instar_adapters.starlette import _reasons as reasons
from instar_adapters.starlette.panel import Context, panel
from instar_adapters.starlette.panels._pages import PER_PAGE, first_of
from instar_proto.internal.topics import BacklogReport, capture_flows, latest

_FEW = 5
_ON_THE_FRONT = 15
_LATE_SECONDS = 10


class _Query(Struct, frozen=True):
    before: Annotated[str, Meta(max_length=300)] | None = None


@panel("Topics", "topics_list.html", order=10)
async def topics(instar: Instar, request: Request) -> Context:
    instar.topics.require_on()
    asked = inputs.from_query(request, _Query, {})
    most = PER_PAGE if "panel" in request.query_params else _ON_THE_FRONT
    listed = await instar.driver.run(latest(most + 1, asked.before))
    older = listed[most - 1].cursor if len(listed) > most else None
    return {"listed": listed[:most], "older": older}


@panel("Unread messages", "topics_unread.html", order=40, place="attention")
async def unread(instar: Instar, request: Request) -> Context:
    return _unread(await instar.topics.backlog(), request)


@panel("Unread messages", "topics_unread.html", order=40, place="attention")
async def unread_of_topic(instar: Instar, request: Request, topic: str) -> Context:
    instar.topics.require_on()
    return _unread(await instar.driver.run(capture_flows.backlog_in(topic)), request)


def _unread(report: BacklogReport, request: Request) -> Context:
    late = [row for row in report.topics if row.failure or row.age_seconds > _LATE_SECONDS]
    rows = [*late, *report.set_aside]
    return {**first_of(rows, request, _FEW), "why": reasons.failure} if rows else None
