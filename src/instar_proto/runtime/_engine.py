"""Inside a `Host`: the engine's tasks, leases and timers, and the interpreter of flows' steps."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, TypeVar, cast

from msgspec.structs import replace

from instar_proto import flow as steps
from instar_proto.errors import StateError, TaskFailed
from instar_proto.flow import Flow, Holding, Step, Traced
from instar_proto.machine import Abandoned, Event, Task, Tick
from instar_proto.questions import Ask
from instar_proto.runtime._assembly import Assembly
from instar_proto.runtime._machines import POST_SECONDS, Machines
from instar_proto.runtime._scheduler import Process, Request, Run, Scheduler, result_of
from instar_proto.runtime._stepper import (
    LEASE_SECONDS,
    RENEW_SECONDS,
    Job,
    Plan,
    Stepper,
    TaskEnd,
    look_in_store,
)
from instar_proto.runtime._store import Commit, Store
from instar_proto.times import HOUR

_TALLY_SECONDS = 5.0
_MAX_RUNNING = 256
T = TypeVar("T")
_STEPS_WITHOUT_A_PAUSE = 64
_MAX_NOTES = 1000
_WATCH_SECONDS = 0.1
"""How often a waiting flow looks for another process's step."""
_ENDED: Run[None] = Run()


class _Running:
    """A job under way."""

    run: Run[None]

    def __init__(self, job: Job) -> None:
        self.job = job
        self.has_result = False


class Engine:
    """The state that a host's flows share, and the processes that it runs for itself."""

    def __init__(
        self,
        assembly: Assembly,
        store: Store,
        clock: Callable[[], float],
        timer: Callable[[], float],
        on_error: Callable[[str, Exception], object],
        around_task: Callable[[Task[Any]], AbstractContextManager[object]],
        hands_out_store_calls: bool,
    ) -> None:
        self.assembly = assembly
        self.store = store
        self.clock = clock
        self.stepper = Stepper(assembly, assembly.process_id)
        self.scheduler = Scheduler(timer)
        self.requests: list[Request] = []
        hand_out = self.requests.append if hands_out_store_calls else None
        self.machines = Machines(self.stepper, store, clock, self._act, hand_out)
        self.awaited: dict[tuple[str, str], Run[Any]] = {}
        """The runs that wait for a live machine's `Resolve`, by its key and their id."""
        self.watchers: dict[str, dict[object, Run[None]]] = {}
        """By key, the alarms that its next step ends."""
        self.turns: dict[str, list[Run[None]]] = {}
        self.held: dict[int, Holding] = {}
        self.on_commit: list[Callable[[Commit], None]] = []
        self.is_stopped = False
        self._on_error = on_error
        self._around_task = around_task
        self._jobs: dict[tuple[str, str], _Running] = {}
        self._services: dict[Callable[[], Process[None]], Run[None]] = {}
        self._live_due: dict[str, float] = {}
        self._worker_due = math.inf
        self._worker_wake: Run[None] = Run()
        self._worker_wake.finish()
        self._looked_at = self._prune_at = 0.0

    # Timers by the wall clock. The scheduler's alarms measure waits.

    @property
    def next_due(self) -> float:
        worker = math.inf if self._worker_wake.done else self._worker_due
        return min([worker, *self._live_due.values()])

    def ring(self) -> bool:
        """Act on one timer that is due. False if none is."""
        now = self.clock()
        if not self._worker_wake.done and not self._looked_at <= now < self._worker_due:
            self._worker_wake.finish()
            return True
        for key, due in self._live_due.items():
            if due <= now:
                del self._live_due[key]
                self.send_later(key, Tick())
                return True
        return False

    def expect(self, due: float | None) -> None:
        """Have the worker look in the store by this time."""
        if due is not None and due < self._worker_due:
            self._worker_due = due

    # Acting on a step's effects.

    def _act(self, key: str, plan: Plan) -> None:
        for task_id in plan.cancels:
            if (running := self._jobs.pop((key, task_id), None)) and not running.has_result:
                running.run.cancel()
                running.run.finish()
        for job in plan.jobs:
            self._start_job(job)
        for resolve in plan.resolves:
            if resolved := self.awaited.pop((key, resolve.id), None):
                resolved.finish(resolve.value)
        for wake in self.watchers.get(key, {}).values():
            wake.finish()
        if commit := plan.commit:
            for due in (commit.due, *(row.due for row in (*commit.rescheduled, *commit.tasks))):
                self.expect(due)
            for listener in self.on_commit:
                listener(commit)
        elif live := self.machines.live.get(key):
            if (deadline := live.machine.deadline) is None or self.is_stopped:
                self._live_due.pop(key, None)
            else:
                self._live_due[key] = deadline
            if plan.publish and not self.machines.drained:
                self._publish(self.stepper.publish(plan.publish, self.clock()))
        elif self.machines.unsaved:
            self.serve(self._keep_saving)

    def _publish(self, plan: Plan) -> None:
        saving = self.machines.apply(plan, in_order=True)
        saving.then(lambda: saving.error and self._on_error("publishing", saving.error))

    def send_later(self, key: str, event: Event[Any]) -> Run[None]:
        return self.scheduler.spawn(self._quietly(f"a step of {key}", self._send(key, event)))

    def _send(self, key: str, event: Event[Any] | None, base: Commit | None = None) -> Process[Any]:
        if event is not None and (live := self.machines.find_live(key)):
            return self.machines.tell(live, event)
        return (yield from result_of(self.machines.send(key, event, base)))

    def _quietly(self, what: str, work: Process[Any]) -> Process[None]:
        try:
            yield from work
        except Exception as error:
            self._on_error(what, error)

    def serve(self, service: Callable[[], Process[None]]) -> None:
        """Start one of the engine's own processes, unless it is running."""
        running = self._services.get(service)
        if (running is None or running.done) and not self.is_stopped:
            self._services[service] = self.scheduler.spawn(self._quietly("the host", service()))

    def stop(self) -> None:
        """Cancel tasks and timers. What they leave stored is for the next worker."""
        self.is_stopped = True
        self._worker_wake.finish()
        self._live_due.clear()
        for run in [*self._services.values(), *(each.run for each in self._jobs.values())]:
            run.cancel()

    # Saving posted events, counts and notes.

    def save(self, keys: Iterable[str]) -> Process[bool]:
        """Commit what waits for these keys. Gives False if any fails, and that stays posted."""
        return self._saved([self.machines.send(key, None) for key in [*keys]])

    def _saved(self, saves: list[Run[Any]]) -> Process[bool]:
        yield from (save for save in saves if not save.done)
        failure = next((save.error for save in saves if save.error), None)
        if failure:
            self._on_error("saving counts", failure)
        return failure is None

    def _keep_saving(self) -> Process[None]:
        machines = self.machines
        while machines.unsaved:
            due = machines.save_at
            yield self.scheduler.alarm(min(POST_SECONDS, due - self.clock()))
            if machines.save_at == due and not (yield from self._saved(machines.save_posted())):
                yield self.scheduler.alarm(RENEW_SECONDS)

    def save_tallies_later(self) -> None:
        self.serve(self._keep_tallying)

    def _keep_tallying(self) -> Process[None]:
        while self.machines.tallies or self.machines.notes:
            yield self.scheduler.alarm(_TALLY_SECONDS)
            if not (yield from self.save(self.machines.tallies | self.machines.notes)):
                return  # The next count tries again.

    # Running tasks.

    def perform(self, task: Task[Any], trace: Traced[None] | None = None) -> Process[Any]:
        """Run a task as its flow, or else hand it out. Raises `TaskFailed`."""
        with self._around_task(task):
            as_flow, limit = self.assembly.flows.get(type(task)), task.time_limit()
            try:
                if as_flow is None:
                    self.requests.append(request := Request(task))
                    run = request.answer
                elif limit is None:
                    return (yield from Interpreter(self, trace=trace).run(as_flow(task)))
                else:
                    run = self.scheduler.spawn(Interpreter(self, trace=trace).run(as_flow(task)))
                try:
                    if not (yield from self.scheduler.wait(run, limit)):
                        raise TaskFailed("timeout")
                    return run.result()
                finally:
                    run.cancel()
                    run.finish()
            except TaskFailed:
                raise
            except Exception as error:
                self._on_error(f"the task {type(task).__name__}", error)
                raise TaskFailed("error") from None

    def _start_job(self, job: Job) -> None:
        name = (job.key, job.task.id or f"anonymous {id(job)}")
        earlier = self._jobs.get(name)
        if (earlier and not earlier.has_result) or self.is_stopped:
            return
        running = self._jobs[name] = _Running(job)
        running.run = self.scheduler.spawn(self._run_job(name, running))
        if job.row:
            self.serve(self._keep_leases)

    def _run_job(self, name: tuple[str, str], running: _Running) -> Process[None]:
        job = running.job
        try:
            try:
                end = self.stepper.succeeded(job, (yield from self.perform(job.task)))
            except TaskFailed as failure:
                end = self.stepper.failed(job, failure.reason, self.clock())
            running.has_result = True
            if self._jobs.get(name) is running:  # Its own flow may have had it cancelled.
                yield from self._conclude(job.key, end)
        finally:
            if self._jobs.get(name) is running:
                del self._jobs[name]

    def _conclude(self, key: str, end: TaskEnd) -> Process[None]:
        """Commit a task's end. If that fails, a stored task's lease lapses and it runs again."""
        try:
            if end.event is not None:
                yield from self._send(key, end.event, end.commit)
            elif end.commit is not None:
                yield from result_of(self.machines.apply(Plan(end.commit)))
        except Exception as error:
            self._on_error(f"ending a task of {key or 'the host'}", error)

    def finish_stored(self) -> Process[None]:
        """Wait until no stored task is running here."""
        while stored := [each.run for each in self._jobs.values() if each.job.row]:
            yield from stored

    def hold(self, lease: Holding) -> None:
        """Keep a machine's lease alive along with the tasks', until it leaves `held`."""
        self.held[id(lease)] = lease
        self.serve(self._keep_leases)

    def _keep_leases(self) -> Process[None]:
        while True:
            yield self.scheduler.alarm(RENEW_SECONDS)
            for lease in self.held.values():
                self.send_later(lease.key, lease.renew)
            if names := [name for name, running in self._jobs.items() if running.job.row]:
                lease_until = (self.stepper.owner, names, self.clock() + LEASE_SECONDS)
                renewing = self.machines.call(self.store.renew, *lease_until)
                yield from self._quietly("renewing leases", renewing)
            elif not self.held:
                return

    # Claiming due deadlines and stored tasks, and applying retention.

    def work(self) -> Process[None]:
        while True:
            self._worker_due = math.inf
            try:
                self.expect((yield from self._claim()))
            except Exception as error:
                self._on_error("claiming stored work", error)
                self.expect(self.clock() + RENEW_SECONDS)
            self._worker_wake = self.scheduler.alarm(self.store.poll_seconds or HOUR)
            yield self._worker_wake

    def _claim(self) -> Process[float | None]:
        now, stepper, machines = self.clock(), self.stepper, self.machines
        is_set_back, self._looked_at = now < self._looked_at - LEASE_SECONDS, now
        if is_set_back:
            # Deadlines that the wrong clock set would come late, so their machines may think again.
            timed = [copy.key for copy in machines.copies if copy.hosted and copy.hosted.due]
            yield from [self.send_later(key, Tick()) for key in timed]
        if is_set_back or now >= self._prune_at:
            self._prune_at = now + HOUR
            yield from machines.call(stepper.prune, self.store, now)
        claim, is_full = stepper.claim(now), len(self._jobs) >= _MAX_RUNNING
        if is_full:
            claim = replace(claim, task_kinds=())
            self.expect(now + 1)
        work = yield from machines.call(self.store.claim, claim)
        steps = [self.send_later(key, Tick()) for key in work.keys]
        for row in sorted(work.tasks, key=lambda row: row.created):
            if (row.key, row.id) not in self._jobs:
                recovered = stepper.recover(row, now)
                if isinstance(recovered, Job):
                    self._start_job(recovered)
                else:
                    steps.append(self.scheduler.spawn(self._conclude(row.key, recovered)))
        yield from steps
        return work.next_due


_ENDED.finish()


class Interpreter:
    """One flow under way, with the flows inside it."""

    def __init__(
        self,
        engine: Engine,
        own: Collection[type[Task[Any]]] = (),
        run: Run[Any] | None = None,
        trace: steps.Traced[None] | None = None,
    ) -> None:
        self._trace = trace
        self.caller = run
        self._engine = engine
        self._machines = engine.machines
        self._own = own
        self._checked: set[str] = set()
        """Keys whose versions the flow has seen since it last waited, and so need not check."""

    def run(self, flow: Flow[T]) -> Process[T]:
        count = 0
        try:
            step = next(flow)
            while True:
                if (count := count + 1) % _STEPS_WITHOUT_A_PAUSE == 0:
                    yield from self._slowly([_ENDED])
                try:
                    if at_once := self._AT_ONCE.get(type(step)):
                        result = at_once(self, step)
                    else:
                        wait = self._WAITING.get(type(step))
                        result = yield from (wait(self, step) if wait else self._look(step))
                except Exception as error:
                    self._checked.clear()
                    step = flow.throw(error)
                else:
                    step = flow.send(result)
        except StopIteration as stop:
            return cast("T", stop.value)
        finally:
            flow.close()

    def _now(self, step: steps.Now) -> float:
        return self._engine.clock()

    def _new_id(self, step: steps.NewId) -> str:
        return self._engine.assembly.new_id()

    def _tally(self, step: steps.Tally) -> dict[str, int]:
        if step.counts:
            self._machines.tallies.setdefault(step.key, Counter()).update(step.counts)
            self._engine.save_tallies_later()
        return dict(self._machines.tallies.get(step.key, ()))

    def _note(self, step: steps.Note) -> None:
        notes = self._machines.notes.setdefault(step.key, [])
        notes.append((step.event, self._engine.clock()))
        del notes[:-_MAX_NOTES]
        self._engine.save_tallies_later()

    def _save_notes(self, step: steps.SaveNotes) -> Process[None]:
        yield from self._slowly(self._engine.save(self._machines.notes))

    def _add_to_trace(self, step: steps.Trace) -> None:
        if self._trace:
            self._trace.entries.append(step.entry)

    def _tracing(self, step: steps.Tracing) -> Process[steps.Traced[Any]]:
        outer, began = self._trace, self._engine.clock()
        trace = self._trace = steps.Traced(None, 0, [], [])
        try:
            result = yield from self.run(step.flow)
        finally:
            self._trace = outer
        return steps.Traced(result, self._engine.clock() - began, trace.asked, trace.entries)

    def _read(self, step: steps.Read) -> Process[Any]:
        key = step.key
        if live := self._machines.find_live(key):
            return step.view(live.machine, self._engine.clock())
        result = yield from self._machines.read(key, step.view, step.queued, key in self._checked)
        if step.queued:  # An unqueued read may have been of a second copy.
            self._checked.add(key)
        return result

    def _send(self, step: steps.Send) -> Process[Any]:
        key = step.key
        if live := self._machines.find_live(key):
            if step.await_id is None:
                return self._machines.tell(live, step.event)
            return (yield from self._slowly(self._request(step, step.await_id)))
        sending = self._machines.send(key, step.event, None, key in self._checked)
        yield sending  # Even if it is done: others, or a crash, can come between two commits.
        self._checked = {key}
        return sending.result()

    def _request(self, step: steps.Send, await_id: str) -> Process[Any]:
        engine, name = self._engine, (step.key, await_id)
        resolved: Run[Any] = Run()
        engine.awaited[name] = resolved
        try:
            self._machines.tell(self._machines.live[step.key], step.event)
            return (yield from result_of(resolved))
        finally:
            if engine.awaited.pop(name, None):
                engine.send_later(step.key, Abandoned(await_id))

    def _post(self, step: steps.Post) -> Process[Any]:
        if live := self._machines.find_live(step.key):
            return self._machines.tell(live, step.event)
        reply = yield from self._machines.post(step.key, step.event, step.key in self._checked)
        self._checked.add(step.key)
        return reply

    def _perform(self, step: steps.Perform) -> Process[Any]:
        if type(step.task) not in self._own:
            task, trace = step.task, self._trace
            result = yield from self._slowly(self._engine.perform(task, trace))
            if trace and type(task) is Ask:
                trace.asked.append((task.question, result))
            return result
        self._engine.requests.append(request := Request(step.task, self.caller))
        return (yield from self._slowly(result_of(request.answer)))

    def _wait_until(self, step: steps.WaitUntil) -> Process[bool]:
        engine, key, read = self._engine, step.key, steps.Read(step.key, step.test, True)
        if (yield from self._read(read)):
            return True
        is_shared = engine.store.poll_seconds and engine.stepper.is_stored(key)
        end = engine.scheduler.alarm(step.seconds)
        wakes = engine.watchers.setdefault(key, {})
        wakes[self] = end
        end.then(lambda: wakes[self].finish())
        try:
            while not end.done:
                self._checked.clear()
                # Set before the look, so that a step during it is not missed.
                wake = wakes[self] = engine.scheduler.alarm(_WATCH_SECONDS if is_shared else None)
                if (yield from self._read(read)):
                    return True
                yield wake
            self._checked.clear()
            return False
        finally:
            end.finish()
            del wakes[self]
            if not wakes:
                del engine.watchers[key]

    def _publish(self, step: steps.Publish) -> Process[None]:
        plan = self._engine.stepper.publish(step.effects, self._engine.clock())
        return self._slowly(result_of(self._machines.apply(plan)))

    def _erase(self, step: steps.Erase) -> Process[None]:
        return self._slowly(result_of(self._machines.erase(step.key)))

    def _in_turn(self, step: steps.InTurn) -> Process[Any]:
        turns = self._engine.turns
        line = turns.setdefault(step.name, [])
        mine: Run[None] = Run()
        line.append(mine)
        try:
            if line[0] is not mine:
                yield from self._slowly(result_of(mine))
            return (yield from self.run(step.flow))
        finally:
            line.remove(mine)
            if line:
                line[0].finish()
            else:
                del turns[step.name]

    def _holding(self, step: steps.Holding) -> Process[Any]:
        self._engine.hold(step)
        try:
            return (yield from self.run(step.flow))
        except BaseException:
            self._engine.send_later(step.key, step.release)
            raise
        finally:
            del self._engine.held[id(step)]

    def _gather(self, step: steps.Gather) -> Process[list[Any]]:
        engine = self._engine
        shared = (engine, self._own, self.caller, self._trace)
        runs = [engine.scheduler.spawn(Interpreter(*shared).run(flow)) for flow in step.flows]
        try:
            yield from self._slowly(run for run in runs if not run.done)
        finally:
            for run in runs:
                run.cancel()
        return [run.result() for run in runs]

    def _postings(self, step: steps.ListPostings) -> Process[list[list[int]]]:
        query = (step.key, step.terms, step.limit)
        store = self._engine.store
        found = store.postings_now(*query)
        if found is None:
            found = yield from self._slowly(self._machines.call(store.postings, *query))
        return found

    def _look(self, step: Step) -> Process[Any]:
        engine = self._engine
        if self._machines.drained:
            raise StateError("the host is closed")
        yield from engine.save(self._machines.unsaved)
        look = self._machines.call(look_in_store, engine.store, step, engine.clock())
        return (yield from self._slowly(look))

    def _slowly(self, waiting: Any) -> Process[Any]:
        result = yield from waiting
        self._checked.clear()
        return result

    _AT_ONCE: ClassVar[dict[type[Step], Callable[[Any, Any], Any]]] = {
        steps.Now: _now,
        steps.NewId: _new_id,
        steps.Tally: _tally,
        steps.Note: _note,
        steps.Trace: _add_to_trace,
    }
    _WAITING: ClassVar[dict[type[Step], Callable[[Any, Any], Process[Any]]]] = {
        steps.Read: _read,
        steps.Send: _send,
        steps.Post: _post,
        steps.Perform: _perform,
        steps.WaitUntil: _wait_until,
        steps.Publish: _publish,
        steps.Erase: _erase,
        steps.InTurn: _in_turn,
        steps.Holding: _holding,
        steps.Gather: _gather,
        steps.Tracing: _tracing,
        steps.SaveNotes: _save_notes,
        steps.ListPostings: _postings,
    }
