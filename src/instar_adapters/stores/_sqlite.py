"""The default store: one SQLite file, which several processes on one machine may share."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from instar_adapters.stores._sql import SqlStore, version_in
from instar_proto.errors import StoreError
from instar_proto.runtime import FORMAT_VERSION, Commit, Dumped

_APPLICATION_ID = 0x494E5354
_CHECK_WHOLE_UP_TO_BYTES = 32 * 1024 * 1024
_SCHEMA = f"""
CREATE TABLE machines (
    key TEXT PRIMARY KEY, kind TEXT NOT NULL, version INTEGER NOT NULL, due REAL) WITHOUT ROWID;
CREATE INDEX machines_due ON machines (kind, due);
CREATE TABLE records (
    key TEXT, name TEXT, body BLOB NOT NULL, PRIMARY KEY (key, name)) WITHOUT ROWID;
CREATE TABLE tasks (
    key TEXT, id TEXT, kind TEXT NOT NULL, body BLOB NOT NULL, topic TEXT, created REAL NOT NULL,
    due REAL, attempts INTEGER NOT NULL, owner TEXT, reason TEXT,
    PRIMARY KEY (key, id)) WITHOUT ROWID;
CREATE INDEX tasks_due ON tasks (kind, due);
CREATE TABLE logs (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, journal TEXT NOT NULL, at REAL NOT NULL,
    body BLOB NOT NULL, topic TEXT);
CREATE INDEX logs_journal ON logs (journal, seq);
CREATE TABLE locks (name TEXT PRIMARY KEY, owner TEXT NOT NULL, until REAL NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION}
"""


class SQLiteStore(SqlStore):
    """`lock_timeout` is how long a write waits for another process's before it fails."""

    def __init__(self, path: str | os.PathLike[str], *, lock_timeout: float = 10.0) -> None:
        self.path = Path(path).expanduser()
        self._lock_timeout = lock_timeout
        self._write_lock = threading.Lock()
        self._writer: sqlite3.Connection | None = None
        self._peeker: sqlite3.Connection | None = None
        self._readers: list[sqlite3.Connection] = []
        self._owes_scrub = False

    def open(self) -> None:
        try:
            with self._errors():
                self._create_file()
                is_new = self._inspect()
                self._writer = self._connect()
                self._use_wal(self._writer)
                self._writer.execute("PRAGMA synchronous = FULL")
                self._writer.execute("PRAGMA secure_delete = ON")
                if is_new:
                    self._create_tables()
                self._peeker = self._connect(timeout=0)
        except StoreError:
            self.close()
            raise

    def _create_file(self) -> None:
        # Closing a descriptor of an existing file would drop this process's SQLite locks on it.
        with suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)

    def _inspect(self) -> bool:
        """Refuse what is not ours to open, without writing to it. True if the file is empty."""
        # Closing a writable connection would fold a leftover log into the file.
        mode = "ro" if Path(f"{self.path}-wal").exists() else "rw"
        with closing(self._connect(mode=mode)) as db:
            application, version, tables = db.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master)"
                " FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if not (application or tables):
                return True
            if application != _APPLICATION_ID:
                raise StoreError(f"{self.path} is another program's database")
            self._check_format(self.path, version)
            is_small = self.path.stat().st_size <= _CHECK_WHOLE_UP_TO_BYTES
            if is_small and db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise StoreError(f"{self.path} is damaged; restore it from a backup")
        return False

    def _use_wal(self, db: sqlite3.Connection) -> None:
        # Changing the journal mode ignores the busy timeout, and two first starts may race.
        give_up_at = time.monotonic() + self._lock_timeout
        while True:
            try:
                db.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                    raise
                time.sleep(0.01)

    def _create_tables(self) -> None:
        with self._writing() as db:
            if db.execute("PRAGMA user_version").fetchone() == (0,):
                for statement in _SCHEMA.split(";"):
                    db.execute(statement)

    def _connect(self, *, mode: str = "rw", timeout: float | None = None) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{self.path.absolute().as_uri()}?mode={mode}",
            uri=True,
            timeout=self._lock_timeout if timeout is None else timeout,
            isolation_level=None,
            check_same_thread=False,
        )

    def close(self) -> None:
        with self._write_lock:
            for db in (*self._readers, self._peeker, self._writer):
                if db:
                    db.close()
            self._readers, self._peeker, self._writer = [], None, None

    def version_now(self, key: str) -> int | None:
        try:
            return version_in(self._peeker, key) if self._peeker else None
        except sqlite3.Error:
            return None

    def commit(self, commits: Sequence[Commit]) -> list[bool]:
        results = super().commit(commits)
        if any(commit.scrub for commit in commits):
            self._scrub(self._lock_timeout)
        elif self._owes_scrub:
            self._scrub(0)
        return results

    def dump(self, write: Callable[[Dumped], None]) -> None:
        with self._errors(), closing(self._connect()) as db:
            db.execute("BEGIN")
            self._dump(db, write)

    def _scrub(self, seconds: float) -> None:
        """Deleted bytes stay in the log until it is emptied, which a long reader can put off."""
        self._owes_scrub = True
        with (
            self._write_lock,
            suppress(sqlite3.Error),
            closing(self._connect(timeout=seconds)) as db,
        ):
            self._owes_scrub = bool(db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        with self._errors():
            if self._writer is None:
                raise StoreError(f"{self.path} is closed")
            try:
                db = self._readers.pop()
            except IndexError:
                db = self._connect()
            try:
                yield db
            finally:
                self._readers.append(db)

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._write_lock, self._errors():
            if (db := self._writer) is None:
                raise StoreError(f"{self.path} is closed")
            db.execute("BEGIN IMMEDIATE")
            try:
                yield db
                db.execute("COMMIT")
            finally:
                if db.in_transaction:
                    db.execute("ROLLBACK")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreError(f"{self.path}: {error}") from None
        except OSError as error:
            raise StoreError(f"{self.path}: {error.strerror}") from None
