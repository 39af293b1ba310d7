"""A run's processes: several hosts on one store and one clock."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from instar_proto import conversation
from instar_proto._tools.events import RunApproved
from instar_proto._tools.running import TOOLS, run_approved
from instar_proto.errors import InstarError
from instar_proto.flow import Flow
from instar_proto.machine import IdSource
from instar_proto.runtime import Assembly, Commit
from instar_proto.sim import steps
from instar_proto.sim._faults import Luck, UnluckyStore
from instar_proto.sim._host import Host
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
    """A host with the areas that its `spec` leaves on, which may be down."""

    _now: float

    def __init__(
        self, scenario: steps.Scenario, index: int, config: conversation.Config, store: UnluckyStore
    ) -> None:
        self.index = index
        self._luck = store.luck
        self.spec = scenario.processes[index]
        off = (*self.spec.off, "tunnel") if index else ()
        sections = {area: replace(getattr(config, area), **_OFF[area]) for area in off}
        self.config = replace(config, **sections)
        self.back_at: float | None = None
        """When it starts again, if it is down."""
        self.rules_seen = 0
        """How many texts ORG-INTENT.md had had when it last looked."""
        self.rules_read: dict[str, None] = {}
        """The texts in force since it started. An emptied file repeals nothing."""
        says = [step for step in scenario.steps if isinstance(step, steps.Say)]
        called = {call.partition(" ")[0] for say in says for call in say.calls}
        self.tools = sorted(called) if self.spec.hears_chat else []
        """The names of its tools: if it hears the chat, each one that the scenario calls."""
        super().__init__(self._assemble_areas, seed=scenario.seed + (index << 64), store=store)

    def _assemble_areas(self, new_id: IdSource) -> Assembly:
        assembly = conversation.assemble(self.config, new_id)
        if self.tools:
            assembly.add(TOOLS, self.config)
            assembly.handle(RunApproved, run_approved)
        return assembly

    def call(self, work: Flow[object], on_error: Callable[[InstarError], None]) -> None:
        """Start a flow for a caller who expects the library's errors. Any other is a violation."""

        def guarded() -> Flow[None]:
            try:
                yield from work
            except InstarError as error:
                on_error(error)
            except AssertionError:
                raise
            except Exception as error:
                raise AssertionError(f"no-crash: a call raised {error!r}") from error

        self.start(guarded())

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
    """All of a run's processes. Of those that have something to do, luck says which goes first."""

    def __init__(self, scenario: steps.Scenario, config: conversation.Config, luck: Luck) -> None:
        self.store = store = UnluckyStore(luck)
        self.all = [Process(scenario, n, config, store) for n in range(len(scenario.processes))]
        self.luck = luck
        if len(self.all) > 1:
            # Weeks of polling would be most of a run, so each is told of the others' commits.
            store.poll_seconds = 365 * DAY
            store.on_commit.append(self._spread)

    def pick(self, among: Sequence[Process], subject: str) -> Process:
        return among[int(self.luck.roll(subject) * len(among))] if len(among) > 1 else among[0]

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
