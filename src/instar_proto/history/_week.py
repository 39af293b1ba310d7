"""The sums of a topic's turns for each of its last days, and the tag that lists them."""

import msgspec
from msgspec import Struct

from instar_proto.history._rows import Figures, TurnRow
from instar_proto.records import Records
from instar_proto.times import DAY

WEEK = "week"
"""The tag of a topic that has had turns. Its value is the latest one's time, then its `Day`s."""
DAYS = 7


class Day(Struct, array_like=True):
    """The turns that began on one day, in UTC. `first` and `last` are the ends of their `seq`."""

    number: int
    first: int
    last: int
    figures: Figures


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(list[Day]).decode


def first_day(now: float) -> int:
    """The number of the first of the last seven days."""
    return int(now // DAY) - DAYS + 1


def days_in(tag_value: str) -> list[Day]:
    return _decode(tag_value.partition(" ")[2])


def add(records: Records, days: list[Day], row: TurnRow, figures: Figures) -> None:
    """Add figures, which may be negative, to a turn's day."""
    number = int(row.kept_at // DAY)
    if day := next((each for each in reversed(days) if each.number == number), None):
        day.first, day.last = min(day.first, row.seq), max(day.last, row.seq)
        day.figures += figures
    elif figures.is_credit and (not days or number > days[-1].number - DAYS):
        days.append(Day(number, row.seq, row.seq, figures))
        days.sort(key=lambda each: each.number)
        days[:] = [each for each in days if each.number > days[-1].number - DAYS]
    else:
        return
    latest = int(max(row.kept_at, days[-1].number * DAY))
    records.tags[WEEK] = f"{latest:012d} {_encode(days).decode()}"
