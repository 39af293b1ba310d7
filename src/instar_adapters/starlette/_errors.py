"""How each failure looks to a client: a status and `{"error": "..."}`, never a stack trace."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct
from starlette.responses import Response

from instar_proto.errors import (
    FeatureOff,
    NotFound,
    StateError,
    StoreError,
    StoreUnavailable,
    TaskFailed,
    TooLarge,
    UsageError,
)
from instar_proto.text import well_formed

Statuses = Mapping[type[Exception], int]

_STATUSES: Statuses = {
    UsageError: 400,
    NotFound: 404,
    StateError: 409,
    TooLarge: 413,
    StoreError: 500,
    TaskFailed: 502,
    FeatureOff: 503,
    StoreUnavailable: 503,
}
_MAX_MESSAGE_CHARACTERS = 500


class Error(Struct, frozen=True):
    """What went wrong. For bad input, it names the field."""

    error: str


class HttpError(Exception):
    """A refusal with a status that no typed error has."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


def as_http_error(error: Exception, overrides: Statuses | None = None) -> HttpError:
    if isinstance(error, HttpError):
        return error
    statuses = {**_STATUSES, **(overrides or {})}
    status = next((statuses[kind] for kind in type(error).__mro__ if kind in statuses), None)
    if status is None:
        return HttpError(500, "internal error; see the server's log")
    if isinstance(error, StoreError):
        # Its message names the database, which is the operator's business.
        return HttpError(status, "the store could not be used; see the server's log")
    return HttpError(status, str(error))


def error_response(error: HttpError) -> Response:
    body = msgspec.json.encode(Error(well_formed(str(error)[:_MAX_MESSAGE_CHARACTERS])))
    return Response(body, error.status, error.headers, "application/json")
