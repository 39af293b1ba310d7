"""The I/O of a `Host` on asyncio or trio: its requests, its clock and the store's threads.

It has two task groups. The host's own runs in one that outlasts the other. Handlers and services
run in one that shutdown cancels; whatever they leave stored is released for the next worker.
"""

import asyncio
import logging
import math
import sys
import threading
import traceback
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar, TypeVarTuple

import anyio
import sniffio
from anyio.abc import TaskGroup, TaskStatus

from instar_adapters._observability import is_observed, observed
from instar_adapters.anyio._clock import Clock
from instar_adapters.anyio._concurrency import NamedLocks, Outcome, task_group
from instar_proto.errors import InstarError, StateError, StoreError, TaskFailed
from instar_proto.flow import Flow
from instar_proto.internal.runtime import LEASE_SECONDS
from instar_proto.machine import Task
from instar_proto.runtime import Assembly, Commit, Host, Request, Run, Save, Store, StoreCall

T = TypeVar("T")
Args = TypeVarTuple("Args")
K = TypeVar("K", bound=Task[Any])
Handlers = Mapping[type[Task[Any]], Callable[[Any], Awaitable[Any]]]

logger = logging.getLogger("instar.driver")

_MAX_BATCH = 256
_STEPS_WITHOUT_A_PAUSE = 64
_RENEW_SECONDS = LEASE_SECONDS / 4
_LISTEN_SECONDS = 0.25
"""A thread cannot be cancelled, so this is what listening may add to a shutdown."""


class _Batch:
    """Commits that share a transaction, and what came of them."""

    def __init__(self, commits: list[Commit]) -> None:
        self.commits = commits
        self.results = [False] * len(commits)
        self.error: Exception | None = None
        self.ended = anyio.Event()


class StoreThreads:
    """The threads that call a store.

    Commits have one of their own: a hop to it costs half of one through anyio's pool. Those that
    arrive during a disk sync share the next one.
    """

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
        """Write the commits that are added, for ever. Cancel it only when no commit waits."""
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


class _Caller:
    """An async task that waits for a run, and meanwhile does that run's own tasks."""

    def __init__(self) -> None:
        self.requests: deque[Request] = deque()
        self.woken: anyio.Event | None = None

    def wake(self) -> None:
        if self.woken:
            self.woken.set()


class Driver:
    """Runs a `Host` on the event loop. With `worker=False` it runs only the work that it causes."""

    def __init__(
        self, assembly: Assembly, store: Store, clock: Clock, *, worker: bool = True
    ) -> None:
        self.assembly = assembly
        self.store = store
        self.clock = clock
        self.is_worker = worker
        self.host = Host(
            assembly,
            store,
            clock.now,
            timer=clock.monotonic,
            on_error=self.report,
            worker=False,
            store_requests=True,
            around_task=_traced,
        )
        self.host.on_commit.append(self._committed)
        self.grace_seconds = 2.0
        """How long a normal exit lets stored tasks finish before it hands them back."""
        self.activity = 0
        """Grows whenever anything happens, which is how a test can tell that nothing does."""
        self.in_handlers: dict[Request, int] = {}
        """For each handler call under way, the id of its async task."""
        self.calls = StoreThreads(store)
        self.locks = NamedLocks()
        self.logged = anyio.Event()
        """Set, and replaced, when a journal may have grown."""
        self.closers = AsyncExitStack()
        """Unwound once no task runs any more: the place for a handler's HTTP client."""
        self._handlers: dict[type[Task[Any]], Callable[[Any], Awaitable[Any]]] = {}
        self._callers: dict[Run[Any], _Caller] = {}
        self._unstarted: deque[Outcome[None]] = deque()
        """For each handler call that has yet to begin, what tells it that it is now the first."""
        self._host_group: TaskGroup | None = None
        self._work_group: TaskGroup | None = None
        self._stop = anyio.Event()
        self._wake = anyio.Event()
        self._wakes_at = -math.inf

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Open the store and take events. Stored work waits for `start_worker`."""
        async with task_group() as group:
            try:
                await group.start(self._serve)
                yield
                with anyio.move_on_after(self.grace_seconds):
                    await self.wait(self.host.finish_stored())
            finally:
                self._stop.set()

    async def start_worker(self) -> None:
        if self.is_worker:
            await self.wait(self.host.start_worker())
            if self.store.notifies and self.store.poll_seconds:
                self.spawn(self._listen)

    async def run(self, flow: Flow[T], handlers: Handlers | None = None) -> T:
        """Run a flow. `handlers` do its own tasks in this async task; their errors pass through."""
        await anyio.lowlevel.checkpoint()
        return await self.wait(self.host.start(flow, handlers or ()), handlers)

    async def wait(self, run: Run[T], handlers: Handlers | None = None) -> T:
        """Wait for one of the host's runs. To cancel the wait cancels the run."""
        caller = self._callers[run] = _Caller()
        run.then(caller.wake)
        try:
            self._poll()
            while not run.done:
                if handlers and caller.requests:
                    request = caller.requests.popleft()
                    await self._answer(request, handlers[type(request.task)], request.task)
                elif self._host_group is None:
                    raise StateError("Instar is closed")
                else:
                    caller.woken = anyio.Event()
                    await caller.woken.wait()
            return run.result()
        finally:
            del self._callers[run]
            if not run.done:
                run.cancel()
                self._poll()

    def handle(
        self,
        task: type[K],
        handler: Callable[[K], Awaitable[Any]],
        addresses: Collection[str] | None = None,
    ) -> None:
        """Do the I/O for a class of tasks. An exception fails the task; see `TaskFailed`.

        Of stored tasks that have an address, only those at `addresses` are taken. Raises
        `UsageError` if another class of stored tasks has the same name.
        """
        self.host.accept(task, addresses)
        self._handlers[task] = handler
        self._wake.set()

    def spawn(self, service: Callable[[*Args], Awaitable[object]], *args: *Args) -> bool:
        """Run something until it ends or the driver does. False if the driver has ended."""
        if self._work_group is None:
            return False
        self.activity += 1
        self._work_group.start_soon(self._guard, service, args)
        return True

    def report(self, what: str, error: Exception) -> None:
        """Log a failure. Another library's message may quote a user or a secret: it stays out."""
        if isinstance(error, InstarError):
            logger.warning("%s failed: %s", what, error)
        else:
            place = "".join(traceback.format_tb(error.__traceback__, limit=-3))
            logger.error("%s raised %s\n%s", what, type(error).__name__, place.rstrip())

    async def lock(self, name: str, seconds: float = LEASE_SECONDS) -> bool:
        """Take or extend a lease that one process holds at a time. With 0 seconds, end it."""
        now, owner = self.clock.now(), self.assembly.process_id
        return await self.calls.call(self.store.lock, name, owner, now, now + seconds)

    async def run_as_owner(self, name: str, service: Callable[[], Awaitable[None]]) -> None:
        """Run a service in one process at a time. It is cancelled and retried if the lock goes."""
        if self.store.poll_seconds is None:
            return await service()
        clock, held_until, has_finished = self.clock, 0.0, False

        async def hold() -> bool:
            nonlocal held_until
            now = clock.now()
            with suppress(StoreError):
                held_until = now + LEASE_SECONDS if await self.lock(name) else 0
            # Stop before the lease can lapse, or two owners would overlap.
            return clock.now() + _RENEW_SECONDS < held_until

        async def keep_holding(scope: anyio.CancelScope) -> None:
            await clock.sleep(_RENEW_SECONDS)
            while await hold():
                await clock.sleep(_RENEW_SECONDS)
            scope.cancel()

        try:
            while not has_finished:
                while not await hold():
                    await clock.sleep(_RENEW_SECONDS)
                async with task_group() as group:
                    group.start_soon(keep_holding, group.cancel_scope)
                    await service()
                    has_finished = True
                    group.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True), suppress(StoreError):
                if held_until:
                    await self.lock(name, 0)
        return None

    def _poll(self) -> None:
        """Let the host go on for a while, and start the I/O that it wants."""
        if self._host_group is None:
            return
        for _ in range(_STEPS_WITHOUT_A_PAUSE):
            if (requests := self.host.step()) is None:
                break
            self.activity += 1
            for request in requests:
                self._start(request, self._host_group)
        # A timer that is now too early does no harm, and costs less than to move it each time.
        wait = self.host.wait_left
        if wait is not None and self.clock.monotonic() + wait < self._wakes_at - 1e-6:
            self._wake.set()

    def _start(self, request: Request, group: TaskGroup) -> None:
        task = request.task
        if type(task) is Save:
            self.calls.add(task.commit, request)
        elif type(task) is StoreCall:
            group.start_soon(self._answer, request, self._call_store, task)
        elif request.caller:
            if caller := self._callers.get(request.caller):
                caller.requests.append(request)
                caller.wake()
        elif type(task) in self._handlers and self._work_group:
            self._unstarted.append(go := Outcome[None]())
            request.context.run(self._work_group.start_soon, self._call_handler, request, go)
        else:
            request.fail("no_handler")

    async def _call_store(self, task: StoreCall) -> Any:
        return await self.calls.call(task.method, *task.args)

    async def _call_handler(self, request: Request, go: Outcome[None]) -> None:
        self.in_handlers[request] = anyio.get_current_task().id
        try:
            await self._begin_in_order(go)
            with anyio.CancelScope() as scope:
                # To cancel is dear, and needless when the handler itself has answered.
                request.answer.then(lambda: scope.cancel() if request.is_cancelled else None)
                if not request.is_cancelled:
                    await self._answer(request, self._handlers[type(request.task)], request.task)
        finally:
            del self.in_handlers[request]
            self.activity += 1
            if not request.answer.done:  # The driver is ending.
                request.fail()
                self._poll()

    async def _begin_in_order(self, go: Outcome[None]) -> None:
        """Wait for earlier calls to begin: trio starts tasks in any order, but notices have one."""
        try:
            if go is not self._unstarted[0]:
                await go.get()
        finally:
            self._unstarted.remove(go)
            if self._unstarted:
                self._unstarted[0].set(None)

    async def _answer(
        self, request: Request, handler: Callable[[K], Awaitable[Any]], task: K
    ) -> None:
        try:
            value = await handler(task)
        except Exception as error:
            request.finish(error=error)
        else:
            request.finish(value)
        self._poll()

    async def _keep_time(self) -> None:
        while True:
            self._wakes_at = -math.inf
            self._poll()
            self._wake, wait = anyio.Event(), self.host.wait_left
            if wait == 0:
                await anyio.lowlevel.checkpoint()
            else:
                self._wakes_at = math.inf if wait is None else self.clock.monotonic() + wait
                await self.clock.wait(self._wake, wait)

    async def _listen(self) -> None:
        while True:
            try:
                if await self.calls.call(self.store.wait_for_others, _LISTEN_SECONDS):
                    self.host.expect(0)
                    self._wake_followers()
                    self._poll()
            except StoreError:
                await self.clock.sleep(_RENEW_SECONDS)  # Polling goes on, and reports the outage.

    def _committed(self, commit: Commit) -> None:
        if commit.logs:
            self._wake_followers()

    def _wake_followers(self) -> None:
        self.logged.set()
        self.logged = anyio.Event()

    async def _guard(
        self, service: Callable[..., Awaitable[object]], args: tuple[Any, ...]
    ) -> None:
        try:
            await service(*args)
        except Exception as error:
            self.report("background work", error)

    async def _serve(self, task_status: TaskStatus[None]) -> None:
        with anyio.CancelScope(shield=True):
            await self.calls.call(self.store.open)
            try:
                async with task_group() as self._host_group:
                    self._host_group.start_soon(self._keep_time)
                    self._host_group.start_soon(self.calls.keep_committing, self._poll)
                    async with self.closers, task_group() as self._work_group:
                        task_status.started()
                        await self._stop.wait()
                        self.host.stop()
                        self._work_group.cancel_scope.cancel()
                        self._work_group = None
                    await self._guard(self.wait, (self.host.close(),))
                    self._host_group.cancel_scope.cancel()
                    self._host_group = None
            finally:
                for caller in self._callers.values():
                    caller.wake()
                await self.calls.call(self.store.close)


def _traced(task: Task[Any]) -> AbstractContextManager[None]:
    return _observed(task) if is_observed() else nullcontext()


@contextmanager
def _observed(task: Task[Any]) -> Iterator[None]:
    # A stored task outlives the call that caused it, so it starts a trace of its own.
    with observed("task", task.topic_id(), is_root=task.durable) as noted:
        noted["kind"] = type(task).__name__
        try:
            yield
        except TaskFailed as failure:
            noted["failure"] = failure.reason
            raise
