from pathlib import Path
from typing import Annotated

import msgspec
import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import Json
from instar_adapters.config import parse_toml, read_small_file
from instar_proto import sim
from instar_proto.errors import UsageError

app = common.new_app()


@app.command()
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
