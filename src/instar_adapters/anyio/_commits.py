"""Calls to the store. Commits that arrive during another's disk sync share the next one."""

from collections import deque
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import anyio

from instar_adapters.anyio._concurrency import Outcome
from instar_proto.runtime import Commit, Store

T = TypeVar("T")
Args = TypeVarTuple("Args")

_MAX_BATCH = 256


class StoreCalls:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.in_flight = 0
        # Our own threads, so that a host's busy pool does not hold up commits or the reverse.
        self._threads = anyio.CapacityLimiter(16)
        self._writer = anyio.CapacityLimiter(1)
        self._waiting: deque[tuple[Commit, Outcome[bool | None]]] = deque()
        self._is_writing = False

    async def call(self, method: Callable[[*Args], T], *args: *Args) -> T:
        return await self._call(self._threads, method, *args)

    async def _call(
        self, limiter: anyio.CapacityLimiter, method: Callable[[*Args], T], *args: *Args
    ) -> T:
        if not self.store.blocking:
            return method(*args)
        self.in_flight += 1
        try:
            return await anyio.to_thread.run_sync(method, *args, limiter=limiter)
        finally:
            self.in_flight -= 1

    async def commit(self, commit: Commit, *, has_company: bool = False) -> bool:
        """False on a version conflict. The caller must not be cancellable: it may lead others.

        With `has_company`, it lets the tasks that are about to commit catch up with it.
        """
        if self._is_writing:
            outcome: Outcome[bool | None] = Outcome()
            self._waiting.append((commit, outcome))
            if (applied := await outcome.get()) is not None:
                return applied
        self._is_writing = True
        for _ in range(2 * has_company):  # Twice, as trio runs the ready tasks in any order.
            await anyio.lowlevel.checkpoint()
        riders = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MAX_BATCH))]
        try:
            batch = [commit, *(rider for rider, _ in riders)]
            results = await self._call(self._writer, self.store.commit, batch)
        except Exception as error:
            for _, outcome in riders:
                outcome.fail(error)
            raise
        else:
            for (_, outcome), applied in zip(riders, results[1:], strict=True):
                outcome.set(applied)
            return results[0]
        finally:
            self._is_writing = bool(self._waiting)
            if self._waiting:
                self._waiting.popleft()[1].set(None)  # It leads the next batch.
