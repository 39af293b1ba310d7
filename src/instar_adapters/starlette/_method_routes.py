"""The handler of a route that only calls a method, derived from that method.

Parameters that the path does not name come in camel case: in the query of a GET or a DELETE, and
otherwise in the body. The answer is the method's result, or `{"ok": true}` if it has none.
"""

from collections.abc import Collection, Mapping
from functools import reduce
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, TypedDict, Union, get_args, get_origin

from msgspec import Meta, Struct, defstruct, field
from msgspec.structs import asdict

from instar_adapters._methods import AsyncMethod, Method, Parameter
from instar_adapters.instar import Instar
from instar_adapters.starlette._inputs import path_names


class Ok(Struct, frozen=True):
    ok: bool = True


class Shape(TypedDict, total=False):
    """Where a route differs from its method."""

    name: str
    """For its `operationId`, in place of the method's."""
    rename: Mapping[str, str]
    """Other names for parameters, in snake case. By default, `topic` is `topic_id`."""
    without: Collection[str]
    """Parameters that keep their defaults."""
    in_query: bool
    """Whether the parameters come in the query, whatever the HTTP method."""
    strict: bool
    """Whether an unknown key is refused, as it must be if to ignore one could do harm."""
    under: str
    """The key under which the result is given."""
    echoes: str
    """The parameter that is given back in place of a result."""


def handler_for(method: Method, verb: str, path: str, shape: Shape) -> AsyncMethod:
    name = shape.get("name", method.name)
    renamed = {"topic": "topic_id", **shape.get("rename", {})}
    offered = {
        renamed.get(each.name, each.name): each
        for each in method.parameters
        if each.name not in shape.get("without", ())
    }
    in_path = {key: offered.pop(key) for key in path_names(path)}
    takes = {"instar": Instar} | {key: _in_a_path(each.type) for key, each in in_path.items()}
    place = "query" if shape.get("in_query", verb in ("GET", "DELETE")) else "body"
    if offered:
        takes[place] = _request(name, offered, shape.get("strict", False))

    under, echoes = shape.get("under"), shape.get("echoes")
    if key := under or echoes:
        held = [(key, method.gives if under else str)]
        gives: Any = defstruct(f"{_pascal(name)}Response", held, rename="camel")
    else:
        gives = Ok if method.gives is NoneType else method.gives

    async def handle(instar: Instar, **given: Any) -> object:
        arguments = {each.name: given[key] for key, each in in_path.items()}
        arguments |= asdict(given[place]) if offered else {}
        result = await method.call(instar, arguments)
        if under or echoes:
            return gives(arguments[echoes] if echoes else result)
        return Ok() if gives is Ok else result

    handle.__name__, handle.__doc__ = name, method.description
    handle.__annotations__ = takes | {"return": gives}
    return handle


def _in_a_path(kind: Any) -> Any:
    """An id's type in a path, where it is never absent and never a number."""
    if get_origin(kind) not in (Union, UnionType):
        return kind
    return reduce(or_, (each for each in get_args(kind) if each not in (int, NoneType)))


def _request(name: str, parameters: Mapping[str, Parameter], is_strict: bool) -> Any:
    fields = [
        (
            each.name,
            Annotated[each.type, Meta(description=each.meaning)] if each.meaning else each.type,
            field(default=each.default, name=_camel(key)),
        )
        for key, each in parameters.items()
    ]
    return defstruct(
        f"{_pascal(name)}Request", fields, kw_only=True, forbid_unknown_fields=is_strict
    )


def _pascal(name: str) -> str:
    return name.title().replace("_", "")


def _camel(name: str) -> str:
    return name[0] + _pascal(name)[1:]
