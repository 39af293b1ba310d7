"""Connections to PostgreSQL that never hang, and leave nothing behind on a pooler's."""

import re
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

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
_RECOVERY_SECONDS = 0.25
"""What a call waits for a silent server to be heard from again."""


class Deadlock(StoreError):
    pass


class _Silence(StoreUnavailable):
    def __init__(self) -> None:
        super().__init__("PostgreSQL: the server does not answer")


@contextmanager
def errors() -> Iterator[None]:
    try:
        yield
    except psycopg.errors.DeadlockDetected:
        raise Deadlock("PostgreSQL: deadlock detected") from None
    except psycopg.errors.ConnectionTimeout:
        raise _Silence from None
    except psycopg.Error as error:
        # Later lines may quote a row.
        first_line = str(error).partition("\n")[0]
        kind = StoreUnavailable if isinstance(error, psycopg.OperationalError) else StoreError
        raise kind(f"PostgreSQL: {first_line}") from None


class _TimedConnection(psycopg.Connection[Any]):
    """A frozen server enforces no timeout of its own, and its kernel still answers keepalives."""

    seconds = 0.0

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

    def __init__(self, options: dict[str, Any], seconds: float) -> None:
        self.connection = _TimedConnection.connect(
            **options, autocommit=True, prepare_threshold=None
        )
        self.connection.seconds = seconds
        try:
            [(process_id,)] = self.execute("SELECT pg_backend_pid()").fetchall()
        except BaseException:
            self.connection.close()
            raise
        # A pooler greets its client with a process id of its own making.
        self.is_pooled = process_id != self.connection.info.backend_pid
        if not self.is_pooled:
            self.connection.prepare_threshold = 5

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

    def was_cut(self) -> bool:
        """Whether the server has hung up. It takes no round trip."""
        try:
            for _ in ("its last words", "the end of the stream"):
                self.connection.pgconn.consume_input()
        except psycopg.OperationalError:
            return True
        return False


class Sessions:
    """A pool. Once the server has missed a deadline, calls fail quickly until it answers again."""

    def __init__(self, url: str, seconds: float) -> None:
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
        self.is_open = False
        self._seconds = seconds
        self._idle: list[Session] = []
        self._answers = threading.Event()
        self._answers.set()
        self._lock = threading.Lock()

    def close(self) -> None:
        self.is_open = False
        self._drop_idle()

    def connect(self) -> Session:
        self._require_answers()
        return Session(self._options, self._seconds)

    @contextmanager
    def lend(self) -> Iterator[Session]:
        """If it comes back in mid-transaction, it is closed, which rolls that back."""
        if not self.is_open:
            raise StoreError("the PostgreSQL store is closed")
        self._require_answers()
        try:
            with errors():
                session = self._take()
                try:
                    yield session
                finally:
                    self._take_back(session)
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
        self._drop_idle()
        while self.is_open:
            try:
                with errors():
                    Session(self._options, self._seconds).connection.close()
            except _Silence:
                continue
            except StoreError:
                pass  # A refusal is an answer too, and callers should get its words.
            break
        self._answers.set()

    def _take(self) -> Session:
        """A restart, a failover or an idle timeout may have cut those that were waiting."""
        while True:
            try:
                session = self._idle.pop()
            except IndexError:
                return Session(self._options, self._seconds)
            if not session.was_cut():
                return session
            session.connection.close()

    def _take_back(self, session: Session) -> None:
        if session.connection.closed:
            self._drop_idle()  # A server that restarted has cut the others too.
        elif (
            self.is_open and session.connection.pgconn.transaction_status == TransactionStatus.IDLE
        ):
            self._idle.append(session)
        else:
            session.connection.close()

    def _drop_idle(self) -> None:
        idle, self._idle = self._idle, []
        for session in idle:
            session.connection.close()
