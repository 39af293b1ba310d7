"""The SQL that goes through a whole store: dumping, filling and migrating it."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

from msgspec.structs import astuple

from instar_adapters.stores import _tables
from instar_adapters.stores._tables import ROW, TASK, Connection, placeholders
from instar_proto.errors import DamagedData, StoreError
from instar_proto.internal.migrations import is_dissolved
from instar_proto.internal.runtime import Dumped, LogRow, StoredTask
from instar_proto.migrations import indexed, upgraded
from instar_proto.runtime import Snapshot

_ROWS_AT_ONCE = 100


class Layout(NamedTuple):
    """Where a format has each part.

    Format 3 renamed the tables that a write begins with, so that a process of an earlier release
    that still runs can write nothing.
    """

    keys: str
    tasks: str
    rows: str
    records: str = "records"
    checksum: str = "checksum"


LAYOUTS = {
    1: Layout(
        "machines",
        f"{TASK.removesuffix(', person')} FROM tasks",
        f"{ROW.removesuffix(', person')} FROM logs",
        checksum="NULL",
    ),
    2: Layout("machines", f"{TASK} FROM tasks", f"{ROW} FROM logs"),
    3: Layout("versions", f"{TASK} FROM jobs", f"{ROW} FROM journal_rows"),
}


def tasks(db: Connection, layout: Layout) -> list[StoredTask]:
    rows = db.execute(f"SELECT {layout.tasks} ORDER BY created, key, id").fetchall()
    return [StoredTask(*row) for row in rows]


def parts(db: Connection, layout: Layout, on_damage: Callable[[str], None]) -> Iterator[Dumped]:
    """All that a store holds. A damaged key goes to `on_damage` instead."""
    yield from sound_keys(db, layout, on_damage)
    yield from tasks(db, layout)
    query, after = f"SELECT {layout.rows} WHERE seq > ? ORDER BY seq LIMIT 1000", 0
    while rows := [LogRow(*row) for row in db.execute(query, (after,)).fetchall()]:
        yield from rows
        after = rows[-1].seq


def sound_keys(
    db: Connection, layout: Layout, on_damage: Callable[[str], None]
) -> Iterator[Dumped]:
    query = f"SELECT name, body, {layout.checksum} FROM {layout.records} WHERE key = ?"
    keys = db.execute(f"SELECT key, version, due FROM {layout.keys} ORDER BY key").fetchall()
    for key, version, due in keys:
        try:
            rows = db.execute(query, (key,)).fetchall()
            records = {row[0]: _tables.checked(key, *row) for row in rows}
        except DamagedData:
            on_damage(key)
        else:
            yield key, Snapshot(version, due, records)


def fill(db: Connection, dumped: Iterable[Dumped]) -> None:
    for table in ("versions", "jobs", "journal_rows"):
        if db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchall():
            raise StoreError("the store is not empty")
    for kind, some in groupby(dumped, type):
        while batch := list(islice(some, _ROWS_AT_ONCE if kind is LogRow else 1)):
            _insert(db, batch)


def _insert(db: Connection, batch: list[Dumped]) -> None:
    if isinstance(first := batch[0], StoredTask):
        _tables.insert_task(db, first)
    elif isinstance(first, tuple):
        key, snapshot = first
        values = (key, key.partition("/")[0], snapshot.version, snapshot.due)
        db.execute("INSERT INTO versions VALUES (?, ?, ?, ?)", values)
        _tables.write(db, [(key, snapshot.version, snapshot.records)])
        _tables.change_terms(db, key, snapshot.terms)
    else:
        rows = [value for row in batch if isinstance(row, LogRow) for value in astuple(row)]
        sql = f"INSERT INTO journal_rows ({ROW}) VALUES {', '.join([placeholders(6)] * len(batch))}"
        db.execute(sql, rows)


def migrate(db: Connection, stored_format: int, create_tables: Callable[[], object]) -> None:
    """Copy an earlier format's tables into new ones, and drop them. The caller moves the `seq`."""
    floor = 0
    if stored_format > 1:
        [(floor,)] = db.execute("SELECT version_floor FROM format").fetchall()
    db.execute("DROP TABLE IF EXISTS format")
    db.execute("ALTER TABLE records RENAME TO old_records")
    create_tables()
    db.execute("UPDATE format SET version_floor = ?", (floor,))
    db.execute("INSERT INTO leases SELECT * FROM locks")
    damaged: list[str] = []
    old = parts(db, LAYOUTS[stored_format]._replace(records="old_records"), damaged.append)
    fill(db, map(indexed, upgraded(old, stored_format)))
    for key in damaged:
        if not is_dissolved(key):
            _copy_damaged(db, key, LAYOUTS[stored_format].checksum)


def _copy_damaged(db: Connection, key: str, checksum: str) -> None:
    """Copy a damaged key in its old shape. Its head fails too, so no call takes it for sound."""
    _tables.drop_terms(db, key)
    for table in ("records", "versions"):  # What other keys carried to it.
        db.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
    db.execute("INSERT INTO versions SELECT * FROM machines WHERE key = ?", (key,))
    db.execute(
        "INSERT INTO records (key, name, version, checksum, body) SELECT key, name, 1, CASE"
        f" WHEN name = ? THEN -1 ELSE coalesce({checksum}, -1) END, body"
        " FROM old_records WHERE key = ?",
        ("head" if key.startswith("topic/") else "", key),
    )


def drop_old_tables(db: Connection) -> None:
    for table in ("machines", "old_records", "tasks", "logs", "locks"):
        db.execute(f"DROP TABLE {table}")
