"""The options of commands that read a ledger."""

from typing import Annotated

import typer

from instar_proto.times import from_iso

Limit = Annotated[int, typer.Option(metavar="N", min=1, help="List the newest N records.")]
Since = Annotated[str | None, typer.Option(metavar="ISO", help="Count only records from then on.")]


def start(since: str | None) -> float | None:
    return None if since is None else from_iso(since, "--since")


def counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items())
