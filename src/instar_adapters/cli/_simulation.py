"""The commands that run the simulator."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import Json
from instar_adapters.config import parse_toml, read_small_file
from instar_proto import sim
from instar_proto.errors import UsageError

replay_app = common.new_app()


@replay_app.command()
def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A scenario, in TOML or JSON.")],
    json: Json = False,
) -> None:
    """Run a scenario in virtual time and print its timeline. Try examples/tour.toml."""
    result = sim.play(read_scenario(file))
    if json:
        common.show_json(result)
    else:
        verdict = result.violation or "Every invariant held."
        common.show("\n".join([*result.timeline, "", f"{result.events:,} events. {verdict}"]))
    raise typer.Exit(1 if result.violation else 0)


def read_scenario(path: Path) -> sim.Scenario:
    text = read_small_file(path)
    try:
        if path.suffix == ".json" or text.lstrip().startswith("{"):
            return msgspec.json.decode(text, type=sim.Scenario)
        return msgspec.convert(parse_toml(text), sim.Scenario)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not a scenario: {error}") from None


simulate_app = common.new_app()


@simulate_app.command()
def simulate(
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The first run's seed.")] = 0,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="How many seeds to run.")] = 20,
    scenario: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Run this scenario, not random ones.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a shrunk failure here, for replay.")
    ] = None,
    json: Json = False,
) -> None:
    """Run all seven areas through seeded faults, and check safety and progress.

    The same seed gives the same digest anywhere. A violation makes the exit status 1.
    """
    report = sim.simulate(seed, runs, scenario=read_scenario(scenario) if scenario else None)
    for failure in report.failures:
        common.warn(f"{failure}\n")
    if json:
        keys = ("runs", "events", "violations", "digest")
        common.show_json({key: getattr(report, key) for key in keys})
    else:
        counts = f"{report.runs:,} runs, {report.events:,} events, {report.violations} violations"
        common.show(f"{counts}; digest {report.digest}")
    if save and report.failures:
        try:
            save.write_bytes(msgspec.json.format(msgspec.json.encode(report.failures[0].scenario)))
        except OSError as error:
            raise UsageError(f"{save}: {error.strerror}") from None
    raise typer.Exit(1 if report.violations else 0)
