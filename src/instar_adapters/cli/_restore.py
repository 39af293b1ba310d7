from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json
from instar_adapters.stores import backup

app = common.new_app()


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Fill a new or empty store from an export, wholly or not at all."""
    if not file.is_fifo():  # A pipe can be read only once.
        backup.verify(file)  # Before opening, which would leave an empty database behind.
    with closing(common.named_store(db, config)) as store:
        store.open()
        counts = backup.restore(store, file)
    common.show_counts(f"Restored from {file}", counts, json)
