"""The drafts that wait, the rules in force, and the latest drafts that were stopped."""

from starlette.requests import Request

from instar_adapters.instar import Instar
from instar_adapters.starlette import _logs as logs
from instar_adapters.starlette import _reasons as reasons
from instar_adapters.starlette._shown import draft_mark, said_around
from instar_adapters.starlette.panel import Context, panel
from instar_adapters.starlette.panels._pages import first_of
from instar_proto import flow
from instar_proto.internal.org import Opinion
from instar_proto.org.machine import ReviewQueue
from instar_proto.org.views import StoredDraft
from instar_proto.topics import Topic

_FEW = 3


@panel("Held drafts", "org_drafts.html", order=10, place="attention")
async def drafts(instar: Instar, request: Request) -> Context:
    return await _listed(instar, request, await instar.org.drafts())


@panel("Held drafts", "org_drafts.html", order=10, place="attention")
async def drafts_of_topic(instar: Instar, request: Request, topic: str) -> Context:
    waiting = [draft for draft in await instar.org.drafts() if str(draft.topic_id) == topic]
    return await _listed(instar, request, waiting)


@panel("Review gate", "org.html", order=40, place="side")
async def review_gate(instar: Instar) -> Context:
    return {
        "rules": await instar.org.rules(),
        "drift": await instar.org.drift(),
        "rows": await logs.latest(instar, "reviews"),
        "observes": instar.config.org.observes,
    }


async def _listed(instar: Instar, request: Request, waiting: list[StoredDraft]) -> Context:
    if not waiting:
        return None
    paging = first_of(waiting, request, _FEW)
    reading = flow.read(ReviewQueue, "", lambda m, now: {d.id: d.opinions for d in m.waiting(now)})
    opinions = await instar.driver.run(reading)
    why = {d.id: await _why(instar, d, opinions.get(d.id, ())) for d in paging["rows"]}
    said = {
        d.id: await said_around(instar, d.topic_id, d.message_id, d.stored_at)
        for d in paging["rows"]
    }
    who = {d.id: await logs.called(instar, d.topic_id, d.sender) for d in paging["rows"]}
    return paging | {"why": why, "said": said, "mark": draft_mark, "who": who}


async def _why(
    instar: Instar, draft: StoredDraft, opinions: tuple[Opinion, ...]
) -> tuple[str, list[tuple[str, str]]]:
    """The findings in words, and the id and text of each item that the draft goes against."""
    named = " ".join(opinion.issue for opinion in opinions if opinion.holds)

    def against(topic: Topic, now: float) -> list[tuple[str, str]]:
        return [(ref.id, ref.text) for ref in topic.beliefs.refs.values() if ref.id in named]

    is_readable = named and draft.topic_id is not None and instar.config.topics.enabled
    items = await instar.topics.read(str(draft.topic_id), against) if is_readable else []
    return reasons.findings(tuple(o for o in opinions if not (items and o.holds))), items
