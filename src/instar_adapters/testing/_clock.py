"""A clock that moves only when told to."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from instar_adapters.anyio import Clock
from instar_proto.sim import START


class VirtualClock(Clock):
    def __init__(self, now: float = START) -> None:
        self._now = now
        self._timers: dict[anyio.CancelScope, float] = {}
        self.sleepers: set[int] = set()
        """Ids of the async tasks that wait on this clock."""

    def now(self) -> float:
        return self._now

    @property
    def next_deadline(self) -> float | None:
        return min(self._timers.values(), default=None)

    def jump_to(self, now: float) -> None:
        """Set the time, even backwards, and fire what is then due."""
        self._now = now
        for scope in [scope for scope, at in self._timers.items() if at <= now]:
            del self._timers[scope]
            scope.cancel()

    @contextmanager
    def move_on_after(self, seconds: float | None) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            if seconds is not None and seconds <= 0:
                scope.cancel()
            elif seconds is not None:
                self._timers[scope] = self._now + seconds
            try:
                yield scope
            finally:
                self._timers.pop(scope, None)

    async def sleep(self, seconds: float | None) -> None:
        await self.wait(anyio.Event(), seconds)

    async def wait(self, event: anyio.Event, seconds: float | None) -> None:
        task_id = anyio.get_current_task().id
        self.sleepers.add(task_id)
        try:
            await super().wait(event, seconds)
        finally:
            self.sleepers.discard(task_id)
