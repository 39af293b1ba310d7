"""The conversations that wait in the hub, and what its gate made of this week's messages."""

from instar_adapters.instar import Instar
from instar_adapters.starlette.panel import Context, panel
from instar_proto.times import DAY


@panel("Hub", "hub.html", order=61)
async def hub(instar: Instar) -> Context:
    return {
        "waiting": [each for each in await instar.hub.conversations() if each.topic is None],
        "mode": instar.config.hub.mode,
        "enforces": instar.config.hub.enforces,
        "page": await instar.hub.report(limit=20, since=instar.driver.clock.now() - 7 * DAY),
    }
