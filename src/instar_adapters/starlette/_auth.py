"""Who may ask: the API's token, and the page's logins and form tokens.

An address proves nothing, since a tunnel's requests come from loopback.
"""

import re
from collections.abc import Callable
from hashlib import sha256
from typing import TypeVar

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from instar_adapters.instar import Instar
from instar_adapters.starlette._errors import HttpError
from instar_proto import access, flow
from instar_proto.access import Access

T = TypeVar("T")

_COOKIE = "instar_login"
_COOKIES = re.compile(rf"(?:^|;)\s*({_COOKIE}\w*)=([0-9a-f]{{64}})")


class Visitor(Struct, frozen=True):
    """Someone who may see the page. If a cookie let them in: its key `login`, and its name."""

    may_act: bool
    login: str = ""
    cookie: str = ""


async def require_token(instar: Instar, request: Request) -> None:
    if not instar.access.is_required:
        # With no token to ask for, any web page could post to us through its visitor's browser.
        if request.method != "GET" and request.headers.get("sec-fetch-site") == "cross-site":
            raise HttpError(403, "requests from other sites are refused")
        return
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        message = "send the token as `Authorization: Bearer TOKEN`"
        raise HttpError(401, message, {"WWW-Authenticate": "Bearer"})
    await require_unexposed(instar)
    if not await instar.access.accepts_token(token.strip()):
        raise HttpError(403, "wrong token; `instar-proto token` prints the current one")


async def visitor(instar: Instar, request: Request) -> Visitor | None:
    """The page's visitor, if logged in. Only the page asks, so no cookie makes the API act."""
    if not instar.access.is_required:
        return Visitor(may_act=True)
    if logins := await own_logins(instar, request):
        return max(logins, key=lambda login: login.may_act)
    if request.headers.get("authorization", "").lower().startswith("bearer "):
        await require_token(instar, request)
        return Visitor(may_act=True)
    return None


async def own_logins(instar: Instar, request: Request) -> list[Visitor]:
    """This instance's logins. A browser sends those of all on the host, whatever their ports."""
    cookies = _COOKIES.findall("; ".join(request.headers.getlist("cookie")))
    if not cookies:
        return []
    await require_unexposed(instar)

    def accepted(machine: Access, now: float) -> list[Visitor]:
        ours = [(name, key) for name, key in cookies if machine.accepts_login(key, now)]
        return [Visitor(machine.may_act(key, now), key, name) for name, key in ours]

    return await _read_access(instar, accepted)


def set_login(request: Request, response: Response, key: str, seconds: float) -> None:
    """Set a login's cookie, under a name of its own, so that it replaces no other instance's."""
    name = f"{_COOKIE}_{sha256(key.encode()).hexdigest()[:8]}"
    is_https = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    # With no path, the cookie belongs to whatever prefix we are under.
    response.set_cookie(name, key, int(seconds), path=None, secure=is_https, httponly=True)


async def form_token(instar: Instar, login: str) -> str:
    nonce = await instar.driver.run(flow.new_id())
    return await _read_access(instar, lambda m, now: m.form_token(login, nonce, now))


async def require_form_token(instar: Instar, login: str, token: str) -> None:
    if not await _read_access(instar, lambda m, now: m.accepts_form(login, token, now)):
        raise HttpError(403, "That form is out of date, so nothing was done. Reload its page.")


async def _read_access(instar: Instar, view: Callable[[Access, float], T]) -> T:
    # The token comes first: it signs forms even with auth off, and a new one ends the logins.
    await instar.access.credentials()
    return await instar.driver.run(flow.read(Access, access.NAME, view))


def require_own_site(request: Request) -> None:
    """Refuse a form that another site has posted."""
    # Browsers send `Sec-Fetch-Site` only to https and loopback, and `Origin` everywhere.
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_own = site in ("same-origin", "none")
    else:
        hosts = (headers.get("host"), headers.get("x-forwarded-host"))
        is_own = "origin" not in headers or headers["origin"].partition("://")[2] in hosts
    if not is_own:
        raise HttpError(403, "requests from other sites are refused")


async def require_unexposed(instar: Instar) -> None:
    if await instar.tunnel.refuses_credentials():
        raise HttpError(403, "a relay may have seen the credentials; they are being replaced")
