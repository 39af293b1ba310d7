"""The doors, and what they were asked today."""

from instar_adapters.instar import Instar
from instar_adapters.starlette.panel import Context, panel


@panel("Models", "models.html", order=90, place="side")
async def models(instar: Instar) -> Context | None:
    if not instar.models.can_judge:
        return None
    return {
        "doors": instar.models.description,
        "usage": await instar.models.usage(1),
    }
