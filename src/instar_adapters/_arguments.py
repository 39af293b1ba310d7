"""The types of a caller's arguments, and their checks.

A type's `Meta` holds for a request and a command line, and shows in the OpenAPI document. Python
does not enforce it, so a method still checks what it is given.
"""

from collections.abc import (
    Iterable,
    Mapping,
    Sequence,
)
from typing import Annotated

from msgspec import Meta

from instar_proto.errors import UsageError
from instar_proto.message import (
    MAX_ID_CHARACTERS,
    MAX_SCOPES,
    TOPIC_ID,
    check_text,
    check_topic,
)

# Python's `$` would let a final line break through.
TopicId = Annotated[str, Meta(pattern=rf"^{TOPIC_ID.pattern}$(?!\n)")]
Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_CHARACTERS)]
Scopes = Annotated[Sequence[TopicId | int], Meta(max_length=MAX_SCOPES)]
Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1)]
Anomaly = Annotated[float, Meta(ge=0, le=1)]
PageSize = Annotated[int, Meta(ge=1, le=1000)]
Cursor = Annotated[int, Meta(ge=0, le=2**53)]
"""A row's `seq`."""


def optional_topic(topic: str | int | None) -> str | None:
    return None if topic is None else check_topic(topic)


def optional_text(text: str | None, field: str) -> str | None:
    return None if text is None else check_text(text, field)


def check_limit(limit: int, most: int | None = None) -> int:
    if type(limit) is not int or not 1 <= limit <= (most or limit):
        allowed = f" from 1 to {most:,}" if most else ", at least 1"
        raise UsageError(f"limit must be a whole number{allowed}")
    return limit


def check_flag(flag: bool, field: str) -> bool:
    if type(flag) is not bool:
        raise UsageError(f"{field} must be True or False")
    return flag


def check_anomaly(anomaly: float | None) -> float | None:
    if anomaly is not None and not (isinstance(anomaly, int | float) and 0 <= anomaly <= 1):
        raise UsageError("anomaly must be a number from 0 to 1")
    return anomaly


def evidence_of(given: Iterable[object]) -> Sequence[object]:
    """Evidence as a sequence, in which a text or an object is one piece.

    A list stays itself, as tools may yet add to it.
    """
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return (given,)
    return given if isinstance(given, Sequence) else tuple(given)
