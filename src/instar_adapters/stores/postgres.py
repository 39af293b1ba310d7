"""A store that processes on several machines share.

It uses psycopg's blocking API, from the driver's threads: the async one does not run on trio.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TypeVar

from instar_adapters.stores import _dumps, _one_statement
from instar_adapters.stores._sessions import Deadlock, Session, Sessions, errors
from instar_adapters.stores._sql import SqlStore
from instar_proto.errors import ConfigError, StoreError
from instar_proto.internal.runtime import Dumped
from instar_proto.machine import NOTICES
from instar_proto.runtime import FORMAT_VERSION, Commit

T = TypeVar("T")

_SCHEMA_LOCK = 0x494E5354_01
_CONNECTIONS = 5
_DEADLOCK_TRIES = 5
_POOLED_POLL_SECONDS = 0.5
_LONG_STATEMENT_SECONDS = 600.0
# Every setting is local to its transaction: behind a pooler, the connection is then another's.
# A machine that dies in mid-transaction must not hold its row locks for longer than a lease.
_BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL synchronous_commit = on;
SET LOCAL lock_timeout = '5s';
SET LOCAL idle_in_transaction_session_timeout = '20s'
"""
_BEGIN_LONG_READ = """
BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
SET LOCAL idle_in_transaction_session_timeout = 0
"""
_KIND = "split_part(key, '/', 1)"
# An index on `body` itself would make every update of any record write to every index.
_SCHEMA = f"""
CREATE TABLE format (version integer NOT NULL, version_floor bigint NOT NULL, health_probe bytea);
INSERT INTO format VALUES ({FORMAT_VERSION}, 0, NULL);
CREATE TABLE versions (
    key text COLLATE "C" PRIMARY KEY, kind text NOT NULL, version bigint NOT NULL, due float8);
CREATE TABLE records (
    key text COLLATE "C", name text COLLATE "C", version bigint NOT NULL, checksum bigint NOT NULL,
    body bytea NOT NULL,
    tag_body bytea GENERATED ALWAYS AS (CASE WHEN left(name, 4) = 'tag/' THEN body END) STORED,
    CONSTRAINT records_by_name PRIMARY KEY (key, name));
CREATE INDEX records_by_tag ON records (name, {_KIND}, tag_body, key) WHERE tag_body IS NOT NULL;
CREATE TABLE deletions (
    key text COLLATE "C", prefix text COLLATE "C", version bigint NOT NULL,
    PRIMARY KEY (key, prefix));
CREATE TABLE sources (number bigserial PRIMARY KEY, key text COLLATE "C" NOT NULL UNIQUE);
CREATE TABLE terms (
    shelf integer, term integer, slot integer, document bigint,
    PRIMARY KEY (shelf, term, slot, document));
CREATE TABLE jobs (
    key text COLLATE "C", id text COLLATE "C", kind text NOT NULL, body bytea NOT NULL, topic text,
    created float8 NOT NULL, due float8, attempts integer NOT NULL, owner text, reason text,
    person text, PRIMARY KEY (key, id));
CREATE TABLE journal_rows (
    seq bigserial PRIMARY KEY, journal text NOT NULL, at float8 NOT NULL, body bytea NOT NULL,
    topic text, person text);
CREATE TABLE leases (name text PRIMARY KEY, owner text NOT NULL, until float8 NOT NULL);
{_dumps.INDEXES}
"""
_LOCK_OLD_TABLES = """
LOCK TABLE instar.machines, instar.tasks, instar.logs, instar.records, instar.locks, instar.format
"""
_SET_SEQ = "SELECT setval('instar.journal_rows_seq_seq', {})"


def _despite_deadlocks(transaction: Callable[[], T]) -> T:
    for _ in range(_DEADLOCK_TRIES - 1):
        with suppress(Deadlock):
            return transaction()
    return transaction()


class PostgresStore(SqlStore):
    """A store in PostgreSQL, in the schema `instar`, reached directly or through a pooler.

    Args:
        url: The database. Opening creates the tables, or migrates those of an older format.
        timeout: How many seconds the server may take over a statement before the call fails.
        connections: The most that it keeps, of which one listens for other processes. A call
            waits for one to be free. By default the URL's `connections=`, or else 5.
        read_only: Create, migrate and write nothing.
    """

    poll_seconds = 2.0
    notifies = True
    _claim_lock = " FOR UPDATE SKIP LOCKED"
    _tag_body = "tag_body"
    _tag_test = f"tag_body IS NOT NULL AND name = ? AND {_KIND} = ?"

    def __init__(
        self,
        url: str,
        *,
        timeout: float = 6.0,
        connections: int | None = None,
        read_only: bool = False,
    ) -> None:
        if given := re.search(r"(?<=[?&])connections=(\d{1,4})(?:&|$)", url):
            url = (url[: given.start()] + url[given.end() :]).rstrip("?&")
        if connections is None:
            connections = int(given[1]) if given else _CONNECTIONS
        if connections < 2:
            raise ConfigError("connections must be at least 2")
        self._sessions = Sessions(url, timeout, connections - 1)
        self._read_only = read_only
        self._listener: Session | None = None

    def open(self) -> None:
        self._sessions.open()
        try:
            with self._sessions.lend() as db:
                stored_format = self._inspect(db)
                if db.is_pooled:  # LISTEN would stay behind on a connection that others get.
                    self.notifies, self.poll_seconds = False, _POOLED_POLL_SECONDS
            if self._read_only:
                self.stored_format = stored_format
            elif stored_format < FORMAT_VERSION:
                _despite_deadlocks(self._migrate)
        except BaseException:
            self.close()
            raise

    def _inspect(self, db: Session) -> int:
        """Refuse what is not ours to open. Gives its format: 0 if there are no tables."""
        [(encoding,)] = db.execute("SHOW server_encoding").fetchall()
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"the PostgreSQL database is in {encoding}; create one in UTF8")
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = 'instar'"
        if not (tables := db.execute(sql).fetchall()):
            return 0
        if ("format",) not in tables:
            raise StoreError("the PostgreSQL schema instar holds another program's tables")
        with db.allowing(_LONG_STATEMENT_SECONDS):  # Another process may be migrating.
            [(version,)] = db.execute("SELECT coalesce(max(version), 1) FROM format").fetchall()
        self._check_format("the PostgreSQL database", version)
        return int(version)

    def _migrate(self) -> None:
        """Create or upgrade the tables, in one transaction. Other processes wait for the lock."""
        with self._writing() as db, db.allowing(_LONG_STATEMENT_SECONDS):
            db.execute("SET LOCAL lock_timeout = 0")
            db.execute("SELECT pg_advisory_xact_lock(?)", (_SCHEMA_LOCK,))
            stored_format = self._inspect(db)
            # A role may own the schema without being allowed to create one.
            if not db.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'instar'").fetchall():
                db.execute("CREATE SCHEMA instar")
            if not stored_format:
                db.execute(_SCHEMA)
            elif stored_format < FORMAT_VERSION:
                db.execute(_LOCK_OLD_TABLES)
                # Making a large topic's record takes a while between two statements.
                db.execute("SET LOCAL idle_in_transaction_session_timeout = '600s'")
                _dumps.migrate(db, stored_format, lambda: db.execute(_SCHEMA))
                db.execute(_SET_SEQ.format("last_value") + " FROM instar.logs_seq_seq")
                _dumps.drop_old_tables(db)

    def close(self) -> None:
        self._sessions.close()
        self._stop_listening()

    def commit(self, commits: Sequence[Commit]) -> list[bool]:
        return _despite_deadlocks(lambda: self._commit(commits))

    def _commit(self, commits: Sequence[Commit]) -> list[bool]:
        notifies = any(map(self._concerns_others, commits))
        if _one_statement.fits(commits) and not self._read_only:
            with self._sessions.lend() as db:
                return _one_statement.apply(db, commits, notifies=notifies)
        with self._writing() as db:
            if journals := _one_statement.journals_of(commits):
                db.execute(f"SELECT {_one_statement.JOURNAL_LOCKS}", (journals,))
            if len(commits) > 1:
                # Rows are locked in one order, or two batches could wait for each other.
                keys = [commit.key for commit in commits if commit.version]
                db.execute(
                    "SELECT FROM versions WHERE key = ANY(?) ORDER BY key FOR UPDATE", (keys,)
                )
            results = self._apply(db, commits)
            if notifies:
                db.execute("NOTIFY instar")
            return results

    def _concerns_others(self, commit: Commit) -> bool:
        """Whether another process should look now, and not at its next poll."""
        is_soon = commit.due is not None and commit.due < time.time() + 2 * (self.poll_seconds or 0)
        has_notice = any(row.journal == NOTICES.name for row in commit.logs)
        return is_soon or has_notice or any(task.owner is None for task in commit.tasks)

    def wait_for_others(self, seconds: float) -> bool:
        if not self.notifies:
            time.sleep(seconds)
            return False
        try:
            with errors():
                if self._listener is None:
                    self._listener = self._sessions.connect()
                    self._listener.execute("LISTEN instar")
                    return True
                return bool(list(self._listener.connection.notifies(timeout=seconds, stop_after=1)))
        except StoreError:
            self._stop_listening()
            raise

    def _stop_listening(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            listener.connection.close()

    def dump(self, write: Callable[[Dumped], None]) -> None:
        if self.stored_format:  # Opened for reading, it may have no tables.
            super().dump(write)

    def fill(self, rows: Iterable[Dumped]) -> None:
        with self._writing() as db:
            db.execute("LOCK TABLE instar.versions, instar.jobs, instar.journal_rows")
            _dumps.fill(db, rows)
            db.execute(_SET_SEQ.format("max(seq)") + " FROM journal_rows")

    def _reading(self) -> AbstractContextManager[Session]:
        self._require_current_format()
        return self._sessions.lend()

    def _writing(self) -> AbstractContextManager[Session]:
        if self._read_only:
            raise StoreError("the PostgreSQL store is read-only")
        return self._transaction(_BEGIN)

    def _at_one_moment(self) -> AbstractContextManager[Session]:
        return self._transaction(_BEGIN_LONG_READ)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Session]:
        with self._sessions.lend() as session:
            session.execute(begin)
            yield session
            session.execute("COMMIT")
