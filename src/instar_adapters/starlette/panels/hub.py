"""The conversations that wait in the hub, and the latest commands."""

from starlette.requests import Request

from instar_adapters.instar import Instar
from instar_adapters.starlette import _logs as logs
from instar_adapters.starlette.panel import Context, panel
from instar_adapters.starlette.panels._pages import first_of


@panel("Hub", "hub.html", order=61, place="side")
async def hub(instar: Instar, request: Request) -> Context:
    waiting = [each for each in await instar.hub.conversations() if each.topic is None]
    return {
        "settings": instar.config.hub,
        "latest": await logs.latest(instar, "hub"),
        **first_of(waiting[::-1], request, 5),
    }
