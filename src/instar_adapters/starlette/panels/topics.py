"""The list of topics, and each topic's briefing."""

from instar_adapters.instar import Instar
from instar_adapters.starlette.panel import Context, panel


@panel("Briefing", "topics_briefing.html", order=30)
async def briefing(instar: Instar, topic: str) -> Context:
    return {"briefing": await instar.briefing(topic)}


@panel("Topics", "topics_list.html", order=10)
async def topics(instar: Instar) -> Context:
    return {"names": await instar.topics.names()}
