"""Generators that take turns on a given clock, and the I/O requests on which they wait."""

import heapq
from collections import deque
from collections.abc import Callable, Generator
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar, cast

from instar_proto.errors import StateError, TaskFailed
from instar_proto.machine import Task
from instar_proto.runtime._store import Commit

T = TypeVar("T")

Process: TypeAlias = Generator["Run[Any]", None, T]
"""A generator that yields what it waits for, and goes on once that is done."""

_SPENT_ALARMS_KEPT = 1024


class Run(Generic[T]):
    """A result to come, such as a started flow's. Once it is `done`, it has a `result`."""

    __slots__ = ("_callbacks", "_context", "_process", "_value", "done", "error")

    def __init__(self, process: Process[T] | None = None) -> None:
        self.done = False
        self.error: Exception | None = None
        self._process = process
        if process:
            # Like an async task, it keeps the context variables of whoever started it.
            self._context = copy_context()
        self._value: Any = None
        self._callbacks: list[Callable[[], object]] = []

    def result(self) -> T:
        """Give its value, or raise its error. Raises `StateError` if it has not ended."""
        if not self.done:
            raise StateError("it has not ended")
        if self.error:
            raise self.error
        return cast("T", self._value)

    def finish(self, value: Any = None, error: Exception | None = None) -> None:
        """End it, unless it has ended."""
        if not self.done:
            self.done, self._value, self.error, self._process = True, value, error, None
            while self._callbacks:
                self._callbacks.pop(0)()

    def then(self, callback: Callable[[], object]) -> None:
        """Have a function called when it ends, or now if it has."""
        if self.done:
            callback()
        else:
            self._callbacks.append(callback)

    def cancel(self) -> None:
        """Stop it where it waits. It never ends."""
        process, self._process = self._process, None
        if process and not process.gi_running:  # type: ignore[attr-defined]
            self._context.run(process.close)

    def advance(self) -> "Run[Any] | None":
        """Run on to the next wait, and give what is waited for. Only a scheduler calls this."""
        if process := self._process:
            try:
                awaited = self._context.run(next, process)
                if self._process:
                    return awaited
                self._context.run(process.close)  # It has had itself cancelled.
            except StopIteration as stop:
                self.finish(stop.value)
            except Exception as error:
                self.finish(error=error)
        return None


def result_of(run: Run[T]) -> Process[T]:
    """Wait for a run, if need be, and give its result."""
    if not run.done:
        yield run
    return run.result()


class Scheduler:
    """The runs that can go on, first come first served, and the alarms that are set."""

    def __init__(self, timer: Callable[[], float]) -> None:
        self.ready: deque[Run[Any]] = deque()
        self._timer = timer
        self._alarms: list[tuple[float, int, Run[None]]] = []
        self._alarms_set = 0

    @property
    def wait_left(self) -> float | None:
        """Seconds until there is something to do, or None if there is nothing."""
        return 0 if self.ready else self._to_next_alarm()

    def _to_next_alarm(self) -> float | None:
        while self._alarms and self._alarms[0][2].done:
            heapq.heappop(self._alarms)
        # Rounding must not leave a virtual clock just short of an alarm.
        return max(0, round(self._alarms[0][0] - self._timer(), 6)) if self._alarms else None

    def run_next(self) -> None:
        """Let the first run that is ready go on."""
        run = self.ready.popleft()
        if awaited := run.advance():
            awaited.then(partial(self.ready.append, run))

    def ring(self) -> bool:
        """End the first alarm if it is due. False if none is."""
        if self._to_next_alarm() != 0:
            return False
        heapq.heappop(self._alarms)[2].finish()
        return True

    def alarm(self, seconds: float | None) -> Run[None]:
        """A run that ends after so long, unless something else finishes it first."""
        alarm: Run[None] = Run()
        if seconds is not None:
            self._alarms_set += 1
            if self._alarms_set % _SPENT_ALARMS_KEPT == 0:
                self._alarms = sorted(each for each in self._alarms if not each[2].done)
            heapq.heappush(self._alarms, (self._timer() + seconds, self._alarms_set, alarm))
        return alarm

    def spawn(self, process: Process[T]) -> Run[T]:
        run = Run(process)
        self.ready.append(run)
        return run

    def wait(self, run: Run[Any], seconds: float | None) -> Process[bool]:
        """Wait for a run to end, but no longer than this. Gives whether it has."""
        either = run
        if seconds is not None:
            either = self.alarm(seconds)
            run.then(either.finish)
        yield either
        return run.done


# The I/O that a host hands out.


class Save(Task[bool], frozen=True):
    """A request to commit. Finish it with what `Store.commit` gives; several may share a call."""

    commit: Commit


class StoreCall(Task[Any], frozen=True):
    """A request for any other call of the store. Finish it with `method(*args)`."""

    method: Callable[..., Any]
    args: tuple[Any, ...]


class Request:
    """I/O that a `Host` wants done: its `task`. End it with `finish` or `fail`, at any time.

    Once it `is_cancelled`, its time is up or its caller has gone. An answer is then ignored.
    """

    __slots__ = ("_is_answered", "answer", "caller", "context", "task")

    def __init__(self, task: Task[Any], caller: Run[Any] | None = None) -> None:
        self.task = task
        self.caller = caller
        """The run whose starter does this task itself; see `Host.start`."""
        self.context = copy_context()
        """The context variables of the flow that wants it."""
        self.answer: Run[Any] = Run()
        """Done once it is answered or cancelled."""
        self._is_answered = False

    @property
    def is_cancelled(self) -> bool:
        return self.answer.done and not self._is_answered

    def finish(self, value: Any = None, error: Exception | None = None) -> None:
        """End it. The flow that wants it goes on at the host's next `poll`.

        Args:
            value: The task's result, such as a `DoorResult` for an `Attempt`.
            error: What it raised instead.
        """
        self._is_answered |= not self.answer.done
        self.answer.finish(value, error)

    def fail(self, reason: str = "error") -> None:
        """Say that it could not be done.

        Args:
            reason: A short code that holds no user's text.
        """
        self.finish(error=TaskFailed(reason))
