"""The tool calls that wait for a person, that a crash left in doubt, or that failed unseen."""

from starlette.requests import Request

from instar_adapters.instar import Instar
from instar_adapters.starlette._logs import called
from instar_adapters.starlette._shown import said_around
from instar_adapters.starlette.panel import Context, panel
from instar_adapters.starlette.panels._pages import first_of
from instar_proto import flow
from instar_proto.conversation import WaitingCall
from instar_proto.internal.conversation import FAILED_TAG, Calls
from instar_proto.internal.history import decoded
from instar_proto.internal.org import Audience, OrgIntent
from instar_proto.people import all_tagged

_FEW = 3


@panel("Held calls", "tools.html", order=15, place="attention")
async def calls(instar: Instar, request: Request) -> Context:
    return await _listed(instar, await instar.tools.waiting(), request)


@panel("Held calls", "tools.html", order=15, place="attention")
async def calls_of_topic(instar: Instar, request: Request, topic: str) -> Context:
    return await _listed(instar, await instar.tools.waiting(topic), request)


@panel("Failed calls", "tools.html", order=16, place="attention")
async def failed(instar: Instar, request: Request) -> Context:
    tagged = await instar.driver.run(all_tagged(Calls, FAILED_TAG))
    return await _failed_in(instar, request, [name for _, name in tagged])


@panel("Failed calls", "tools.html", order=16, place="attention")
async def failed_of_topic(instar: Instar, request: Request, topic: str) -> Context:
    return await _failed_in(instar, request, [topic])


async def _failed_in(instar: Instar, request: Request, topics: list[str]) -> Context:
    found: list[tuple[WaitingCall, str]] = []
    for name in topics:
        found += await instar.driver.run(flow.read(Calls, name, Calls.failures))
    shown = await _listed(instar, [call for call, _ in found], request)
    return shown and {**shown, "errors": {call.id: error for call, error in found}}


async def _listed(instar: Instar, waiting: list[WaitingCall], request: Request) -> Context:
    if not waiting:
        return None
    paging = first_of(waiting, request, _FEW)
    rows: list[WaitingCall] = paging["rows"]
    return paging | {
        "who": {c.id: await called(instar, c.topic_id, c.sender) for c in rows},
        "said": {
            c.id: await said_around(instar, c.topic_id, c.message_id, c.stored_at) for c in rows
        },
        "rules": {c.id: await _rules(instar, c) for c in rows},
        "decoded": decoded,
    }


async def _rules(instar: Instar, call: WaitingCall) -> tuple[str, ...]:
    """The organisation's constraints on its channel."""
    if call.state != "held" or not instar.config.org.enabled:
        return ()
    intent = (await instar.org.rules()).intent or OrgIntent()
    return tuple(each.text for each in intent.for_audience(Audience.of(call.channel)).constraints)
