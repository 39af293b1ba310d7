"""One topic: its items and why each is believed, its open question, and its briefing."""

from collections import Counter
from itertools import islice
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from starlette.requests import Request

from instar_adapters.instar import Instar
from instar_adapters.starlette import _html as html
from instar_adapters.starlette import _inputs as inputs
from instar_adapters.starlette import _reasons as reasons
from instar_adapters.starlette._shown import item_mark
from instar_adapters.starlette.panel import Context, panel
from instar_adapters.starlette.panels._pages import page_of
from instar_proto.errors import UsageError
from instar_proto.internal.text import Query
from instar_proto.internal.topics import Ref, origin
from instar_proto.message import scopes_for
from instar_proto.text import comparable
from instar_proto.topics import Topic

_Standing = Literal[
    "settled", "tentative", "observed", "upcoming", "paused", "overridden", "ended", "retired"
]

_TIERS: dict[str, _Standing] = {
    "authoritative": "settled",
    "tentative": "tentative",
    "observation": "observed",
}
_ORDER = (*_TIERS.values(), "upcoming", "paused", "overridden", "ended", "retired")
_EVENTS_SHOWN, _LOOKS_BACK = 10, 100
_OWN_PART = "\n=== INSTAR TOPIC BRIEFING ===\n"


class _Query(Struct, frozen=True):
    q: Annotated[str, Meta(max_length=200)] = ""
    show: _Standing | None = None
    item: str | None = None
    about: str = ""
    scopes: str = ""


@panel("Items", "topics_items.html", order=20)
async def items(instar: Instar, request: Request, topic: str) -> Context:
    asked = inputs.from_query(request, _Query, {})

    def view(machine: Topic, now: float) -> Context:
        if machine.listed is None:
            return None
        refs = machine.beliefs.refs
        standing = {ref.id: _standing(machine, ref, now) for ref in refs.values()}
        chosen = [r for r in refs.values() if asked.show in (None, standing[r.id])]
        chosen = _having(asked.q, chosen) if asked.q.strip() else chosen
        chosen.sort(key=lambda r: (r.retired or not r.pinned, _ORDER.index(standing[r.id]), -r.seq))
        opened = next((n for n, ref in enumerate(chosen) if ref.id == asked.item), None)
        paging = page_of(chosen, request, holding=opened)
        replaced: dict[str | None, list[Ref]] = {}
        for ref in refs.values():
            for successor in dict.fromkeys((ref.replaced_by, *ref.gives_way_to)):
                replaced.setdefault(successor, []).append(ref)
        counts = Counter(standing.values())
        return paging | {
            "rows": [_item(machine, r, replaced.get(r.id, []), now) for r in paging["rows"]],
            "counts": {name: counts[name] for name in _ORDER if counts[name]},
            "height": html.height,
            "origin": origin,
            "has_scopes": any(scope != topic for scope in machine.state.scopes),
        }

    return await instar.topics.read(topic, view)


@panel("Briefing", "topics_briefing.html", order=10, place="side")
async def briefing(instar: Instar, request: Request, topic: str) -> Context:
    def texts(machine: Topic, now: float) -> list[str] | None:
        return [ref.text for ref in machine.beliefs.refs.values()] if machine.listed else None

    if (known := await instar.topics.read(topic, texts)) is None:
        return None
    asked = inputs.from_query(request, _Query, {})
    usual = await instar.topics.read(topic, _latest_scopes)
    try:
        scopes = scopes_for(topic, asked.scopes.replace(",", " ").split() or usual or None)
    except UsageError as error:
        return {"asked": asked, "problem": str(error)}
    for scope in scopes:
        lent = await instar.topics.read(scope, texts)
        known += lent or []
    text = await instar.briefing(topic, about=asked.about or None, scopes=scopes)
    # The rules come first and can fill the box, so they are folded away.
    others, marker, own = f"\n{text}".partition(_OWN_PART)
    return {
        "asked": asked,
        "problem": None,
        "may_quote": bool(asked.about) or await instar.topics.read(topic, _has_unread),
        "scopes": scopes,
        "others": html.quoting(others.strip(), ()),
        "briefing": html.quoting((marker + own).strip(), known),
    }


@panel("Pending question", "topics_pending.html", order=5, place="side")
async def pending(instar: Instar, topic: str) -> Context:
    questions = await instar.topics.pending(topic)
    if questions.outstanding is None:
        return None
    return {"question": questions.outstanding, "queue": questions.queue}


def _has_unread(topic: Topic, _: float) -> bool:
    return bool(topic.state.backlog or topic.state.backlog.aside or topic.state.outbox)


def _latest_scopes(topic: Topic, _: float) -> tuple[str, ...]:
    """The scopes that the host named for the last user's message, and so for its briefing."""
    latest = islice(topic.history.before(), _LOOKS_BACK) if topic.state.scopes else ()
    return next((e.scopes for e in latest if e.author == "user" and e.fate != "gone"), ())


def _standing(topic: Topic, ref: Ref, now: float) -> _Standing:
    if ref.is_overridden:
        return "overridden"
    match phase := topic.beliefs.phase(ref, now):
        case "current" | "overdue":
            return _TIERS[topic.beliefs.project(ref, now).tier]
        case "replaced":
            return "retired"
        case _:
            return phase


def _having(words: str, refs: list[Ref]) -> list[Ref]:
    part, query = comparable(words), Query(words)
    return [ref for ref in refs if part in comparable(ref.text) or query.is_in(ref.text)]


def _item(topic: Topic, ref: Ref, replaced: list[Ref], now: float) -> dict[str, Any]:
    """Plain values, as a view may keep nothing of its machine."""
    events = topic.beliefs.evidence(ref.id)
    successor = topic.beliefs.refs.get(ref.replaced_by or "") or topic.beliefs.in_place_of(ref, now)
    doubt = topic.beliefs.kept(ref.id, ref.doubted_in).evidence if ref.doubted_in else None
    shown = events[:1] + events[1:][1 - _EVENTS_SHOWN :]
    return {
        "id": ref.id,
        "text": ref.text,
        "mark": item_mark(topic, ref, now),
        "kind": "quote" if ref.verbatim else ref.kind,
        "standing": _standing(topic, ref, now),
        "confidence": topic.beliefs.confidence(ref, now),
        "is_done": ref.done,
        "is_revised": ref.ended_as == "revised",
        "is_overdue": topic.beliefs.phase(ref, now) == "overdue",
        "period": ref.period,
        "doubt": (doubt.reason or doubt.quote or "a later change") if doubt else None,
        "is_pinned": ref.pinned and not ref.retired,
        "is_in_dispute": topic.beliefs.holds(ref, now)
        and bool(ref.conflicted or ref.objections or ref.is_rival),
        "stated_at": ref.stated_at,
        "replaced": [(old.id, old.text) for old in replaced],
        "replaced_by": [(successor.id, successor.text)] if successor else [],
        "plot": html.plot(topic, ref, now),
        "events": [(k.evidence, reasons.evidence(k.evidence), k.change / 100) for k in shown],
        "hidden_events": len(events) - len(shown),
    }
