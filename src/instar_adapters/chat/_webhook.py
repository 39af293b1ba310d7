"""A platform's webhook, as an ASGI app."""

from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from instar_adapters._http import read_body
from instar_adapters.chat._platform import Forged, Intake, Platform, logger
from instar_proto.errors import InstarError, NotFound, StateError, TooLarge, UsageError

MAX_BODY_BYTES = 1024 * 1024

_STATUSES = ((Forged, 401), (NotFound, 404), (TooLarge, 413), (StateError, 503), (UsageError, 400))


class Webhook:
    """An app that answers at any path, once the update is stored and before it is handled."""

    def __init__(self, platform: Platform, intake: Intake) -> None:
        self._platform = platform
        self._intake = intake

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            response = await self._respond(Request(scope, receive))
            await response(scope, receive, send)
        elif scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await receive())['type']}.complete"})

    async def _respond(self, request: Request) -> Response:
        if request.method != "POST":
            return PlainTextResponse("use POST", 405, {"allow": "POST"})
        try:
            body = await read_body(request.stream(), MAX_BODY_BYTES)
            if body is None:
                raise TooLarge("the body is over the limit of 1 MB")
            text = await self._platform.webhook(request.headers, body, self._intake)
        except ClientDisconnect:
            return Response(status_code=400)
        except InstarError as error:
            status = next((code for kind, code in _STATUSES if isinstance(error, kind)), 503)
            if status != 503:
                return PlainTextResponse(str(error), status)
            logger.warning("an update from %s must come again: %s", self._platform.name, error)
            return PlainTextResponse("try again later", status)
        return PlainTextResponse(text)
