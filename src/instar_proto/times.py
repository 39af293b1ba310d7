"""Unix seconds to and from the ISO 8601 that people and HTTP clients see."""

import re
from datetime import UTC, datetime, timedelta

from instar_proto.errors import UsageError

HOUR = 3600.0
DAY = 86400.0
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

_LOST_PLUS = re.compile(r"(:\d\d(?:\.\d+)?) (?=\d\d:?\d\d$)")
"""In a query string, an offset's plus arrives as a space."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = (datetime(9999, 1, 1, tzinfo=UTC) - _EPOCH).total_seconds()


def iso(seconds: float) -> str:
    moment = _EPOCH + timedelta(milliseconds=round(seconds * 1000))
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def spelled(seconds: float) -> str:
    """A moment as a judge is told it. Without its weekday, a model gets "next Friday" wrong."""
    moment = _EPOCH + timedelta(seconds=seconds)
    return f"{moment.date()} {WEEKDAYS[moment.weekday()]} {moment:%H:%M %Z}"


def from_iso(text: str, field: str) -> float:
    """Read a time; one with no zone is UTC. An error names `field`."""
    try:
        moment = datetime.fromisoformat(_LOST_PLUS.sub(r"\1+", text.strip().upper()))
    except ValueError:
        raise UsageError(f"{field} must be an ISO 8601 time, like 2026-03-01T09:00:00Z") from None
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return check_time((aware - _EPOCH).total_seconds(), field)


def check_time(seconds: float, field: str) -> float:
    if not isinstance(seconds, int | float) or not 0 <= seconds < _LATEST:
        raise UsageError(f"{field} must be a time from 1970 to 9998, in Unix seconds")
    return seconds
