"""The driver's life, and the joints between its parts.

It has two task groups. Commits run in one that outlasts them all. Tasks, timers and services
run in one that shutdown cancels; whatever they leave stored is released for the next worker.
"""

import logging
import traceback
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar, TypeVarTuple

import anyio
from anyio.abc import TaskGroup, TaskStatus

from instar_adapters.anyio._clock import Clock
from instar_adapters.anyio._commits import StoreCalls
from instar_adapters.anyio._concurrency import Outcome, Turns, task_group
from instar_adapters.anyio._flows import FlowRunner, OwnHandlers
from instar_adapters.anyio._jobs import Jobs
from instar_adapters.anyio._live import LiveMachine
from instar_adapters.anyio._stored import StoredMachines
from instar_adapters.anyio._worker import Worker, run_as_owner
from instar_proto.errors import InstarError
from instar_proto.flow import Flow
from instar_proto.machine import Event, Task
from instar_proto.runtime import Assembly, Commit, Plan, Stepper, Store, TaskEnd
from instar_proto.runtime._copies import POST_SECONDS
from instar_proto.runtime._steps import RENEW_SECONDS

T = TypeVar("T")
K = TypeVar("K", bound=Task[Any])
Args = TypeVarTuple("Args")

logger = logging.getLogger("instar.driver")

_TALLY_SECONDS = 5.0


class Driver:
    """Hosts an assembly on a store. With `worker=False` it runs only the work that it causes."""

    stored: StoredMachines

    def __init__(
        self, assembly: Assembly, store: Store, clock: Clock, *, worker: bool = True
    ) -> None:
        self.assembly = assembly
        self.store = store
        self.clock = clock
        self.is_worker = worker
        self.grace_seconds = 2.0
        """How long a normal exit lets stored tasks finish before it hands them back."""
        self.activity = 0
        """Grows whenever anything happens, which is how a test can tell that nothing does."""
        self.stepper = Stepper(assembly, assembly.process_id)
        self.calls = StoreCalls(store)
        self.jobs = Jobs(self)
        self.turns = Turns()
        self.logged = anyio.Event()
        """Set, and replaced, when a journal may have grown."""
        self.closers = AsyncExitStack()
        """Unwound once no task runs any more: the place for a handler's HTTP client."""
        self._worker = Worker(self)
        self._live: dict[str, LiveMachine] = {}
        self._is_saving = self._is_tallying = False
        self._work_group: TaskGroup | None = None
        self._stop = anyio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Open the store and take events. Stored work waits for `start_worker`."""
        async with task_group() as group:
            try:
                await group.start(self._serve)
                yield
                with anyio.move_on_after(self.grace_seconds):
                    await self.jobs.finish_stored()
            finally:
                self._stop.set()

    async def start_worker(self) -> None:
        if self.is_worker:
            for arm in self.assembly.on_start:
                await self.run(arm())
            self.spawn(self._worker.run)
            if self.store.notifies and self.store.poll_seconds:
                self.spawn(self._worker.listen)

    async def run(self, flow: Flow[T], handlers: OwnHandlers | None = None) -> T:
        """Run a flow. `handlers` serve this run's own tasks, and their errors pass through."""
        await anyio.lowlevel.checkpoint()
        return await FlowRunner(self, handlers or {}).run(flow)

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
        self.stepper.can_run(task, addresses)
        self.jobs.handlers[task] = handler
        self._worker.expect(0)

    def spawn(self, service: Callable[[*Args], Awaitable[object]], *args: *Args) -> bool:
        """Run something until it ends or the driver does. False if the driver has ended."""
        if self._work_group is None:
            return False
        self.activity += 1
        self._work_group.start_soon(self._guard, service, args)
        return True

    async def run_as_owner(self, name: str, service: Callable[[], Awaitable[None]]) -> None:
        """Run a service in one process at a time. It is cancelled and retried if the lock goes."""
        await run_as_owner(self, name, service)

    def report(self, what: str, error: Exception) -> None:
        """Log a failure. Another library's message may quote a user or a secret: it stays out."""
        if isinstance(error, InstarError):
            logger.warning("%s failed: %s", what, error)
        else:
            place = "".join(traceback.format_tb(error.__traceback__, limit=-3))
            logger.error("%s raised %s\n%s", what, type(error).__name__, place.rstrip())

    async def send(self, key: str, event: Event[Any], base: Commit | None = None) -> Any:
        live = self.live(key)
        return live.send(event) if live else await self.stored.send(key, event, base).get()

    def live(self, key: str) -> LiveMachine | None:
        """The machine under a key, unless it is a stored one."""
        live = self._live.get(key)
        if live is None and not self.stepper.is_stored(key):
            live = self._live[key] = LiveMachine(key, self.stepper, self.clock, self._dispatch)
            self.spawn(live.keep_time)
        return live

    async def conclude(self, key: str, sequel: TaskEnd) -> None:
        """Report a task's end. If that fails, a stored task's lease lapses and it runs again."""
        try:
            if sequel.event is not None:
                await self.send(key, sequel.event, sequel.commit)
            elif sequel.commit is not None:
                await self.stored.apply(Plan(sequel.commit)).get()
        except Exception as error:
            self.report(f"ending a task of {key or 'the host'}", error)

    def tally(self, key: str, counts: dict[str, int]) -> dict[str, int]:
        if counts:
            self.stored.tallies.setdefault(key, Counter()).update(counts)
            self._is_tallying = self._is_tallying or self.spawn(self._keep_tallying)
        return dict(self.stored.tallies.get(key, ()))

    def save_later(self) -> None:
        """See that what has been posted is committed in time."""
        self._is_saving = self._is_saving or self.spawn(self._keep_saving)

    async def save_now(self) -> bool:
        """Commit what has been posted. What fails stays posted, and the result is then False."""
        return await self._await_saves(
            [self.stored.send(key, None) for key in [*self.stored.unsaved]]
        )

    async def _keep_saving(self) -> None:
        try:
            while self.stored.unsaved:
                due = self.stored.save_at
                await self.clock.sleep(min(POST_SECONDS, due - self.clock.now()))
                if self.stored.save_at == due and not await self._await_saves(
                    self.stored.save_posted()
                ):
                    await self.clock.sleep(RENEW_SECONDS)
        finally:
            self._is_saving = False

    async def _keep_tallying(self) -> None:
        await self.clock.sleep(_TALLY_SECONDS)
        self._is_tallying = False
        await self._save_tallies()

    async def _save_tallies(self) -> None:
        await self._await_saves([self.stored.send(key, None) for key in [*self.stored.tallies]])

    async def _await_saves(self, saves: list[Outcome[Any]]) -> bool:
        failure = None
        for save in saves:
            try:
                await save.get()
            except Exception as error:
                failure = error
        if failure:
            self.report("saving counts", failure)
        return failure is None

    def _dispatch(self, key: str, plan: Plan) -> None:
        self.activity += 1
        for task_id in plan.cancels:
            self.jobs.cancel(key, task_id)
        for job in plan.jobs:
            self.jobs.start(job)
        if plan.publish and self.stored.queues.is_open:
            published = self.stepper.publish(plan.publish, self.clock.now())
            self.spawn(self.stored.apply(published, in_order=True).get)
        if commit := plan.commit:
            self._worker.expect(commit.due)
            for row in (*commit.rescheduled, *commit.tasks):
                self._worker.expect(row.due)
            if commit.logs:
                self.wake_followers()

    def wake_followers(self) -> None:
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
                async with task_group() as commits:
                    self.stored = StoredMachines(
                        self.stepper, self.calls, self.clock, commits, self._dispatch
                    )
                    commits.start_soon(self.calls.keep_committing)
                    async with self.closers, task_group() as work:
                        self._work_group = work
                        self.spawn(self.jobs.keep_leases)
                        task_status.started()
                        await self._stop.wait()
                        self._work_group = None
                        work.cancel_scope.cancel()
                    await self._save_tallies()
                    await self.save_now()
                    await self.stored.queues.close()
                    commits.cancel_scope.cancel()
                release = (self.store.release, self.stepper.owner, self.clock.now())
                await self._guard(self.calls.call, release)
            finally:
                await self.calls.call(self.store.close)
