"""The operator's page.

All of its addresses are siblings and all links are relative, so it works under any prefix and
behind any proxy. It has no script, and its policy lets a browser load nothing else.
"""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from markupsafe import Markup
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from instar_adapters.instar import Instar
from instar_adapters.starlette import _actions as actions
from instar_adapters.starlette import _auth as auth
from instar_adapters.starlette import _conversation as conversation
from instar_adapters.starlette import _html as html
from instar_adapters.starlette import _login as login
from instar_adapters.starlette import _logs as logs
from instar_adapters.starlette import _personal_data as personal_data
from instar_adapters.starlette import _search as search
from instar_adapters.starlette.panel import Panel
from instar_proto.errors import FeatureOff, NotFound, StoreError
from instar_proto.message import check_topic

Responder = Callable[[Instar, Request], Awaitable[Response]]
_View = Callable[[Instar, Request, dict[str, Any]], Awaitable[Response]]


class _Shown(Struct, frozen=True):
    panel: Panel
    body: Markup


def responders(panels: Iterable[Panel]) -> dict[str, dict[str, Responder]]:
    dashboard = partial(_dashboard, sorted(panels, key=lambda panel: panel.order))
    table: dict[str, dict[str, Responder]] = {
        "/dashboard": {"GET": partial(_for_visitors, dashboard)},
        "/dashboard/": {"GET": _without_slash},
        "/dashboard-conversation": {"GET": partial(_for_visitors, conversation.show)},
        "/dashboard-data": {"GET": partial(_for_visitors, personal_data.show)},
        "/dashboard-export": {"GET": partial(_for_visitors, personal_data.download)},
        "/dashboard-turns": {"GET": partial(_for_visitors, conversation.show_turns)},
        "/dashboard-logs": {"GET": partial(_for_visitors, logs.show)},
        "/dashboard-act": {"POST": actions.act},
        "/login": {"GET": login.show, "POST": login.log_in},
        "/logout": {"POST": login.log_out},
    }
    return {
        path: {method: partial(_guarded, respond) for method, respond in methods.items()}
        for path, methods in table.items()
    }


async def _guarded(respond: Responder, instar: Instar, request: Request) -> Response:
    try:
        return await respond(instar, request)
    except Exception as error:
        failure = html.reported(instar, error)
        return html.respond("problem.html", failure.status, problem=str(failure))


async def _without_slash(instar: Instar, request: Request) -> Response:
    return RedirectResponse(f"../dashboard?{request.url.query}".removesuffix("?"), 303)


async def _for_visitors(view: _View, instar: Instar, request: Request) -> Response:
    """Gives a view what every template may use. Without `form_token`, they show no forms."""
    query = dict(request.query_params)
    topic = query.get("topic", "").strip()
    if (visitor := await auth.visitor(instar, request)) is None:
        return login.form(401, topic=topic)
    if view is logs.show:
        topic = ""  # Its box also takes a title.
    done, is_repeat = query.pop("done", ""), bool(query.pop("again", ""))
    shared = {
        "now": instar.driver.clock.now(),
        "topic": check_topic(topic) if topic else None,
        "query": query,
        "visitor": visitor,
        "form_token": await auth.form_token(instar, visitor.login) if visitor.may_act else None,
        "done": actions.outcome(done, is_repeat),
    }
    return await view(instar, request, shared)


async def _dashboard(
    panels: list[Panel], instar: Instar, request: Request, shared: dict[str, Any]
) -> Response:
    topic, query = shared["topic"], shared["query"]
    if query.get("q", "").strip() and not topic:
        return await search.show(instar, request, shared)
    chosen = [panel for panel in panels if ("topic" in panel.takes) == bool(topic)]
    if alone := query.get("panel"):
        chosen = [panel for panel in chosen if panel.slug == alone]
        if not chosen:
            raise NotFound("The page has no such panel.")
    given = {"instar": instar, "request": request, "topic": topic}
    shown = []
    for panel in chosen:
        arguments = {name: given[name] for name in panel.takes}
        if body := await _render(instar, panel, arguments, shared):
            shown.append(_Shown(panel, body))
    is_missing = bool(topic) and not (shown or alone or await logs.has_rows(instar, topic=topic))
    return html.respond(
        "dashboard.html",
        404 if is_missing else 200,
        panels=shown,
        is_missing=is_missing,
        alone=chosen[0] if alone else None,
        title=await _title(instar, topic) if topic else None,
        **shared,
    )


async def _title(instar: Instar, topic: str) -> str | None:
    try:
        return await instar.topics.read(topic, lambda m, _: m.listed.title if m.listed else None)
    except (FeatureOff, StoreError):
        return None  # The panels say what is wrong.


async def _render(
    instar: Instar, panel: Panel, arguments: dict[str, Any], shared: dict[str, Any]
) -> Markup | None:
    """One panel's failure leaves the others standing."""
    try:
        context = await panel.load(**arguments)
        if context is None:
            return None
        return Markup(html.template(panel.template).render({**shared, "panel": panel, **context}))
    except FeatureOff:
        return None
    except Exception as error:
        return Markup('<p class="note bad">{}</p>').format(str(html.reported(instar, error)))
