"""Reading a request into typed values. Each error names the field."""

import re
from codecs import BOM_UTF8
from collections.abc import Collection, Mapping
from functools import cache
from typing import Annotated, Any
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Struct, inspect
from starlette.requests import ClientDisconnect, Request

from instar_adapters._arguments import PageSize
from instar_adapters._http import read_body
from instar_adapters.instar import Instar
from instar_adapters.starlette._errors import HttpError
from instar_proto.errors import TooLarge, UsageError
from instar_proto.message import TOPIC_ID, TOPIC_ID_IN_WORDS
from instar_proto.times import from_iso

Wording = Mapping[str, str]
"""By field, a fixed message for any fault in it."""

_MAX_FORM_FIELDS = 20
_BODY_SECONDS = 60
_SURROGATE = rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}"
_KEPT_OR_HALF = re.compile(rb"(\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..)|" + _SURROGATE)
_FIELD = re.compile(r"(?:missing required field `|at `\$\.)(\w+)[^`]*`$")


async def read_bytes(instar: Instar, request: Request, limit: int | None = None) -> bytes:
    """The body. One past the limit is refused as soon as that is known."""
    limit = limit or instar.config.server.max_body_bytes
    too_large = TooLarge(f"the body is over the limit of {limit:,} bytes")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large
    with instar.driver.clock.move_on_after(_BODY_SECONDS):
        try:
            body = await read_body(request.stream(), limit)
        except ClientDisconnect:
            raise UsageError("the body was cut short") from None
        if body is None:
            raise too_large
        return body
    raise HttpError(408, f"the body did not arrive within {_BODY_SECONDS} seconds")


async def read_form(instar: Instar, request: Request, limit: int | None = None) -> dict[str, str]:
    """A browser's form, with the line ends that were typed and not those that it sends."""
    body = (await read_bytes(instar, request, limit)).decode(errors="replace")
    try:
        fields = parse_qsl(body, keep_blank_values=True, max_num_fields=_MAX_FORM_FIELDS)
    except ValueError:
        raise TooLarge(f"a form may have {_MAX_FORM_FIELDS} fields at most") from None
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def from_json(body: bytes, kind: Any, wording: Wording) -> Any:
    """Decode a JSON body.

    An empty body is an empty object. Half an emoji becomes U+FFFD, as in the library.
    """
    body = body.removeprefix(BOM_UTF8) or b"{}"
    if re.search(_SURROGATE, body):
        body = _KEPT_OR_HALF.sub(lambda escape: escape[1] or rb"\ufffd", body)
    try:
        value = msgspec.json.decode(body, type=kind)
        if isinstance(value, msgspec.Struct):
            _refuse_misspelt(msgspec.json.decode(body, type=dict[str, msgspec.Raw]), kind)
        return value
    except msgspec.ValidationError as error:
        raise _invalid(error, "body", kind, wording) from None
    except msgspec.DecodeError as error:
        raise UsageError(f"the body is not valid JSON: {error}") from None
    except UnicodeDecodeError:
        raise UsageError("the body is not UTF-8 text") from None
    except RecursionError:
        raise UsageError("the body is nested too deeply") from None


def from_query(request: Request, kind: Any, wording: Wording) -> Any:
    """Decode a query string.

    A blank value counts as not given. A list's name is repeated, or its values have commas.
    """
    query, fields = request.query_params, _fields(kind)
    given: dict[str, object] = {name: value for name, value in query.items() if value}
    for name in given:
        if _is_list(fields.get(name)):
            given[name] = [part for value in query.getlist(name) for part in value.split(",")]
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid(error, "query", kind, wording) from None


def path_names(path: str) -> dict[str, str]:
    """A path's parameters: from the name that a handler uses, in snake case, to the path's."""
    return {re.sub("(?=[A-Z])", "_", name).lower(): name for name in re.findall(r"{(\w+)}", path)}


def from_path(text: str, kind: Any, name: str) -> Any:
    try:
        return msgspec.convert(text, kind, strict=False)
    except msgspec.ValidationError:
        raise UsageError(f"invalid {name}") from None


def _refuse_misspelt(given: Collection[str], kind: Any) -> None:
    """Refuse a key that differs from a field only in case and underscores.

    Unknown keys are ignored, but ignoring `message_id` would quietly count a retry twice.
    """
    fields = _fields(kind)
    missing = {name.lower(): name for name in fields if name not in given}
    for key in given:
        if key not in fields and (meant := missing.get(key.replace("_", "").lower())):
            raise UsageError(f"invalid {key}: it is spelt {meant}")


@cache
def _fields(kind: Any) -> dict[str, inspect.Type]:
    """A Struct's fields by their names on the wire."""
    return {
        each.encode_name: each.type.type if isinstance(each.type, inspect.Metadata) else each.type
        for each in getattr(inspect.type_info(kind), "fields", ())
    }


def _is_list(kind: inspect.Type | None) -> bool:
    if isinstance(kind, inspect.UnionType):
        return any(map(_is_list, kind.types))
    return isinstance(kind, inspect.CollectionType)


def _choices(kind: inspect.Type | None) -> list[str]:
    match kind:
        case inspect.LiteralType(values=values):
            return [str(value) for value in values]
        case inspect.EnumType(cls=cls):
            return [str(member.value) for member in cls]
        case inspect.UnionType(types=types):
            return [choice for each in types for choice in _choices(each)]
    return []


def _invalid(error: msgspec.ValidationError, part: str, kind: Any, wording: Wording) -> UsageError:
    message = str(error)
    field = _FIELD.search(message[-300:])
    if field and field[1] in wording:
        return UsageError(wording[field[1]])
    # The place comes first, so that cutting a long message keeps it.
    fault, found, place = message.rpartition(" - at `$")
    where = place.strip(".`") if found else part
    if choices := _choices(_fields(kind).get(where)):
        return UsageError(f"invalid {where}: it must be one of {', '.join(choices)}")
    if f"matching regex '^{TOPIC_ID.pattern}" in fault:
        return UsageError(f"invalid {where}: {TOPIC_ID_IN_WORDS}")
    return UsageError(f"invalid {where}: {fault if found else message}")


class Paging(Struct, frozen=True):
    """The query for a page of a ledger.

    `after` is a record's `seq`; without it the newest come. `since` is an ISO 8601 time.
    """

    limit: PageSize = 100
    after: Annotated[int, Meta(ge=0)] | None = None
    since: str | None = None

    @property
    def start(self) -> float | None:
        return None if self.since is None else from_iso(self.since, "since")
