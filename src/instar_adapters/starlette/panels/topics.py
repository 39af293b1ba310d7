"""The list of topics, and what each one believes."""

from collections import Counter
from collections.abc import Sequence
from math import ceil
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct
from starlette.requests import Request

from instar_adapters.instar import Instar
from instar_adapters.starlette import _inputs as inputs
from instar_adapters.starlette import _plot as plot
from instar_adapters.starlette.panel import Context, panel
from instar_proto.errors import StoreError
from instar_proto.topics import Ref, Topic, views

T = TypeVar("T")

_PER_PAGE = 50
_RECENT_EVENTS = 10


class _Paging(Struct, frozen=True):
    page: Annotated[int, Meta(ge=1)] = 1


@panel("Topics", "topics_list.html", order=10)
async def topics(instar: Instar, request: Request) -> Context:
    names, paging = _page_of(await instar.topics.names(), request)
    summaries: dict[str, dict[str, Any] | None] = {}
    for name in names:
        try:
            summaries[name] = await instar.topics.read(name, _summary)
        except StoreError as error:
            instar.driver.report("the page", error)
            summaries[name] = None
    return {"topics": summaries, **paging}


@panel("Pending question", "topics_pending.html", order=10)
async def pending(instar: Instar, topic: str) -> Context:
    questions = await instar.topics.pending(topic)
    return {"question": questions.outstanding, "queue": questions.queue}


@panel("Conflicts", "topics_conflicts.html", order=15)
async def conflicts(instar: Instar, topic: str) -> Context:
    texts = await instar.topics.read(topic, lambda machine, _: _conflicts(machine))
    return {"texts": texts[:_PER_PAGE], "more": len(texts) - _PER_PAGE} if texts else None


@panel("Items", "topics_items.html", order=20)
async def items(instar: Instar, request: Request, topic: str) -> Context:
    def view(machine: Topic, now: float) -> Context:
        def rank(ref: Ref) -> tuple[bool, float, int]:
            return ref.retired, -machine.beliefs.confidence(ref, now), -ref.seq

        refs, paging = _page_of(sorted(machine.beliefs.refs.values(), key=rank), request)
        return {
            "items": [_item(machine, ref, now) for ref in refs],
            "capture": views.telemetry(machine, {})["capture"],
            "topic": topic,
            "height": plot.height,
            **paging,
        }

    return await instar.topics.read(topic, view)


@panel("Briefing", "topics_briefing.html", order=30)
async def briefing(instar: Instar, topic: str) -> Context:
    return {"briefing": await instar.briefing(topic)}


def _page_of(rows: Sequence[T], request: Request) -> tuple[Sequence[T], dict[str, int]]:
    pages = max(1, ceil(len(rows) / _PER_PAGE))
    page = min(pages, inputs.from_query(request, _Paging, {}).page)
    return rows[(page - 1) * _PER_PAGE : page * _PER_PAGE], {"page": page, "pages": pages}


def _summary(topic: Topic, now: float) -> dict[str, Any]:
    return {
        "tiers": Counter(ref.tier for ref in views.ref_list(topic, now).refs if not ref.retired),
        "conflicts": len(_conflicts(topic)),
        "is_asking": views.pending_view(topic).outstanding is not None,
    }


def _conflicts(topic: Topic) -> list[str]:
    return [ref.text for ref in topic.beliefs.refs.values() if ref.conflicted and not ref.retired]


def _item(topic: Topic, ref: Ref, now: float) -> dict[str, Any]:
    return {
        "id": ref.id,
        "text": ref.text,
        "kind": ref.kind,
        "retired": ref.retired,
        "seen": topic.beliefs.project(ref, now),
        "plot": plot.plot(topic, ref, now),
        "events": [
            (kept.evidence, kept.change / 100)
            for kept in topic.beliefs.evidence(ref.id)[-_RECENT_EVENTS:]
        ],
    }
