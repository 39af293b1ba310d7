"""What was spent each day (UTC), and the daily cap.

Near a cap on calls, each is admitted by a commit before it starts. So calls in flight count at
once, in every process, and a crash cannot lose them. Further off, counts are committed in batches.
Tokens are known only afterwards.
"""

from functools import lru_cache
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.machine import (
    ConfiguredMachine,
    Effect,
    Event,
    Journal,
    Notice,
    Reply,
    Setup,
    Tick,
)
from instar_proto.records import Records
from instar_proto.routing._doors import OFFLINE, Route
from instar_proto.routing.events import NO_ATTEMPT, AttemptRecord
from instar_proto.routing.settings import RoutingSettings
from instar_proto.times import DAY, iso

KEEP_DAYS = 90
_NEAR_CALLS = 256
"""The most calls that another process can have admitted and not yet committed."""
ATTEMPTS = Journal("model-attempts", AttemptRecord, keep_entries=20_000, keep_days=30)


class UsageRow(Struct, rename="camel"):
    """One component on one door on one day. `refused` calls never reached the door."""

    day: str = ""
    door: str = ""
    component: str = ""
    attempts: int = 0
    failures: int = 0
    swaps: int = 0
    clamps: int = 0
    refused: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0


class Today(Struct, frozen=True, rename="camel"):
    """What counts against the caps."""

    day: str
    calls: int
    tokens: int
    shed: int
    daily_calls: int | None
    daily_tokens: int | None


class UsageReport(Struct, frozen=True):
    """What has been spent today, and on each earlier day."""

    today: Today
    rows: list[UsageRow]
    """Oldest first."""


class Admit(Event[bool], frozen=True):
    """Reply whether this call may start, and count it if so."""

    call: str
    component: str
    route: Route


class Refund(Event, frozen=True):
    """An admitted call reached no door."""


class Attempted(Event, frozen=True):
    """Count an attempt that has ended."""

    record: AttemptRecord


class _Head(Struct):
    day: str = ""
    admitted: int = 0
    attempts: int = 0
    tokens: int = 0
    shed: int = 0
    announced: list[str] = field(default_factory=list)


def _day(now: float) -> str:
    return _date(now // DAY)


@lru_cache(8)
def _date(day_number: float) -> str:
    return iso(day_number * DAY)[:10]


class Usage(ConfiguredMachine):
    """The one machine that counts what is spent, and admits calls under the daily cap."""

    kind = "usage"

    def __init__(self, name: str, records: Records, setup: Setup) -> None:
        super().__init__(name, records, setup)
        self._settings: RoutingSettings = setup.settings
        self._head = self.records.head(_Head)
        self._rows = self.records.table("row", UsageRow)

    def report(self, now: float, days: int = KEEP_DAYS) -> UsageReport:
        head = self._head if self._is_current(now) else _Head(_day(now))
        caps = self._settings.daily_calls, self._settings.daily_tokens
        today = Today(head.day, max(head.admitted, head.attempts), head.tokens, head.shed, *caps)
        first = _day(now - (min(days, KEEP_DAYS) - 1) * DAY)
        rows = [replace(row) for _, row in sorted(self._rows.items()) if row.day >= first]
        return UsageReport(today, rows)

    def is_far_from_cap(self, now: float) -> bool:
        cap, head = self._settings.daily_calls, self._head
        calls = max(head.admitted, head.attempts) if self._is_current(now) else 0
        return cap is None or calls + _NEAR_CALLS < cap * self._settings.background_share

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, Admit | Refund | Attempted | Tick):
            return self.other(event)
        self._turn_day(now)
        match event:
            case Admit():
                return self._admit(event)
            case Refund():
                self._head.admitted = max(0, self._head.admitted - 1)
            case Attempted(record):
                return [self._count(record)]
        return []

    def _is_current(self, now: float) -> bool:
        """A clock that steps back over midnight opens no new day; one set far ahead is let go."""
        return _day(now) <= self._head.day <= _day(now + DAY)

    def _turn_day(self, now: float) -> None:
        if self._is_current(now):
            return
        head = self._head
        head.day, head.announced = _day(now), []
        head.admitted = head.attempts = head.tokens = head.shed = 0
        first = _day(now - (KEEP_DAYS - 1) * DAY)
        for name in [name for name, row in self._rows.items() if row.day < first]:
            del self._rows[name]

    def _admit(self, event: Admit) -> list[Effect]:
        head, settings, route = self._head, self._settings, event.route
        calls = max(head.admitted, head.attempts)
        is_first_to_go = route.is_background and not route.gating
        share = settings.background_share if is_first_to_go else 1
        spent = ((calls, settings.daily_calls), (head.tokens, settings.daily_tokens))
        is_over = any(cap is not None and used >= round(cap * share, 6) for used, cap in spent)
        if not is_over or (route.gating and not settings.shed_gates):
            head.admitted = calls + 1
            return [Reply(True)]
        head.shed += 1
        effects = [
            Reply(False),
            ATTEMPTS.log(AttemptRecord(event.call, event.component, "", "shed")),
        ]
        what = "Background model calls" if is_first_to_go else "Model calls"
        if what not in head.announced:
            head.announced.append(what)
            text = (
                f"{what} are paused until 00:00 UTC by the daily cap: {calls:,} calls and"
                f" {head.tokens:,} tokens so far. See `instar-proto usage`."
            )
            effects.append(Notice("model-cap", text, data={"background": is_first_to_go}))
        return effects

    def _count(self, record: AttemptRecord) -> Effect:
        head = self._head
        name = f"{head.day} {record.door} {record.component}"
        row = self._rows.get(name) or UsageRow(head.day, record.door, record.component)
        self._rows[name] = row
        if record.outcome in NO_ATTEMPT:
            row.refused += 1
            return ATTEMPTS.log(record)
        row.attempts += 1
        row.failures += record.outcome not in ("ok", "cancelled")
        row.swaps += record.swap
        row.clamps += record.clamped
        row.input_tokens += record.input_tokens or 0
        row.output_tokens += record.output_tokens or 0
        row.seconds = round(row.seconds + record.seconds, 3)
        head.attempts += record.door != OFFLINE
        head.tokens += (record.input_tokens or 0) + (record.output_tokens or 0)
        return ATTEMPTS.log(replace(record, seconds=round(record.seconds, 3)))
