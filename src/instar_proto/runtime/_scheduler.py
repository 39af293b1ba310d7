"""Generators that take turns in a fixed order, on a clock that is passed in."""

import heapq
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeAlias, TypeVar, cast

from instar_proto.errors import StateError

T = TypeVar("T")

Process: TypeAlias = Generator["Run[Any]", None, T]
"""It yields what it waits for, and goes on once that is done."""


class Run(Generic[T]):
    """A flow that a host has started. Once it is `done`, it has a `result`."""

    def __init__(self, process: Process[T] | None = None) -> None:
        self.done = False
        self.error: Exception | None = None
        self.process = process
        self._value: Any = None
        self._callbacks: list[Callable[[], None]] = []

    def result(self) -> T:
        """Give its value, or raise its error. Raises `StateError` if it has not ended."""
        if not self.done:
            raise StateError("it has not ended")
        if self.error:
            raise self.error
        return cast("T", self._value)

    def finish(self, value: Any = None, error: Exception | None = None) -> None:
        if not self.done:
            self.done, self._value, self.error, self.process = True, value, error, None
            for callback in self._callbacks:
                callback()

    def then(self, callback: Callable[[], None]) -> None:
        """Have a function called when it ends, or now if it has."""
        if self.done:
            callback()
        else:
            self._callbacks.append(callback)

    def cancel(self) -> None:
        """Stop it where it waits. It never ends."""
        process, self.process = self.process, None
        if process and not process.gi_running:  # type: ignore[attr-defined]
            process.close()


class Scheduler:
    def __init__(self, timer: Callable[[], float]) -> None:
        self._timer = timer
        self._ready: deque[Callable[[], None]] = deque()
        self._alarms: list[tuple[float, int, Run[None]]] = []
        self._alarms_set = 0

    @property
    def wait_left(self) -> float | None:
        """Seconds until there is something to do, or None if there is nothing."""
        if self._ready:
            return 0
        while self._alarms and self._alarms[0][2].done:
            heapq.heappop(self._alarms)
        # Rounding must not leave a virtual clock just short of an alarm.
        return max(0, round(self._alarms[0][0] - self._timer(), 6)) if self._alarms else None

    def run_next(self) -> None:
        """Call this only when `wait_left` is 0."""
        if self._ready:
            self._ready.popleft()()
        else:
            heapq.heappop(self._alarms)[2].finish()

    def soon(self, action: Callable[[], None]) -> None:
        self._ready.append(action)

    def alarm(self, seconds: float | None) -> Run[None]:
        """A run that ends after so long, unless something else finishes it first."""
        alarm = Run[None]()
        if seconds is not None:
            self._alarms_set += 1
            heapq.heappush(self._alarms, (self._timer() + seconds, self._alarms_set, alarm))
        return alarm

    def spawn(self, process: Process[T]) -> Run[T]:
        run = Run(process)
        self.soon(lambda: self._resume(run))
        return run

    def wait(self, run: Run[Any], seconds: float | None) -> Process[bool]:
        """Wait for a run to end, but no longer than this. Gives whether it has."""
        either = self.alarm(seconds)
        run.then(either.finish)
        yield either
        return run.done

    def give_way(self) -> Process[None]:
        turn = Run[None]()
        turn.finish()
        yield turn

    def _resume(self, run: Run[Any]) -> None:
        if run.process is None:
            return
        try:
            awaited = next(run.process)
        except StopIteration as stop:
            run.finish(stop.value)
        except AssertionError:
            raise  # A failed check is no outcome of the flow's.
        except Exception as error:
            run.finish(error=error)
        else:
            awaited.then(lambda: self.soon(lambda: self._resume(run)))
