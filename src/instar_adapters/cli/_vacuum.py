from contextlib import closing

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json
from instar_adapters.stores import SQLiteStore
from instar_proto.errors import UsageError

app = common.new_app()


@app.command()
def vacuum(db: Db = None, config: ConfigFile = None, json: Json = False) -> None:
    """Rewrite a SQLite store, to leave no trace of what was forgotten. Writers wait meanwhile."""
    with closing(common.named_store(db, config)) as store:
        if not isinstance(store, SQLiteStore) or not store.path.exists():
            raise UsageError("there is no SQLite file to rewrite; name one with --db")
        store.open()
        store.vacuum()
    if json:
        common.show_json({"bytes": store.path.stat().st_size})
    else:
        common.show(f"Rewrote {store.path}.")
