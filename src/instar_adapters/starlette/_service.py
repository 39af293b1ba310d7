"""The ASGI app. Each route does its own auth and errors, so it works inside any other app."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from os import PathLike
from typing import Any, Self
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Match, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from instar_adapters.instar import Instar
from instar_adapters.starlette import _auth as auth
from instar_adapters.starlette._errors import HttpError, as_http_error, error_response
from instar_adapters.starlette._page import dashboard
from instar_adapters.starlette._page.dashboard import Responder
from instar_adapters.starlette._proxy import Proxy
from instar_adapters.starlette.api import Api, Operation
from instar_adapters.starlette.panel import Panel
from instar_adapters.starlette.routes import APIS
from instar_adapters.stores import Store
from instar_proto.errors import FeatureOff, StateError, StoreError, UsageError

WEBHOOKS_PATH = "/webhooks/"


class Service:
    """An ASGI app that takes the arguments of `Instar.open`, and opens it in its `lifespan`.

    `apis` and `panels` add routes and panels of your own to ours.
    """

    def __init__(
        self,
        db: str | PathLike[str] | Store | None = None,
        *,
        apis: Iterable[Api] = (),
        panels: Iterable[Panel] = (),
        **options: Any,
    ) -> None:
        self._open = partial(Instar.open, db, **options)
        self._instar: Instar | None = None
        by_path: dict[str, dict[str, Responder]] = {}
        operations = tuple(operation for api in (*APIS, *apis) for operation in api.operations)
        for operation in operations:
            methods = by_path.setdefault(operation.path, {})
            if operation.method in methods:
                raise UsageError(f"there is already a route {operation.method} {operation.path}")
            methods[operation.method] = partial(_call, operation, operations)
        by_path |= dashboard.responders(panels)
        # `/things/active` must be tried before `/things/{id}`.
        paths = sorted(by_path, key=lambda path: path.count("{"))
        self.routes: list[Route] = [
            *(_Route(path, _Endpoint(self, by_path[path])) for path in paths),
            Route("/proxy/{rest:path}", Proxy(lambda: self.instar)),
            Route(f"{WEBHOOKS_PATH}{{platform}}", _Webhooks(self)),
        ]
        """All routes, for a host that would rather add them to its own than mount the app."""
        home = Route("/", RedirectResponse("dashboard"))
        self._router = Router([*self.routes, home], False, _not_found, self.lifespan)

    @classmethod
    def around(
        cls, instar: Instar, *, apis: Iterable[Api] = (), panels: Iterable[Panel] = ()
    ) -> Self:
        """Serve an instance that its caller opens and closes."""
        service = cls(apis=apis, panels=panels)
        service._instar = instar
        return service

    @property
    def instar(self) -> Instar:
        if self._instar is None:
            raise StateError("the service has not started: give `service.lifespan` to your app")
        return self._instar

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Pass it as your app's `lifespan`, or enter it inside your own."""
        if self._instar is not None:
            yield
            return
        try:
            async with self._open() as self._instar:
                if self.instar.access.is_required:
                    await self.instar.access.credentials()  # So that no request has to make them.
                yield
        finally:
            self._instar = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)


class _Route(Route):
    """A route that keeps an escaped slash inside its parameter: a message's id may hold one."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        raw = (scope.get("raw_path") or b"").replace(b"%2f", b"%2F")
        if b"%2F" not in raw:
            return super().matches(scope)
        match, child = super().matches({**scope, "path": unquote(raw.replace(b"%2F", b"%00"))})
        for name in self.param_convertors if child else ():
            child["path_params"][name] = child["path_params"][name].replace("\0", "/")
        return match, child


class _Endpoint:
    """An ASGI app for all the methods of one path."""

    def __init__(self, service: Service, responders: Mapping[str, Responder]) -> None:
        self._service = service
        self._responders = responders

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except HttpError as error:
            response = error_response(error)
        response.raw_headers += [
            (b"cache-control", b"no-store"),
            (b"x-content-type-options", b"nosniff"),
        ]
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        respond = self._responders.get("GET" if request.method == "HEAD" else request.method)
        if respond is None:
            allowed = ", ".join(self._responders)
            raise HttpError(405, f"this path takes {allowed}", {"Allow": allowed})
        try:
            instar = self._service.instar
        except StateError as error:
            raise HttpError(503, str(error)) from None
        return await respond(instar, request)


class _Webhooks:
    """An ASGI app for the platforms' webhooks, served if there is an `[agent]`.

    Each request proves itself, so none needs our token.
    """

    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp = _not_found
        try:
            instar = self._service.instar
            with suppress(FeatureOff):
                if instar.config.agent.enabled:
                    app = instar.chats.webhook(scope["path_params"]["platform"])
        except StateError as error:
            app = error_response(HttpError(503, str(error)))
        await app(scope, receive, send)


async def _call(
    operation: Operation, served: tuple[Operation, ...], instar: Instar, request: Request
) -> Response:
    request.scope["instar.operations"] = served
    is_let_in = operation.public
    try:
        if not is_let_in:
            await auth.require_token(instar, request)
            is_let_in = True
        return await operation.run(instar, request)
    except Exception as error:
        if not isinstance(error, UsageError | HttpError):
            instar.driver.report(f"{operation.method} {operation.path}", error)
        if is_let_in or not isinstance(error, StoreError):
            raise as_http_error(error, operation.errors) from None
        if operation.fails_open is None:
            raise as_http_error(error, {StoreError: 503}) from None
        return operation.response(operation.fails_open)


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    else:
        missing = HttpError(404, "no such route; openapi.json lists them")
        await error_response(missing)(scope, receive, send)
