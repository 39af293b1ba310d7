"""Connections to PostgreSQL that never hang, and leave nothing behind on a pooler's."""

import re
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, Self, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool, PoolTimeout

from instar_proto.errors import ConfigError, StoreError, StoreUnavailable

T = TypeVar("T")

_CONNECTION_DEFAULTS = {
    "application_name": "instar-proto",
    "keepalives_idle": 10,
    "tcp_user_timeout": 20_000,
}
_TABLE = re.compile(
    r"\b(FROM|INTO|UPDATE|TABLE|EXISTS|ON|JOIN) "
    r"(?=(?:format|versions|records|deletions|sources|terms|jobs|journal_rows|leases"
    r"|machines|old_records|tasks|logs|locks)\b)"  # These are an earlier format's.
)
_WAIT_SECONDS = 30.0
_RECOVERY_SECONDS = 0.25
"""What a call waits for a silent server to be heard from again."""


class Deadlock(StoreError):
    """The server gave up a transaction, which may be tried again."""


class _Silence(StoreUnavailable):
    def __init__(self) -> None:
        super().__init__("PostgreSQL: the server does not answer")


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except (psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure):
        raise Deadlock("PostgreSQL: deadlock detected") from None
    except psycopg.errors.ConnectionTimeout:
        raise _Silence from None
    except psycopg.Error as error:
        # Later lines may quote a row.
        first_line = str(error).partition("\n")[0]
        kind = StoreUnavailable if isinstance(error, psycopg.OperationalError) else StoreError
        raise kind(f"PostgreSQL: {first_line}") from None


class _TimedConnection(psycopg.Connection[Any]):
    """A connection that gives up on a silent server.

    A frozen server enforces no timeout of its own, and its kernel still answers keepalives.
    """

    seconds = 0.0
    is_pooled = False
    """Whether it leads to a pooler, such as PgBouncer."""

    @classmethod
    def opened(cls, options: dict[str, Any], seconds: float) -> Self:
        self = super().connect(**options, autocommit=True, prepare_threshold=None)
        self.seconds = seconds
        try:
            [(process_id,)] = self.execute("SELECT pg_backend_pid()").fetchall()
        except BaseException:
            self.close()
            raise
        # A pooler greets its client with a process id of its own making.
        self.is_pooled = process_id != self.info.backend_pid
        self.prepare_threshold = None if self.is_pooled else 5
        return self

    def check(self) -> None:
        """Raise if a restart or an idle timeout has cut it. It takes no round trip."""
        for _ in ("its last words", "the end of the stream"):
            self.pgconn.consume_input()

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **options: Any) -> T:
        return super().wait(self._in_time(gen), *args, **options)

    def _in_time(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        give_up_at = time.monotonic() + self.seconds
        try:
            wanted = next(steps)
            while True:
                is_ready = yield wanted
                if not is_ready and time.monotonic() > give_up_at:
                    raise _Silence
                wanted = steps.send(is_ready)
        except StopIteration as end:
            result: T = end.value
            return result


@lru_cache(512)
def _in_dialect(sql: str) -> str:
    return _TABLE.sub(r"\1 instar.", sql).replace("?", "%s")


class Session:
    """A connection that takes `?` placeholders, and finds our tables with no search path."""

    def __init__(self, connection: _TimedConnection) -> None:
        self.connection, self.is_pooled = connection, connection.is_pooled

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> psycopg.Cursor[Any]:
        prepare = None if parameters else False
        return self.connection.execute(_in_dialect(sql), parameters or None, prepare=prepare)

    @contextmanager
    def allowing(self, seconds: float) -> Iterator[None]:
        usual, self.connection.seconds = self.connection.seconds, seconds
        try:
            yield
        finally:
            self.connection.seconds = usual


class Pool:
    """psycopg's pool. Once the server has missed a deadline, calls fail quickly until it is up."""

    def __init__(self, url: str, seconds: float, size: int) -> None:
        defaults = _CONNECTION_DEFAULTS | {"connect_timeout": max(2, round(seconds))}
        try:
            self._options: dict[str, Any] = defaults | conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            # psycopg's message quotes the URL, password and all.
            raise ConfigError(
                "db is not a valid postgresql:// URL; percent-encode any % or @ in it"
            ) from None
        # Otherwise it follows the database's, and under SQL_ASCII text comes back as bytes.
        self._options["client_encoding"] = "UTF8"
        self._seconds, self._size = seconds, size
        self._pool: ConnectionPool[Any] | None = None
        self._lent: set[_TimedConnection] = set()
        self._refusal: tuple[float, Exception] | None = None
        self._answers = threading.Event()
        self._answers.set()
        self._lock = threading.Lock()

    def open(self) -> None:
        owner = self

        class Pooled(_TimedConnection):
            @classmethod
            def connect(cls, *_: Any, **__: Any) -> Self:
                # The pool would only log a refusal, and callers should get its words.
                try:
                    return cls.opened(owner._options, owner._seconds)
                except (psycopg.Error, _Silence) as error:
                    owner._refusal = (time.monotonic(), error)
                    raise

        self._pool = ConnectionPool(
            connection_class=Pooled, min_size=0, max_size=self._size, reconnect_timeout=0, open=True
        )

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close(timeout=_RECOVERY_SECONDS)

    def connect(self) -> Session:
        """Open a session outside the pool."""
        self._require_answers()
        return Session(_TimedConnection.opened(self._options, self._seconds))

    @contextmanager
    def lend(self) -> Iterator[Session]:
        """Lend a session from the pool. One returned in mid-transaction is closed, to roll back."""
        if (pool := self._pool) is None:
            raise StoreError("the PostgreSQL store is closed")
        self._require_answers()
        try:
            with translated_errors():
                self._lent.add(connection := self._take(pool))
                try:
                    yield Session(connection)
                finally:
                    if connection.pgconn.transaction_status != TransactionStatus.IDLE:
                        connection.close()
                    pool.putconn(connection)
                    self._lent.discard(connection)
        except _Silence:
            with self._lock:
                if self._answers.is_set():
                    self._answers.clear()
                    threading.Thread(target=self._wait_for_an_answer, daemon=True).start()
            raise

    def _require_answers(self) -> None:
        if not (self._answers.is_set() or self._answers.wait(_RECOVERY_SECONDS)):
            raise _Silence

    def _wait_for_an_answer(self) -> None:
        if pool := self._pool:
            pool.drain()
        while self._pool:
            try:
                with translated_errors():
                    _TimedConnection.opened(self._options, self._seconds).close()
            except _Silence:
                continue
            except StoreError:
                pass  # A refusal is an answer too, and callers should get its words.
            break
        self._answers.set()

    def _take(self, pool: "ConnectionPool[Any]") -> _TimedConnection:
        """Wait for a connection, unless the server refuses one and none is in use to wait for."""
        began = time.monotonic()
        while time.monotonic() < began + _WAIT_SECONDS:
            try:
                connection: _TimedConnection = pool.getconn(_RECOVERY_SECONDS)
            except PoolTimeout:
                self._require_answers()
                if self._refusal and self._refusal[0] >= began and not self._lent:
                    raise self._refusal[1] from None
                continue
            with suppress(psycopg.OperationalError):
                connection.check()
                return connection
            connection.close()
            pool.putconn(connection)
        raise StoreUnavailable(f"PostgreSQL: no connection came free in {_WAIT_SECONDS:g} s")
