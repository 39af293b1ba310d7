"""Declaring routes. A handler's signature gives its validation and its OpenAPI entry.

    api = Api("beacon")

    @api.post("/commitments/{id}/withdraw")
    async def withdraw(instar: Instar, id: str, body: Withdrawal) -> Withdrawn:
        '''The first line is the summary.'''

By name, a handler may take `instar`, `request`, `body` and `query` (msgspec types), and the
path's parameters in snake case. It returns a msgspec value for JSON, `str` for plain text,
or a Starlette `Response`.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, get_type_hints

import msgspec
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from instar_adapters.instar import Instar
from instar_adapters.starlette import _inputs as inputs
from instar_adapters.starlette._errors import HttpError, Statuses
from instar_adapters.starlette._inputs import Id, TopicId, Wording

__all__ = ["Api", "HttpError", "Id", "TopicId"]

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)

_encode = msgspec.json.Encoder().encode


class Operation:
    """One method on one path."""

    def __init__(
        self,
        api: "Api",
        method: str,
        path: str,
        handler: Handler,
        status: int,
        errors: Statuses,
        wording: Wording,
        public: bool,
        media_type: str | None,
        fails_open: object = None,
    ) -> None:
        self.api = api
        self.method = method
        self.path = path
        self.handler = handler
        self.status = status
        self.errors = errors
        self.public = public
        self.fails_open = fails_open
        self._wording = wording
        self.takes = get_type_hints(handler, include_extras=True)
        self.gives = self.takes.pop("return")
        self.media_type = media_type or ("text/plain" if self.gives is str else "application/json")
        self.path_names = {
            re.sub("(?=[A-Z])", "_", name).lower(): name for name in re.findall(r"{(\w+)}", path)
        }
        """From the handler's name for a parameter to the path's."""
        if odd := self.takes.keys() - {"instar", "request", "body", "query"} ^ set(self.path_names):
            raise TypeError(f"{handler.__name__} and {path} disagree about {sorted(odd)}")

    async def run(self, instar: Instar, request: Request) -> Response:
        if self.api.require:
            self.api.require(instar)
        takes = self.takes
        given: dict[str, Any] = {"instar": instar, "request": request}
        for name, in_path in self.path_names.items():
            given[name] = inputs.from_path(request.path_params[in_path], takes[name], in_path)
        if "query" in takes:
            given["query"] = inputs.from_query(request, takes["query"], self._wording)
        if "body" in takes:
            body = await inputs.read_bytes(instar, request)
            given["body"] = inputs.from_json(body, takes["body"], self._wording)
        return self.response(await self.handler(**{name: given[name] for name in takes}))

    def response(self, result: object) -> Response:
        if isinstance(result, Response):
            return result
        if self.gives in (str, PlainTextResponse):
            return PlainTextResponse(result, self.status)
        return Response(_encode(result), self.status, media_type="application/json")


class Api:
    """An area's routes. `require` raises `FeatureOff`, before any input is looked at."""

    def __init__(self, tag: str, *, require: Callable[[Instar], object] | None = None) -> None:
        self.tag = tag
        self.require = require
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
        """`errors` overrides the status of a typed error. A `public` route needs no token.

        `fails_open` is what anyone is answered while the store is down and no token can be checked.
        """

        def add(handler: H) -> H:
            options = (status, errors or {}, wording or {}, public, media_type, fails_open)
            self.operations.append(Operation(self, method, path, handler, *options))
            return handler

        return add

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
