"""The read-only page and its login.

All of its addresses are siblings and all links are relative, so it works under any prefix and
behind any proxy. It has no script, and its policy lets a browser load nothing else.
"""

from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime
from functools import cache, partial
from math import ceil
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from instar_adapters.instar import Instar
from instar_adapters.starlette import _auth as auth
from instar_adapters.starlette import _inputs as inputs
from instar_adapters.starlette._errors import HttpError, as_http_error
from instar_adapters.starlette.panel import Panel
from instar_proto.access import LOGIN_SECONDS
from instar_proto.errors import FeatureOff, UsageError
from instar_proto.message import check_topic
from instar_proto.text import well_formed

Responder = Callable[[Instar, Request], Awaitable[Response]]

_MAX_FORM_BYTES = 1024
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}


def responders(panels: Iterable[Panel]) -> dict[str, dict[str, Responder]]:
    dashboard = partial(_dashboard, sorted(panels, key=lambda panel: panel.order))
    return {
        "/dashboard": {"GET": partial(_guarded, dashboard)},
        "/login": {"GET": _login_form, "POST": partial(_guarded, _log_in)},
        "/logout": {"POST": partial(_guarded, _log_out)},
    }


async def _guarded(respond: Responder, instar: Instar, request: Request) -> Response:
    try:
        return await respond(instar, request)
    except Exception as error:
        failure = _reported(instar, error)
        return _html("problem.html", failure.status, problem=str(failure))


async def _dashboard(panels: list[Panel], instar: Instar, request: Request) -> Response:
    if not await auth.may_see_page(instar, request):
        return _html("login.html", 401, problem=None, topic=request.query_params.get("topic"))
    topic = request.query_params.get("topic")
    given = {"instar": instar, "request": request, "topic": topic and check_topic(topic)}
    shown = []
    for panel in panels:
        if ("topic" in panel.takes) == bool(topic):
            body = await _render(instar, panel, {name: given[name] for name in panel.takes})
            shown += [(panel.title, body)] if body else []
    can_log_out = auth.COOKIE in request.cookies
    return _html("dashboard.html", 200, topic=topic, panels=shown, can_log_out=can_log_out)


async def _render(instar: Instar, panel: Panel, arguments: dict[str, Any]) -> Markup | None:
    """One panel's failure leaves the others standing."""
    try:
        context = await panel.load(**arguments)
        if context is None:
            return None
        template = _template(panel.template)
        return Markup(template.render({"now": instar.driver.clock.now(), **context}))
    except FeatureOff:
        return None
    except Exception as error:
        return Markup('<p class="note bad">{}</p>').format(str(_reported(instar, error)))


async def _login_form(instar: Instar, request: Request) -> Response:
    if not instar.access.is_required:
        return RedirectResponse("dashboard", 303)
    return _html("login.html", 200, problem=None, topic=None)


async def _log_in(instar: Instar, request: Request) -> Response:
    if not instar.access.is_required:
        return RedirectResponse("dashboard", 303)
    if request.headers.get("sec-fetch-site") == "cross-site":
        raise HttpError(403, "requests from other sites are refused")
    body = await inputs.read_bytes(instar, request, _MAX_FORM_BYTES)
    form = dict(parse_qsl(body.decode(errors="replace")))
    topic = check_topic(form["topic"]) if "topic" in form else None
    if "pin" not in form:
        return _html("login.html", 400, problem="Enter the PIN.", topic=topic)
    await auth.require_unexposed(instar)
    login = await instar.access.log_in(form["pin"])
    if login.retry_after is not None:
        problem = f"Too many wrong PINs. Try again in {ceil(login.retry_after / 60)} min."
        locked = _html("login.html", 429, problem=problem, topic=topic)
        locked.headers["Retry-After"] = str(ceil(login.retry_after))
        return locked
    if login.key is None:
        return _html("login.html", 403, problem="That PIN is wrong.", topic=topic)
    response = RedirectResponse(f"dashboard?topic={topic}" if topic else "dashboard", 303)
    is_https = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    # With no path, the cookie belongs to whatever prefix we are under.
    response.set_cookie(
        auth.COOKIE, login.key, int(LOGIN_SECONDS), path=None, secure=is_https, httponly=True
    )
    return response


async def _log_out(instar: Instar, request: Request) -> Response:
    response = RedirectResponse("login", 303)
    if key := request.cookies.get(auth.COOKIE):
        await instar.access.log_out(key)
        response.set_cookie(auth.COOKIE, "", 0, path=None)
    return response


def _reported(instar: Instar, error: Exception) -> HttpError:
    if not isinstance(error, UsageError | HttpError):
        instar.driver.report("the page", error)
    return as_http_error(error)


def _html(template: str, status: int, **context: Any) -> Response:
    text = _templates().get_template(template).render(context)
    return HTMLResponse(well_formed(text), status, _HEADERS)


def _time(moment: float | str | None) -> str:
    if moment is None:
        return "–"
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment).timestamp()
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC"


@cache
def _template(name: str | Path) -> Template:
    if isinstance(name, Path):
        return _templates().from_string(name.read_text(encoding="utf-8-sig"))
    return _templates().get_template(name)


@cache
def _templates() -> Environment:
    here = Path(__file__).parent
    environment = Environment(
        loader=FileSystemLoader([here / "templates", here / "panels"]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["time"] = _time
    return environment
