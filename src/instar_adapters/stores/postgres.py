"""A store that processes on several machines share.

It uses psycopg's blocking API, from the driver's threads: the async one does not run on trio.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar

from msgspec.structs import astuple

from instar_adapters.stores import _dumps, _tables
from instar_adapters.stores._postgres_pool import Deadlock, Pool, Session, translated_errors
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
{_tables.INDEXES}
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
        self._pool = Pool(url, timeout, connections - 1)
        self._read_only = read_only
        self._listener: Session | None = None

    def open(self) -> None:
        self._pool.open()
        try:
            with self._pool.lend() as db:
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
        self._pool.close()
        self._stop_listening()

    def commit(self, commits: Sequence[Commit]) -> list[bool]:
        return _despite_deadlocks(lambda: self._commit(commits))

    def _commit(self, commits: Sequence[Commit]) -> list[bool]:
        notifies = any(map(self._concerns_others, commits))
        if _fits_one_statement(commits) and not self._read_only:
            with self._pool.lend() as db:
                return _commit_in_one_statement(db, commits, notifies=notifies)
        with self._writing() as db:
            if journals := _journals_of(commits):
                db.execute(f"SELECT {_JOURNAL_LOCKS}", (journals,))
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
            with translated_errors():
                if self._listener is None:
                    self._listener = self._pool.connect()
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
        return self._pool.lend()

    def _writing(self) -> AbstractContextManager[Session]:
        if self._read_only:
            raise StoreError("the PostgreSQL store is read-only")
        return self._transaction(_BEGIN)

    def _at_one_moment(self) -> AbstractContextManager[Session]:
        return self._transaction(_BEGIN_LONG_READ)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Session]:
        with self._pool.lend() as session:
            session.execute(begin)
            yield session
            session.execute("COMMIT")


# A batch of commits as one statement
#
# It is its own transaction, and so takes one round trip where `SqlStore._apply` takes many. It
# serves a turn's commits. Those that forget or rewrite something take the portable way.


_JOURNAL_LOCKS = "pg_advisory_xact_lock(1229869908, hashtext(name)) FROM unnest(?::text[]) AS name"
"""The journals' locks. Held to the end, they make `seq` grow in commit order, as cursors need."""

_COLUMNS = {
    "given": "key text, version bigint, due float8",
    "kept": "name text, checksum bigint, body bytea",
    "gone": "name text",
    "indexed": "term integer, document bigint",
    "finished": "id text",
    "started": "key text, id text, kind text, body bytea, topic text, created float8, due float8,"
    " attempts integer, owner text, reason text, person text",
    "logged": "number integer, journal text, at float8, body bytea, topic text, person text",
}
"""The rows that are passed in, an array to a column. Each also has its commit's `place`."""


def _passed_in(table: str, columns: str) -> str:
    names, types = zip(*map(str.split, f"place integer, {columns}".split(", ")), strict=True)
    arrays = ", ".join(f"?::{each}[]" for each in types)
    return f"{table} ({', '.join(names)}) AS (SELECT * FROM unnest({arrays}))"


# Locks are taken in one order, journals and then keys, or two batches could wait for each other.
_COMMIT = f"""
WITH {", ".join(_passed_in(*each) for each in _COLUMNS.items())},
settings AS MATERIALIZED (
    SELECT set_config('synchronous_commit', 'on', true), set_config('lock_timeout', '5s', true)),
ready AS MATERIALIZED (SELECT count(*) FROM (SELECT {_JOURNAL_LOCKS}, settings OFFSET 0) AS locks
    UNION ALL SELECT 0 FROM settings),
locked AS MATERIALIZED (
    SELECT key FROM versions WHERE key = ANY(ARRAY(SELECT key FROM given WHERE version > 0))
    AND (SELECT count(*) FROM ready) > 0 ORDER BY key FOR UPDATE),
advanced AS (
    UPDATE versions AS v SET version = v.version + 1, due = g.due FROM given AS g
    WHERE v.key = ANY(ARRAY(SELECT key FROM locked)) AND (v.key, v.version) = (g.key, g.version)
    RETURNING place, v.key, v.version),
made AS (
    INSERT INTO versions SELECT key, split_part(key, '/', 1), version_floor + 1, due
    FROM format CROSS JOIN given AS g WHERE g.version = 0 AND (SELECT count(*) FROM ready) > 0
    AND NOT EXISTS (SELECT FROM versions AS v WHERE v.key = g.key OFFSET 0) ORDER BY key
    ON CONFLICT DO NOTHING RETURNING key, version),
applied AS MATERIALIZED (
    SELECT * FROM advanced
    UNION ALL SELECT place, key, made.version FROM made JOIN given USING (key)
        WHERE given.version = 0
    UNION ALL SELECT place, key, 0 FROM given
        WHERE version IS NULL AND (SELECT count(*) FROM ready) > 0),
written AS (
    INSERT INTO records (key, name, version, checksum, body)
    SELECT key, name, version, checksum, body FROM kept JOIN applied USING (place)
    ON CONFLICT (key, name) DO UPDATE
    SET version = excluded.version, checksum = excluded.checksum, body = excluded.body),
removed AS (
    DELETE FROM records WHERE ctid = ANY(ARRAY(
        SELECT (SELECT ctid FROM records AS r WHERE (r.key, r.name) = (applied.key, gone.name))
        FROM gone JOIN applied USING (place)))),
noted AS (
    INSERT INTO deletions
    SELECT DISTINCT key, split_part(name, '/', 1), version FROM gone JOIN applied USING (place)
    ON CONFLICT (key, prefix) DO UPDATE SET version = excluded.version),
indexing AS MATERIALIZED (
    SELECT place, key, (SELECT number FROM sources AS s WHERE s.key = applied.key) FROM applied
    WHERE place IN (SELECT place FROM indexed)),
numbered AS (
    INSERT INTO sources (key) SELECT key FROM indexing WHERE number IS NULL ORDER BY place
    RETURNING key, number AS new),
listed AS (
    INSERT INTO terms SELECT coalesce(number, new) >> 6, term, coalesce(number, new) & 63, document
    FROM indexed JOIN indexing USING (place) LEFT JOIN numbered USING (key) ON CONFLICT DO NOTHING),
ended AS (
    DELETE FROM jobs WHERE key = ANY(ARRAY(SELECT key FROM applied))
    AND (key, id) IN (SELECT key, id FROM finished JOIN applied USING (place))),
begun AS (
    INSERT INTO jobs (key, id, kind, body, topic, created, due, attempts, owner, reason, person)
    SELECT key, id, kind, body, topic, created, due, attempts, owner, reason, person FROM started
    WHERE place IN (SELECT place FROM applied) ON CONFLICT DO NOTHING),
appended AS (
    INSERT INTO journal_rows (journal, at, body, topic, person)
    SELECT journal, at, body, topic, person FROM logged
    WHERE place IN (SELECT place FROM applied) ORDER BY place, number)
SELECT ARRAY(SELECT place FROM applied), CASE WHEN ? THEN pg_notify('instar', '') END
"""


def _fits_one_statement(commits: Sequence[Commit]) -> bool:
    """Whether no part of a batch has to see another's writes, which one statement cannot."""
    keys = [c.key for c in commits if c.version is not None or c.tasks or c.finished]
    return len(keys) == len({*keys}) and not any(
        c.purged_topics
        or c.purged_people
        or c.purged_rows
        or c.rescheduled
        or (c.version is None and (c.records or c.terms))
        or any(each.document is None or each.removed for each in c.terms)
        or any(task.id in c.finished for task in c.tasks)
        for c in commits
    )


def _journals_of(commits: Sequence[Commit]) -> list[str]:
    return sorted({row.journal for commit in commits for row in commit.logs})


def _commit_in_one_statement(
    db: Session, commits: Sequence[Commit], *, notifies: bool
) -> list[bool]:
    rows: dict[str, list[tuple[Any, ...]]] = {table: [] for table in _COLUMNS}
    for place, commit in enumerate(commits):
        key = commit.key
        rows["given"].append((place, key, commit.version, _real(commit.due)))
        for name, body in commit.records.items():
            if body is None:
                rows["gone"].append((place, name))
            else:
                rows["kept"].append((place, name, _tables.checksum(key, name, body), body))
        rows["indexed"] += ((place, t, each.document) for each in commit.terms for t in each.added)
        rows["finished"] += ((place, task_id) for task_id in commit.finished)
        for task in commit.tasks:
            *before, created, due, attempts, owner, reason, person = astuple(task)
            times = (_real(created), _real(due))
            rows["started"].append((place, *before, *times, attempts, owner, reason, person))
        for number, row in enumerate(commit.logs):
            logged = (row.journal, _real(row.at), row.body, row.topic, row.person)
            rows["logged"].append((place, number, *logged))
    arrays = [
        [row[column] for row in rows[table]]
        for table, columns in _COLUMNS.items()
        for column in range(columns.count(",") + 2)
    ]
    [(applied, _)] = db.execute(_COMMIT, (*arrays, _journals_of(commits), notifies)).fetchall()
    return [place in applied for place in range(len(commits))]


def _real(time: float | None) -> float | None:
    """A time as a float, since an array cannot mix whole numbers and fractions."""
    return None if time is None else float(time)
