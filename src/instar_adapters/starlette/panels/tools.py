"""The tool calls that wait for a person, or that a crash left in doubt."""

import msgspec
from starlette.requests import Request

from instar_adapters.instar import Instar
from instar_adapters.starlette._logs import called
from instar_adapters.starlette.panel import Context, panel
from instar_adapters.starlette.panels._pages import first_of
from instar_proto.conversation import WaitingCall

_FEW = 3


@panel("Held calls", "tools.html", order=15, place="attention")
async def calls(instar: Instar, request: Request) -> Context:
    return await _listed(instar, await instar.tools.waiting(), request)


@panel("Held calls", "tools.html", order=15, place="attention")
async def calls_of_topic(instar: Instar, request: Request, topic: str) -> Context:
    return await _listed(instar, await instar.tools.waiting(topic), request)


async def _listed(instar: Instar, waiting: list[WaitingCall], request: Request) -> Context:
    if not waiting:
        return None
    paging = first_of(waiting, request, _FEW)
    who = [await called(instar, call.topic_id, call.sender) for call in paging["rows"]]
    return paging | {"as_json": _as_json, "who": who}


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
