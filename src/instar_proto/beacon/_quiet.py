"""Quiet hours, by the wall clock of a real time zone."""

import math
import re
from bisect import bisect_left
from datetime import datetime

from instar_proto.errors import ConfigError
from instar_proto.times import DAY, zone_named

_TIME_OF_DAY = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::00)?")


class QuietHours:
    """From `start` up to, but not including, `end`. It may wrap midnight."""

    def __init__(self, start: str, end: str, zone: str) -> None:
        self._start = _seconds_of_day(start)
        self._length = (_seconds_of_day(end) - self._start) % DAY
        self._zone = zone_named(zone)

    def end(self, now: float) -> float | None:
        """When the quiet that holds at `now` is over, or None if it is not quiet."""
        moment = start = math.floor(now)
        while (left := self._left(moment)) > 0:
            moment += self._until_clocks_change(moment, left)
        return None if moment == start else float(moment)

    def _left(self, moment: int) -> int:
        return int(self._length - (moment + self._offset(moment) - self._start) % DAY)

    def _until_clocks_change(self, moment: int, most: int) -> int:
        offset = self._offset(moment)
        return bisect_left(range(most), True, key=lambda s: self._offset(moment + s) != offset)

    def _offset(self, moment: int) -> float:
        offset = datetime.fromtimestamp(moment, self._zone).utcoffset()
        assert offset is not None
        return offset.total_seconds()


def _seconds_of_day(text: str) -> int:
    match = _TIME_OF_DAY.fullmatch(text.strip())
    if not match:
        raise ConfigError('quiet_hours must be two 24-hour times, like ["22:00", "08:00"]')
    return int(match[1]) * 3600 + int(match[2]) * 60
