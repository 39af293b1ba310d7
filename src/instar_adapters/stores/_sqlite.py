"""The default store: one SQLite file, which several processes on one machine may share.

What is forgotten must leave the disk, which takes more than a DELETE. `secure_delete` overwrites
the row. A *scrub* empties the write-ahead log, which still has it. A *vacuum* rewrites the file, as
SQLite may have left a copy in a page's unused middle when it once moved that row. A vacuum is owed
from the deletion on. A small file has it at once, and a larger one at closing or when it is idle.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from math import inf
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from instar_adapters.stores import _dumps, _tables
from instar_adapters.stores._sql import SqlStore
from instar_adapters.stores._tables import Connection
from instar_proto.errors import DamagedData, StoreError
from instar_proto.internal.runtime import Claim, Work
from instar_proto.runtime import FORMAT_VERSION, Commit

T = TypeVar("T")
Args = TypeVarTuple("Args")

_APPLICATION_ID = 0x494E5354
_CHECK_WHOLE_UP_TO_BYTES = 32 * 1024 * 1024
_MIGRATION_WAIT_SECONDS = 600
_LOCKED_OUT_SECONDS = 0.05
_SCRUB_SECONDS = 0.1
"""How long a commit waits for readers to let it empty the log, and the pause between tries."""
_LAST_SCRUB_SECONDS = 3.0
_VACUUM_AT_ONCE_BYTES = 16 * 1024 * 1024
_VACUUM_AT_CLOSE_BYTES = 256 * 1024 * 1024
_QUIET_SECONDS = 10.0
"""A larger file is rewritten once nobody has written for so long."""
_REST_FACTOR = 100
"""After that, the next rewrite waits so many times as long as it took."""
_OWED = "owed vacuum"
"""The row of `leases` that says that a vacuum is owed. Its owner is new at each deletion."""
_IS_TAG = "substr(name, 1, 4) = 'tag/'"
_KIND = "substr(key, 1, instr(key, '/') - 1)"
# `records` has a rowid, as otherwise each row of over a kilobyte would take a page of its own.
_SCHEMA = f"""
CREATE TABLE format (version_floor INTEGER NOT NULL, health_probe BLOB);
INSERT INTO format VALUES (0, NULL);
CREATE TABLE versions (
    key TEXT PRIMARY KEY, kind TEXT NOT NULL, version INTEGER NOT NULL, due REAL) WITHOUT ROWID;
CREATE TABLE records (
    key TEXT, name TEXT, version INTEGER NOT NULL, checksum INTEGER NOT NULL, body BLOB NOT NULL,
    PRIMARY KEY (key, name));
CREATE INDEX records_by_tag ON records (name, {_KIND}, body, key) WHERE {_IS_TAG};
CREATE TABLE deletions (
    key TEXT, prefix TEXT, version INTEGER NOT NULL, PRIMARY KEY (key, prefix)) WITHOUT ROWID;
CREATE TABLE sources (number INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE);
CREATE TABLE terms (
    shelf INTEGER, term INTEGER, slot INTEGER, document INTEGER,
    PRIMARY KEY (shelf, term, slot, document)) WITHOUT ROWID;
CREATE TABLE jobs (
    key TEXT, id TEXT, kind TEXT NOT NULL, body BLOB NOT NULL, topic TEXT, created REAL NOT NULL,
    due REAL, attempts INTEGER NOT NULL, owner TEXT, reason TEXT, person TEXT,
    PRIMARY KEY (key, id)) WITHOUT ROWID;
CREATE TABLE journal_rows (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, journal TEXT NOT NULL, at REAL NOT NULL,
    body BLOB NOT NULL, topic TEXT, person TEXT);
CREATE TABLE leases (name TEXT PRIMARY KEY, owner TEXT NOT NULL, until REAL NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
{_tables.INDEXES}
"""


def _create_tables(db: sqlite3.Connection) -> None:
    for statement in _SCHEMA.split(";"):  # `executescript` would end the transaction.
        db.execute(statement)


def _leniently(text: bytes) -> str:
    """Decode a name even if it is damaged. It then fails its checksum, like any other damage."""
    return text.decode(errors="replace")


def _code(error: sqlite3.Error) -> int:
    """An error's primary result code."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _wait_for_locks(db: sqlite3.Connection, seconds: float) -> None:
    db.execute(f"PRAGMA busy_timeout = {int(seconds * 1000)}")


def _owe_vacuum(db: Connection) -> None:
    db.execute("INSERT OR REPLACE INTO leases VALUES (?, hex(randomblob(8)), 0)", (_OWED,))


class _Malformed(StoreError):
    """SQLite has found its own structures corrupt."""


class SQLiteStore(SqlStore):
    """A store in one SQLite file.

    Args:
        path: The file. Opening creates it, or migrates one of an older format.
        lock_timeout: How many seconds a write waits for another process's before it fails.
        read_only: Create, migrate and write nothing. This works on a read-only file system.
    """

    _tag_body = "body"
    _tag_test = f"{_IS_TAG} AND name = ? AND {_KIND} = ?"

    def __init__(
        self, path: str | os.PathLike[str], *, lock_timeout: float = 10.0, read_only: bool = False
    ) -> None:
        self.path = Path(path).expanduser()
        self._lock_timeout = lock_timeout
        self._read_only = read_only
        self._access = "mode=rw"
        self._write_lock = threading.Lock()
        self._writer: sqlite3.Connection | None = None
        self._peeker: sqlite3.Connection | None = None
        """For reads on the event loop's thread. It never waits for a lock."""
        self._readers: list[sqlite3.Connection] = []
        self._is_locked_out = False
        self._owes_scrub = False
        self._is_scrubbing_later = False
        self._has_forgotten = False
        self._next_vacuum_at = 0.0
        self._is_write_waiting = False
        """Whether a write of this process waits, to which an idle vacuum gives way."""

    def open(self) -> None:
        try:
            with self._errors():
                if self._read_only:
                    self._open_for_reading()
                else:
                    self._open_for_writing()
                self._peeker = self._connect(timeout=0)
                # A process may have ended before it could.
                self._vacuum_if_owed(_VACUUM_AT_ONCE_BYTES)
                self._empty_log()
        except BaseException:
            self.close()
            raise

    def _open_for_writing(self) -> None:
        self._create_file()
        stored_format = self._inspect(self._harmless_access())
        self._writer = self._connect()
        self._use_wal(self._writer)
        self._writer.execute("PRAGMA synchronous = FULL")
        self._writer.execute("PRAGMA secure_delete = ON")
        if stored_format < FORMAT_VERSION:
            self._migrate(self._writer, is_new=not stored_format)

    def _open_for_reading(self) -> None:
        self._access = self._harmless_access()
        try:
            self.stored_format = self._inspect(self._access)
        except sqlite3.OperationalError as error:
            cannot_write = _code(error) in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)
            if not cannot_write or Path(f"{self.path}-shm").exists():
                raise
            # The log's index cannot be made here. As there is none, no writer is running.
            has_log = self._access == "mode=ro"
            self._access = "mode=ro&vfs=unix-none" if has_log else "immutable=1&mode=ro"
            self.stored_format = self._inspect(self._access)
        if not self.stored_format:
            raise StoreError(f"{self.path} holds no store yet")

    def _harmless_access(self) -> str:
        # A writer would fold a leftover log into the file; a reader would leave a new log behind.
        return "mode=ro" if Path(f"{self.path}-wal").exists() else "mode=rw"

    def _create_file(self) -> None:
        # Closing a descriptor of an existing file would drop this process's SQLite locks on it.
        with suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)

    def _inspect(self, access: str) -> int:
        """Refuse what is not ours to open, without writing to it. Gives its format: 0 if empty."""
        with closing(self._connect(access)) as db:
            application, version, tables = db.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master)"
                " FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if not (application or tables):
                return 0
            if application != _APPLICATION_ID:
                raise StoreError(f"{self.path} is another program's database")
            self._check_format(self.path, version)
            is_small = self.path.stat().st_size <= _CHECK_WHOLE_UP_TO_BYTES
            if is_small and db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise StoreError(f"{self.path} is damaged; restore it from a backup")
        return int(version)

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

    def _migrate(self, db: sqlite3.Connection, *, is_new: bool) -> None:
        """Create or upgrade the tables, in one transaction. Other processes wait for the lock."""
        if not is_new:
            _wait_for_locks(db, _MIGRATION_WAIT_SECONDS)
        with self._writing():
            [stored_format] = db.execute("PRAGMA user_version").fetchone()
            self._check_format(self.path, stored_format)
            if not stored_format:
                _create_tables(db)
            elif stored_format < FORMAT_VERSION:
                db.text_factory = _leniently
                _dumps.migrate(db, stored_format, lambda: _create_tables(db))
                db.execute("DELETE FROM sqlite_sequence WHERE name = 'journal_rows'")
                db.execute("UPDATE sqlite_sequence SET name = 'journal_rows' WHERE name = 'logs'")
                _dumps.drop_old_tables(db)
                db.text_factory = str
        _wait_for_locks(db, self._lock_timeout)

    def close(self) -> None:
        self._is_write_waiting = True
        if self._has_forgotten:
            self._vacuum_if_owed(_VACUUM_AT_CLOSE_BYTES)
        if self._owes_scrub:
            self._try_to_scrub(_LAST_SCRUB_SECONDS)
        with self._write_lock:
            for db in (*self._readers, self._peeker, self._writer):
                if db:
                    db.close()
            self._readers, self._peeker, self._writer = [], None, None

    def version_now(self, key: str) -> int | None:
        return self._peek(_tables.version, key)

    def look_up_now(self, key: str, names: Collection[str]) -> dict[str, bytes] | None:
        return self._peek(_tables.look_up, key, names)

    def postings_now(self, key: str, terms: Sequence[int], limit: int) -> list[list[int]] | None:
        return self._peek(_tables.postings, key, terms, limit)

    def _peek(self, read: Callable[[Connection, *Args], T], *args: *Args) -> T | None:
        try:
            return read(self._peeker, *args) if self._peeker else None
        except sqlite3.Error:
            return None

    def commit(self, commits: Sequence[Commit]) -> list[bool]:
        results = super().commit(commits)
        if any(commit.ends_forgetting for commit in commits):
            self._has_forgotten = True
            if not self._is_scrubbing_later:  # Each would add the whole file to the log.
                self._vacuum_if_owed(_VACUUM_AT_ONCE_BYTES)
        if any(commit.scrub for commit in commits):
            self._scrub()
        return results

    def _apply(self, db: Connection, commits: Sequence[Commit]) -> list[bool]:
        if any(commit.scrub for commit in commits):
            _owe_vacuum(db)
        return super()._apply(db, commits)

    def erase(self, key: str) -> None:
        if not self.version(key):
            return
        try:
            self._erase(key)
        except _Malformed:  # A damaged tag no longer matches its entry in the index.
            self._erase(key, reindex=True)
        self._scrub()

    def _erase(self, key: str, *, reindex: bool = False) -> None:
        with self._writing() as db:
            if reindex:
                db.execute("REINDEX records_by_tag")
            _owe_vacuum(db)
            _tables.erase(db, key)

    def claim(self, claim: Claim) -> Work:
        # A worker asks often, which makes this the place to notice that the store is idle.
        if time.monotonic() >= self._next_vacuum_at:
            self._next_vacuum_at = time.monotonic() + _QUIET_SECONDS
            with suppress(OSError):
                written_at = Path(f"{self.path}-wal").stat().st_mtime
                if time.time() >= written_at + _QUIET_SECONDS and self.owes_vacuum:
                    self._next_vacuum_at = inf
                    threading.Thread(target=self._vacuum_while_idle, daemon=True).start()
        return super().claim(claim)

    # Vacuums and scrubs

    @property
    def owes_vacuum(self) -> bool:
        """Whether anything has been forgotten since the file was last rewritten."""
        with self._reading() as db:
            return bool(db.execute("SELECT 1 FROM leases WHERE name = ?", (_OWED,)).fetchall())

    def vacuum(self) -> None:
        """Rewrite the file, so that no copy of what was forgotten is left. Writers wait."""
        self._vacuum()
        self._try_to_scrub(_LAST_SCRUB_SECONDS)

    def _vacuum(self, gives_way: Callable[[], bool] | None = None) -> None:
        with self._write_lock, self._errors():
            db = self._require_writer()
            owed = db.execute("SELECT name, owner FROM leases WHERE name = ?", (_OWED,)).fetchall()
            db.set_progress_handler(gives_way, 1000)
            try:
                db.execute("VACUUM")
            finally:
                db.set_progress_handler(None, 0)
            self._owes_scrub = True
            db.executemany("DELETE FROM leases WHERE name = ? AND owner = ?", owed)

    def _vacuum_if_owed(self, most_bytes: int) -> None:
        with suppress(StoreError, OSError):  # It stays owed, as on a disk that is full.
            if self._writer and self.path.stat().st_size <= most_bytes and self.owes_vacuum:
                self._vacuum()

    def _vacuum_while_idle(self) -> None:
        started, self._is_write_waiting = time.monotonic(), False
        with suppress(StoreError):
            self._vacuum(lambda: self._is_write_waiting)
            self._scrub()
        self._next_vacuum_at = started + _REST_FACTOR * (time.monotonic() - started)

    def _scrub(self) -> None:
        """Empty the log now or, if a long reader prevents that, from a thread once it has ended."""
        self._owes_scrub = True
        if not self._try_to_scrub(0 if self._is_scrubbing_later else _SCRUB_SECONDS):
            with self._write_lock:
                if not self._is_scrubbing_later:
                    self._is_scrubbing_later = True
                    threading.Thread(target=self._scrub_later, daemon=True).start()

    def _scrub_later(self) -> None:
        while self._is_scrubbing_later:
            time.sleep(_SCRUB_SECONDS)
            self._empty_log()
            if self._has_forgotten and not self._owes_scrub:
                self._vacuum_if_owed(_VACUUM_AT_ONCE_BYTES)
            with self._write_lock:
                if not self._owes_scrub or self._writer is None:
                    self._is_scrubbing_later = False
                    return

    def _try_to_scrub(self, seconds: float) -> bool:
        give_up_at = time.monotonic() + seconds
        self._empty_log()
        while self._owes_scrub and time.monotonic() < give_up_at:
            time.sleep(0.01)
            self._empty_log()
        return not self._owes_scrub

    def _empty_log(self) -> None:
        # It never waits: SQLite would keep every writer out for as long as it did.
        with self._write_lock, suppress(sqlite3.Error):
            if self._writer:
                with closing(self._connect(timeout=0)) as db:
                    if not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                        self._owes_scrub = False

    # Connections

    def _connect(self, access: str = "", *, timeout: float | None = None) -> sqlite3.Connection:
        db = sqlite3.connect(
            f"{self.path.absolute().as_uri()}?{access or self._access}",
            uri=True,
            timeout=self._lock_timeout if timeout is None else timeout,
            isolation_level=None,
            check_same_thread=False,
        )
        if "vfs" in self._access:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")  # It keeps the log's index in memory.
        return db

    def _require_writer(self) -> sqlite3.Connection:
        if self._writer is None:
            raise StoreError(f"{self.path} is {'read-only' if self._read_only else 'closed'}")
        return self._writer

    @contextmanager
    def _at_one_moment(self) -> Iterator[sqlite3.Connection]:
        with self._errors(), closing(self._connect()) as db:
            db.text_factory = _leniently
            db.execute("BEGIN")
            yield db

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        if self._peeker is None:
            raise StoreError(f"{self.path} is closed, or not yet open")
        self._require_current_format()
        try:
            try:
                db = self._readers.pop()
            except IndexError:
                db = self._connect()
            try:
                yield db
            finally:
                self._readers.append(db)
        except sqlite3.Error as error:
            raise self._translated(error) from None

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        self._is_write_waiting = True
        with self._write_lock:
            db = self._require_writer()
            try:
                self._begin(db)
                try:
                    yield db
                    db.execute("COMMIT")
                finally:
                    if db.in_transaction:
                        db.execute("ROLLBACK")
            except sqlite3.Error as error:
                raise self._translated(error) from None

    def _begin(self, db: sqlite3.Connection) -> None:
        """Take the write lock. Once a wait for it is in vain, writes fail fast until it is had.

        A call makes several writes, and would otherwise wait for each of them.
        """
        try:
            db.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if _code(error) == sqlite3.SQLITE_BUSY:
                self._is_locked_out = True
                _wait_for_locks(db, min(self._lock_timeout, _LOCKED_OUT_SECONDS))
            raise
        if self._is_locked_out:
            self._is_locked_out = False
            _wait_for_locks(db, self._lock_timeout)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._translated(error) from None
        except OSError as error:
            raise StoreError(f"{self.path}: {error.strerror}") from None

    def _translated(self, error: sqlite3.Error) -> StoreError:
        if str(error).startswith("Could not decode"):  # It goes on to quote the text.
            return DamagedData(f"{self.path}: a stored name is damaged")
        kind = _Malformed if _code(error) == sqlite3.SQLITE_CORRUPT else StoreError
        return kind(f"{self.path}: {error}")
