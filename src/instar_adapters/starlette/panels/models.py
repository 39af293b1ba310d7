"""The doors, and what they were asked today."""

from instar_adapters.instar import Instar
from instar_adapters.starlette.panel import Context, panel


@panel("Models", "models.html", order=90)
async def models(instar: Instar) -> Context | None:
    if not instar.models.can_judge:
        return None
    return {
        "doors": instar.models.description,
        "usage": await instar.models.usage(1),
        "open_until": (await instar.models.statistics()).open_until,
    }
