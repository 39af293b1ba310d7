"""When an item holds. Time passing changes what is read, and never what is stored."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from math import inf
from typing import Literal

from msgspec import Struct

from instar_proto.times import DAY, check_time

Phase = Literal["upcoming", "current", "overdue", "paused", "replaced", "ended", "retired"]
"""`paused` gives way to another item for a time, and `replaced` for good, as that one has begun."""

OVERDUE_SECONDS = 14 * DAY
_WEEKDAY = re.compile(r" (?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*")
"""A model may copy the form in which it is shown a message's date."""


class Period(Struct, frozen=True, omit_defaults=True):
    """An item's dates as they are shown, both inclusive, and the moments that they stand for."""

    first: str | None = None
    last: str | None = None
    starts: float | None = None
    ends: float | None = None

    def has_begun(self, now: float) -> bool:
        return self.starts is None or now >= self.starts

    def is_over(self, now: float) -> bool:
        return now >= (inf if self.ends is None else self.ends)


def period_of(first: str | None, last: str | None, zone: tzinfo) -> Period | None:
    """A date that cannot be read counts as none, and so does an end before its start."""
    start, end = moment_of(first, zone), moment_of(last, zone)
    if start and end and end[2] <= start[1]:
        end = None
    if not (start or end):
        return None
    return Period(start and start[0], end and end[0], start and start[1], end and end[2])


def moment_of(text: str | None, zone: tzinfo) -> tuple[str, float, float] | None:
    """An ISO date or time as it is shown, with when it begins and when it is past."""
    written = _WEEKDAY.sub("", (text or "").strip().upper())
    with suppress(ValueError, OverflowError):
        if len(written) <= len("2026-03-01"):
            day = date.fromisoformat(written)
            start, shown = datetime.combine(day, time(), zone), day.isoformat()
            end = start + timedelta(days=1)
        else:
            start = datetime.fromisoformat(written)
            start = start.astimezone(zone) if start.tzinfo else start.replace(tzinfo=zone)
            shown = start.replace(tzinfo=None).isoformat(timespec="minutes")
            end = start + timedelta(seconds=1)
        return shown, check_time(start.timestamp(), "date"), end.timestamp()
    return None
