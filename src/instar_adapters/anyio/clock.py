"""Time for the adapters. All waiting goes through a `Clock`, so that a test can skip it."""

import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

import anyio


class Clock(ABC):
    @abstractmethod
    def now(self) -> float:
        """Unix seconds."""

    @abstractmethod
    def move_on_after(self, seconds: float | None) -> AbstractContextManager[anyio.CancelScope]:
        """A scope that is cancelled after so many seconds of this clock, or with None never."""

    async def sleep(self, seconds: float | None) -> None:
        with self.move_on_after(seconds):
            await anyio.sleep_forever()

    async def wait(self, event: anyio.Event, seconds: float | None) -> None:
        """Wait for an event, but no longer than this."""
        with self.move_on_after(seconds):
            await event.wait()


class SystemClock(Clock):
    def now(self) -> float:
        return time.time()

    def move_on_after(self, seconds: float | None) -> AbstractContextManager[anyio.CancelScope]:
        return anyio.move_on_after(None if seconds is None else max(0, seconds))
