from typing import Annotated

import typer
from msgspec.structs import astuple

from instar_adapters.areas.tasks import TaskView
from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json
from instar_adapters.instar import Instar

app = common.new_app()


@app.command()
def tasks(
    retry: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Give a parked task five more attempts.")
    ] = None,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Delete a parked task.")
    ] = None,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """List stored background work: captures, notices and chat updates."""

    async def work(instar: Instar) -> list[TaskView]:
        for task_id in retry or ():
            await instar.tasks.retry(task_id)
        for task_id in drop or ():
            await instar.tasks.drop(task_id)
        return await instar.tasks.all()

    found = common.run(work, db, config)
    if json:
        common.show_json({"tasks": found})
    elif found:
        headings = ("id", "kind", "topic", "state", "attempts", "reason", "created")
        common.show_table(headings, map(astuple, found))
    else:
        common.show("There is no stored work.")
