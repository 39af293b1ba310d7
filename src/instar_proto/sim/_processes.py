"""Several hosts on one store and one clock."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from instar_proto import conversation
from instar_proto.runtime import Commit
from instar_proto.sim import steps
from instar_proto.sim._faults import Luck, UnluckyStore
from instar_proto.sim._host import Host
from instar_proto.sim._tools import assemble_with_tools, tools_of
from instar_proto.times import DAY

_SLOWEST_STORE_SECONDS = 0.05
_OFF: dict[str, dict[str, Any]] = {
    "topics": {"enabled": False},
    "org": {"mode": "off"},
    "permissions": {"mode": "off"},
    "hub": {"mode": "off"},
    "beacon": {"enabled": False, "detect": False},
    "tunnel": {"enabled": False},
}


class Process(Host):
    _now: float

    def __init__(
        self, scenario: steps.Scenario, index: int, config: conversation.Config, store: UnluckyStore
    ) -> None:
        self.index = index
        self._luck = store.luck
        self.role = scenario.processes[index]
        off = (*self.role.off, "tunnel") if index else ()
        sections = {area: replace(getattr(config, area), **_OFF[area]) for area in off}
        self.config = replace(config, **sections)
        self.back_at: float | None = None
        """When it starts again, if it is down."""
        self.rules_seen = 0
        self.rules_read: dict[str, None] = {}
        """The texts in force since it started. An emptied file repeals nothing."""
        assemble = assemble_with_tools if tools_of(scenario, index) else conversation.assemble
        super().__init__(
            lambda new_id: assemble(self.config, new_id),
            seed=scenario.seed + (index << 64),
            store=store,
        )

    @property
    def next_time(self) -> float:
        return super().next_time if self.back_at is None else self.back_at

    def store_delay(self) -> float:
        luck = self._luck
        is_slow = luck.strikes(luck.faults.slow, "slow store")
        return round(luck.roll("store delay") * _SLOWEST_STORE_SECONDS, 3) if is_slow else 0

    def skip_to(self, now: float) -> None:
        self._now = max(self._now, now)

    def expect(self, due: float) -> None:
        self._host.expect(due)

    def restart(self) -> None:
        self.back_at, self.rules_read = None, {}
        self.crash()


class Processes:
    """Luck says which goes first of those that have something to do."""

    def __init__(self, scenario: steps.Scenario, config: conversation.Config, luck: Luck) -> None:
        self.store = store = UnluckyStore(luck)
        self.all = [Process(scenario, n, config, store) for n in range(len(scenario.processes))]
        self._luck = luck
        if len(self.all) > 1:
            # Weeks of polling would be most of a run, so each is told of the others' commits.
            store.poll_seconds = 365 * DAY
            store.on_commit.append(self._spread)

    def pick(self, among: Sequence[Process], subject: str) -> Process:
        return among[int(self._luck.roll(subject) * len(among))] if len(among) > 1 else among[0]

    def next_up(self, until: float) -> Process | None:
        """Let time pass until one has something to do, but not past `until` unless one is down."""
        times = [process.next_time for process in self.all]
        soonest, now = min(times), self.all[0].now
        if soonest > now:
            is_over = soonest > until and all(process.back_at is None for process in self.all)
            now = until if is_over else soonest
            for process in self.all:
                process.skip_to(now)
            if is_over:
                return None
        return self.pick([p for p, at in zip(self.all, times, strict=True) if at <= now], "turn")

    def _spread(self, commit: Commit) -> None:
        dues = (commit.due, *(row.due for row in (*commit.rescheduled, *commit.tasks)))
        soonest = min((due for due in dues if due is not None), default=math.inf)
        for process in self.all:
            process.expect(soonest)
