"""The drift analysis of the stored history, and its schedule."""

from typing import Any

from msgspec import Struct

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.machine import ConfiguredMachine, Done, Effect, Event, Failed, Notice, Setup, Tick
from instar_proto.org import _sources as sources
from instar_proto.org._drift import Drift, analyse_drift
from instar_proto.org._matrix import HISTORY
from instar_proto.org.events import AnalyseDrift
from instar_proto.org.settings import OrgSettings
from instar_proto.records import Records
from instar_proto.times import DAY


def current_drift(settings: OrgSettings, lookback_days: float = 7, limit: int = 500) -> Flow[Drift]:
    has_intent = (yield from sources.current(settings.intent_file)).parsed.intent is not None
    history = yield from flow.entries(HISTORY, HISTORY.keep_entries)
    now = yield from flow.now()
    return analyse_drift(
        history, now, has_intent=has_intent, lookback_days=lookback_days, limit=limit
    )


class Schedule(Struct):
    last_run: float | None = None
    running: str | None = None


class DriftJob(ConfiguredMachine):
    """Runs the analysis once a period, however many were missed. Its first tick arms it."""

    kind = "org-drift"

    def __init__(self, name: str, records: Records, setup: Setup) -> None:
        super().__init__(name, records, setup)
        self._period: float = setup.settings.drift_every_days * DAY
        self._schedule = self.records.head(Schedule)

    @property
    def deadline(self) -> float | None:
        last_run = self._schedule.last_run
        return last_run + self._period if self._period and last_run is not None else None

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        schedule = self._schedule
        match event:
            case Tick() if schedule.last_run is None:
                schedule.last_run = now
            case Tick() if self.deadline is not None and now >= self.deadline:
                schedule.last_run, schedule.running = now, self._new_id()
                return [AnalyseDrift(id=schedule.running)]
            case Done(task_id, drift) if task_id == schedule.running:
                schedule.running = None
                if drift.should_surface:
                    data = {"trend": drift.trend, "flagged": list(drift.flagged_dimensions)}
                    return [Notice("org-drift", drift.summary, data=data)]
            case Tick() | Done() | Failed():
                pass
            case _:
                return self.other(event)
        return []
