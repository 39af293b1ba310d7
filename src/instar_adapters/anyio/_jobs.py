"""Running tasks, and reporting their ends to their machines."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import anyio

from instar_adapters._observability import observed
from instar_adapters.anyio._concurrency import Outcome
from instar_adapters.anyio._flows import FlowRunner
from instar_adapters.anyio._live import LiveMachine
from instar_proto.errors import StateError, StoreError, TaskFailed
from instar_proto.flow import Holding
from instar_proto.machine import Event, Task
from instar_proto.runtime import LEASE_SECONDS, Job, StoredTask
from instar_proto.runtime._steps import RENEW_SECONDS

if TYPE_CHECKING:
    from instar_adapters.anyio._driver import Driver

Handler = Callable[[Any], Awaitable[Any]]


class _Running:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.scope = anyio.CancelScope()
        self.has_result = False


class Jobs:
    def __init__(self, driver: "Driver") -> None:
        self._driver = driver
        self._running: dict[tuple[str, str], _Running] = {}
        self._unstarted: deque[tuple[tuple[str, str], _Running]] = deque()
        self._held: dict[object, Holding] = {}
        self._started = Outcome[None]()
        self._ended = Outcome[None]()
        self._has_spare_task = False
        """An async task is about to end, and can take a job for less than a new one costs."""
        self.handlers: dict[type[Task[Any]], Handler] = {}
        self.in_handlers: dict[object, int] = {}
        """For each handler call under way, the id of its async task."""

    def __len__(self) -> int:
        return len(self._running)

    def is_running(self, row: StoredTask) -> bool:
        return (row.key, row.id) in self._running

    def start(self, job: Job) -> None:
        name = (job.key, job.task.id or f"anonymous {id(job)}")
        earlier = self._running.get(name)
        if earlier and not earlier.has_result:
            return
        if self._has_spare_task or self._driver.spawn(self._run_next):
            self._has_spare_task = False
            running = self._running[name] = _Running(job)
            self._unstarted.append((name, running))
            if job.row:
                self._started.set(None)

    def cancel(self, key: str, task_id: str) -> None:
        if running := self._running.pop((key, task_id), None):
            if not running.has_result:
                running.scope.cancel()
            self._ended.set(None)

    async def _run_next(self) -> None:
        # trio starts tasks in any order. Each takes the oldest job, so jobs start in theirs.
        while await self._run(*self._unstarted.popleft()):
            pass

    async def _run(self, name: tuple[str, str], running: _Running) -> bool:
        """True if its end started a job that is left to this async task."""
        driver, job = self._driver, running.job
        try:
            with running.scope:
                try:
                    end = driver.stepper.succeeded(job, await self.perform(job.task))
                except TaskFailed as failure:
                    end = driver.stepper.failed(job, failure.reason, driver.clock.now())
            running.has_result = True
            if running.scope.cancel_called:
                return False
            if end.event is not None and not job.row and (live := driver.live(job.key)):
                return self._tell(live, end.event)
            await driver.conclude(job.key, end)
            return False
        finally:
            if self._running.get(name) is running:
                del self._running[name]
            driver.activity += 1
            self._ended.set(None)

    def _tell(self, live: LiveMachine, event: Event[Any]) -> bool:
        self._has_spare_task = True
        try:
            live.send(event)
        except Exception as error:
            self._driver.report(f"ending a task of {live.hosted.key}", error)
        is_taken, self._has_spare_task = not self._has_spare_task, False
        return is_taken

    async def perform(self, task: Task[Any]) -> Any:
        # A stored task outlives the call that caused it, so it starts a trace of its own.
        with observed("task", task.topic_id(), is_root=task.durable) as noted:
            noted["kind"] = type(task).__name__
            try:
                return await self._perform(task)
            except TaskFailed as failure:
                noted["failure"] = failure.reason
                raise

    async def _perform(self, task: Task[Any]) -> Any:
        driver = self._driver
        try:
            limit = task.time_limit()
            with nullcontext() if limit is None else driver.clock.move_on_after(limit):
                if as_flow := driver.assembly.flows.get(type(task)):
                    return await FlowRunner(driver, {}).run(as_flow(task))
                return await self._call_handler(task)
        except TaskFailed:
            raise
        except Exception as error:
            driver.report(f"the task {type(task).__name__}", error)
            raise TaskFailed("error") from None
        raise TaskFailed("timeout")

    async def _call_handler(self, task: Task[Any]) -> Any:
        handler = self.handlers.get(type(task))
        if handler is None:
            raise TaskFailed("no_handler")
        call = object()
        self.in_handlers[call] = anyio.get_current_task().id
        try:
            return await handler(task)
        finally:
            del self.in_handlers[call]
            self._driver.activity += 1

    @contextmanager
    def holding(self, lease: Holding) -> Iterator[None]:
        """Keep a machine's lease alive along with the tasks'."""
        name = object()
        self._held[name] = lease
        self._started.set(None)
        try:
            yield
        except BaseException:
            with suppress(StateError, StoreError):  # It then lapses.
                self._driver.stored.send(lease.key, lease.release)
            raise
        finally:
            del self._held[name]

    def _leased(self) -> list[tuple[str, str]]:
        return [name for name, running in self._running.items() if running.job.row]

    async def keep_leases(self) -> None:
        driver = self._driver
        while True:
            await self._started.get()
            await driver.clock.sleep(RENEW_SECONDS)
            for lease in self._held.values():
                with suppress(StoreError):
                    driver.stored.send(lease.key, lease.renew)
            if names := self._leased():
                until = driver.clock.now() + LEASE_SECONDS
                try:
                    await driver.calls.call(driver.store.renew, driver.stepper.owner, names, until)
                except StoreError as error:
                    driver.report("renewing leases", error)
            elif not self._held:
                self._started = Outcome[None]()

    async def finish_stored(self) -> None:
        while self._leased():
            self._ended = Outcome[None]()
            await self._ended.get()
