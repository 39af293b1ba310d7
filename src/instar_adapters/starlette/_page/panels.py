"""The page's own panels. Each gives the variables of its template in `templates/panels/`."""

from collections.abc import Callable, Sequence
from itertools import islice
from math import ceil
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct
from starlette.requests import Request

from instar_adapters.instar import Instar
from instar_adapters.starlette._page import actions, html, items, logs, wording
from instar_adapters.starlette._page.conversation import (
    FIGURES,
    MOST_SCOPES,
    exchange_around,
    last_week,
    scopes_of,
    sender_label,
)
from instar_adapters.starlette.panel import Context, Load, Panel, Place
from instar_proto import flow, org
from instar_proto.beacon import Commitment
from instar_proto.beacon import flows as beacon_flows
from instar_proto.conversation import WaitingCall
from instar_proto.errors import ConfigError, UsageError
from instar_proto.internal.conversation import FAILED_TAG, Calls, turns_with
from instar_proto.internal.history import decoded
from instar_proto.internal.org import Audience, Opinion, OrgIntent
from instar_proto.internal.routing import outages
from instar_proto.internal.text import in_scope
from instar_proto.internal.topics import latest, report, undecided
from instar_proto.message import scopes_for
from instar_proto.org.machine import ReviewQueue
from instar_proto.org.views import StoredDraft
from instar_proto.topics import Topic, views

T = TypeVar("T")

_FEW_LONG, _FEW_SHORT = 3, 5
"""How many rows a panel shows beside other panels, if they are long and if they are short."""
_PER_PAGE = 50
_TOPICS_ON_THE_OVERVIEW = 15
_MOST_OWING_TOPICS = 10_000
_MOST_DISPUTES_IN_A_TOPIC = 10
_LATE_SECONDS = 10
_MESSAGES_LOOKED_AT = 100
_TOPICS_PART = "\n=== INSTAR TOPIC BRIEFING ===\n"

PANELS: list[Panel] = []
"""The panels declared below. In each place, the page shows them by their `order`."""


def _panel(
    title: str, template: str, place: Place, order: int, *, is_everywhere: bool = False
) -> Callable[[Load], None]:
    path = f"panels/{template}.html"
    return lambda load: PANELS.append(Panel(title, path, order, load, place, is_everywhere))


# Paging. The `pager` of `parts.html` shows the links.


class _PageQuery(Struct, frozen=True):
    page: Annotated[int, Meta(ge=1)] = 1


def _is_alone(request: Request) -> bool:
    return "panel" in request.query_params


def _page_of(rows: Sequence[T], request: Request, holding: int | None = None) -> dict[str, Any]:
    """The page of rows that is asked for, or else the one `holding` the row with that index."""
    pages = max(1, ceil(len(rows) / _PER_PAGE))
    asked = html.asked(request, _PageQuery).page
    page = min(pages, asked) if holding is None else holding // _PER_PAGE + 1
    shown = rows[(page - 1) * _PER_PAGE : page * _PER_PAGE]
    return {"rows": shown, "total": len(rows), "page": page, "pages": pages}


def _first_of(
    rows: Sequence[T], request: Request, most: int, *, is_whole: bool = True
) -> dict[str, Any]:
    """The first few rows, with a link to the rest. A panel that is shown alone has pages."""
    if _is_alone(request):
        return _page_of(rows, request)
    return {"rows": rows[:most], "total": len(rows) if is_whole else None, "page": None}


# What has gone wrong behind the conversations


@_panel("Health", "health", "attention", 0)
async def _health(instar: Instar) -> Context:
    state = await instar.readiness()
    return None if state.ready else {"store": state.store}


@_panel("Model trouble", "model_trouble", "attention", 1)
async def _model_trouble(instar: Instar) -> Context:
    if not instar.config.models.has_judge:
        return None
    now, in_use = instar.driver.clock.now(), instar.config.models.doors_in_use
    down = await instar.driver.run(outages())
    breakers = (await instar.models.statistics()).open_until
    context = {
        "outages": {door: outage for door, outage in down.items() if door in in_use},
        "limited": {door: until for door, until in breakers.items() if until > now},
        "shed": (await instar.models.usage(1)).today.shed,
    }
    return context if any(context.values()) else None


@_panel("Rules file", "rules_file", "attention", 2)
async def _rules_file(instar: Instar) -> Context:
    instar.org.require_on()
    settings, problems = instar.config.org, []
    for path in filter(None, (settings.intent_file, settings.agent_file, settings.user_file)):
        try:
            if trouble := await instar.driver.run(org.flows.file_trouble(path)):
                problems.append(f"{path} {trouble}. Its last good copy is in force.")
        except ConfigError as error:
            problems.append(str(error))
    return {"problems": problems} if problems else None


# What waits for a person


@_panel("Held drafts", "drafts", "attention", 10, is_everywhere=True)
async def _held_drafts(instar: Instar, request: Request, topic: str | None) -> Context:
    drafts = [d for d in await instar.org.drafts() if topic in (None, str(d.topic_id))]
    if not drafts:
        return None
    paging = _first_of(drafts, request, _FEW_LONG)
    reading = flow.read(ReviewQueue, "", lambda m, now: {d.id: d.opinions for d in m.waiting(now)})
    opinions = await instar.driver.run(reading)
    rows = [await _draft_row(instar, d, opinions.get(d.id, ())) for d in paging["rows"]]
    return paging | {"rows": rows}


async def _draft_row(
    instar: Instar, draft: StoredDraft, opinions: tuple[Opinion, ...]
) -> dict[str, Any]:
    issues = " ".join(opinion.issue for opinion in opinions if opinion.holds)

    def named_items(topic: Topic, _: float) -> list[tuple[str, str]]:
        return [(ref.id, ref.text) for ref in topic.beliefs.refs.values() if ref.id in issues]

    is_readable = issues and draft.topic_id is not None and instar.config.topics.enabled
    against = await instar.topics.read(str(draft.topic_id), named_items) if is_readable else []
    exchange = await exchange_around(instar, draft)
    return {
        "draft": draft,
        "findings": wording.findings(tuple(o for o in opinions if not (against and o.holds))),
        "against": against,
        "exchange": exchange,
        "sender": await sender_label(instar, draft.topic_id, draft.sender),
        "fingerprint": actions.draft_fingerprint(draft, exchange),
    }


@_panel("Held calls", "calls", "attention", 15, is_everywhere=True)
async def _held_calls(instar: Instar, request: Request, topic: str | None) -> Context:
    return await _calls(instar, request, [(call, "") for call in await instar.tools.waiting(topic)])


@_panel("Failed calls", "calls", "attention", 16, is_everywhere=True)
async def _failed_calls(instar: Instar, request: Request, topic: str | None) -> Context:
    run = instar.driver.run
    topics = [topic] if topic else await run(flow.all_tagged(Calls, FAILED_TAG))
    failed = [each for name in topics for each in await run(flow.read(Calls, name, Calls.failures))]
    return await _calls(instar, request, failed)


async def _calls(instar: Instar, request: Request, calls: list[tuple[WaitingCall, str]]) -> Context:
    """The variables for a list of calls, each with its error if it has failed."""
    if not calls:
        return None
    paging = _first_of(calls, request, _FEW_LONG)
    return paging | {"rows": [await _call_row(instar, *each) for each in paging["rows"]]}


async def _call_row(instar: Instar, call: WaitingCall, error: str) -> dict[str, Any]:
    intent = OrgIntent()
    if call.state == "held" and instar.config.org.enabled:
        intent = (await instar.org.rules()).intent or intent
    return {
        "call": call,
        "error": error,
        "arguments": decoded(call.arguments) if isinstance(call.arguments, str) else call.arguments,
        "exchange": await exchange_around(instar, call),
        "sender": await sender_label(instar, call.topic_id, call.sender),
        "rules": intent.for_audience(Audience.of(call.channel)).constraints,
    }


@_panel("Disputes", "disputes", "attention", 20, is_everywhere=True)
async def _disputes(instar: Instar, request: Request, topic: str | None) -> Context:
    instar.topics.require_on()
    topics = [topic] if topic else await instar.driver.run(undecided())
    paging = _first_of(topics, request, _FEW_LONG)
    rows = [await instar.topics.read(name, _disputes_in) for name in paging["rows"]]
    if not rows or (topic and not (rows[0]["disputes"] or rows[0]["clashing"])):
        return None
    return paging | {"rows": rows, "fingerprint": actions.STANDING}


def _disputes_in(topic: Topic, now: float) -> dict[str, Any]:
    beliefs, disputes, most = topic.beliefs, views.disputes(topic, now), _MOST_DISPUTES_IN_A_TOPIC
    marked = (ref for ref in beliefs.refs.values() if ref.conflicted and beliefs.holds(ref, now))
    sides = ([ref, *beliefs.clashing_with(ref)] for ref in marked)
    clashing = list({frozenset(ref.id for ref in each): each for each in sides}.values())
    return {
        "topic": topic.name,
        "disputes": disputes[:most],
        "clashing": [views.listed(topic, refs, now).refs for refs in clashing[:most]],
        "has_more": max(len(disputes), len(clashing)) > most,
    }


@_panel("Overdue promises", "promises", "attention", 30)
async def _overdue_promises(instar: Instar, request: Request) -> Context:
    late = await instar.beacon.overdue()
    return _first_of(late, request, _FEW_SHORT) if late else None


@_panel("Sent against a check", "sent_against_a_check", "attention", 35)
async def _sent_against_a_check(instar: Instar) -> Context:
    instar.topics.require_on()
    week = await last_week(instar)
    if not week.figures.unseen:
        return None
    turns, more = await instar.driver.run(turns_with(week, "unseen", _FEW_SHORT))
    return {"turns": turns, "has_more": more is not None} if turns or more else None


@_panel("Unread messages", "unread", "attention", 40, is_everywhere=True)
async def _unread_messages(instar: Instar, request: Request, topic: str | None) -> Context:
    instar.topics.require_on()
    if topic:
        backlog = await instar.driver.run(report.backlog_in(topic))
    else:
        backlog = await instar.topics.backlog()
    late = [row for row in backlog.topics if row.failure or row.age_seconds > _LATE_SECONDS]
    rows = [*late, *backlog.set_aside]
    return _first_of(rows, request, _FEW_SHORT) if rows else None


@_panel("Parked work", "parked_work", "attention", 50)
async def _parked_work(instar: Instar, request: Request) -> Context:
    tasks = [task for task in await instar.tasks.all() if task.state == "parked"]
    return _first_of(tasks, request, _FEW_SHORT) if tasks else None


# The overview


class _TopicsQuery(Struct, frozen=True):
    before: Annotated[str, Meta(max_length=300)] | None = None


@_panel("Last week", "last_week", "main", 5)
async def _last_week(instar: Instar) -> Context:
    instar.topics.require_on()
    week = await last_week(instar)
    return {"week": week, "figures": FIGURES} if week.figures.turns else None


@_panel("Topics", "topics", "main", 10)
async def _topics(instar: Instar, request: Request) -> Context:
    instar.topics.require_on()
    most = _PER_PAGE if _is_alone(request) else _TOPICS_ON_THE_OVERVIEW
    listed = await instar.driver.run(latest(most + 1, html.asked(request, _TopicsQuery).before))
    older = listed[most - 1].cursor if len(listed) > most else None
    return {"listed": listed[:most], "older": older}


@_panel("Promises", "promises", "main", 30)
async def _pending_promises(instar: Instar, request: Request) -> Context:
    instar.beacon.require_on()
    most = _MOST_OWING_TOPICS if _is_alone(request) else _FEW_SHORT + 1
    topics = await instar.driver.run(beacon_flows.owing(most))
    on_time = [
        promise
        for topic in topics
        for promise in await instar.driver.run(beacon_flows.commitments(topic, only_pending=True))
        if not promise.overdue
    ]
    is_whole = len(topics) < most
    if is_whole and not on_time:
        return None
    return _first_of(sorted(on_time, key=_urgency), request, _FEW_SHORT, is_whole=is_whole)


def _urgency(promise: Commitment) -> tuple[bool, bool, float]:
    return promise.status != "pending", not promise.overdue, -promise.created_at


@_panel("Review gate", "review_gate", "side", 40)
async def _review_gate(instar: Instar) -> Context:
    return {
        "rules": await instar.org.rules(),
        "drift": await instar.org.drift(),
        "rows": await logs.latest(instar, "reviews"),
        "observes": instar.config.org.observes,
    }


@_panel("Permissions", "permissions", "side", 60)
async def _permissions(instar: Instar) -> Context:
    settings = instar.config.permissions
    if not settings.enabled:
        return None
    return {
        "enforces": settings.enforces,
        "rows": await logs.latest(instar, "permissions"),
        "grants": await instar.permissions.grants(),
    }


@_panel("Hub", "hub", "side", 61)
async def _hub(instar: Instar, request: Request) -> Context:
    waiting = [each for each in await instar.hub.conversations() if each.topic is None]
    paging = _first_of(waiting[::-1], request, _FEW_SHORT)
    return paging | {"settings": instar.config.hub, "latest": await logs.latest(instar, "hub")}


@_panel("Tunnel", "tunnel", "side", 70)
async def _tunnel(instar: Instar) -> Context:
    if not instar.config.tunnel.enabled:
        return None
    consent = instar.tunnel.pending_consent  # Its nonce is for the owner alone.
    question = consent and {"provider": consent.provider, "expires_at": consent.expires_at}
    return {"status": await instar.tunnel.status(), "question": question}


@_panel("Models", "models", "side", 90)
async def _models(instar: Instar) -> Context:
    if not instar.config.models.has_judge:
        return None
    return {"doors": instar.models.description, "usage": await instar.models.usage(1)}


# A topic's page


class _TopicQuery(Struct, frozen=True):
    q: Annotated[str, Meta(max_length=200)] = ""
    show: items.Standing | None = None
    item: str | None = None
    about: str = ""
    scopes: str = ""


@_panel("Conversation", "conversation", "main", 10)
async def _conversation(instar: Instar, topic: str) -> Context:
    scopes = await instar.topics.read(topic, lambda machine, _: scopes_of(machine))
    tagged = await instar.driver.run(flow.tagged(Topic, in_scope(topic), MOST_SCOPES + 1))
    users = [name for _, name in tagged if name != topic]
    messages = await instar.topics.messages(topic, limit=2)
    if not (messages or scopes or users):
        return None
    has_more = len(tagged) > MOST_SCOPES
    return {
        "latest": messages,
        "scopes": scopes,
        "users": users[:MOST_SCOPES],
        "has_more": has_more,
    }


@_panel("Items", "items", "main", 20)
async def _items(instar: Instar, request: Request, topic: str) -> Context:
    asked = html.asked(request, _TopicQuery)

    def view(machine: Topic, now: float) -> Context:
        if machine.listed is None:
            return None
        listing = items.Listing(machine, now)
        chosen = listing.matching(asked.q, asked.show)
        opened = next((n for n, ref in enumerate(chosen) if ref.id == asked.item), None)
        paging = _page_of(chosen, request, holding=opened)
        return paging | {
            "rows": [listing.row(ref) for ref in paging["rows"]],
            "counts": listing.counts(),
            "has_scopes": bool(scopes_of(machine)),
        }

    return await instar.topics.read(topic, view)


@_panel("Promises", "promises", "main", 30)
async def _topics_promises(instar: Instar, request: Request, topic: str) -> Context:
    found = await instar.beacon.commitments(topic)
    return _first_of(sorted(found, key=_urgency), request, _FEW_SHORT) if found else None


@_panel("Pending question", "pending_question", "side", 5)
async def _pending_question(instar: Instar, topic: str) -> Context:
    questions = await instar.topics.pending(topic)
    if questions.outstanding is None:
        return None
    return {"question": questions.outstanding, "queue": questions.queue}


@_panel("Briefing", "briefing", "side", 10)
async def _briefing(instar: Instar, request: Request, topic: str) -> Context:
    if (quotes := await instar.topics.read(topic, _item_texts)) is None:
        return None
    asked = html.asked(request, _TopicQuery)
    usual = await instar.topics.read(topic, _latest_scopes)
    try:
        scopes = scopes_for(topic, asked.scopes.replace(",", " ").split() or usual or None)
    except UsageError as error:
        return {"asked": asked, "problem": str(error)}
    for scope in scopes:
        of_scope = await instar.topics.read(scope, _item_texts)
        quotes += of_scope or []
    text = await instar.briefing(topic, about=asked.about or None, scopes=scopes)
    # The rules come first and can fill the box, so they are folded away.
    others, marker, own = f"\n{text}".partition(_TOPICS_PART)
    return {
        "asked": asked,
        "problem": None,
        "may_quote": bool(asked.about) or await instar.topics.read(topic, _has_unread),
        "scopes": scopes,
        "others": html.quoting(others.strip(), ()),
        "briefing": html.quoting((marker + own).strip(), quotes),
    }


def _item_texts(topic: Topic, _: float) -> list[str] | None:
    return [ref.text for ref in topic.beliefs.refs.values()] if topic.listed else None


def _has_unread(topic: Topic, _: float) -> bool:
    return bool(topic.state.backlog or topic.state.backlog.aside or topic.state.outbox)


def _latest_scopes(topic: Topic, _: float) -> tuple[str, ...]:
    """The scopes that the host named for the last user's message, and so for its briefing."""
    entries = islice(topic.history.before(), _MESSAGES_LOOKED_AT) if topic.state.scopes else ()
    return next((e.scopes for e in entries if e.author == "user" and e.fate != "gone"), ())
