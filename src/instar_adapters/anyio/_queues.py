"""Work that is done in order, and that costs no task: a task costs more than most events do."""

from collections import deque
from collections.abc import Generator
from contextvars import Context, copy_context
from functools import partial
from typing import Any, TypeAlias, TypeVar

from instar_adapters.anyio._concurrency import Outcome
from instar_proto.errors import StateError, StoreError

T = TypeVar("T")

Work: TypeAlias = Generator[Outcome[Any], None, T]
"""It yields what it waits for, and goes on in the task that ends that. Nothing can cancel it."""
Queue: TypeAlias = deque[tuple[Work[Any], Outcome[Any], Context]]
"""The first entry is the one being worked on."""

_MAX_QUEUED = 10_000


def wait_for(outcome: Outcome[T]) -> Work[T]:
    yield outcome
    return outcome.result()


class Queues:
    def __init__(self) -> None:
        self.busy = 0
        """How many have work."""
        self._closing: Outcome[None] | None = None

    @property
    def is_open(self) -> bool:
        return self._closing is None

    def add(self, queue: Queue, work: Work[T]) -> Outcome[T]:
        """Work on an empty queue begins at once. It keeps the caller's context variables."""
        if self._closing:
            raise StateError("Instar is closed")
        if len(queue) >= _MAX_QUEUED:
            raise StoreError(f"over {_MAX_QUEUED:,} calls wait on one key; the store is too slow")
        outcome: Outcome[T] = Outcome()
        queue.append((work, outcome, copy_context()))
        if len(queue) == 1:
            self.busy += 1
            self._go_on(queue)
        return outcome

    async def close(self) -> None:
        """Refuse new work, and wait for the rest."""
        self._closing = Outcome()
        if self.busy:
            await self._closing.get()

    def _go_on(self, queue: Queue) -> None:
        while queue:
            work, outcome, context = queue[0]
            try:
                context.run(next, work).then = partial(self._go_on, queue)
                return
            except StopIteration as stop:
                outcome.set(stop.value)
            except Exception as error:
                outcome.fail(error)
            queue.popleft()
        self.busy -= 1
        if self._closing and not self.busy:
            self._closing.set(None)
