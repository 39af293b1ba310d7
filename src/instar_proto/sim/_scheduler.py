"""Virtual time, and generators that take turns in it in a fixed order."""

import heapq
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeAlias, TypeVar, cast

T = TypeVar("T")

Process: TypeAlias = Generator["Run[Any]", None, T]
"""It yields what it waits for, and goes on once that is done."""


class Run(Generic[T]):
    """Something that ends at some virtual time."""

    def __init__(self, process: Process[T] | None = None) -> None:
        self.done = False
        self.error: Exception | None = None
        self.process = process
        self._value: Any = None
        self._callbacks: list[Callable[[], None]] = []

    def result(self) -> T:
        assert self.done, "it has not ended"
        if self.error:
            raise self.error
        return cast("T", self._value)

    def finish(self, value: Any = None, error: Exception | None = None) -> None:
        if not self.done:
            self.done, self._value, self.error, self.process = True, value, error, None
            for callback in self._callbacks:
                callback()

    def then(self, callback: Callable[[], None]) -> None:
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
    def __init__(self, now: float) -> None:
        self.now = now
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._entries = 0

    @property
    def next_time(self) -> float | None:
        return self._due[0][0] if self._due else None

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        self._entries += 1
        heapq.heappush(self._due, (self.now + seconds, self._entries, action))

    def shift(self, seconds: float) -> None:
        self.now += seconds
        self._due = sorted((at + seconds, order, action) for at, order, action in self._due)

    def run_next(self) -> None:
        at, _, action = heapq.heappop(self._due)
        self.now = max(self.now, at)
        action()

    def spawn(self, process: Process[T]) -> Run[T]:
        run = Run(process)
        self.after(0, lambda: self._resume(run))
        return run

    def _resume(self, run: Run[Any]) -> None:
        if run.process is None:
            return
        try:
            awaited = next(run.process)
        except StopIteration as stop:
            run.finish(stop.value)
        except AssertionError:
            raise  # A failed check ends the simulation; it is no outcome of the product's.
        except Exception as error:
            run.finish(error=error)
        else:
            awaited.then(lambda: self.after(0, lambda: self._resume(run)))

    def wait(self, run: Run[Any], seconds: float | None) -> Process[bool]:
        """Wait for a run to end, but no longer than this. Gives whether it has."""
        either = Run[None]()
        run.then(either.finish)
        if seconds is not None:
            self.after(seconds, either.finish)
        yield either
        return run.done

    def sleep(self, seconds: float | None) -> Process[None]:
        yield from self.wait(Run[None](), seconds)
