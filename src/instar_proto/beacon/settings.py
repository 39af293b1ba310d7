"""The `[beacon]` section, and its quiet hours."""

import math
import re
from bisect import bisect_left
from datetime import UTC, datetime, tzinfo

from msgspec import field
from msgspec.structs import force_setattr

from instar_proto.errors import ConfigError
from instar_proto.machine import Settings
from instar_proto.message import TOPIC_ID
from instar_proto.times import DAY, HOUR, zone_named

_TIME_OF_DAY = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::00)?")


class QuietHours:
    """Quiet hours in a time zone, from `start` until just before `end`. They may wrap midnight."""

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


class SourceSettings(Settings, frozen=True):
    """Where one topic's snapshots come from: a tmux pane or the end of a file."""

    tmux_pane: str | None = None
    tmux_socket_file: str | None = None
    log_file: str | None = None

    def __post_init__(self) -> None:
        if bool(self.tmux_pane) == bool(self.log_file):
            raise ConfigError("a source needs either tmux_pane or log_file")
        if self.tmux_socket_file and not self.tmux_pane:
            raise ConfigError("tmux_socket_file needs tmux_pane")
        # tmux takes an argument's last semicolon for the start of another command.
        if self.tmux_pane and (not self.tmux_pane.isprintable() or self.tmux_pane.endswith(";")):
            raise ConfigError("tmux_pane must name a pane, like work:0.1 or %3")


class BeaconSettings(Settings, frozen=True):
    """The `[beacon]` section: how promises are noticed, watched and kept."""

    enabled: bool = False
    cadence: float = 600.0
    """Seconds between checks, for a commitment that names none."""
    pause_after: int = 4
    """Unchanged checks in a row that pause a commitment that names no number. 0 never pauses."""
    quiet_hours: tuple[str, str] | None = None
    time_zone: str | None = None
    keep_days: float = 30.0
    """How long a finished commitment is kept."""
    sources: dict[str, SourceSettings] = field(default_factory=dict)
    """Where each topic's snapshots come from."""
    detect: bool = False
    """Whether a model reads what the agent sends for promises. It turns the beacon on."""
    default_due: float = 4 * HOUR
    """Seconds until a promise that names no time wakes the agent."""
    grace: float = HOUR
    """Seconds from a wake-up until the operator hears that the promise is still open."""
    expire_days: float = 60.0
    """How long past its due time a detected promise stays open."""

    def __post_init__(self) -> None:
        if self.detect:
            force_setattr(self, "enabled", True)
        for name in ("default_due", "grace"):
            if not 60 <= getattr(self, name) <= 365 * DAY:
                raise ConfigError(f"{name} must be a number of seconds, from 60 to a year")
        if not 0 < self.expire_days <= 3650:
            raise ConfigError("expire_days must be over 0 and at most 3650")
        if not 0 < self.cadence < math.inf:
            raise ConfigError("cadence must be a number of seconds over 0")
        if self.pause_after < 0:
            raise ConfigError("pause_after must be 0 or more")
        if not 0 < self.keep_days <= 3650:
            raise ConfigError("keep_days must be over 0 and at most 3650")
        if not all(TOPIC_ID.fullmatch(topic) for topic in self.sources):
            raise ConfigError("sources must be named by topic ids: 1 to 200 of A-Z a-z 0-9 _.:@-")
        if self.time_zone is not None:
            zone_named(self.time_zone)
        if self.quiet_hours:  # The top-level time zone may be yet to come.
            QuietHours(*self.quiet_hours, "UTC")


def quiet_hours_of(settings: BeaconSettings) -> QuietHours | None:
    if settings.quiet_hours is None:
        return None
    if settings.time_zone is None:
        raise ConfigError('quiet_hours needs a time_zone, like "Europe/Berlin"')
    return QuietHours(*settings.quiet_hours, settings.time_zone)


def zone_of(settings: BeaconSettings) -> tzinfo:
    return zone_named(settings.time_zone) if settings.time_zone else UTC
