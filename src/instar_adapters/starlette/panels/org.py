"""The drafts that wait, the rules in force, and the latest drafts that were stopped."""

from starlette.requests import Request

from instar_adapters.instar import Instar
from instar_adapters.starlette import _logs as logs
from instar_adapters.starlette.panel import Context, panel
from instar_adapters.starlette.panels._pages import first_of

_FEW = 3


@panel("Held drafts", "org_drafts.html", order=10, place="attention")
async def drafts(instar: Instar, request: Request) -> Context:
    waiting = await instar.org.drafts()
    return first_of(waiting, request, _FEW) if waiting else None


@panel("Held drafts", "org_drafts.html", order=10, place="attention")
async def drafts_of_topic(instar: Instar, request: Request, topic: str) -> Context:
    waiting = [draft for draft in await instar.org.drafts() if str(draft.topic_id) == topic]
    return first_of(waiting, request, _FEW) if waiting else None


@panel("Review gate", "org.html", order=40, place="side")
async def review_gate(instar: Instar) -> Context:
    return {
        "rules": await instar.org.rules(),
        "drift": await instar.org.drift(),
        "rows": await logs.latest(instar, "reviews"),
        "observes": instar.config.org.observes,
    }
