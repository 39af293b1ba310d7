from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json
from instar_adapters.stores import SQLiteStore, backup, store_for
from instar_proto.errors import DamagedData, UsageError

app = common.new_app()


@app.command()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Leave out what is damaged, and do not fail.")
    ] = False,
) -> None:
    """Write the whole store, as of one moment, to a private file. A server may be running."""
    name = common.read_config(config).db if db is None else db
    with closing(store_for(name, read_only=True)) as store:
        if isinstance(store, SQLiteStore):
            if not store.path.exists():
                raise UsageError(f"there is no database at {store.path}; name one with --db")
            if file.exists() and file.samefile(store.path):
                raise UsageError(f"{file} is the database itself")
        store.open()
        try:
            counts = backup.export(store, file, skip_damaged=skip_damaged)
        except DamagedData as error:
            fix = "`forget` clears a damaged topic, and --skip-damaged exports all the rest"
            raise DamagedData(f"nothing was exported, as {error}; {fix}") from None
    common.show_counts(f"Exported to {file}", counts, json)
