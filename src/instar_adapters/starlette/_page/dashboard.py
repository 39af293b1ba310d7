"""The page's addresses, and its main view: the panels of the overview or of one topic."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from instar_adapters.instar import Instar
from instar_adapters.starlette import _auth as auth
from instar_adapters.starlette._page import (
    actions,
    conversation,
    html,
    login,
    logs,
    personal_data,
    search,
)
from instar_adapters.starlette._page.html import Visit
from instar_adapters.starlette._page.panels import PANELS
from instar_adapters.starlette.panel import Panel
from instar_proto.errors import FeatureOff, NotFound, StoreError
from instar_proto.message import check_topic

Responder = Callable[[Instar, Request], Awaitable[Response]]


def responders(hosts_panels: Iterable[Panel]) -> dict[str, dict[str, Responder]]:
    """What answers each path and method of the page."""
    panels = sorted([*PANELS, *hosts_panels], key=lambda panel: panel.order)
    table: dict[str, dict[str, Responder]] = {
        "/dashboard": {"GET": _behind_login(partial(_show, panels))},
        "/dashboard/": {"GET": _without_slash},
        "/dashboard-conversation": {"GET": _behind_login(conversation.show)},
        "/dashboard-data": {"GET": _behind_login(personal_data.show)},
        "/dashboard-export": {"GET": _behind_login(personal_data.download)},
        "/dashboard-turns": {"GET": _behind_login(conversation.show_turns)},
        # There `topic` is a filter, which may also be a title.
        "/dashboard-logs": {"GET": _behind_login(logs.show, has_topic=False)},
        "/dashboard-act": {"POST": actions.act},
        "/login": {"GET": login.show, "POST": login.log_in},
        "/logout": {"POST": login.log_out},
    }
    return {
        path: {method: partial(_with_error_page, respond) for method, respond in methods.items()}
        for path, methods in table.items()
    }


async def _with_error_page(respond: Responder, instar: Instar, request: Request) -> Response:
    try:
        return await respond(instar, request)
    except Exception as error:
        failure = html.reported(instar, error)
        return html.respond("problem.html", failure.status, problem=str(failure))


async def _without_slash(instar: Instar, request: Request) -> Response:
    return RedirectResponse(f"../dashboard?{request.url.query}".removesuffix("?"), 303)


def _behind_login(
    view: Callable[[Visit], Awaitable[Response]], *, has_topic: bool = True
) -> Responder:
    async def respond(instar: Instar, request: Request) -> Response:
        query = dict(request.query_params)
        topic = query.get("topic", "").strip()
        if (visitor := await auth.visitor(instar, request)) is None:
            return login.form(401, topic=topic)
        done, is_repeat = query.pop("done", ""), bool(query.pop("again", ""))
        visit = Visit(
            instar,
            request,
            visitor,
            now=instar.driver.clock.now(),
            topic=check_topic(topic) if topic and has_topic else None,
            query=query,
            form_token=await auth.form_token(instar, visitor.login) if visitor.may_act else None,
            done=actions.confirmation(done, is_repeat),
        )
        return await view(visit)

    return respond


async def _show(panels: list[Panel], visit: Visit) -> Response:
    instar, topic = visit.instar, visit.topic
    if visit.query.get("q", "").strip() and not topic:
        return await search.show(visit)
    chosen = [p for p in panels if p.is_everywhere or ("topic" in p.takes) == bool(topic)]
    if alone := visit.query.get("panel"):
        chosen = [panel for panel in chosen if panel.slug == alone]
        if not chosen:
            raise NotFound("The page has no such panel.")
    shown = [(panel, body) for panel in chosen if (body := await _render(panel, visit))]
    is_missing = bool(topic) and not (shown or alone or await logs.has_rows(instar, topic=topic))
    return visit.respond(
        "dashboard.html",
        404 if is_missing else 200,
        panels=shown,
        is_missing=is_missing,
        alone=chosen[0] if alone else None,
        title=await _title(instar, topic) if topic else None,
    )


async def _title(instar: Instar, topic: str) -> str | None:
    try:
        return await instar.topics.read(topic, lambda m, _: m.listed.title if m.listed else None)
    except (FeatureOff, StoreError):
        return None  # The panels say what is wrong.


async def _render(panel: Panel, visit: Visit) -> Markup | None:
    """A panel's body, or None if it stays out of sight. Its failure leaves the others standing."""
    given = {"instar": visit.instar, "request": visit.request, "topic": visit.topic}
    arguments = {name: given[name] for name in panel.takes}
    try:
        if (context := await panel.load(**arguments)) is None:
            return None
        variables = {**visit.variables, "panel": panel, **context}
        return Markup(html.template(panel.template).render(variables))
    except FeatureOff:
        return None
    except Exception as error:
        return Markup('<p class="note bad">{}</p>').format(str(html.reported(visit.instar, error)))
