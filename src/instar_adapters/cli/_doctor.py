"""`instar-proto doctor`. It checks the settings and the store, and each area checks itself."""

import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import anyio

from instar_adapters._area import Check
from instar_adapters._builtin_agent import hears_chat
from instar_adapters.areas.models import with_model
from instar_adapters.cli._command import (
    WITH_MODEL,
    Options,
    command,
)
from instar_adapters.cli._output import Output
from instar_adapters.config import Config
from instar_adapters.instar import Instar
from instar_adapters.stores import MemoryStore, SQLiteStore, Store, store_for
from instar_adapters.stores._sql import PROBE_BYTES, SqlStore
from instar_adapters.stores.backup import dump_sound
from instar_proto.errors import DamagedData, InstarError, StoreError
from instar_proto.internal.runtime import Dumped
from instar_proto.runtime import FORMAT_VERSION

_DAMAGE_FIX = (
    "`instar-proto forget TOPIC` clears a damaged topic; for anything else, restore a backup, or"
    " `export --skip-damaged` and `restore` that to a new store"
)
_STORE_FIX = "check --db; upgrade instar-proto for a newer store; restore a backup of a damaged one"


@command(takes=WITH_MODEL)
def doctor(options: Options) -> Output:
    """Check the configuration, the store and each door, and say how to fix what is wrong.

    It works on a copy of the store, and asks each door a made-up question or two. The exit status
    is 1 if there is an error.
    """
    checks = _examine(options)
    is_well = all(check.status != "error" for check in checks)
    return Output({"ok": is_well, "checks": checks}, map(_lines, checks), failed=not is_well)


def _lines(check: Check) -> Iterator[str]:
    yield f"{check.status:<8}{check.name}: {check.detail}"
    if check.fix:
        yield f"{'':<8}fix: {check.fix}"


def _examine(options: Options) -> list[Check]:
    try:
        settings = with_model(options.settings, options.model)
    except InstarError as error:
        fix = "correct that and run this again; `instar-proto init` writes a valid file"
        return [Check("configuration", "error", str(error), fix)]
    checks = [Check("configuration", "ok", "it is valid")]
    with TemporaryDirectory(prefix="instar-") as folder:
        copy: Store = MemoryStore()
        try:
            copy, check = _copy_of(options.store_name, Path(folder))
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
            return [_tasks_check(parked), *await instar.checks(), *_nobody_listens(settings)]
    except StoreError as error:
        return [Check("store", "error", str(error), _STORE_FIX)]
    except InstarError as error:
        return [Check("start", "error", str(error), "correct that and run this again")]
    except Exception as error:
        return [Check("start", "error", f"{type(error).__name__} was raised", "report this bug")]


def _nobody_listens(settings: Config) -> list[Check]:
    if settings.agent.enabled:
        return []
    detail = "there is no [agent], so under `serve` nobody listens to any chat"
    if not hears_chat(settings):
        return [Check("agent", "ok", detail)]
    fix = "name a model or a url in [agent], unless a program of your own answers"
    return [Check("agent", "warning", detail, fix)]


def _tasks_check(parked: Counter[str]) -> Check:
    if not parked:
        return Check("tasks", "ok", "none is parked")
    counts = ", ".join(f"{count:,} {kind}" for kind, count in parked.items())
    fix = "`instar-proto tasks` lists them, and retries or drops each"
    return Check("tasks", "warning", f"parked after failing again and again: {counts}", fix)


def _copy_of(db: str, folder: Path) -> tuple[Store, Check]:
    """A copy of the store, and the check of the original.

    Opening the original would create or migrate it, and an area may write to it as it starts.
    """
    store = store_for(db, read_only=True)
    if isinstance(store, SQLiteStore):
        return _copy_of_sqlite(store.path, folder / "copy.db")
    if isinstance(store, SqlStore):
        return _copy_of_postgres(store, db)
    return store, Check("store", "ok", "it is in memory, so nothing outlasts the process")


def _copy_of_sqlite(path: Path, to: Path) -> tuple[Store, Check]:
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        detail = f"{path.parent} is no folder that you can write to"
        fix = "create it, or name another with --db"
        return MemoryStore(), Check("store", "error", detail, fix)
    if not path.exists():
        fix = "`track` or `serve` creates it; name an existing one with --db"
        return MemoryStore(), Check("store", "warning", f"there is no database at {path} yet", fix)
    _back_up(path, to)
    try:
        with closing(SQLiteStore(to)) as copy:
            copy.open()
            if damage := _damage(copy, lambda _: None):
                for key in copy.damaged():  # So that every other check can run.
                    copy.erase(key)
    except StoreError as error:
        raise StoreError(str(error).replace(str(to), str(path))) from None
    if damage:
        return copy, damage
    if not os.access(path, os.W_OK):
        return copy, Check("store", "error", f"you cannot write to {path}", "change its owner")
    try:
        with TemporaryFile(dir=path.parent, buffering=0) as probe:
            for _ in range(2):  # A disk that is nearly full takes part of one write.
                probe.write(os.urandom(PROBE_BYTES))
            os.fsync(probe.fileno())
    except OSError as error:
        detail = f"nothing can be written in {path.absolute().parent}: {error.strerror}"
        return copy, Check("store", "error", detail, "make room on that disk")
    if os.name == "posix" and path.stat().st_mode & 0o077:
        return copy, Check("store", "warning", f"others can read {path}", f"chmod 600 {path}")
    return copy, Check("store", "ok", f"{path} is sound")


def _back_up(path: Path, to: Path) -> None:
    # A writer would fold a leftover log into the file; a reader would leave a new log behind.
    mode = "ro" if Path(f"{path}-wal").exists() else "rw"
    try:
        with (
            closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True)) as source,
            closing(sqlite3.connect(to)) as target,
        ):
            # It fails on a locked file, where a backup would wait for ever.
            if source.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise StoreError(f"{path} is damaged")
            source.backup(target)
    except sqlite3.Error as error:
        raise StoreError(f"{path}: {error}") from None


def _copy_of_postgres(store: SqlStore, url: str) -> tuple[Store, Check]:
    copy = MemoryStore()
    rows: list[Dumped] = []
    with closing(store):
        store.open()
        damage = _damage(store, rows.append)
    copy.fill(rows)
    if not store.stored_format:
        fix = "`track` or `serve` creates them"
        return copy, Check("store", "warning", "the PostgreSQL database has no tables yet", fix)
    if store.stored_format == FORMAT_VERSION:
        try:
            with closing(store_for(url)) as writable:
                writable.open()
                writable.check_health()
        except StoreError as error:
            fix = "check that it is the primary, that the role may write, and its disk"
            return copy, Check("store", "error", f"it takes no write: {error}", fix)
    return copy, damage or Check("store", "ok", "the PostgreSQL database is sound")


def _damage(store: Store, keep_sound: Callable[[Dumped], None]) -> Check | None:
    try:
        dump_sound(store, keep_sound)
    except DamagedData as error:
        return Check("store", "error", str(error), _DAMAGE_FIX)
    return None
