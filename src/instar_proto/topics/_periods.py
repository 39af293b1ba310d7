"""When an item holds. Time passing changes what is read, and never what is stored."""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from math import inf
from typing import Literal

from msgspec import Struct

from instar_proto._terms import terms_of
from instar_proto.errors import ConfigError
from instar_proto.times import DAY, check_time, zone_named

Phase = Literal["upcoming", "current", "overdue", "paused", "replaced", "ended", "retired"]
"""`paused` gives way to another item for a time, and `replaced` for good, as that one has begun."""

OVERDUE_SECONDS = 14 * DAY
_WEEKDAY = re.compile(r",? \(?\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*\b\)?", re.IGNORECASE)
"""A model may copy the form in which it is shown a message's date."""
_ZONE = re.compile(r"[ \[]+(UTC|[A-Z]\w+/[\w/+-]+)\]?$")
_LOOSE_DAY = re.compile(r"(\d{4})[-/](\d\d?)(?:[-/](\d\d?))?(?=$|[T ])")
_DAYS = r"\d\d?(?:st|nd|rd|th)?(?: ?(?:to|until|[-–]) ?\d\d?(?:st|nd|rd|th)?)?"
_DATES = re.compile(
    rf"\b(?:\d{{4}}-\d\d-\d\d|(?:{_DAYS} (?:of )?)?(?:(?:jan|febr)uary|march|april|may|ju(?:ne|ly)"
    rf"|august|(?:septem|octo|novem|decem)ber)(?: {_DAYS}\b)?(?:,? \d{{4}})?"
    r"|until|till|through(?:out)?|during|starting|end of|mid|now|permanently|for good)\b",
    re.IGNORECASE,
)
_VALUE = re.compile(r"\d[\d.,]*\d|\d|(?<=\w )[A-Z]\w+")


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

    def completed_by(self, other: "Period") -> "Period":
        """With the other's bound where it has none, unless they would be out of order."""
        start, end = self if self.first else other, self if self.last else other
        both = Period(start.first, end.last, start.starts, end.ends)
        return self if both.is_over(both.starts or 0) else both


def undated_terms(text: str) -> frozenset[str]:
    """What a statement says apart from its dates, as far as those are ISO or English."""
    return frozenset(terms_of(_DATES.sub(" ", text)))


def have_other_values(one: str, other: str) -> bool:
    """Whether each statement has a number or a name that the other lacks, apart from dates."""
    ours, theirs = ({*_VALUE.findall(_DATES.sub("", text))} for text in (one, other))
    return bool(ours - theirs and theirs - ours)


def period_of(first: str | None, last: str | None, zone: tzinfo) -> Period | None:
    """A date that cannot be read counts as none, and so does an end before its start."""
    start, end = moment_of(first, zone), moment_of(last, zone, is_end=True)
    if start and end and end[2] <= start[1]:
        end = None
    if not (start or end):
        return None
    return Period(start and start[0], end and end[0], start and start[1], end and end[2])


def moment_of(
    text: str | None, zone: tzinfo, *, is_end: bool = False
) -> tuple[str, float, float] | None:
    """An ISO month, date or time as it is shown, with when it begins and when it is past."""
    written = _WEEKDAY.sub("", (text or "").strip())
    with suppress(ValueError, OverflowError, ConfigError):
        given_in = zone_named(named[1]) if (named := _ZONE.search(written)) else zone
        written = re.sub(r"[T ]24:00(?::00)?$", "T23:59:59", _ZONE.sub("", written).upper())
        if loose := _LOOSE_DAY.match(written):
            year, month = int(loose[1]), int(loose[2])
            number = loose[3] or (monthrange(year, month)[1] if is_end else 1)
            written = f"{date(year, month, int(number))}{written[loose.end() :]}"
        if len(written) <= len("2026-03-01"):
            day = date.fromisoformat(written)
            start, shown = datetime.combine(day, time(), zone), day.isoformat()
            end = start + timedelta(days=1)
        else:
            start = datetime.fromisoformat(written)
            start = start.replace(tzinfo=start.tzinfo or given_in).astimezone(zone)
            shown = start.replace(tzinfo=None).isoformat(timespec="minutes")
            end = start + timedelta(seconds=1)
        return shown, check_time(start.timestamp(), "date"), end.timestamp()
    return None
