"""The rules in force, the drafts that wait, and the latest reviews."""

from instar_adapters.instar import Instar
from instar_adapters.starlette.panel import Context, panel


@panel("Review gate", "org.html", order=40)
async def review_gate(instar: Instar) -> Context:
    return {
        "rules": await instar.org.rules(),
        "drafts": await instar.org.drafts(),
        "drift": await instar.org.drift(),
        "reviews": (await instar.org.history(limit=10)).history,
        "observe_only": instar.config.org.observes,
    }
