"""A synchronous host. It takes the driver's place, and shares its `Stepper` and its flows."""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

from msgspec import Struct

from instar_proto import flow as steps
from instar_proto.errors import InstarError, StateError, TaskFailed
from instar_proto.flow import Flow, Step
from instar_proto.machine import Abandoned, Event, IdSource, Machine, Tallied, Task, Tick
from instar_proto.runtime import (
    LEASE_SECONDS,
    Assembly,
    Commit,
    Hosted,
    Job,
    MemoryStore,
    Plan,
    Sequel,
    Stepper,
    Store,
    decode_rows,
)
from instar_proto.sim._scheduler import Process, Run, Scheduler

T = TypeVar("T")
M = TypeVar("M", bound=Machine)
K = TypeVar("K", bound=Task[Any])

START = 1_767_268_800.0
"""Noon UTC on 1 January 2026."""


class Outcome(Struct, frozen=True):
    """How a scripted task ends, `after` so many seconds. With None it hangs."""

    value: Any = None
    after: float | None = 0
    failure: str | None = None


class Host:
    """One simulated process on a store that survives its crashes."""

    def __init__(
        self,
        assemble: Callable[[IdSource], Assembly],
        *,
        seed: int = 0,
        now: float = START,
        store: Store | None = None,
    ) -> None:
        self.store = store or MemoryStore()
        self.observers: list[Callable[[Hosted, Event[Any], Plan], None]] = []
        """Called after each committed step of a machine."""
        self._assemble = assemble
        self._ids = random.Random(seed)
        self._handlers: dict[type[Task[Any]], Callable[[Any], Outcome]] = {}
        self._boot(now)

    def _boot(self, now: float) -> None:
        self._time = Scheduler(now)
        self.assembly = self._assemble(lambda: f"{self._ids.getrandbits(128):032x}")
        self._stepper = Stepper(self.assembly, self.assembly.new_id())
        for task in self._handlers:
            self._stepper.can_run(task)
        self._hosted: dict[str, Hosted] = {}
        self._live: list[Hosted] = []
        self._jobs: dict[tuple[str, str], Run[None]] = {}
        self._requests: dict[tuple[str, str], Run[Any]] = {}
        self._stepped: dict[str, Run[None]] = {}
        self._turns: dict[str, Run[None]] = {}
        self._next_due = now
        for arm in self.assembly.on_start:
            self.start(arm())

    @property
    def now(self) -> float:
        return self._time.now

    def handle(self, task: type[K], handler: Callable[[K], Outcome]) -> None:
        """Script the I/O of a class of tasks."""
        self._handlers[task] = handler
        self._stepper.can_run(task)
        self._next_due = self.now

    def start(self, flow: Flow[T]) -> Run[T]:
        return self._time.spawn(self._interpret(flow))

    def run(self, flow: Flow[T], *, within: float = 3600) -> T:
        """Let time pass until a flow has ended, and give its result."""
        run, end = self.start(flow), self.now + within
        while not run.done:
            if not self.step(end):
                raise StateError(f"the flow did not end within {within:g} virtual seconds")
        return run.result()

    def advance(self, seconds: float = 0) -> None:
        """Do all that is due in so many seconds, the last instant included."""
        end = self.now + seconds
        while self.step(end):
            pass
        self._time.now = end

    def crash(self, down: float = 0) -> None:
        """Lose all but the store, and start again later. Leases are left to lapse."""
        self._hosted, self._requests = {}, {}
        self._boot(self.now + down)

    def step_clock(self, seconds: float) -> None:
        """Make the wall clock jump. Deadlines follow it; waits and time limits do not."""
        self._time.shift(seconds)

    def repeat(self, key: str, event: Event[Any], after: float) -> None:
        """Have a machine hear an event again, unless the process crashes first."""
        self._time.after(after, lambda: self._conclude(key, Sequel(event, None)))

    def machine(self, machine: type[M], name: str) -> M:
        """A machine as it stands, to look at."""
        return cast("M", self._machine(steps.key_of(machine, name)).machine)

    def step(self, until: float) -> bool:
        """Do the next thing, unless it is later than `until`."""
        soonest, timer = self._next_due, None
        for hosted in self._live:
            if (deadline := hosted.machine.deadline) is not None and deadline < soonest:
                soonest, timer = deadline, hosted
        next_run = self._time.next_time
        if next_run is not None and next_run <= min(until, max(soonest, self.now)):
            self._time.run_next()
            return True
        if soonest > until:
            return False
        self._time.now = max(self.now, soonest)
        if timer:
            self._send(timer.key, Tick())
        else:
            self._claim()
        return True

    def _claim(self) -> None:
        self.store.renew(self._stepper.owner, self._jobs, self.now + LEASE_SECONDS)
        work = self.store.claim(self._stepper.claim(self.now))
        self._next_due = math.inf if work.next_due is None else work.next_due
        for key in work.keys:
            self._conclude(key, Sequel(Tick(), None))
        for row in sorted(work.tasks, key=lambda row: row.created):
            recovered = self._stepper.recover(row, self.now)
            if isinstance(recovered, Job):
                self._start_job(recovered)
            else:
                self._conclude(row.key, recovered)

    def _machine(self, key: str) -> Hosted:
        if key not in self._hosted:
            is_stored = self._stepper.is_stored(key)
            self._hosted[key] = self._stepper.restore(key, self.store.load(key))
            if not is_stored:
                self._live.append(self._hosted[key])
        return self._hosted[key]

    def _send(self, key: str, event: Event[Any], base: Commit | None = None) -> Any:
        hosted = self._machine(key)
        try:
            plan = self._stepper.step(hosted, event, self.now, base)
            self._apply(key, plan)
        except Exception:
            if hosted.machine.stored:
                del self._hosted[key]
            raise
        for observer in self.observers:
            observer(hosted, event, plan)
        if stepped := self._stepped.pop(key, None):
            stepped.finish()
        return plan.reply

    def _apply(self, key: str, plan: Plan) -> None:
        if commit := plan.commit:
            [applied] = self.store.commit([commit])
            assert applied, "one process cannot conflict with itself"
            for due in (commit.due, *(row.due for row in (*commit.rescheduled, *commit.tasks))):
                if due is not None and due < self._next_due:
                    self._next_due = due
        for task_id in plan.cancels:
            if run := self._jobs.pop((key, task_id), None):
                run.cancel()
        for job in plan.jobs:
            self._start_job(job)
        for resolve in plan.resolves:
            if request := self._requests.pop((key, resolve.id), None):
                request.finish(resolve.value)
        if plan.publish:
            with suppress(InstarError):
                self._apply("", self._stepper.publish(plan.publish, self.now))

    def _start_job(self, job: Job) -> None:
        name = (job.key, job.task.id or self.assembly.new_id())
        if name not in self._jobs:
            self._jobs[name] = self._time.spawn(self._run_job(name, job))

    def _run_job(self, name: tuple[str, str], job: Job) -> Process[None]:
        try:
            sequel = self._stepper.succeeded(job, (yield from self._perform(job.task)))
        except TaskFailed as failure:
            sequel = self._stepper.failed(job, failure.reason, self.now)
        if self._jobs.pop(name, None):
            self._conclude(job.key, sequel)

    def _conclude(self, key: str, sequel: Sequel) -> None:
        try:
            if sequel.event is not None:
                self._send(key, sequel.event, sequel.commit)
            elif sequel.commit is not None:
                self._apply(key, Plan(sequel.commit))
        except InstarError:
            pass  # As in the driver, the lease lapses into a retry.
        except AssertionError:
            raise
        except Exception as error:
            raise AssertionError(f"no-crash: {key} raised {error!r}") from error

    def _perform(self, task: Task[Any]) -> Process[Any]:
        as_flow = self.assembly.flows.get(type(task))
        run = self._time.spawn(self._interpret(as_flow(task)) if as_flow else self._scripted(task))
        try:
            if not (yield from self._time.wait(run, task.time_limit())):
                raise TaskFailed("timeout")
        finally:
            run.cancel()
        if run.error and not isinstance(run.error, InstarError):
            raise AssertionError(
                f"no-crash: {type(task).__name__} raised {run.error!r}"
            ) from run.error
        if run.error and not isinstance(run.error, TaskFailed):
            raise TaskFailed("error")
        return run.result()

    def _scripted(self, task: Task[Any]) -> Process[Any]:
        handler = self._handlers.get(type(task))
        outcome = handler(task) if handler else Outcome(failure="no_handler")
        if outcome.after != 0:
            yield from self._time.sleep(outcome.after)
        if outcome.failure:
            raise TaskFailed(outcome.failure)
        return outcome.value

    def _interpret(self, flow: Flow[T]) -> Process[T]:
        try:
            step = next(flow)
            while True:
                try:
                    result = yield from self._carry_out(step)
                except AssertionError:
                    raise
                except Exception as error:
                    step = flow.throw(error)
                else:
                    step = flow.send(result)
        except StopIteration as stop:
            return cast("T", stop.value)
        finally:
            flow.close()

    def _carry_out(self, step: Step) -> Process[Any]:
        match step:
            case steps.Read(key, view):
                return view(self._machine(key).machine, self.now)
            case steps.Send(key, event, None):
                reply = self._send(key, event)
                yield from self._time.sleep(0)  # A crash can come between any two commits.
                return reply
            case steps.Send(key, event, str(await_id)):
                return (yield from self._request(key, event, await_id))
            case steps.Perform(task):
                return (yield from self._perform(task))
            case steps.Now():
                return self.now
            case steps.NewId():
                return self.assembly.new_id()
            case steps.Tally(key, counts):
                if counts:
                    self._conclude(key, Sequel(Tallied(counts), None))
                return {}
            case steps.WaitUntil():
                return (yield from self._wait_until(step))
            case steps.Publish(effects):
                self._apply("", self._stepper.publish(effects, self.now))
                return (yield from self._time.sleep(0))
            case steps.Gather(flows):
                return (yield from self._gather(flows))
            case steps.InTurn(name, flow):
                return (yield from self._in_turn(name, flow))
            case steps.ListNames(kind):
                return [key.partition("/")[2] for key in self.store.keys(kind)]
            case steps.ReadJournal(journal):
                return decode_rows(journal, self.store.log(self._stepper.log_query(step, self.now)))
        raise TypeError(f"a flow yielded {type(step).__name__}, which is no step")

    def _request(self, key: str, event: Event[Any], await_id: str) -> Process[Any]:
        request = self._requests[key, await_id] = Run[Any]()
        try:
            self._send(key, event)
            yield request
            return request.result()
        finally:
            if self._requests.get((key, await_id)) is request:
                del self._requests[key, await_id]
                self._send(key, Abandoned(await_id))

    def _wait_until(self, step: steps.WaitUntil) -> Process[bool]:
        end = None if step.seconds is None else self.now + step.seconds
        while not step.test(self._machine(step.key).machine, self.now):
            stepped = self._stepped.setdefault(step.key, Run())
            if not (yield from self._time.wait(stepped, None if end is None else end - self.now)):
                return False
        return True

    def _gather(self, flows: Sequence[Flow[T]]) -> Process[list[T]]:
        runs = [self.start(flow) for flow in flows]
        try:
            yield from runs
        finally:
            for run in runs:
                run.cancel()
        return [run.result() for run in runs]

    def _in_turn(self, name: str, flow: Flow[T]) -> Process[T]:
        turns, mine = self._turns, Run[None]()
        before, turns[name] = turns.get(name), mine
        try:
            if before:
                yield before
            return (yield from self._interpret(flow))
        finally:
            (before.then if before else _at_once)(mine.finish)
            if turns.get(name) is mine and mine.done:
                del turns[name]


def _at_once(action: Callable[[], None]) -> None:
    action()
