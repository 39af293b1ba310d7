from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json
from instar_adapters.stores import SQLiteStore, backup
from instar_proto.errors import UsageError

app = common.new_app()


@app.command()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Write the whole store, as of one moment, to a private file. A server may be running."""
    with closing(common.named_store(db, config)) as store:
        if isinstance(store, SQLiteStore):
            if not store.path.exists():
                raise UsageError(f"there is no database at {store.path}; name one with --db")
            if file.exists() and file.samefile(store.path):
                raise UsageError(f"{file} is the database itself")
        store.open()
        counts = backup.export(store, file)
    common.show_counts(f"Exported to {file}", counts, json)
