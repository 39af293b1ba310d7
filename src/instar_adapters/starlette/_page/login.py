"""Logging in to the page: by PIN to read, or by a one-time link to act as well."""

from math import ceil

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from instar_adapters.instar import Instar
from instar_adapters.starlette import _auth as auth
from instar_adapters.starlette import _inputs as inputs
from instar_adapters.starlette._page import html
from instar_proto import access, flow
from instar_proto.message import check_topic

_MAX_FORM_BYTES = 1024


def form(
    status: int, problem: str | None = None, topic: str | None = None, key: str | None = None
) -> Response:
    return html.respond("login.html", status, problem=problem, topic=topic, key=key)


async def show(instar: Instar, request: Request) -> Response:
    """The login page.

    Only a button uses a link up, as chat apps and mail scanners open the links that they see.
    """
    if not instar.access.is_required:
        return RedirectResponse("dashboard", 303)
    return form(200, key=request.query_params.get("key"))


async def log_in(instar: Instar, request: Request) -> Response:
    if not instar.access.is_required:
        return RedirectResponse("dashboard", 303)
    auth.require_own_site(request)
    given = await inputs.read_form(instar, request, _MAX_FORM_BYTES)
    topic = check_topic(given["topic"]) if "topic" in given else None
    await auth.require_unexposed(instar)
    if "key" in given:
        return await _by_link(instar, request, given["key"])
    if not given.get("pin"):
        return form(400, "Enter the PIN.", topic)
    login = await instar.access.log_in(given["pin"])
    if login.retry_after is not None:
        minutes = ceil(login.retry_after / 60)
        locked = form(429, f"Too many wrong PINs. Try again in {minutes} min.", topic)
        locked.headers["Retry-After"] = str(ceil(login.retry_after))
        return locked
    if login.key is None:
        return form(403, "That PIN is wrong.", topic)
    response = RedirectResponse(html.link(topic=topic), 303)
    auth.set_login(request, response, login.key, access.LOGIN_SECONDS)
    return response


async def _by_link(instar: Instar, request: Request, key: str) -> Response:
    await instar.access.credentials()
    login = await instar.driver.run(flow.send(access.Access, access.NAME, access.UseLink(key)))
    response = RedirectResponse("dashboard", 303)
    if login.key is not None:
        auth.set_login(request, response, login.key, access.ACTING_LOGIN_SECONDS)
    elif not any(each.may_act for each in await auth.own_logins(instar, request)):
        return form(403, "That link has been used, has expired, or is for another store.")
    return response


async def log_out(instar: Instar, request: Request) -> Response:
    auth.require_own_site(request)
    response = RedirectResponse("login", 303)
    for each in await auth.own_logins(instar, request):
        await instar.access.log_out(each.login)
        response.set_cookie(each.cookie, "", 0, path=None)
    return response
