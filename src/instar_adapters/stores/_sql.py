"""The store contract in portable SQL. A subclass brings connections, a schema and its locking."""

import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from msgspec.structs import replace

from instar_adapters.stores import _dumps, _tables
from instar_adapters.stores._tables import ROW, TASK, Connection, batches, placeholders
from instar_proto.errors import DamagedData, StoreError
from instar_proto.internal.runtime import (
    Changes,
    Claim,
    Dumped,
    LogQuery,
    LogRow,
    StoredTask,
    TagQuery,
    Work,
)
from instar_proto.migrations import upgraded
from instar_proto.runtime import FORMAT_VERSION, Commit, Snapshot, Store

PROBE_BYTES = 16 * 1024
"""About what a commit writes, so that a health check does not fit where a commit would not."""


class SqlStore(Store):
    """The base of the SQLite and PostgreSQL stores."""

    _claim_lock = ""
    """What a claim's query ends with, where writers do not already exclude each other."""
    _tag_body: str
    _tag_test: str
    """The column and the condition, on a name and a kind, that match the index of tags."""
    stored_format = FORMAT_VERSION
    """Lower only if the store was opened for reading, and so was not migrated."""

    @abstractmethod
    def _reading(self) -> AbstractContextManager[Connection]:
        """A connection on which each statement sees all earlier commits."""

    @abstractmethod
    def _writing(self) -> AbstractContextManager[Connection]:
        """A transaction, durable once it has ended."""

    @abstractmethod
    def _at_one_moment(self) -> AbstractContextManager[Connection]:
        """A long read, which sees no later commit and holds up none."""

    @property
    def _layout(self) -> _dumps.Layout:
        return _dumps.LAYOUTS[self.stored_format]

    def _require_current_format(self) -> None:
        if self.stored_format < FORMAT_VERSION:
            raise StoreError("a read-only store of an earlier format can only be exported")

    @staticmethod
    def _check_format(name: object, version: int) -> None:
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{name} has store format {version}, newer than this release's {FORMAT_VERSION};"
                " upgrade instar-proto"
            )

    def load(self, key: str) -> Snapshot:
        found = self.changes(key, 0)
        records = {name: body for name, body in found.records.items() if body is not None}
        return Snapshot(found.version, found.due, records)

    def version(self, key: str) -> int:
        with self._reading() as db:
            return _tables.version(db, key)

    def changes(self, key: str, since: int, without: Collection[str] = ()) -> Changes:
        with self._reading() as db:
            return _tables.changes(db, key, since, without)

    def look_up(self, key: str, names: Collection[str]) -> dict[str, bytes]:
        with self._reading() as db:
            return _tables.look_up(db, key, names)

    def tagged(self, query: TagQuery) -> list[tuple[bytes, str]]:
        body = self._tag_body
        earlier = f" AND ({body}, key) < (?, ?)" if query.before else ""
        with self._reading() as db:
            return db.execute(
                f"SELECT {body}, key FROM records WHERE {self._tag_test}{earlier}"
                f" ORDER BY {body} DESC, key DESC LIMIT ?",
                (f"tag/{query.tag}", query.kind, *(query.before or ()), query.limit),
            ).fetchall()

    def postings(self, key: str, terms: Sequence[int], limit: int) -> list[list[int]]:
        with self._reading() as db:
            return _tables.postings(db, key, terms, limit)

    def having(
        self, words: Sequence[Sequence[tuple[int, int]]], documents: tuple[int, int], limit: int
    ) -> list[list[tuple[str, int, int]]]:
        with self._reading() as db:
            return _tables.having(db, words, documents, limit)

    def erase(self, key: str) -> None:
        with self._writing() as db:
            _tables.erase(db, key)

    def damaged(self) -> list[str]:
        keys: list[str] = []
        if self.stored_format:
            with self._at_one_moment() as db:
                for _ in _dumps.sound_keys(db, self._layout, keys.append):
                    pass
        return keys

    def check_health(self) -> None:
        with self._writing() as db:
            db.execute("UPDATE format SET health_probe = ?", (os.urandom(PROBE_BYTES),))

    def keys(self, kind: str) -> list[str]:
        with self._reading() as db:
            rows = db.execute("SELECT key FROM versions WHERE kind = ?", (kind,)).fetchall()
        return sorted(key for (key,) in rows)

    def commit(self, commits: Sequence[Commit]) -> list[bool]:
        with self._writing() as db:
            return self._apply(db, commits)

    def _apply(self, db: Connection, commits: Sequence[Commit]) -> list[bool]:
        results, written = [], []
        for commit in commits:
            is_stale = False
            if commit.version is not None:
                if version := _tables.advance_version(db, commit):
                    written.append((commit.key, version, commit.records))
                    _tables.change_terms(db, commit.key, commit.terms)
                is_stale = not version
            if not is_stale:
                _write_tasks_and_logs(db, commit)
            results.append(not is_stale)
        _tables.write(db, written)
        return results

    def claim(self, claim: Claim) -> Work:
        # Looking first keeps an idle worker from ever taking the write lock.
        with self._reading() as db:
            next_due = _next_due(db, claim)
        if next_due is None or next_due > claim.now:
            return Work([], [], next_due)
        with self._writing() as db:
            keys = [key for (key,) in self._due(db, "key", "versions", claim.machine_kinds, claim)]
            for some in batches(keys):
                sql = f"UPDATE versions SET due = ? WHERE key IN {placeholders(len(some))}"
                db.execute(sql, (claim.until, *some))
            rows = self._due(db, TASK, "jobs", claim.task_kinds, claim)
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
            for key, task_id in sorted(tasks):
                sql = "UPDATE jobs SET due = ? WHERE key = ? AND id = ? AND owner = ?"
                db.execute(sql, (until, key, task_id, owner))

    def release(self, owner: str, now: float) -> None:
        with self._reading() as db:
            if not db.execute("SELECT 1 FROM jobs WHERE owner = ? LIMIT 1", (owner,)).fetchall():
                return
        with self._writing() as db:
            db.execute(
                "UPDATE jobs SET due = ?, owner = NULL, attempts = attempts - 1 WHERE owner = ?",
                (now, owner),
            )

    def lock(self, name: str, owner: str, now: float, until: float) -> bool:
        with self._writing() as db:
            return bool(
                db.execute(
                    "INSERT INTO leases (name, owner, until) VALUES (?, ?, ?) ON CONFLICT (name)"
                    " DO UPDATE SET owner = excluded.owner, until = excluded.until"
                    " WHERE leases.owner = excluded.owner OR leases.until <= ?",
                    (name, owner, until, now),
                ).rowcount
            )

    def tasks(self) -> list[StoredTask]:
        with self._reading() as db:
            return _dumps.tasks(db, self._layout)

    def tasks_of(self, person: str) -> list[StoredTask]:
        sql = f"SELECT {TASK} FROM jobs WHERE person = ? ORDER BY created"
        with self._reading() as db:
            return [StoredTask(*row) for row in db.execute(sql, (person,)).fetchall()]

    def log(self, query: LogQuery) -> list[LogRow]:
        order = "DESC" if query.after is None else "ASC"
        tests = {
            "journal = ?": query.journal,
            "topic = ?": query.topic,
            "person = ?": query.person,
            "seq > ?": query.after,
            "seq < ?": query.before,
            "at >= ?": query.since,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        where = " AND ".join(given)
        sql = f"SELECT {ROW} FROM journal_rows WHERE {where} ORDER BY seq {order} LIMIT ?"
        with self._reading() as db:
            rows = db.execute(sql, (*given.values(), query.limit)).fetchall()
        return sorted((LogRow(*row) for row in rows), key=lambda row: row.seq)

    def prune_log(self, journal: str, keep: int, before: float) -> None:
        with self._writing() as db:
            db.execute(
                "DELETE FROM journal_rows WHERE journal = ? AND (at < ? OR seq <= (SELECT seq"
                " FROM journal_rows WHERE journal = ? ORDER BY seq DESC LIMIT 1 OFFSET ?))",
                (journal, before, journal, keep),
            )

    def prune_tasks(self, kind: str, before: float) -> None:
        with self._writing() as db:
            db.execute("DELETE FROM jobs WHERE kind = ? AND created < ?", (kind, before))

    def dump(self, write: Callable[[Dumped], None]) -> None:
        damaged: list[str] = []
        with self._at_one_moment() as db:
            parts = _dumps.parts(db, self._layout, damaged.append)
            for part in upgraded(parts, self.stored_format):
                write(part)
        if damaged:
            raise DamagedData(f"the records of {', '.join(damaged)} are damaged")

    def fill(self, rows: Iterable[Dumped]) -> None:
        with self._writing() as db:
            _dumps.fill(db, rows)


def _next_due(db: Connection, claim: Claim) -> float | None:
    tables = ["versions"] * len(claim.machine_kinds) + ["jobs"] * len(claim.task_kinds)
    if not tables:
        return None
    firsts = ", ".join(f"(SELECT min(due) FROM {table} WHERE kind = ?)" for table in tables)
    [times] = db.execute(f"SELECT {firsts}", claim.machine_kinds + claim.task_kinds).fetchall()
    return min((time for time in times if time is not None), default=None)


def _write_tasks_and_logs(db: Connection, commit: Commit) -> None:
    key = commit.key
    for topic in commit.purged_topics:
        db.execute("DELETE FROM jobs WHERE topic = ?", (topic,))
        db.execute("DELETE FROM journal_rows WHERE topic = ?", (topic,))
    for person in commit.purged_people:
        db.execute("DELETE FROM jobs WHERE person = ?", (person,))
        db.execute("DELETE FROM journal_rows WHERE person = ?", (person,))
    for seq in commit.purged_rows:
        for row in db.execute(
            "SELECT topic, body FROM journal_rows WHERE seq = ?", (seq,)
        ).fetchall():
            db.execute("DELETE FROM jobs WHERE topic = ? AND body = ?", row)
        db.execute("DELETE FROM journal_rows WHERE seq = ?", (seq,))
    for task_id in commit.finished:
        db.execute("DELETE FROM jobs WHERE key = ? AND id = ?", (key, task_id))
    _reschedule(db, commit.rescheduled)
    for task in commit.tasks:
        _tables.insert_task(db, task)
    for row in commit.logs:
        db.execute(
            "INSERT INTO journal_rows (journal, at, body, topic, person) VALUES (?, ?, ?, ?, ?)",
            (row.journal, row.at, row.body, row.topic, row.person),
        )


def _reschedule(db: Connection, tasks: Iterable[StoredTask]) -> None:
    for task in tasks:
        db.execute(
            "UPDATE jobs SET due = ?, attempts = ?, owner = ?, reason = ? WHERE key = ? AND id = ?",
            (task.due, task.attempts, task.owner, task.reason, task.key, task.id),
        )
