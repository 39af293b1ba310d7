from pathlib import Path
from typing import Annotated

import msgspec
import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import Json
from instar_adapters.cli._replay import read_scenario
from instar_proto import sim
from instar_proto.errors import UsageError

app = common.new_app()


@app.command()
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
