"""Reading a key's stored JSON as its format wrote it, and not through today's types."""

from typing import Any, TypeAlias

import msgspec

from instar_proto.errors import DamagedData
from instar_proto.records import decode

Bodies: TypeAlias = dict[str, bytes]
Json: TypeAlias = dict[str, Any]

UNREADABLE = (
    DamagedData,
    msgspec.ValidationError,
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)
"""What damage may raise. Such a part must not keep the rest of the store from opening."""

encode = msgspec.json.Encoder().encode


def head_of(bodies: Bodies) -> Json:
    return decode(bodies.get("head", b"{}"), dict)


def table(bodies: Bodies, name: str) -> dict[str, Json]:
    start = f"{name}/"
    return {n[len(start) :]: decode(b, dict) for n, b in bodies.items() if n.startswith(start)}


def without(bodies: Bodies, *tables: str) -> Bodies:
    starts = tuple(f"{name}/" for name in tables)
    return {name: body for name, body in bodies.items() if not name.startswith(starts)}
