"""The store contract in portable SQL. A subclass brings connections, a schema and its locking."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import chain, compress
from typing import Any, Protocol

from msgspec.structs import astuple, replace

from instar_proto.errors import StoreError
from instar_proto.runtime import (
    FORMAT_VERSION,
    Claim,
    Commit,
    Dumped,
    LogQuery,
    LogRow,
    Snapshot,
    Store,
    StoredTask,
    Work,
)

_TASK = "key, id, kind, body, topic, created, due, attempts, owner, reason"
_ROW = "journal, at, body, topic, seq"
_INSERT_KEY = "INSERT INTO machines VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
_INSERT_TASK = "INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_ROWS_AT_ONCE = 64


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    """Placeholders are `?`."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Cursor: ...
    def executemany(self, sql: str, parameters: Iterable[Sequence[Any]], /) -> object: ...


class SqlStore(Store):
    _claim_lock = ""
    """What a claim's query ends with, where writers do not already exclude each other."""

    @abstractmethod
    def _reading(self) -> AbstractContextManager[Connection]:
        """A connection on which each statement sees all earlier commits."""

    @abstractmethod
    def _writing(self) -> AbstractContextManager[Connection]:
        """A transaction, durable once it has ended."""

    @staticmethod
    def _check_format(name: object, version: int) -> None:
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{name} has store format {version}, newer than this release's {FORMAT_VERSION};"
                " upgrade instar-proto"
            )

    def load(self, key: str) -> Snapshot:
        with self._reading() as db:
            return _snapshot(db, key)

    def version(self, key: str) -> int:
        with self._reading() as db:
            return version_in(db, key)

    def keys(self, kind: str) -> list[str]:
        with self._reading() as db:
            rows = db.execute("SELECT key FROM machines WHERE kind = ?", (kind,)).fetchall()
        return sorted(key for (key,) in rows)

    def commit(self, commits: Sequence[Commit]) -> list[bool]:
        with self._writing() as db:
            return self._apply(db, commits)

    def _apply(self, db: Connection, commits: Sequence[Commit]) -> list[bool]:
        results = [commit.version is None or _advance_version(db, commit) for commit in commits]
        applied = list(compress(commits, results))
        _write_records(db, applied)
        for commit in applied:
            _write_tasks_and_logs(db, commit)
        return results

    def claim(self, claim: Claim) -> Work:
        # Looking first keeps an idle worker from ever taking the write lock.
        with self._reading() as db:
            next_due = _next_due(db, claim)
        if next_due is None or next_due > claim.now:
            return Work([], [], next_due)
        with self._writing() as db:
            keys = [key for (key,) in self._due(db, "key", "machines", claim.machine_kinds, claim)]
            db.executemany(
                "UPDATE machines SET due = ? WHERE key = ?", [(claim.until, key) for key in keys]
            )
            rows = self._due(db, _TASK, "tasks", claim.task_kinds, claim)
            tasks = [
                replace(task, due=claim.until, owner=claim.owner, attempts=task.attempts + 1)
                for task in (StoredTask(*row) for row in rows)
            ]
            _reschedule(db, tasks)
            return Work(keys, tasks, _next_due(db, claim))

    def _due(
        self, db: Connection, columns: str, table: str, kinds: Sequence[str], claim: Claim
    ) -> list[Any]:
        # A query for each kind walks the (kind, due) index and never sorts.
        query = (
            f"SELECT due, {columns} FROM {table} WHERE kind = ? AND due <= ? ORDER BY due LIMIT ?"
        )
        rows = [
            row
            for kind in kinds
            for row in db.execute(
                query + self._claim_lock, (kind, claim.now, claim.limit)
            ).fetchall()
        ]
        return [row[1:] for row in sorted(rows, key=lambda row: row[0])[: claim.limit]]

    def renew(self, owner: str, tasks: Collection[tuple[str, str]], until: float) -> None:
        with self._writing() as db:
            db.executemany(
                "UPDATE tasks SET due = ? WHERE key = ? AND id = ? AND owner = ?",
                [(until, key, task_id, owner) for key, task_id in tasks],
            )

    def release(self, owner: str, now: float) -> None:
        with self._reading() as db:
            if not db.execute("SELECT 1 FROM tasks WHERE owner = ? LIMIT 1", (owner,)).fetchall():
                return
        with self._writing() as db:
            db.execute(
                "UPDATE tasks SET due = ?, owner = NULL, attempts = attempts - 1 WHERE owner = ?",
                (now, owner),
            )

    def lock(self, name: str, owner: str, now: float, until: float) -> bool:
        with self._writing() as db:
            return bool(
                db.execute(
                    "INSERT INTO locks (name, owner, until) VALUES (?, ?, ?) ON CONFLICT (name)"
                    " DO UPDATE SET owner = excluded.owner, until = excluded.until"
                    " WHERE locks.owner = excluded.owner OR locks.until <= ?",
                    (name, owner, until, now),
                ).rowcount
            )

    def tasks(self) -> list[StoredTask]:
        with self._reading() as db:
            return _tasks(db)

    def log(self, query: LogQuery) -> list[LogRow]:
        order = "DESC" if query.after is None else "ASC"
        with self._reading() as db:
            rows = db.execute(
                f"SELECT {_ROW} FROM logs"
                f" WHERE journal = ? AND seq > ? AND at >= ? ORDER BY seq {order} LIMIT ?",
                (query.journal, query.after or 0, query.since, query.limit),
            ).fetchall()
        return sorted((LogRow(*row) for row in rows), key=lambda row: row.seq)

    def prune_log(self, journal: str, keep: int, before: float) -> None:
        with self._writing() as db:
            db.execute(
                "DELETE FROM logs WHERE journal = ? AND (at < ? OR seq <= (SELECT seq FROM logs"
                " WHERE journal = ? ORDER BY seq DESC LIMIT 1 OFFSET ?))",
                (journal, before, journal, keep),
            )

    def prune_tasks(self, kind: str, before: float) -> None:
        with self._writing() as db:
            db.execute("DELETE FROM tasks WHERE kind = ? AND created < ?", (kind, before))

    def _dump(self, db: Connection, write: Callable[[Dumped], None]) -> None:
        for (key,) in db.execute("SELECT key FROM machines ORDER BY key").fetchall():
            write((key, _snapshot(db, key)))
        for task in _tasks(db):
            write(task)
        query, after = f"SELECT {_ROW} FROM logs WHERE seq > ? ORDER BY seq LIMIT 1000", 0
        while rows := db.execute(query, (after,)).fetchall():
            for row in rows:
                write(LogRow(*row))
            after = rows[-1][-1]

    def fill(self, rows: Iterable[Dumped]) -> None:
        with self._writing() as db:
            self._fill(db, rows)

    def _fill(self, db: Connection, rows: Iterable[Dumped]) -> None:
        for table in ("machines", "tasks", "logs"):
            if db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchall():
                raise StoreError("the store is not empty")
        for row in rows:
            if isinstance(row, StoredTask):
                db.execute(_INSERT_TASK, astuple(row)[:10])
            elif isinstance(row, LogRow):
                db.execute(f"INSERT INTO logs ({_ROW}) VALUES (?, ?, ?, ?, ?)", astuple(row)[:5])
            else:
                key, snapshot = row
                db.execute(
                    _INSERT_KEY, (key, key.partition("/")[0], snapshot.version, snapshot.due)
                )
                _write_records(db, [Commit(key=key, version=0, records={**snapshot.records})])


def _snapshot(db: Connection, key: str) -> Snapshot:
    # One statement, so that the version and the records are of one moment.
    rows = db.execute(
        "SELECT version, due, name, body FROM machines"
        " LEFT JOIN records ON records.key = machines.key WHERE machines.key = ?",
        (key,),
    ).fetchall()
    if not rows:
        return Snapshot()
    records = {name: body for _, _, name, body in rows if name is not None}
    return Snapshot(rows[0][0], rows[0][1], records)


def _tasks(db: Connection) -> list[StoredTask]:
    rows = db.execute(f"SELECT {_TASK} FROM tasks ORDER BY created, key, id").fetchall()
    return [StoredTask(*row) for row in rows]


def version_in(db: Connection, key: str) -> int:
    rows = db.execute("SELECT version FROM machines WHERE key = ?", (key,)).fetchall()
    return int(rows[0][0]) if rows else 0


def _next_due(db: Connection, claim: Claim) -> float | None:
    tables = ["machines"] * len(claim.machine_kinds) + ["tasks"] * len(claim.task_kinds)
    if not tables:
        return None
    firsts = ", ".join(f"(SELECT min(due) FROM {table} WHERE kind = ?)" for table in tables)
    [times] = db.execute(f"SELECT {firsts}", claim.machine_kinds + claim.task_kinds).fetchall()
    return min((time for time in times if time is not None), default=None)


def _write_records(db: Connection, commits: Sequence[Commit]) -> None:
    # Many rows to a statement: each one is a round trip, or a wait for the interpreter's lock.
    latest = {(c.key, name): body for c in commits for name, body in c.records.items()}
    kept = [(*place, body) for place, body in latest.items() if body is not None]
    for start in range(0, len(kept), _ROWS_AT_ONCE):
        rows = kept[start : start + _ROWS_AT_ONCE]
        db.execute(
            f"INSERT INTO records (key, name, body) VALUES {', '.join(['(?, ?, ?)'] * len(rows))}"
            " ON CONFLICT (key, name) DO UPDATE SET body = excluded.body",
            list(chain.from_iterable(rows)),
        )
    if gone := [place for place, body in latest.items() if body is None]:
        db.executemany("DELETE FROM records WHERE key = ? AND name = ?", gone)


def _write_tasks_and_logs(db: Connection, commit: Commit) -> None:
    key = commit.key
    for topic in commit.purged_topics:
        db.execute("DELETE FROM tasks WHERE topic = ?", (topic,))
        db.execute("DELETE FROM logs WHERE topic = ?", (topic,))
    for task_id in commit.finished:
        db.execute("DELETE FROM tasks WHERE key = ? AND id = ?", (key, task_id))
    _reschedule(db, commit.rescheduled)
    for task in commit.tasks:
        db.execute(_INSERT_TASK, astuple(task)[:10])
    for row in commit.logs:
        db.execute(
            "INSERT INTO logs (journal, at, body, topic) VALUES (?, ?, ?, ?)",
            (row.journal, row.at, row.body, row.topic),
        )


def _advance_version(db: Connection, commit: Commit) -> bool:
    if commit.version == 0:
        cursor = db.execute(_INSERT_KEY, (commit.key, commit.key.partition("/")[0], 1, commit.due))
    else:
        cursor = db.execute(
            "UPDATE machines SET version = version + 1, due = ? WHERE key = ? AND version = ?",
            (commit.due, commit.key, commit.version),
        )
    return cursor.rowcount == 1


def _reschedule(db: Connection, tasks: Iterable[StoredTask]) -> None:
    for task in tasks:
        db.execute(
            "UPDATE tasks SET due = ?, attempts = ?, owner = ?, reason = ?"
            " WHERE key = ? AND id = ?",
            (task.due, task.attempts, task.owner, task.reason, task.key, task.id),
        )
