"""The one host of machines and flows. It has no I/O, clock or event loop of its own."""

import math
import warnings
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, cast

from instar_proto.errors import InstarError, StateError
from instar_proto.flow import Flow, key_of
from instar_proto.machine import Machine, Task
from instar_proto.runtime._assembly import Assembly
from instar_proto.runtime._engine import Engine, Interpreter
from instar_proto.runtime._scheduler import Process, Request, Run, result_of
from instar_proto.runtime._stepper import Plan
from instar_proto.runtime._store import Commit, Store

T = TypeVar("T")
M = TypeVar("M", bound=Machine)

_STEPS_BETWEEN_TIMERS = 32


def _warn(what: str, error: Exception) -> None:
    # Another library's message may quote a user.
    cause = error if isinstance(error, InstarError) else type(error).__name__
    warnings.warn(f"{what} failed: {cause}", RuntimeWarning, stacklevel=2)


class Host:
    """The engine: it runs flows, timers and stored work on one thread, and hands out the I/O.

        run = host.start(flow)
        while not run.done:
            for request in host.poll():
                request.finish(do(request.task))
            # Wait for an answer or for `host.deadline`, whichever comes first.

    Args:
        assembly: What to run, with the source of ids; see `instar_proto.conversation.assemble`.
        store: An open store. Other processes may share it.
        clock: Gives Unix seconds. It may step back.
        timer: Measures waits and time limits, as `time.monotonic` does. By default the clock.
        on_error: Told what failed in the background, where no caller waits, and why.
            By default that is a `RuntimeWarning`.
        worker: With False, it runs only the work that it causes, until `start_worker`.
        store_requests: With True, store calls that may wait are handed out too, as `Save` and
            `StoreCall`. By default the host makes them itself, and its thread waits.
        around_task: Gives a context manager that each task runs in, such as a tracing span.
    """

    def __init__(
        self,
        assembly: Assembly,
        store: Store,
        clock: Callable[[], float],
        *,
        timer: Callable[[], float] | None = None,
        on_error: Callable[[str, Exception], object] = _warn,
        worker: bool = True,
        store_requests: bool = False,
        around_task: Callable[[Task[Any]], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self.assembly = assembly
        self.store = store
        self._engine = engine = Engine(
            assembly, store, clock, timer or clock, on_error, around_task, store_requests
        )
        self.observers = engine.machines.observers
        """Functions called after each step, with the `Hosted` machine, the event and its `Plan`.

        A commit of posted events alone comes with a bare `Event`.
        """
        self.on_commit = engine.on_commit
        """Functions called with each `Commit` that this host has made."""
        self._steps = 0
        self._closing: Run[None] | None = None
        if worker:
            self.start_worker()

    def start_worker(self) -> Run[None]:
        """Take on timers and stored work. The run ends once the areas' own jobs are armed."""

        def arm() -> Flow[None]:
            try:
                for start in self.assembly.on_start:
                    yield from start()
            finally:
                self._engine.serve(self._engine.work)

        return self.start(arm())

    def accept(self, task: type[Task[Any]], addresses: Collection[str] | None = None) -> None:
        """Offer to do the stored tasks of a class, such as `Notice`.

        Args:
            task: The class. Others wait in the store for another process.
            addresses: Of tasks that have an address, take only these. By default every
                `Notice`, and no such task of another class.

        Raises:
            UsageError: Another class of stored tasks has its name.
        """
        self._engine.stepper.can_run(task, addresses)
        self.expect(0)

    def decline(self, task: type[Task[Any]]) -> None:
        """Take back an offer, so that the stored tasks of a class wait for another process."""
        self._engine.stepper.cannot_run(task)

    def expect(self, due: float) -> None:
        """Say that another process has stored work for this time, ahead of the store's polling."""
        self._engine.expect(due)

    def start(self, flow: Flow[T], own: Collection[type[Task[Any]]] = ()) -> Run[T]:
        """Begin a flow, which goes on in `poll`.

        Args:
            flow: Such as `instar_proto.conversation.reply(...)`.
            own: Classes of task that its caller does. Their requests have the run as `caller`,
                and no time limit. Their errors are raised in the flow as they are.

        Returns:
            Its run. Once that is `done`, `result()` gives the flow's value or raises its error.

        Raises:
            StateError: The host is closed.
        """
        if self._engine.machines.drained:
            raise StateError("the host is closed")
        interpreter = Interpreter(self._engine, own)
        run = interpreter.caller = self._engine.scheduler.spawn(interpreter.run(flow))
        return run

    def amend(self, commit: Commit) -> Run[None]:
        """Commit a change to stored tasks, such as an operator's retry."""
        applying = self._engine.machines.apply(Plan(commit))
        return self._engine.scheduler.spawn(result_of(applying))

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
        engine, scheduler = self._engine, self._engine.scheduler
        if not engine.requests:
            self._steps += 1
            is_timers_turn = not scheduler.ready or self._steps % _STEPS_BETWEEN_TIMERS == 0
            if not (is_timers_turn and (scheduler.ring() or engine.ring())):
                if not scheduler.ready:
                    return None
                scheduler.run_next()
        requests = engine.requests.copy()
        engine.requests.clear()
        return requests

    @property
    def wait_left(self) -> float | None:
        """Seconds until `deadline`."""
        engine = self._engine
        wait = 0 if engine.requests else engine.scheduler.wait_left
        if wait != 0 and (due := engine.next_due) < math.inf:
            return max(0, min(due - engine.clock(), math.inf if wait is None else wait))
        return wait

    @property
    def deadline(self) -> float | None:
        """When, by the clock, to call `poll` again if no request has ended."""
        wait = self.wait_left
        return None if wait is None else self._engine.clock() + wait

    def machine(self, machine: type[M], name: str) -> M:
        """A machine as it stands, to look at and not to keep. Raises `StoreError`."""
        machines, key = self._engine.machines, key_of(machine, name)
        return cast("M", (machines.find_live(key) or machines.peek(key)).machine)

    def finish_stored(self) -> Run[None]:
        """A run that ends once no stored task is running here, for a graceful exit."""
        return self._engine.scheduler.spawn(self._engine.finish_stored())

    def stop(self) -> None:
        """Cancel tasks and timers, and start no more. Flows still run."""
        self._engine.stop()

    def close(self) -> Run[None]:
        """Save what is unsaved and hand unfinished work back to the store, which stays open.

        Returns:
            A run that is done already, unless store calls are handed out.
        """
        if self._closing is None:
            self.stop()
            self._closing = self._engine.scheduler.spawn(self._close())
            while self._engine.scheduler.ready:
                self._engine.scheduler.run_next()
        return self._closing

    def _close(self) -> Process[None]:
        engine, machines = self._engine, self._engine.machines
        yield from engine.save(sorted({*machines.unsaved, *machines.tallies, *machines.notes}))
        machines.drained = Run()
        if machines.busy:
            yield machines.drained
        yield from machines.call(self.store.release, engine.stepper.owner, engine.clock())
