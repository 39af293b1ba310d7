"""A `runtime.Host` in virtual time, with seeded ids, scripted I/O and crashes."""

import heapq
import math
import random
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

from instar_proto import flow, runtime
from instar_proto.errors import InstarError, StateError
from instar_proto.flow import Flow
from instar_proto.machine import Event, IdSource, Machine, Task
from instar_proto.runtime import Assembly, MemoryStore, Request, Run, Save, Store, StoreCall
from instar_proto.runtime._stepper import Hosted, Plan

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
        """Called after each step of a machine: once it is committed, unless it was posted."""
        self._assemble = assemble
        self._ids = random.Random(seed)
        self._handlers: dict[type[Task[Any]], Callable[[Any], Outcome]] = {}
        self._addresses: dict[type[Task[Any]], Collection[str] | None] = {}
        self._now = now
        self._clock_error = 0.0
        self._failed_checks: list[Exception] = []
        self._boot()

    def _boot(self) -> None:
        self._later: list[tuple[float, int, Callable[[], object]]] = []
        self._planned = 0
        self.assembly = self._assemble(lambda: f"{self._ids.getrandbits(128):032x}")
        self._host = runtime.Host(
            self.assembly,
            self.store,
            lambda: self._now,
            timer=self._timer,
            on_error=self._fail_on_bug,
            store_requests=True,
        )
        self._host.observers.append(self._observe)
        for task, addresses in self._addresses.items():
            self._host.accept(task, addresses)

    @property
    def now(self) -> float:
        return self._now

    def handle(
        self,
        task: type[K],
        handler: Callable[[K], Outcome],
        addresses: Collection[str] | None = None,
    ) -> None:
        """Script the I/O of a class of tasks; if they are stored, of those at these addresses."""
        self._handlers[task], self._addresses[task] = handler, addresses
        self._host.accept(task, addresses)

    def start(self, flow: Flow[T]) -> Run[T]:
        run = self._host.start(flow)
        run.then(lambda: self._note_failed_check(run.error))
        return run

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
        self._now = end

    def crash(self, down: float = 0) -> None:
        """Lose all but the store, and start again later. Leases are left to lapse."""
        self._now += down
        self._boot()

    def step_clock(self, seconds: float) -> None:
        """Make the wall clock jump. Deadlines follow it; waits and time limits do not."""
        self._now += seconds
        self._clock_error += seconds

    def repeat(self, key: str, event: Event[Any], after: float) -> None:
        """Have a machine hear an event again, unless the process crashes first."""

        def again() -> Flow[None]:
            try:
                yield flow.Send(key, event)
            except Exception as error:
                self._fail_on_bug(key, error)

        self._after(after, lambda: self.start(again()))

    def machine(self, machine: type[M], name: str) -> M:
        """A machine as it stands, to look at."""
        return self._host.machine(machine, name)

    @property
    def next_time(self) -> float:
        """When there is next something to do. It may be past, or infinite."""
        scripted = self._later[0][0] + self._clock_error if self._later else math.inf
        deadline = self._host.deadline
        return scripted if deadline is None else min(scripted, deadline)

    def step(self, until: float) -> bool:
        """Do the next thing, unless it is later than `until`."""
        has_stepped = self._step(until)
        if self._failed_checks:
            raise self._failed_checks.pop(0)
        return has_stepped

    def _step(self, until: float) -> bool:
        while (requests := self._host.step()) is None:
            if self._later and self._later[0][0] + self._clock_error <= self._now:
                heapq.heappop(self._later)[2]()
                return True
            if (soonest := self.next_time) > until:
                return False
            self._now = max(self._now, soonest)
        for request in requests:
            if isinstance(request.task, Save | StoreCall):
                self._after(self.store_delay(), partial(self._call_store, request))
            else:
                self._script(request)
        return True

    def store_delay(self) -> float:
        """How long the next call of a `blocking` store takes."""
        return 0

    def _call_store(self, request: Request) -> None:
        try:
            match request.task:
                case Save(commit=commit):
                    [result] = self.store.commit([commit])
                case StoreCall(method=method, args=args):
                    result = method(*args)
        except InstarError as error:
            request.finish(error=error)
        else:
            request.finish(result)

    def _script(self, request: Request) -> None:
        handler = self._handlers.get(type(request.task))
        outcome = handler(request.task) if handler else Outcome(failure="no_handler")

        def end() -> None:
            request.fail(outcome.failure) if outcome.failure else request.finish(outcome.value)

        if outcome.after == 0:
            end()
        elif outcome.after is not None:
            self._after(outcome.after, end)

    def _timer(self) -> float:
        return self._now - self._clock_error

    def _after(self, seconds: float, action: Callable[[], object]) -> None:
        self._planned += 1
        heapq.heappush(self._later, (self._timer() + seconds, self._planned, action))

    def _observe(self, hosted: Hosted, event: Event[Any], plan: Plan) -> None:
        try:
            for observer in self.observers:
                observer(hosted, event, plan)
        except Exception as error:
            self._failed_checks.append(error)

    def _note_failed_check(self, error: Exception | None) -> None:
        """Keep a failed assertion for `step` to raise, or it would pass for a flow's outcome."""
        if isinstance(error, AssertionError):
            self._failed_checks.append(error)

    def _fail_on_bug(self, what: str, error: Exception) -> None:
        """Fail the run unless the error is one of the library's own, which lead to a retry."""
        if not isinstance(error, InstarError | AssertionError):
            cause, error = error, AssertionError(f"no-crash: {what} raised {error!r}")
            error.__cause__ = cause
        self._note_failed_check(error)
