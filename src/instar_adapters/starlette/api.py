"""Declaring routes. A handler's signature gives its validation and its OpenAPI entry.

    api = Api("beacon")

    @api.post("/commitments/{id}/withdraw")
    async def withdraw(instar: Instar, id: str, body: Withdrawal) -> Withdrawn:
        '''The first line is the summary.'''

By name, a handler may take `instar`, `request`, `body` and `query` (msgspec types), and the
path's parameters in snake case. It returns a msgspec value for JSON, `str` for plain text,
or a Starlette `Response`. A route that would only call one of our methods needs no handler:

    api.expose("POST", "/topic-intent/{topicId}/refs/{refId}/pin", TopicsArea.pin)
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, Unpack, get_type_hints

import msgspec
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from instar_adapters._arguments import Id, TopicId
from instar_adapters._methods import AsyncMethod, Method
from instar_adapters.instar import Instar
from instar_adapters.starlette import _inputs as inputs
from instar_adapters.starlette._errors import HttpError, Statuses
from instar_adapters.starlette._inputs import Wording
from instar_adapters.starlette._method_routes import Shape, handler_for

__all__ = ["Api", "HttpError", "Id", "TopicId"]

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)

_encode = msgspec.json.Encoder().encode


@dataclass(eq=False)
class Operation:
    """One method on one path. `Api.route` says what its options mean."""

    api: "Api"
    method: str
    path: str
    handler: Handler
    status: int
    errors: Statuses
    wording: Wording
    public: bool
    media_type: str | None
    fails_open: object

    def __post_init__(self) -> None:
        self.takes = get_type_hints(self.handler, include_extras=True)
        self.gives = self.takes.pop("return")
        self.media_type = self.media_type or (
            "text/plain" if self.gives is str else "application/json"
        )
        self.path_names = inputs.path_names(self.path)
        if odd := self.takes.keys() - {"instar", "request", "body", "query"} ^ set(self.path_names):
            raise TypeError(f"{self.handler.__name__} and {self.path} disagree about {sorted(odd)}")

    async def run(self, instar: Instar, request: Request) -> Response:
        if self.api.require:
            self.api.require(instar)
        takes = self.takes
        given: dict[str, Any] = {"instar": instar, "request": request}
        for name, in_path in self.path_names.items():
            given[name] = inputs.from_path(request.path_params[in_path], takes[name], in_path)
        if "query" in takes:
            given["query"] = inputs.from_query(request, takes["query"], self.wording)
        if "body" in takes:
            body = await inputs.read_bytes(instar, request)
            given["body"] = inputs.from_json(body, takes["body"], self.wording)
        return self.response(await self.handler(**{name: given[name] for name in takes}))

    def response(self, result: object) -> Response:
        if isinstance(result, Response):
            return result
        if self.gives in (str, PlainTextResponse):
            return PlainTextResponse(result, self.status)
        return Response(_encode(result), self.status, media_type="application/json")


class Api:
    """A group of routes.

    `require` raises `FeatureOff`, before any input is looked at. `errors` is as for `route`.
    """

    def __init__(
        self,
        tag: str,
        *,
        require: Callable[[Instar], object] | None = None,
        errors: Statuses | None = None,
    ) -> None:
        self.tag = tag
        self.require = require
        self.errors = errors or {}
        self.operations: list[Operation] = []

    def route(
        self,
        method: str,
        path: str,
        *,
        status: int = 200,
        errors: Statuses | None = None,
        wording: Wording | None = None,
        public: bool = False,
        media_type: str | None = None,
        fails_open: object = None,
    ) -> Callable[[H], H]:
        """Decorate a handler, to serve it at a path.

        Args:
            method, path: Such as `GET` and `/counts/{topicId}`.
            status: The status of a success.
            errors: Statuses for typed errors, in place of the usual ones.
            wording: By field, a fixed message for any fault in it.
            public: Whether it needs no token.
            media_type: For the OpenAPI document, if the handler gives a `Response`.
            fails_open: What anyone is answered while the store is down and no token can be checked.
        """

        def add(handler: H) -> H:
            statuses = {**self.errors, **(errors or {})}
            options = (status, statuses, wording or {}, public, media_type, fails_open)
            self.operations.append(Operation(self, method, path, handler, *options))
            return handler

        return add

    def expose(
        self,
        method: str,
        path: str,
        function: AsyncMethod,
        *,
        wording: Wording | None = None,
        **shape: Unpack[Shape],
    ) -> None:
        """Serve a method of `Instar` or of an area, as its signature and docstring declare it."""
        handler = handler_for(Method(function), method, path, shape)
        self.route(method, path, wording=wording)(handler)

    def get(self, path: str, **options: Any) -> Callable[[H], H]:
        return self.route("GET", path, **options)

    def post(self, path: str, **options: Any) -> Callable[[H], H]:
        return self.route("POST", path, **options)

    def put(self, path: str, **options: Any) -> Callable[[H], H]:
        return self.route("PUT", path, **options)

    def patch(self, path: str, **options: Any) -> Callable[[H], H]:
        return self.route("PATCH", path, **options)

    def delete(self, path: str, **options: Any) -> Callable[[H], H]:
        return self.route("DELETE", path, **options)
