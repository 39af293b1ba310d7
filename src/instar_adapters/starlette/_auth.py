"""Who is asking. An address proves nothing: a tunnel's requests come from loopback."""

from starlette.requests import Request

from instar_adapters.instar import Instar
from instar_adapters.starlette._errors import HttpError

COOKIE = "instar_login"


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


async def may_see_page(instar: Instar, request: Request) -> bool:
    """A login opens the page alone, so a cookie can never make the API act."""
    if not instar.access.is_required:
        return True
    if key := request.cookies.get(COOKIE):
        await require_unexposed(instar)
        if await instar.access.accepts_login(key):
            return True
    if request.headers.get("authorization", "").lower().startswith("bearer "):
        await require_token(instar, request)
        return True
    return False


async def require_unexposed(instar: Instar) -> None:
    if await instar.tunnel.refuses_credentials():
        raise HttpError(403, "a relay may have seen the credentials; they are being replaced")
