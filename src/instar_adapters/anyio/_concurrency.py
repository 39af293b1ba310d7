"""Small pieces of concurrency that anyio leaves to its users."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")


class Outcome(Generic[T]):
    """A result that one task makes and others wait for. Once it is there, nobody waits."""

    _value: T
    is_done = False
    _error: Exception | None = None
    _ready: anyio.Event | None = None

    def set(self, value: T) -> None:
        self._value, self.is_done = value, True
        self._announce()

    def fail(self, error: Exception) -> None:
        self._error, self.is_done = error, True
        self._announce()

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._value

    async def get(self) -> T:
        if not self.is_done:
            self._ready = self._ready or anyio.Event()
            await self._ready.wait()
        return self.result()

    def _announce(self) -> None:
        if ready := self._ready:
            self._ready = None
            ready.set()


class NamedLocks:
    """A fair lock for each name. A name that nobody holds costs nothing."""

    def __init__(self) -> None:
        self._lines: dict[str, deque[anyio.Event | None]] = {}

    @asynccontextmanager
    async def hold(self, name: str) -> AsyncIterator[None]:
        line = self._lines.setdefault(name, deque())
        called = anyio.Event() if line else None
        line.append(called)
        try:
            if called:
                await called.wait()
            yield
        finally:
            line.remove(called)
            if not line:
                del self._lines[name]
            elif first := line[0]:
                first.set()


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """A task group that raises a lone error as it is, so that a caller's `except` still works."""
    try:
        async with anyio.create_task_group() as group:
            yield group
        return
    except BaseExceptionGroup as errors:
        if len(errors.exceptions) > 1:
            raise
        error = errors.exceptions[0]
    raise error
