"""Playing scenarios, and shrinking those that fail."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.errors import ConfigError, UsageError
from instar_proto.sim._generator import generate
from instar_proto.sim._invariants import BUILT_IN, Invariant
from instar_proto.sim._world import World
from instar_proto.sim.steps import Scenario, Step, seconds
from instar_proto.times import DAY, HOUR

Invariants: TypeAlias = Sequence[Callable[[World], Invariant]]

_HEALING_SECONDS = DAY + 2 * HOUR
"""Long enough for work that a daily cap has put off."""
_MAX_SHRINKING_RUNS = 1500
_MAX_SHRUNK = 3


class Result(Struct, frozen=True):
    """The result of one run.

    `events` counts the steps of machines. `digest` covers each, and the records it wrote.
    """

    events: int
    digest: str
    violation: str | None
    timeline: list[str]


class Failure(Struct, frozen=True):
    """A run that broke an invariant. `scenario` is the shrunk one, and `timeline` tells its run."""

    seed: int
    violation: str
    scenario: Scenario
    timeline: list[str]

    def __str__(self) -> str:
        heading = f"Seed {self.seed} fails. Shrunk to {len(self.scenario.steps)} steps:"
        return "\n".join([heading, *self.timeline, self.violation])


class Report(Struct, frozen=True):
    """The totals of several runs, with one digest of them all."""

    runs: int
    events: int
    violations: int
    digest: str
    failures: list[Failure]
    """The first few."""


def play(scenario: Scenario, invariants: Invariants = (), *, narrate: bool = True) -> Result:
    """Run a scenario, stop its faults, let a day pass, and check for progress.

    The timeline ends with the last step, unless something fails later.
    """
    world = World(scenario, [*BUILT_IN, *invariants], narrate=narrate)
    violation, told = None, None
    lines = world.narrator.lines
    try:
        for step in scenario.steps:
            world.advance(seconds(step.after))
            world.act(step)
        world.advance(0)
        told = len(lines)
        world.narrator.note("scenario", "the faults stop")
        world.recover(_HEALING_SECONDS + world.config.models.open_for)
        for invariant in world.invariants:
            invariant.ended()
    except AssertionError as error:
        violation, told = str(error) or "an assertion failed", None
    return Result(world.events, world.digest.hexdigest(), violation, lines[:told])


def simulate(
    seed: int = 0, runs: int = 1, *, scenario: Scenario | None = None, invariants: Invariants = ()
) -> Report:
    """Play a run for each seed from `seed` on: a random scenario, or else the one given."""
    events, violations, digest, failures = 0, 0, blake2b(digest_size=16), []
    for run_seed in range(seed, seed + runs):
        played = generate(run_seed) if scenario is None else replace(scenario, seed=run_seed)
        result = play(played, invariants, narrate=False)
        events += result.events
        digest.update(result.digest.encode())
        if result.violation is not None:
            violations += 1
            if violations <= _MAX_SHRUNK:
                shrunk = _Shrinker(played, result.violation, invariants).shrunk()
                told = play(shrunk, invariants)
                failures.append(
                    Failure(run_seed, told.violation or result.violation, shrunk, told.timeline)
                )
    return Report(runs, events, violations, digest.hexdigest(), failures)


class _Shrinker:
    """Drops steps, faults, settings, processes and waits while the same invariant fails."""

    def __init__(self, scenario: Scenario, violation: str, invariants: Invariants) -> None:
        self._best = scenario
        self._name = violation.partition(":")[0]
        self._invariants = invariants
        self._runs = 0

    def shrunk(self) -> Scenario:
        before = None
        while before != self._best:
            before = self._best
            self._drop_steps()
            for fault in before.faults.__struct_fields__:
                self._try(replace(self._best, faults=replace(self._best.faults, **{fault: 0})))
            self._drop_settings()
            if all(step.process < len(before.processes) - 1 for step in self._best.steps):
                self._try(replace(self._best, processes=before.processes[:-1] or before.processes))
            for index, step in enumerate(self._best.steps):
                self._try_steps(index, index + 1, replace(step, process=0))
            for index, step in enumerate(self._best.steps):
                self._try_steps(index, index + 1, replace(step, after=min(seconds(step.after), 1)))
        return self._best

    def _drop_settings(self) -> None:
        for section in self._best.config:
            self._drop_some(section, list(self._best.config[section]))

    def _drop_some(self, section: str, names: list[str]) -> None:
        """Drop all of these settings, or else what can go of each half."""
        config = self._best.config
        rest = {name: value for name, value in config[section].items() if name not in names}
        with suppress(ConfigError, UsageError):  # Another setting, or a step, needs one.
            if self._try(replace(self._best, config=config | {section: rest})):
                return
        if half := len(names) // 2:
            self._drop_some(section, names[:half])
            self._drop_some(section, names[half:])

    def _drop_steps(self) -> None:
        size = len(self._best.steps)
        while size:
            for start in reversed(range(0, len(self._best.steps), size)):
                self._drop(start, start + size)
            size //= 2

    def _drop(self, start: int, end: int) -> None:
        """Try the scenario without these steps. The next step keeps its time, or else moves up."""
        steps = self._best.steps
        if end < len(steps):
            gap = sum(round(seconds(step.after) * 1000) for step in steps[start : end + 1]) / 1000
            if self._try_steps(start, end + 1, replace(steps[end], after=gap)):
                return
        self._try_steps(start, end)

    def _try_steps(self, start: int, end: int, *instead: Step) -> bool:
        steps = self._best.steps
        return self._try(replace(self._best, steps=(*steps[:start], *instead, *steps[end:])))

    def _try(self, candidate: Scenario) -> bool:
        if candidate == self._best or self._runs >= _MAX_SHRINKING_RUNS:
            return False
        self._runs += 1
        violation = play(candidate, self._invariants, narrate=False).violation
        if violation is None or violation.partition(":")[0] != self._name:
            return False
        self._best = candidate
        return True
