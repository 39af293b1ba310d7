"""A store that processes on several machines share.

It uses psycopg's blocking API, from the driver's threads: the async one does not run on trio.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from instar_adapters.stores._sql import Connection, SqlStore
from instar_proto.errors import ConfigError, StoreError
from instar_proto.runtime import FORMAT_VERSION, Commit, Dumped

_SCHEMA_LOCK = 0x494E5354_01
_LOG_LOCK = 0x494E5354_02
_DEADLOCK_TRIES = 5
_CONNECTION_DEFAULTS = {
    "connect_timeout": 10,
    "application_name": "instar-proto",
    "keepalives_idle": 10,
    "tcp_user_timeout": 20_000,
}
# A machine that dies in mid-transaction must not hold its row locks for longer than a lease.
_SESSION = """
SET search_path = instar;
SET synchronous_commit = on;
SET lock_timeout = '10s';
SET idle_in_transaction_session_timeout = '20s';
SET default_transaction_isolation = 'read committed'
"""
_TABLES = f"""
CREATE TABLE format (version integer NOT NULL);
INSERT INTO format VALUES ({FORMAT_VERSION});
CREATE TABLE machines (
    key text COLLATE "C" PRIMARY KEY, kind text NOT NULL, version bigint NOT NULL, due float8);
CREATE INDEX machines_due ON machines (kind, due);
CREATE TABLE records (
    key text COLLATE "C", name text COLLATE "C", body bytea NOT NULL, PRIMARY KEY (key, name));
CREATE TABLE tasks (
    key text COLLATE "C", id text COLLATE "C", kind text NOT NULL, body bytea NOT NULL, topic text,
    created float8 NOT NULL, due float8, attempts integer NOT NULL, owner text, reason text,
    PRIMARY KEY (key, id));
CREATE INDEX tasks_due ON tasks (kind, due);
CREATE TABLE logs (
    seq bigserial PRIMARY KEY, journal text NOT NULL, at float8 NOT NULL, body bytea NOT NULL,
    topic text);
CREATE INDEX logs_journal ON logs (journal, seq);
CREATE TABLE locks (name text PRIMARY KEY, owner text NOT NULL, until float8 NOT NULL)
"""


class _Deadlock(StoreError):
    pass


class _Session:
    """A connection that takes `?` placeholders."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> psycopg.Cursor[Any]:
        return self.connection.execute(sql.replace("?", "%s"), parameters or None)

    def executemany(self, sql: str, parameters: Iterable[Sequence[Any]], /) -> None:
        self.connection.cursor().executemany(sql.replace("?", "%s"), parameters)

    def was_cut(self) -> bool:
        """Whether the server has hung up. It takes no round trip."""
        try:
            for _ in ("its last words", "the end of the stream"):
                self.connection.pgconn.consume_input()
        except psycopg.OperationalError:
            return True
        return False


class PostgresStore(SqlStore):
    """Its tables live in the schema `instar` of the database that the URL names."""

    poll_seconds = 2.0
    notifies = True
    _claim_lock = " FOR UPDATE SKIP LOCKED"

    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = _CONNECTION_DEFAULTS | conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            # psycopg's message quotes the URL, password and all.
            raise ConfigError(
                "db is not a valid postgresql:// URL; percent-encode any % or @ in it"
            ) from None
        # Otherwise it follows the database's, and under SQL_ASCII text comes back as bytes.
        self._options["client_encoding"] = "UTF8"
        self._idle: list[_Session] = []
        self._listener: _Session | None = None
        self._is_open = False

    def open(self) -> None:
        self._is_open = True
        try:
            with self._writing() as db:
                db.execute("SELECT pg_advisory_xact_lock(?)", (_SCHEMA_LOCK,))
                self._prepare(db)
        except StoreError:
            self.close()
            raise

    def _prepare(self, db: Connection) -> None:
        [(encoding,)] = db.execute("SHOW server_encoding").fetchall()
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"the PostgreSQL database is in {encoding}; create one in UTF8")
        tables = db.execute(
            "SELECT tablename FROM pg_tables WHERE schemaname = 'instar'"
        ).fetchall()
        if not tables:
            # A role may own the schema without being allowed to create one.
            if not db.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'instar'").fetchall():
                db.execute("CREATE SCHEMA instar")
            db.execute(_TABLES)
        elif ("format",) not in tables:
            raise StoreError("the PostgreSQL schema instar holds another program's tables")
        # Qualified, because the search path silently skips a schema that the role may not use.
        [(version,)] = db.execute("SELECT coalesce(max(version), 0) FROM instar.format").fetchall()
        self._check_format("the PostgreSQL database", version)

    def close(self) -> None:
        self._is_open = False
        self._drop_idle()
        self._stop_listening()

    def commit(self, commits: Sequence[Commit]) -> list[bool]:
        for _ in range(_DEADLOCK_TRIES - 1):
            try:
                return self._commit(commits)
            except _Deadlock:
                continue
        return self._commit(commits)

    def _commit(self, commits: Sequence[Commit]) -> list[bool]:
        with self._writing() as db:
            # Held to the end, this makes `seq` grow in commit order, as a cursor needs.
            if any(commit.logs for commit in commits):
                db.execute("SELECT pg_advisory_xact_lock(?)", (_LOG_LOCK,))
            if len(commits) > 1:
                # Rows are locked in one order, or two batches could wait for each other.
                keys = [commit.key for commit in commits if commit.version]
                db.execute(
                    "SELECT FROM machines WHERE key = ANY(?) ORDER BY key FOR UPDATE", (keys,)
                )
            results = self._apply(db, commits)
            if any(map(self._concerns_others, commits)):
                db.execute("NOTIFY instar")
            return results

    def _concerns_others(self, commit: Commit) -> bool:
        """Whether another process should look now, and not at its next poll."""
        is_soon = commit.due is not None and commit.due < time.time() + 2 * (self.poll_seconds or 0)
        return is_soon or bool(commit.logs) or any(task.owner is None for task in commit.tasks)

    def wait_for_others(self, seconds: float) -> bool:
        try:
            with self._errors():
                if self._listener is None:
                    self._listener = self._connect()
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
        with self._writing() as db:
            db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            db.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            self._dump(db, write)

    def _fill(self, db: Connection, rows: Iterable[Dumped]) -> None:
        db.execute("LOCK TABLE machines, tasks, logs")
        super()._fill(db, rows)
        db.execute("SELECT setval('logs_seq_seq', max(seq)) FROM logs")

    def _connect(self) -> _Session:
        session = _Session(psycopg.connect(**self._options, autocommit=True))
        session.execute(_SESSION)
        return session

    def _take(self) -> _Session:
        """A restart, a failover or an idle timeout may have cut those that were waiting."""
        while True:
            try:
                session = self._idle.pop()
            except IndexError:
                return self._connect()
            if not session.was_cut():
                return session
            session.connection.close()

    def _drop_idle(self) -> None:
        idle, self._idle = self._idle, []
        for session in idle:
            session.connection.close()

    @contextmanager
    def _reading(self) -> Iterator[_Session]:
        if not self._is_open:
            raise StoreError("the PostgreSQL store is closed")
        with self._errors():
            session = self._take()
            try:
                yield session
            finally:
                if session.connection.closed:
                    self._drop_idle()  # A server that restarted has cut the others too.
                else:
                    self._idle.append(session)

    @contextmanager
    def _writing(self) -> Iterator[_Session]:
        with self._reading() as session, session.connection.transaction():
            yield session

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.errors.DeadlockDetected:
            raise _Deadlock("PostgreSQL: deadlock detected") from None
        except psycopg.Error as error:
            # Later lines may quote a row.
            first_line = str(error).partition("\n")[0]
            raise StoreError(f"PostgreSQL: {first_line}") from None
