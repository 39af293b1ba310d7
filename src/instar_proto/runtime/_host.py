"""A host with no I/O, clock or event loop of its own."""

import math
import warnings
from collections.abc import Callable, Collection
from typing import Any, TypeVar, cast

from instar_proto.errors import InstarError, StateError, TaskFailed
from instar_proto.flow import Flow, key_of
from instar_proto.machine import Event, Machine, Task, Tick
from instar_proto.runtime._assembly import Assembly
from instar_proto.runtime._copies import POST_SECONDS
from instar_proto.runtime._interpreter import Interpreter
from instar_proto.runtime._machines import Machines
from instar_proto.runtime._scheduler import Process, Run, Scheduler
from instar_proto.runtime._steps import LEASE_SECONDS, RENEW_SECONDS, Job, Plan, Stepper, TaskEnd
from instar_proto.runtime._store import Store
from instar_proto.times import HOUR

T = TypeVar("T")
M = TypeVar("M", bound=Machine)


class Request:
    """I/O that a `Host` wants done: its `task`. End it with `finish` or `fail`, at any time.

    Once it `is_cancelled`, its time is up or its caller has gone. An answer is then ignored.
    """

    def __init__(self, task: Task[Any], answer: Run[Any]) -> None:
        self.task = task
        self._answer = answer
        self._is_answered = False

    @property
    def is_cancelled(self) -> bool:
        return self._answer.done and not self._is_answered

    def finish(self, value: Any = None) -> None:
        """End it well. The host acts on that at its next `poll`.

        Args:
            value: The task's result, such as a `DoorResult` for an `Attempt`.
        """
        self._end(value, None)

    def fail(self, reason: str = "error") -> None:
        """Say that it could not be done.

        Args:
            reason: A short code that holds no user's text.
        """
        self._end(None, TaskFailed(reason))

    def _end(self, value: Any, error: TaskFailed | None) -> None:
        self._is_answered |= not self._answer.done
        self._answer.finish(value, error)


def _warn(what: str, error: Exception) -> None:
    # Another library's message may quote a user.
    cause = error if isinstance(error, InstarError) else type(error).__name__
    warnings.warn(f"{what} failed: {cause}", RuntimeWarning, stacklevel=2)


class Host:
    """Runs flows, timers and stored work on the caller's thread, and hands out the I/O.

        run = host.start(flow)
        while not run.done:
            for request in host.poll():
                request.finish(do(request.task))
            # Wait for an answer or for `host.deadline`, whichever comes first.

    Args:
        assembly: What to run, with the source of ids; see `instar_proto.conversation.assemble`.
        store: An open store. It is called directly, and other processes may share it.
        clock: Gives Unix seconds. It may step back.
        timer: Measures waits and time limits, as `time.monotonic` does. By default the clock.
        on_error: Told what failed in the background, where no caller waits, and why.
            By default that is a `RuntimeWarning`.
    """

    def __init__(
        self,
        assembly: Assembly,
        store: Store,
        clock: Callable[[], float],
        *,
        timer: Callable[[], float] | None = None,
        on_error: Callable[[str, Exception], object] = _warn,
    ) -> None:
        self.assembly = assembly
        self.store = store
        self._clock = clock
        self._on_error = on_error
        self._stepper = stepper = Stepper(assembly, assembly.process_id)
        self._scheduler = Scheduler(timer or clock)
        self._machines = Machines(stepper, store, clock, self._act)
        self._flows = Interpreter(
            stepper, self._machines, store, self._scheduler, clock, self._perform, self._send
        )
        self.observers = self._machines.observers
        """Each is called after a step, with the `Hosted` machine, the event and its `Plan`.

        A commit of posted events alone comes with a bare `Event`.
        """
        self._jobs: dict[tuple[str, str], tuple[Job, Run[None]]] = {}
        self._requests: list[Request] = []
        self._claim_at = self._prune_at = clock()
        self._is_saving = self._is_renewing = self._is_closed = False
        for arm in assembly.on_start:
            self.start(arm())

    def accept(self, task: type[Task[Any]], addresses: Collection[str] | None = None) -> None:
        """Offer to do the stored tasks of a class, such as `Notice`.

        Args:
            task: The class. Others wait in the store for another process.
            addresses: Of tasks that have an address, take only these. By default every
                `Notice`, and no such task of another class.

        Raises:
            UsageError: Another class of stored tasks has its name.
        """
        self._stepper.can_run(task, addresses)
        self._claim_at = self._clock()

    def expect(self, due: float) -> None:
        """Say that another process has stored work for this time, ahead of the store's polling."""
        self._claim_at = min(self._claim_at, due)

    def start(self, flow: Flow[T]) -> Run[T]:
        """Begin a flow, which goes on in `poll`.

        Args:
            flow: Such as `instar_proto.conversation.reply(...)`.

        Returns:
            Its run. Once that is `done`, `result()` gives the flow's value or raises its error.

        Raises:
            StateError: The host is closed.
        """
        if self._is_closed:
            raise StateError("the host is closed")
        return self._scheduler.spawn(self._flows.run(flow))

    def poll(self) -> list[Request]:
        """Do all that can be done now.

        Returns:
            The I/O that is newly wanted.
        """
        requests: list[Request] = []
        while (more := self.step()) is not None:
            requests += more
        return [request for request in requests if not request.is_cancelled]

    def step(self) -> list[Request] | None:
        """Do one thing, and give the I/O that it wants. None if there is nothing to do now."""
        if self._is_closed:
            return None
        if self._scheduler.wait_left == 0:
            self._scheduler.run_next()
        else:
            due, live_key = self._next_timer()
            if due > self._clock():
                return None
            if live_key is None:
                self._claim()
            else:
                self._send(live_key, Tick())
        requests, self._requests = self._requests, []
        return requests

    @property
    def deadline(self) -> float | None:
        """When, by the clock, to call `poll` again if no request has ended. It may be past."""
        if self._is_closed:
            return None
        wait = self._scheduler.wait_left
        due = math.inf if wait is None else self._clock() + wait
        if wait != 0 and (timer := self._next_timer()[0]) < due:
            return timer
        return None if due == math.inf else due

    def machine(self, machine: type[M], name: str) -> M:
        """A machine as it stands, to look at and not to keep. Raises `StoreError`."""
        return cast("M", self._machines.read(key_of(machine, name), lambda found, _: found))

    def close(self) -> None:
        """Save what is unsaved and hand unfinished work back to the store, which stays open."""
        for key in list(self._machines.unsaved):
            self._send(key, None)
        self._is_closed = True
        self.store.release(self._stepper.owner, self._clock())

    def _next_timer(self) -> tuple[float, str | None]:
        due, live_key = self._claim_at, None
        for key, hosted in self._machines.live.items():
            if (deadline := hosted.machine.deadline) is not None and deadline < due:
                due, live_key = deadline, key
        return due, live_key

    def _claim(self) -> None:
        now, stepper = self._clock(), self._stepper
        self._claim_at = now + RENEW_SECONDS
        try:
            if now >= self._prune_at:
                self._prune_at = now + HOUR
                stepper.prune(self.store, now)
            work = self.store.claim(stepper.claim(now))
        except AssertionError:
            raise
        except Exception as error:
            self._on_error("claiming stored work", error)
            return
        next_due = math.inf if work.next_due is None else work.next_due
        self._claim_at = min(next_due, now + (self.store.poll_seconds or math.inf))
        for key in work.keys:
            self._send(key, Tick())
        for row in sorted(work.tasks, key=lambda row: row.created):
            if (row.key, row.id) not in self._jobs:
                recovered = stepper.recover(row, now)
                if isinstance(recovered, Job):
                    self._start_job(recovered)
                else:
                    self._conclude(row.key, recovered)

    def _act(self, key: str, plan: Plan) -> None:
        if commit := plan.commit:
            dues = (commit.due, *(row.due for row in (*commit.rescheduled, *commit.tasks)))
            self._claim_at = min([self._claim_at, *(due for due in dues if due is not None)])
        for task_id in plan.cancels:
            if running := self._jobs.pop((key, task_id), None):
                running[1].cancel()
        for job in plan.jobs:
            self._start_job(job)
        self._flows.stepped(key, plan)
        if plan.publish:
            self._quietly("publishing", lambda: self._machines.publish(plan.publish))
        if unsaved := self._machines.unsaved.get(key):
            if unsaved.is_urgent:
                self._scheduler.soon(lambda: self._send(key, None))
            if not self._is_saving:
                self._is_saving = True
                self._scheduler.spawn(self._save_posted())

    def _save_posted(self) -> Process[None]:
        pause = POST_SECONDS
        while self._machines.unsaved:
            yield self._scheduler.alarm(pause)
            for key in list(self._machines.unsaved):
                self._send(key, None)
            pause = RENEW_SECONDS if self._machines.unsaved else POST_SECONDS
        self._is_saving = False

    def _keep_leases(self) -> Process[None]:
        while True:
            yield self._scheduler.alarm(RENEW_SECONDS)
            leased = [name for name, (job, _) in self._jobs.items() if job.row]
            if not leased:
                break
            renewal = (self._stepper.owner, leased, self._clock() + LEASE_SECONDS)
            self._quietly("renewing leases", self.store.renew, *renewal)
        self._is_renewing = False

    def _start_job(self, job: Job) -> None:
        name = (job.key, job.task.id or self.assembly.new_id())
        if name not in self._jobs:
            self._jobs[name] = job, self._scheduler.spawn(self._run_job(name, job))
        if job.row and not self._is_renewing:
            self._is_renewing = True
            self._scheduler.spawn(self._keep_leases())

    def _run_job(self, name: tuple[str, str], job: Job) -> Process[None]:
        try:
            end = self._stepper.succeeded(job, (yield from self._perform(job.task)))
        except TaskFailed as failure:
            end = self._stepper.failed(job, failure.reason, self._clock())
        if self._jobs.pop(name, None):
            self._conclude(job.key, end)

    def _perform(self, task: Task[Any]) -> Process[Any]:
        if as_flow := self.assembly.flows.get(type(task)):
            run = self._scheduler.spawn(self._flows.run(as_flow(task)))
        else:
            run = Run[Any]()
            self._requests.append(Request(task, run))
        try:
            if not (yield from self._scheduler.wait(run, task.time_limit())):
                raise TaskFailed("timeout")
        finally:
            run.cancel()
            run.finish()
        if run.error and not isinstance(run.error, TaskFailed):
            self._on_error(f"the task {type(task).__name__}", run.error)
            raise TaskFailed("error")
        return run.result()

    def _conclude(self, key: str, end: TaskEnd) -> None:
        """If this fails, a stored task's lease lapses and it runs again."""
        if end.event is not None:
            self._quietly(
                f"ending a task of {key}", self._machines.send, key, end.event, end.commit
            )
        elif end.commit is not None:
            self._quietly(f"ending a task of {key}", self._machines.apply, Plan(end.commit))

    def _send(self, key: str, event: Event[Any] | None) -> None:
        self._quietly(f"a step of {key}", self._machines.send, key, event)

    def _quietly(self, what: str, work: Callable[..., object], *args: object) -> None:
        try:
            work(*args)
        except AssertionError:
            raise
        except Exception as error:
            self._on_error(what, error)
