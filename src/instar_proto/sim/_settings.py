"""Random settings. Their types give the candidates and their own checks the valid range, so a
setting that is added later is drawn too."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from instar_proto import conversation
from instar_proto.org.settings import VALUE_ALIGNMENT
from instar_proto.routing._table import ROUTES
from instar_proto.times import DAY

Pick = Callable[[Sequence[Any]], Any]

_TRIES = 6
_INTEGERS = (-100, 0, 1, 1, 2, 3, 4, 10, 50, 100, 500, 1000, 4000, 100_000, 1_000_000)
_NUMBERS = (0, 0.01, 0.3, 0.9, 1, 3, 10, 30, 60, 300, 600, 720, 3650, DAY, 7 * DAY, 365 * DAY)
_DOORS = ("callable", "spare")
_WORDS = {
    "channels": ("chat",),
    "chains": _DOORS,
    "components": tuple(ROUTES),
    "door_timeouts": _DOORS,
    "held_line": ("Staff will answer.",),
    "holding_line": ("One moment.",),
    "on_failure_by_channel": ("chat", "internal"),
    "reviewers": (VALUE_ALIGNMENT,),
    "time_zone": ("UTC",),
    "unavailable": ("spare",),
}
"""For the settings that take text. The other texts name files, programs and addresses."""
_LEAST = {"cadence": 600, "open_for": 60, "self_heal_interval": 100, "drift_every_days": 0.3}
_MOST = {"pause_after": 10}
"""Beyond these, one timer would be most of a run."""


def drawn(given: dict[str, dict[str, Any]], pick: Pick, share: float) -> dict[str, Any]:
    """The given settings and, of the others, about this share away from their defaults."""
    config = {}
    for section, kind in _sections().items():
        values = config[section] = dict(given.get(section, {}))
        for field in kind.fields:
            if field.name in values or pick(range(100)) >= 100 * share:
                continue
            for _ in range(_TRIES):
                value = _value(field.type, field.name, pick)
                if value is not None and _is_valid(values | {field.name: value}, kind):
                    values[field.name] = value
                    break
    return config


@cache
def _sections() -> dict[str, inspect.StructType]:
    whole = inspect.type_info(conversation.Config)
    assert isinstance(whole, inspect.StructType)
    return {f.name: f.type for f in whole.fields if isinstance(f.type, inspect.StructType)}


def _is_valid(values: dict[str, Any], kind: inspect.StructType) -> bool:
    try:
        msgspec.convert(values, kind.cls)
    except msgspec.ValidationError:
        return False
    return values.get("mode") != "off" or "intent_file" not in values


def _value(kind: inspect.Type, name: str, pick: Pick) -> Any:
    """None if there is nothing to draw."""
    match kind:
        case inspect.BoolType():
            return pick([True, False])
        case inspect.IntType():
            return min(pick(_INTEGERS), _MOST.get(name, _INTEGERS[-1]))
        case inspect.FloatType():
            return max(pick(_NUMBERS), _LEAST.get(name, 0))
        case inspect.StrType():
            return pick(_WORDS.get(name, [None]))
        case inspect.LiteralType(values=values):
            return pick(values)
        case inspect.UnionType(types=types):
            return _value(types[0], name, pick)
        case inspect.TupleType(item_types=types):
            return [_value(each, name, pick) for each in types]
        case inspect.VarTupleType(item_type=each):
            return [_value(each, name, pick)]
        case inspect.DictType(key_type=key, value_type=each):
            return {_value(key, name, pick): _value(each, name, pick)}
        case inspect.StructType(fields=fields):
            field = pick(fields)
            value = _value(field.type, field.name, pick)
            return None if value is None else {field.name: value}
    return None
