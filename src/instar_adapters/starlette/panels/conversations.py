"""The last week's figures, the answers that need a look, and the way to a topic's conversation."""

from instar_adapters.instar import Instar
from instar_adapters.starlette._conversation import FIGURES, MOST_LISTED, last_week, scopes_of
from instar_adapters.starlette.panel import Context, panel
from instar_proto import flow
from instar_proto.internal.conversation import turns_with
from instar_proto.internal.text import in_scope
from instar_proto.topics import Topic

_FEW = 5


@panel("Last week", "conversations_week.html", order=5)
async def figures(instar: Instar) -> Context:
    instar.topics.require_on()
    summed = await last_week(instar)
    return {"week": summed, "figures": FIGURES} if summed.figures.turns else None


@panel("Sent against a check", "conversations_objected.html", order=35, place="attention")
async def objected(instar: Instar) -> Context:
    instar.topics.require_on()
    summed = await last_week(instar)
    if not summed.figures.unseen:
        return None
    turns, more = await instar.driver.run(turns_with(summed, "unseen", _FEW))
    return {"turns": turns, "has_more": more is not None} if turns or more else None


@panel("Conversation", "conversations_topic.html", order=10)
async def of_topic(instar: Instar, topic: str) -> Context:
    scopes = await instar.topics.read(topic, lambda machine, _: scopes_of(machine))
    tagged = await instar.driver.run(flow.tagged(Topic, in_scope(topic), MOST_LISTED + 1))
    users = [name for _, name in tagged if name != topic]
    latest = await instar.topics.messages(topic, limit=2)
    if not (latest or scopes or users):
        return None
    listed = {"users": users[:MOST_LISTED], "has_more": len(tagged) > MOST_LISTED}
    return {"latest": latest, "scopes": scopes, **listed}
