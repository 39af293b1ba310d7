"""The SQL that goes through a whole store: dumping, filling and upgrading format 1."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import astuple

from instar_adapters.stores import _records, _terms
from instar_adapters.stores._records import Connection, marks
from instar_proto.errors import DamagedData, StoreError
from instar_proto.runtime import Dumped, LogRow, Snapshot, StoredTask, upgraded

_TASK_1 = "key, id, kind, body, topic, created, due, attempts, owner, reason"
_ROW_1 = "journal, at, body, topic, seq"
TASK = f"{_TASK_1}, person"
ROW = f"{_ROW_1}, person"
INSERT_TASK = f"INSERT INTO tasks ({TASK}) VALUES {marks(11)} ON CONFLICT DO NOTHING"

INDEXES_OF_FORMAT_2 = """
CREATE INDEX tasks_topic ON tasks (topic) WHERE topic IS NOT NULL;
CREATE INDEX tasks_person ON tasks (person) WHERE person IS NOT NULL;
CREATE INDEX logs_topic ON logs (topic, journal, seq) WHERE topic IS NOT NULL;
CREATE INDEX logs_person ON logs (person, journal, seq) WHERE person IS NOT NULL
"""


def tasks(db: Connection, columns: str = TASK) -> list[StoredTask]:
    rows = db.execute(f"SELECT {columns} FROM tasks ORDER BY created, key, id").fetchall()
    return [StoredTask(*row) for row in rows]


def parts(db: Connection, on_damage: Callable[[str], None]) -> Iterator[Dumped]:
    yield from sound_keys(db, on_damage)
    yield from tasks(db)
    yield from _rows(db, ROW)


def sound_keys(db: Connection, on_damage: Callable[[str], None]) -> Iterator[Dumped]:
    for (key,) in db.execute("SELECT key FROM machines ORDER BY key").fetchall():
        try:
            yield key, _records.snapshot(db, key)
        except DamagedData:
            on_damage(key)


def parts_of_format_1(db: Connection) -> Iterator[Dumped]:
    keys = db.execute("SELECT key, version, due FROM machines ORDER BY key").fetchall()
    for key, version, due in keys:
        records = db.execute("SELECT name, body FROM records WHERE key = ?", (key,)).fetchall()
        yield key, Snapshot(version, due, dict(records))
    yield from tasks(db, _TASK_1)
    yield from _rows(db, _ROW_1)


def _rows(db: Connection, columns: str) -> Iterator[LogRow]:
    query, after = f"SELECT {columns} FROM logs WHERE seq > ? ORDER BY seq LIMIT 1000", 0
    while rows := [LogRow(*row) for row in db.execute(query, (after,)).fetchall()]:
        yield from rows
        after = rows[-1].seq


def fill(db: Connection, rows: Iterable[Dumped]) -> None:
    for table in ("machines", "tasks", "logs"):
        if db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchall():
            raise StoreError("the store is not empty")
    for row in rows:
        _insert(db, row)


def upgrade_contents(db: Connection) -> None:
    """Bring the data of format 1 up to date, in tables that have the new columns already."""
    for old in parts_of_format_1(db):
        new = upgraded(old)
        if isinstance(old, tuple):  # Changed or not, its records need versions and checksums.
            db.execute("DELETE FROM records WHERE key = ?", (old[0],))
            db.execute("DELETE FROM machines WHERE key = ?", (old[0],))
        elif new == old:
            continue
        elif isinstance(old, StoredTask):
            db.execute("DELETE FROM tasks WHERE key = ? AND id = ?", (old.key, old.id))
        else:
            db.execute("DELETE FROM logs WHERE seq = ?", (old.seq,))
        _insert(db, new)


def _insert(db: Connection, row: Dumped) -> None:
    if isinstance(row, StoredTask):
        db.execute(INSERT_TASK, astuple(row))
    elif isinstance(row, LogRow):
        db.execute(f"INSERT INTO logs ({ROW}) VALUES {marks(6)}", astuple(row))
    else:
        key, snapshot = row
        values = (key, key.partition("/")[0], snapshot.version, snapshot.due)
        db.execute("INSERT INTO machines VALUES (?, ?, ?, ?)", values)
        _records.write(db, [(key, snapshot.version, snapshot.records)])
        _terms.change(db, key, snapshot.terms)
