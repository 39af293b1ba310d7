"""Disputes between people, and settled items that clash, until someone decides."""

from typing import Any

from starlette.requests import Request

from instar_adapters.instar import Instar
from instar_adapters.starlette._shown import STANDING
from instar_adapters.starlette.panel import Context, panel
from instar_adapters.starlette.panels._pages import first_of
from instar_proto.internal.topics import undecided
from instar_proto.topics import Topic, views

_FEW = 3
_MOST_IN_A_TOPIC = 10


@panel("Disputes", "disputes.html", order=20, place="attention")
async def disputes(instar: Instar, request: Request) -> Context:
    instar.topics.require_on()
    paging = first_of(await instar.driver.run(undecided()), request, _FEW)
    rows = [await instar.topics.read(name, _undecided) for name in paging["rows"]]
    return paging | {"rows": rows, "standing": STANDING} if rows else None


@panel("Disputes", "disputes.html", order=20, place="attention")
async def of_topic(instar: Instar, request: Request, topic: str) -> Context:
    found = await instar.topics.read(topic, _undecided)
    shown = first_of([found], request, 1) | {"standing": STANDING}
    return shown if found["disputes"] or found["clashing"] else None


def _undecided(topic: Topic, now: float) -> dict[str, Any]:
    opened = views.disputes(topic, now)
    beliefs = topic.beliefs
    marked = (ref for ref in beliefs.refs.values() if ref.conflicted and beliefs.holds(ref, now))
    sides = ([ref, *beliefs.clashing_with(ref)] for ref in marked)
    clashing = list({frozenset(ref.id for ref in each): each for each in sides}.values())
    return {
        "topic": topic.name,
        "disputes": opened[:_MOST_IN_A_TOPIC],
        "clashing": [views.listed(topic, refs, now).refs for refs in clashing[:_MOST_IN_A_TOPIC]],
        "has_more": max(len(opened), len(clashing)) > _MOST_IN_A_TOPIC,
    }
