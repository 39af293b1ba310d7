"""Calls to the store. Commits that arrive during another's disk sync share the next one."""

from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TypeVar, TypeVarTuple

import anyio
from anyio.abc import TaskGroup

from instar_adapters.anyio._concurrency import Outcome
from instar_adapters.anyio._writer import WriterThread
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
        self._waiting: deque[tuple[Commit, Outcome[bool]]] = deque()
        self._wanted = Outcome[None]()

    async def call(self, method: Callable[[*Args], T], *args: *Args) -> T:
        if not self.store.blocking:
            return method(*args)
        self.in_flight += 1
        try:
            return await anyio.to_thread.run_sync(method, *args, limiter=self._threads)
        finally:
            self.in_flight -= 1

    def start(self, group: TaskGroup, method: Callable[[*Args], T], *args: *Args) -> Outcome[T]:
        """Like `call`, for a caller that cannot wait."""
        outcome: Outcome[T] = Outcome()

        async def call() -> None:
            try:
                result = await self.call(method, *args)
            except Exception as error:
                outcome.fail(error)
            else:
                outcome.set(result)

        group.start_soon(call)
        return outcome

    def commit(self, commit: Commit) -> Outcome[bool]:
        """Leave a commit to `keep_committing`. It gives False on a version conflict."""
        outcome: Outcome[bool] = Outcome()
        self._waiting.append((commit, outcome))
        self._wanted.set(None)
        return outcome

    async def keep_committing(self) -> None:
        """Cancel it only when no commit waits."""
        if not self.store.blocking:
            return
        with closing(WriterThread()) as writer:
            while True:
                if not self._waiting:
                    self._wanted = Outcome()
                    await self._wanted.get()
                await self._commit_batch(writer)

    async def _commit_batch(self, writer: WriterThread) -> None:
        batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MAX_BATCH))]
        self.in_flight += 1
        try:
            results = await writer.run(partial(self.store.commit, [commit for commit, _ in batch]))
        except Exception as error:
            for _, outcome in batch:
                outcome.fail(error)
        else:
            for (_, outcome), is_applied in zip(batch, results, strict=True):
                outcome.set(is_applied)
        finally:
            self.in_flight -= 1
