"""The commands that run the simulator."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from instar_adapters.cli._command import (
    command,
)
from instar_adapters.cli._output import Output, warn
from instar_adapters.config import parse_toml, read_small_file
from instar_proto import sim
from instar_proto.errors import UsageError


@command(takes=["json"])
def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A scenario, in TOML or JSON.")],
) -> Output:
    """Run a scenario in virtual time and print its timeline. Try examples/tour.toml."""
    result = sim.play(read_scenario(file))
    verdict = f"{result.events:,} events. {result.violation or 'Every invariant held.'}"
    return Output(result, [*result.timeline, "", verdict], failed=bool(result.violation))


def read_scenario(path: Path) -> sim.Scenario:
    text = read_small_file(path)
    try:
        if path.suffix == ".json" or text.lstrip().startswith("{"):
            return msgspec.json.decode(text, type=sim.Scenario)
        return msgspec.convert(parse_toml(text), sim.Scenario)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not a scenario: {error}") from None


@command(takes=["json"])
def simulate(
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The first run's seed.")] = 0,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="How many seeds to run.")] = 20,
    scenario: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Run this scenario, not random ones.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a shrunk failure here, for replay.")
    ] = None,
) -> Output:
    """Run all seven areas through seeded faults, and check safety and progress.

    The same seed gives the same digest anywhere. A violation makes the exit status 1.
    """
    report = sim.simulate(seed, runs, scenario=read_scenario(scenario) if scenario else None)
    for failure in report.failures:
        warn(f"{failure}\n")
    unsaved = None
    if save and report.failures:
        try:
            save.write_bytes(msgspec.json.format(msgspec.json.encode(report.failures[0].scenario)))
        except OSError as error:
            unsaved = f"{save}: {error.strerror}"
    counts = f"{report.runs:,} runs, {report.events:,} events, {report.violations} violations"
    return Output(
        {key: getattr(report, key) for key in ("runs", "events", "violations", "digest")},
        f"{counts}; digest {report.digest}",
        warning=unsaved,
        failed=bool(report.violations),
    )
