import logging
import os
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import typer

from instar_adapters.areas.base import Check
from instar_adapters.areas.models import with_model
from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec
from instar_adapters.config import Config
from instar_adapters.instar import Instar
from instar_adapters.stores import MemoryStore, SQLiteStore, Store, store_for
from instar_proto.errors import InstarError, StoreError
from instar_proto.runtime import Dumped

app = common.new_app()

_STORE_FIX = "check --db; upgrade instar-proto for a newer store; restore a backup of a damaged one"


@app.command()
def doctor(
    db: Db = None, config: ConfigFile = None, model: ModelSpec = None, json: Json = False
) -> None:
    """Check the configuration, the store and each door, and say how to fix what is wrong.

    It works on a copy of the store, and asks each door one made-up question. The exit status is 1
    if there is an error.
    """
    checks = _examine(db, config, model)
    is_well = all(check.status != "error" for check in checks)
    if json:
        common.show_json({"ok": is_well, "checks": checks})
    else:
        for check in checks:
            common.show(f"{check.status:<8}{check.name}: {check.detail}")
            if check.fix:
                common.show(f"{'':<8}fix: {check.fix}")
    raise typer.Exit(0 if is_well else 1)


def _examine(db: str | None, config: Path | None, model: str | None) -> list[Check]:
    try:
        settings = with_model(common.read_config(config), model)
    except InstarError as error:
        fix = "correct that and run this again; `instar-proto init` writes a valid file"
        return [Check("configuration", "error", str(error), fix)]
    checks = [Check("configuration", "ok", "it is valid")]
    with TemporaryDirectory(prefix="instar-") as folder:
        copy: Store = MemoryStore()
        try:
            copy, check = _copy_of(settings.db if db is None else db, Path(folder))
        except InstarError as error:
            check = Check("store", "error", str(error), _STORE_FIX)
        checks.append(check)
        logger = logging.getLogger("instar.models")
        logger.disabled = True  # A door's trouble is printed once, with its fix.
        try:
            return checks + anyio.run(_check_areas, settings, copy)
        finally:
            logger.disabled = False


async def _check_areas(settings: Config, store: Store) -> list[Check]:
    try:
        async with Instar.open(store, config=settings, worker=False) as instar:
            parked = Counter(t.kind for t in await instar.tasks.all() if t.state == "parked")
            return [_tasks_check(parked), *await instar.checks()]
    except StoreError as error:
        return [Check("store", "error", str(error), _STORE_FIX)]
    except InstarError as error:
        return [Check("start", "error", str(error), "correct that and run this again")]
    except Exception as error:
        return [Check("start", "error", f"{type(error).__name__} was raised", "report this bug")]


def _tasks_check(parked: Counter[str]) -> Check:
    if not parked:
        return Check("tasks", "ok", "none is parked")
    counts = ", ".join(f"{count:,} {kind}" for kind, count in parked.items())
    fix = "`instar-proto tasks` lists them, and retries or drops each"
    return Check("tasks", "warning", f"parked after failing again and again: {counts}", fix)


def _copy_of(db: str, folder: Path) -> tuple[Store, Check]:
    """Opening a store would create it, and an area may write to it as it starts."""
    store = store_for(db)
    if isinstance(store, MemoryStore):
        return store, Check("store", "ok", "it is in memory, so nothing outlasts the process")
    if not isinstance(store, SQLiteStore):
        return _copy_of_postgres(db)
    path = store.path
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        detail = f"{path.parent} is no folder that you can write to"
        return MemoryStore(), Check(
            "store", "error", detail, "create it, or name another with --db"
        )
    if not path.exists():
        fix = "`track` or `serve` creates it; name an existing one with --db"
        return MemoryStore(), Check("store", "warning", f"there is no database at {path} yet", fix)
    copy = _copy_of_sqlite(path, folder / "copy.db")
    if not os.access(path, os.W_OK):
        return copy, Check("store", "error", f"you cannot write to {path}", "change its owner")
    if os.name == "posix" and path.stat().st_mode & 0o077:
        return copy, Check("store", "warning", f"others can read {path}", f"chmod 600 {path}")
    return copy, Check("store", "ok", f"{path} is sound")


def _copy_of_sqlite(path: Path, to: Path) -> Store:
    # A writer would fold a leftover log into the file; a reader would leave a new log behind.
    mode = "ro" if Path(f"{path}-wal").exists() else "rw"
    copy = SQLiteStore(to)
    try:
        with (
            closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True)) as source,
            closing(sqlite3.connect(to)) as target,
        ):
            # It fails on a locked file, where a backup would wait for ever.
            if source.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise StoreError(f"{path} is damaged")
            source.backup(target)
        with closing(copy):
            copy.open()
    except sqlite3.Error as error:
        raise StoreError(f"{path}: {error}") from None
    except StoreError as error:
        raise StoreError(str(error).replace(str(to), str(path))) from None
    return copy


def _copy_of_postgres(url: str) -> tuple[Store, Check]:
    from instar_adapters.stores.postgres import PostgresStore

    copy = MemoryStore()
    rows: list[Dumped] = []
    with closing(PostgresStore(url, read_only=True)) as store:
        store.open()
        store.dump(rows.append)
    if not rows:
        fix = "`track` or `serve` fills it"
        return copy, Check("store", "warning", "the PostgreSQL database holds nothing yet", fix)
    copy.fill(rows)
    return copy, Check("store", "ok", "the PostgreSQL database is sound")
