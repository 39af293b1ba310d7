"""Unix seconds to and from the ISO 8601 that people and HTTP clients see."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from instar_proto.errors import ConfigError, UsageError

HOUR = 3600.0
DAY = 86400.0

_LOST_PLUS = re.compile(r"(:\d\d(?:\.\d+)?) (?=\d\d:?\d\d$)")
"""A time whose offset has lost its plus, which a query string turns into a space."""
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = (datetime(9999, 1, 1, tzinfo=UTC) - _EPOCH).total_seconds()


def iso(seconds: float) -> str:
    """A time in ISO 8601, in UTC, to the millisecond."""
    moment = _EPOCH + timedelta(milliseconds=round(seconds * 1000))
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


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


def zone_named(name: str | None) -> tzinfo:
    """The time zone with an IANA name, or with None UTC."""
    try:
        return UTC if name is None else ZoneInfo(name.strip())
    except (ZoneInfoNotFoundError, AttributeError, ValueError, OSError):
        raise ConfigError(
            f"time_zone {name!r:.60} is unknown: give an IANA name with its capitals,"
            " like Europe/Berlin"
        ) from None


def local(seconds: float, zone: str | None) -> datetime:
    return datetime.fromtimestamp(seconds, zone_named(zone))


@lru_cache(1024)  # Each turn dates the same few messages again.
def dated(seconds: float, zone: str | None) -> str:
    """A day with its weekday, without which a model gets "next Friday" wrong."""
    day = local(seconds, zone).date()
    return f"{day} {_WEEKDAYS[day.weekday()]}"


def spelled(seconds: float, zone: str | None = None) -> str:
    """A date and time with weekday and zone, as a model is shown it."""
    return f"{dated(seconds, zone)} {local(seconds, zone):%H:%M} {zone or 'UTC'}"


def day_of(seconds: float) -> str:
    """The date in UTC."""
    return _day(seconds // DAY)


@lru_cache(1024)
def _day(number: float) -> str:
    return iso(number * DAY)[:10]
