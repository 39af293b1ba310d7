"""Time for the adapters. All waiting goes through a `Clock`, so that a test can skip it."""

import sys
import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from weakref import WeakKeyDictionary

import anyio
import sniffio


class Clock(ABC):
    """A source of time, through which all of the adapters' waiting goes."""

    @abstractmethod
    def now(self) -> float:
        """Unix seconds."""

    def monotonic(self) -> float:
        """The seconds by which `move_on_after` measures."""
        return self.now()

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
    """Real time."""

    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def move_on_after(self, seconds: float | None) -> AbstractContextManager[anyio.CancelScope]:
        return anyio.move_on_after(None if seconds is None else max(0, seconds))


class LoopClock(SystemClock):
    """The event loop's time, counted from the present. It is for a loop whose time is mocked."""

    def __init__(self, offset: float) -> None:
        self._offset = offset

    def now(self) -> float:
        return self._offset + anyio.current_time()

    def monotonic(self) -> float:
        return anyio.current_time()

    def move_on_after(self, seconds: float | None) -> AbstractContextManager[anyio.CancelScope]:
        # A mock clock lands exactly on a deadline, which rounding may put just short of ours.
        return super().move_on_after(seconds + 1e-6 if seconds and seconds > 0 else seconds)


def mocked_clock() -> LoopClock | None:
    """A clock that follows trio's `MockClock`, if that is what we are running under."""
    if sniffio.current_async_library() != "trio":
        return None
    mock = sys.modules["trio"].lowlevel.current_clock()
    if not hasattr(mock, "autojump_threshold"):
        return None
    # One offset for the whole run, so that a restart within it goes on from the same time.
    return LoopClock(_offsets.setdefault(mock, time.time() - anyio.current_time()))


_offsets: WeakKeyDictionary[object, float] = WeakKeyDictionary()
