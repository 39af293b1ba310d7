"""The threads that call a store. Commits that arrive during a disk sync share the next one."""

import asyncio
import sys
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import TypeVar, TypeVarTuple

import anyio
import sniffio

from instar_proto.runtime import Commit, Request, Store

T = TypeVar("T")
Args = TypeVarTuple("Args")

_MAX_BATCH = 256


class _Batch:
    def __init__(self, commits: list[Commit]) -> None:
        self.commits = commits
        self.results = [False] * len(commits)
        self.error: Exception | None = None
        self.ended = anyio.Event()


class StoreThreads:
    """Commits have a thread of their own: a hop to it costs half of one through anyio's pool."""

    def __init__(self, store: Store) -> None:
        self._in_flight = 0
        self._store = store
        # Our own threads, so that a host's busy pool does not hold up the store or the reverse.
        self._readers = anyio.CapacityLimiter(16)
        self._waiting: list[tuple[Commit, Request]] = []
        self._wanted = anyio.Event()

    async def call(self, method: Callable[[*Args], T], *args: *Args) -> T:
        if not self._store.blocking:
            return method(*args)
        self._in_flight += 1
        try:
            return await anyio.to_thread.run_sync(method, *args, limiter=self._readers)
        finally:
            self._in_flight -= 1

    @property
    def is_busy(self) -> bool:
        return bool(self._in_flight or self._waiting)

    def add(self, commit: Commit, request: Request) -> None:
        """Leave a commit to `keep_committing`, which ends its request."""
        self._waiting.append((commit, request))
        self._wanted.set()

    async def keep_committing(self, on_committed: Callable[[], None]) -> None:
        """Cancel it only when no commit waits."""
        await self._wanted.wait()
        if sniffio.current_async_library() == "trio":
            call_soon = sys.modules["trio"].lowlevel.current_trio_token().run_sync_soon
        else:
            call_soon = asyncio.get_running_loop().call_soon_threadsafe
        batches: SimpleQueue[_Batch | None] = SimpleQueue()
        write = partial(self._write, batches, call_soon)
        threading.Thread(target=write, name="instar-commits", daemon=True).start()
        try:
            while True:
                while self._waiting:
                    await self._commit_batch(batches)
                    on_committed()
                self._wanted = anyio.Event()
                await self._wanted.wait()
        finally:
            batches.put(None)

    async def _commit_batch(self, batches: SimpleQueue[_Batch | None]) -> None:
        taken, self._waiting = self._waiting[:_MAX_BATCH], self._waiting[_MAX_BATCH:]
        batches.put(batch := _Batch([commit for commit, _ in taken]))
        self._in_flight += 1
        await batch.ended.wait()
        self._in_flight -= 1
        for (_, request), is_applied in zip(taken, batch.results, strict=True):
            request.finish(is_applied, batch.error)

    def _write(
        self,
        batches: SimpleQueue[_Batch | None],
        call_soon: Callable[[Callable[[], None]], object],
    ) -> None:
        while batch := batches.get():
            try:
                batch.results = self._store.commit(batch.commits)
            except Exception as error:
                batch.error = error
            call_soon(batch.ended.set)
            del batch  # It holds users' words.
