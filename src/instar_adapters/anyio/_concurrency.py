"""Small pieces of concurrency that anyio leaves to its users."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")


class Outcome(Generic[T]):
    """A result that one task makes and another waits for."""

    _value: T

    def __init__(self) -> None:
        self._ready = anyio.Event()
        self._error: Exception | None = None

    def set(self, value: T) -> None:
        self._value = value
        self._ready.set()

    def fail(self, error: Exception) -> None:
        self._error = error
        self._ready.set()

    async def get(self) -> T:
        await self._ready.wait()
        if self._error:
            raise self._error
        return self._value


class Turns:
    """First come, first served, under each name. A name that nobody holds costs nothing."""

    def __init__(self) -> None:
        self._lines: dict[str, deque[anyio.Event | None]] = {}

    @asynccontextmanager
    async def take(self, name: str) -> AsyncIterator[bool]:
        """Gives whether it had to wait."""
        line = self._lines.setdefault(name, deque())
        called = anyio.Event() if line else None
        line.append(called)
        try:
            if called:
                await called.wait()
            yield called is not None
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
