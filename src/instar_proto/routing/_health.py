"""Telling the operator once that a door is down, and once that it is back.

Each process's router has a `Watch`, which draws conclusions from its own attempts. The stored
`Health` knows what the operator was last told, so only a conclusion that differs costs a commit.
"""

from typing import Any

from msgspec import Struct

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.machine import Effect, Event, Machine, Notice, Task
from instar_proto.records import Records
from instar_proto.routing.events import DoorResult
from instar_proto.times import iso

_FAILURES_IN_A_ROW = 3
_LASTING_SECONDS = 60.0
# Another process may have said the opposite since, and then ended.
_REPEAT_UP_SECONDS = 60.0
_REPEAT_DOWN_SECONDS = 900.0
_CAUSES = {"timeout": "it does not answer in time", "rate_limited": "it is rate limited"}


class Outage(Struct, frozen=True):
    """Since when a door has been down, and why."""

    since: float = 0
    cause: str = ""


class ReportHealth(Task, frozen=True):
    """Pass on what a router has found: an outage, or with None that the door answers."""

    door: str
    outage: Outage | None

    answered = False


class HealthFound(Event, frozen=True):
    """A router has found a door down, or with None that it answers."""

    door: str
    outage: Outage | None


class Watch:
    """One door, as one process sees it. Attempts that fail side by side count as one failure."""

    def __init__(self, door: str) -> None:
        self._door = door
        self._failures = 0
        self._first_failure = self._last_failure = 0.0
        self._concluded_at: float | None = None

    def answered(self, now: float) -> list[ReportHealth]:
        if self._failures:
            self._failures, self._concluded_at = 0, None
        return self._conclude(None, _REPEAT_UP_SECONDS, now)

    def failed(
        self, result: DoorResult, began: float, shut_until: float | None, now: float
    ) -> list[ReportHealth]:
        if not self._failures:
            self._first_failure, self._concluded_at = now, None
        if not self._failures or not began < self._last_failure <= now:
            self._failures += 1
            self._last_failure = now
        is_lasting = (shut_until or now) - self._first_failure >= _LASTING_SECONDS
        if self._failures < _FAILURES_IN_A_ROW and not is_lasting:
            return []
        cause = result.detail or _CAUSES.get(result.outcome, "its calls fail")
        return self._conclude(Outage(self._first_failure, cause), _REPEAT_DOWN_SECONDS, now)

    def _conclude(self, outage: Outage | None, interval: float, now: float) -> list[ReportHealth]:
        if self._concluded_at is not None and 0 <= now - self._concluded_at < interval:
            return []
        self._concluded_at = now
        return [ReportHealth(self._door, outage)]


class Health(Machine):
    """The one machine that knows which doors the operator was told are down."""

    kind = "door-health"

    def __init__(self, name: str = "", records: Records | None = None) -> None:
        super().__init__(name, records)
        self._outages = self.records.table("outage", Outage)

    def outages(self) -> dict[str, Outage]:
        return dict(self._outages.items())

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, HealthFound):
            return self.other(event)
        door, known = event.door, self._outages.get(event.door)
        if event.outage and not known:
            self._outages[door] = event.outage
            text = (
                f"The model {door} is down: {event.outage.cause}. Unless another model stands in,"
                " new messages wait to be read and drafts cannot be checked."
                " `instar-proto doctor` says more."
            )
            return [Notice("model-down", text, data={"door": door})]
        if known and not event.outage:
            del self._outages[door]
            text = f"The model {door} is back. It had been down since {iso(known.since)}."
            return [Notice("model-back", text, data={"door": door})]
        return []


def outages() -> Flow[dict[str, Outage]]:
    """The doors that the operator has been told are down."""
    return flow.read(Health, "", lambda health, _: health.outages())


def conclude(task: ReportHealth) -> Flow[None]:
    def tell() -> Flow[None]:
        if (task.door in (yield from outages())) != (task.outage is not None):
            yield from flow.send(Health, "", HealthFound(task.door, task.outage))

    return flow.in_turn(Health.kind, tell())
