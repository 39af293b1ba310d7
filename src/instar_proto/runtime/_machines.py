"""A process's machines. Each stored key has a queue, and a step commits before its effects run.

Work in a queue cannot be cancelled, so an accepted event is always committed and acted on. It
goes on the moment that the store answers, without waiting for its turn among the flows.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from instar_proto.errors import StateError, StoreError, UsageError
from instar_proto.machine import Effect, Event, Index, Log, Machine, Reply, Tallied, Task
from instar_proto.records import Fetch, Records, RowsNeeded
from instar_proto.runtime._scheduler import Process, Request, Run, Save, StoreCall, result_of
from instar_proto.runtime._stepper import Hosted, Plan, Stepper
from instar_proto.runtime._store import Changes, Commit, Snapshot, Store

_CACHE_BYTES = 24 * 1024 * 1024
_BYTES_A_KEY = 512
"""A key's own cost, in stored bytes like `_CACHE_BYTES`. Memory takes several times as much."""


class Earlier(NamedTuple):
    """Records that are as the store had them at `version`, but for those named in `unsaved`."""

    records: Records
    version: int
    unsaved: list[str]


class LoadedMachine:
    """One key's machine, with the events that were posted to it and are not yet committed.

    It calls no store. Any method that reaches the machine may raise `RowsNeeded`.
    """

    def __init__(self, key: str, stepper: Stepper, fetch: Fetch) -> None:
        self.key = key
        self.hosted: Hosted | None = None
        self.posted: list[tuple[Event[Any], float]] = []
        self.looked_up = stepper.machine_class(key).looked_up
        self.queue: deque[Run[Any]] = deque()
        """The work on this key, in order. The first is under way."""
        self.writes = 0
        """How much of that work is to commit."""
        self.is_ahead = False
        """Whether the machine holds a step whose commit is under way."""
        self._stepper = stepper
        self._fetch = fetch
        self._replayed = 0
        self._held: list[Effect] = []
        self.earlier: Earlier | None = None
        """The records of an outdated machine, kept until they are caught up."""

    def outdate(self, refused: Commit | None = None) -> None:
        """Drop an outdated machine, but keep its records, to be caught up with the store."""
        if (hosted := self.hosted) is None:
            return
        self.discard()
        records, version = hosted.machine.records, hosted.version
        names = [*records.take_changes(), *(refused.records if refused else ())]
        if refused and refused.version is not None:
            version = refused.version
        unsaved = [name for name in names if name.partition("/")[0] not in self.looked_up]
        self.earlier = Earlier(records, version, unsaved) if version else None

    def catch_up(self, changes: Changes, found: Mapping[str, bytes]) -> None:
        """Apply what `Store.changes` gave. `found` has the stored bodies of `earlier.unsaved`."""
        if (earlier := self.earlier) and changes.version:
            self.discard()
            reverted = {name: found.get(name) for name in earlier.unsaved}
            earlier.records.catch_up(changes.records, changes.listed, reverted)
            self.hosted = self._stepper.host(
                self.key, earlier.records, changes.version, changes.due
            )
        else:
            bodies = {name: body for name, body in changes.records.items() if body is not None}
            self.load(Snapshot(changes.version, changes.due, bodies), is_whole=False)

    def load(self, snapshot: Snapshot, *, is_whole: bool = True) -> None:
        self.discard()
        self.hosted = self._stepper.restore(self.key, snapshot, self._fetch)
        if is_whole or not snapshot.version:
            self.hosted.machine.records.supply(None, {})

    def discard(self) -> None:
        """Drop a machine that no longer matches the store. Posted events are handled again."""
        self.hosted, self.earlier, self._replayed, self._held = None, None, 0, []

    @property
    def machine(self) -> Machine:
        assert self.hosted is not None
        machine = self.hosted.machine
        while self._replayed < len(self.posted):
            try:
                self._hold(machine.handle(*self.posted[self._replayed]))
            except UsageError:
                pass  # Another process has since made it senseless.
            except Exception:
                self.discard()
                raise
            self._replayed += 1
        return machine

    def lacking(self, event: Event[Any] | None, more: Sequence[str] = ()) -> list[str]:
        """The rows that the next events will look up, and that cannot be had without waiting."""
        assert self.hosted is not None
        machine, names = self.hosted.machine, dict.fromkeys(more)
        if self.looked_up and not machine.records.is_whole:
            for each in (*(posted for posted, _ in self.posted[self._replayed :]), event):
                names |= dict.fromkeys(() if each is None else machine.looks_up(each))
        return machine.records.lacking(names) if names else []

    def post(self, event: Event[Any], now: float) -> Any:
        """Handle an event, and leave its commit to the next `step`. Gives its reply."""
        effects = self._handle(event, now)
        self.posted.append((event, now))
        self._replayed += 1
        self._hold(effects)
        return next((effect.value for effect in effects if isinstance(effect, Reply)), None)

    @property
    def is_urgent(self) -> bool:
        """Whether a posted event has started work, which waits for the commit."""
        return any(not isinstance(effect, Log | Index) for effect in self._held)

    def step(self, event: Event[Any] | None, now: float, base: Commit | None = None) -> Plan:
        """Plan the commit of an event, if any, and of all that were posted before it.

        Follow it with `committed` or else, as its commit was not made, with `outdate`.
        """
        assert self.machine and self.hosted
        effects = [] if event is None else self._handle(event, now)
        try:
            return self._stepper.plan(self.hosted, [*self._held, *effects], now, base)
        except Exception:
            self.discard()
            raise

    def committed(self) -> None:
        self.posted, self._replayed, self._held = [], 0, []

    def _handle(self, event: Event[Any], now: float) -> list[Effect]:
        machine = self.machine
        try:
            return machine.handle(event, now)
        except Exception as error:
            if not isinstance(error, UsageError) or self.posted or machine.records.take_changes():
                self.discard()
            raise

    def _hold(self, effects: list[Effect]) -> None:
        self._held += (effect for effect in effects if not isinstance(effect, Reply))

    @property
    def is_idle(self) -> bool:
        """Whether it may leave memory."""
        return not (self.posted or self.queue)


class LoadedMachines:
    """The machines in memory, by key. Past a bound on its size, the least recently used leave."""

    def __init__(self, make: Callable[[str], LoadedMachine]) -> None:
        self._make = make
        self._copies: OrderedDict[str, LoadedMachine] = OrderedDict()
        self._sizes: dict[str, int] = {}
        self._total = 0

    def __iter__(self) -> Iterator[LoadedMachine]:
        return iter(self._copies.values())

    def get(self, key: str) -> LoadedMachine:
        if copy := self._copies.get(key):
            self._copies.move_to_end(key)
            return copy
        copy = self._copies[key] = self._make(key)
        self.weigh(copy)
        return copy

    def weigh(self, copy: LoadedMachine) -> None:
        """Note a copy's size after a load or a commit, and make room for it."""
        if self._copies.get(copy.key) is not copy:
            return
        size = _BYTES_A_KEY + (copy.hosted.machine.records.weight if copy.hosted else 0)
        self._total += size - self._sizes.get(copy.key, 0)
        self._sizes[copy.key] = size
        for _ in range(len(self._copies) if self._total > _CACHE_BYTES else 0):
            key, oldest = next(iter(self._copies.items()))
            if oldest is copy or not oldest.is_idle:
                self._copies.move_to_end(key)
                continue
            del self._copies[key]
            self._total -= self._sizes.pop(key)
            if self._total <= _CACHE_BYTES:
                break


T = TypeVar("T")
Args = TypeVarTuple("Args")

POST_SECONDS = 0.5
"""The longest that a posted event waits for its commit."""
_MAX_POSTED = 256
_MAX_CONFLICTS = 200
_MAX_QUEUED = 10_000
_MAX_LOOKUPS = 32
"""Past so many trips for single rows, it is cheaper to load them all."""


class Machines:
    """All of a process's machines, and the queues through which they reach the store.

    A method's `is_checked` says that its caller has just seen the key's version.
    """

    def __init__(
        self,
        stepper: Stepper,
        store: Store,
        clock: Callable[[], float],
        act: Callable[[str, Plan], None],
        hand_out: Callable[[Request], None] | None,
    ) -> None:
        self.live: dict[str, Hosted] = {}
        self.copies = LoadedMachines(self._new_copy)
        self.unsaved: dict[str, LoadedMachine] = {}
        """The copies that have posted events."""
        self.save_at = 0.0
        """When the first of those events is due to be committed."""
        self.tallies: dict[str, Counter[str]] = {}
        self.notes: dict[str, list[tuple[Event[Any], float]]] = {}
        """Events from `flow.note`. Like the counts, they go with their key's next commit."""
        self.observers: list[Callable[[Hosted, Event[Any], Plan], None]] = []
        self.busy = 0
        """How many queues have work, and how many store calls are out."""
        self.drained: Run[None] | None = None
        """Set on closing. No more work is then taken, and it ends when none is left."""
        self._stepper = stepper
        self._store = store
        self._clock = clock
        self._act = act
        self._hand_out = hand_out
        self._unkeyed: deque[Run[Any]] = deque()

    def find_live(self, key: str) -> Hosted | None:
        """The live machine under a key, made if need be. None if the key's machine is stored."""
        live = self.live.get(key)
        if live is None and not self._stepper.is_stored(key):
            live = self.live[key] = self._stepper.restore(key, Snapshot())
            self._act(key, Plan())
        return live

    def tell(self, live: Hosted, event: Event[Any]) -> Any:
        """Step a live machine, which never waits."""
        plan = self._stepper.step(live, event, self._clock(), None)
        self._stepped(live, event, plan)
        return plan.reply

    def send(
        self,
        key: str,
        event: Event[Any] | None,
        base: Commit | None = None,
        is_checked: bool = False,
    ) -> Run[Any]:
        """Step a stored machine. With no event, it commits what was posted and tallied."""
        copy = self.copies.get(key)
        self._admit(copy.queue)
        copy.writes += 1
        return self._queue(copy.queue, self._step(copy, event, base, is_checked and not copy.queue))

    def post(self, key: str, event: Event[Any], is_checked: bool) -> Process[Any]:
        copy = self.copies.get(key)

        def post() -> Any:
            reply = copy.post(event, self._clock())
            if not self.unsaved:
                self.save_at = self._clock() + POST_SECONDS
            self.unsaved[key] = copy
            assert copy.hosted is not None
            self._stepped(copy.hosted, event, Plan(reply=reply))
            if copy.is_urgent or len(copy.posted) == _MAX_POSTED // 2:
                self.send(key, None)
            return reply

        self._admit(copy.queue)
        if len(copy.posted) >= _MAX_POSTED:
            return (yield from result_of(self.send(key, event)))
        if not copy.queue and self._is_current(copy, is_checked) and not copy.lacking(event):
            with suppress(RowsNeeded):
                return post()
        return (yield from result_of(self._queue(copy.queue, self._with_rows(copy, post, event))))

    def read(
        self, key: str, view: Callable[[Any, float], T], queued: bool, is_checked: bool
    ) -> Process[T]:
        copy = self.copies.get(key)

        def look() -> T:
            return view(copy.machine, self._clock())

        self._admit(copy.queue)
        if copy.hosted and not copy.queue:
            copy.hosted.machine.records.trim()
        is_behind_a_write = copy.is_ahead or (queued and copy.writes)
        if not is_behind_a_write and self._is_current(copy, is_checked and not copy.queue):
            with suppress(RowsNeeded):
                return look()
        if copy.writes and not queued:
            copy = self._new_copy(key)  # Of what is committed, so as not to wait.
        return (yield from result_of(self._queue(copy.queue, self._with_rows(copy, look))))

    def peek(self, key: str) -> Hosted:
        """A machine as it stands, straight from the store if need be."""
        copy = self.copies.get(key)
        if copy.queue or self._hand_out:  # Its rows must be there without a request.
            posted = [] if copy.is_ahead else [*copy.posted]
            copy = LoadedMachine(key, self._stepper, partial(self._store.look_up, key))
            copy.posted = posted
        if not (copy.hosted and copy.hosted.version == self._store.version(key)):
            copy.load(self._store.load(key))
        assert copy.machine and copy.hosted
        return copy.hosted

    def save_posted(self) -> list[Run[Any]]:
        self.save_at = self._clock() + POST_SECONDS
        return [self.send(key, None) for key, copy in [*self.unsaved.items()] if not copy.writes]

    def apply(self, plan: Plan, *, in_order: bool = False) -> Run[None]:
        """Commit a plan that belongs to no machine's state."""

        def apply() -> Process[None]:
            assert plan.commit is not None
            yield from self._write(plan.commit)
            self._act(plan.commit.key, plan)

        return self._queue(self._admit(self._unkeyed if in_order else deque()), apply())

    def erase(self, key: str) -> Run[None]:
        copy = self.copies.get(key)

        def erase() -> Process[None]:
            copy.committed()
            copy.discard()
            self.unsaved.pop(key, None)
            self.tallies.pop(key, None)
            self.notes.pop(key, None)
            yield from self.call(self._store.erase, key)

        return self._queue(self._admit(copy.queue), erase())

    def call(self, method: Callable[[*Args], T], *args: *Args) -> Process[T]:
        """Call the store, or hand the call out as a request if it may block."""
        if self._hand_out and self._store.blocking:
            result: T = yield from self._ask(StoreCall(method, args))
            return result
        return method(*args)

    def _write(self, commit: Commit) -> Process[bool]:
        if self._hand_out and self._store.blocking:
            return (yield from self._ask(Save(commit)))
        return self._store.commit([commit])[0]

    def _ask(self, task: Task[T]) -> Process[T]:
        assert self._hand_out is not None
        self._hand_out(request := Request(task))
        self.busy += 1
        request.answer.then(self._less_busy)
        answer: T = yield from result_of(request.answer)
        return answer

    def _new_copy(self, key: str) -> LoadedMachine:
        look_up = self._store.look_up_now if self._hand_out else self._store.look_up
        return LoadedMachine(key, self._stepper, partial(look_up, key))

    def _admit(self, queue: deque[Run[Any]]) -> deque[Run[Any]]:
        if self.drained:
            raise StateError("the host is closed")
        if len(queue) >= _MAX_QUEUED:
            raise StoreError(f"over {_MAX_QUEUED:,} calls wait on one key; the store is too slow")
        return queue

    def _queue(self, queue: deque[Run[Any]], work: Process[T]) -> Run[T]:
        """Add work to a queue. If that was empty, the work begins at once."""
        queue.append(run := Run(work))
        if len(queue) == 1:
            self.busy += 1
            self._work_on(queue)
        return run

    def _work_on(self, queue: deque[Run[Any]]) -> None:
        while queue:
            if awaited := queue[0].advance():
                awaited.then(partial(self._work_on, queue))
                return
            queue.popleft()
        self._less_busy()

    def _less_busy(self) -> None:
        self.busy -= 1
        if self.drained and not self.busy:
            self.drained.finish()

    def _step(
        self, copy: LoadedMachine, event: Event[Any] | None, base: Commit | None, is_checked: bool
    ) -> Process[Any]:
        key = copy.key
        copy.posted += self.notes.pop(key, ())
        if counts := self.tallies.pop(key, None):
            copy.posted.append((Tallied(dict(counts)), self._clock()))
        if copy.posted:
            self.unsaved[key] = copy

        def step() -> Plan:
            return copy.step(event, self._clock(), base)

        try:
            for _ in range(_MAX_CONFLICTS):
                plan = yield from self._with_rows(copy, step, event, is_checked)
                if plan.commit is None or (yield from self._commit(copy, plan.commit, event)):
                    break
                is_checked = False
            else:
                raise StoreError(f"other processes kept changing {key}; try again")
        finally:
            copy.writes -= 1
        copy.committed()
        self.unsaved.pop(key, None)
        assert copy.hosted is not None
        self._stepped(copy.hosted, Event() if event is None else event, plan)
        if plan.commit:
            self.copies.weigh(copy)
        return plan.reply

    def _commit(
        self, copy: LoadedMachine, commit: Commit, event: Event[Any] | None
    ) -> Process[bool]:
        is_applied, copy.is_ahead = False, True
        try:
            # Posted events that will soon be due take this disk sync, not one of their own.
            may_lead = event is not None and self.unsaved and not self.drained
            if may_lead and self._clock() >= self.save_at - POST_SECONDS / 2:
                self.save_posted()
            is_applied = yield from self._write(commit)
            return is_applied
        finally:
            copy.is_ahead = False
            if not is_applied:
                copy.outdate(commit)

    def _stepped(self, hosted: Hosted, event: Event[Any], plan: Plan) -> None:
        for observer in self.observers:
            observer(hosted, event, plan)
        self._act(hosted.key, plan)

    def _version_now(self, key: str) -> int | None:
        return self._store.version_now(key) if self._hand_out else self._store.version(key)

    def _is_current(self, copy: LoadedMachine, is_checked: bool) -> bool:
        """Whether a copy has the store's version. False if to know would mean waiting."""
        hosted = copy.hosted
        return bool(hosted and (is_checked or self._version_now(copy.key) == hosted.version))

    def _catch_up(self, copy: LoadedMachine) -> Process[None]:
        copy.outdate()
        since, unsaved = copy.earlier[1:] if copy.earlier else (0, [])
        # In this order: a record that is written between the two calls is among the changes.
        found = self._store.look_up_now(copy.key, unsaved) if unsaved else {}
        if found is None:
            found = yield from self.call(self._store.look_up, copy.key, unsaved)
        changes = yield from self.call(self._store.changes, copy.key, since, copy.looked_up)
        copy.catch_up(changes, found)
        self.copies.weigh(copy)

    def _with_rows(
        self,
        copy: LoadedMachine,
        work: Callable[[], T],
        event: Event[Any] | None = None,
        is_checked: bool = False,
    ) -> Process[T]:
        """Bring a copy up to date, and give it the rows that some work on it needs."""
        call, store, key = self.call, self._store, copy.key
        if copy.hosted and not is_checked:
            version = self._version_now(key)
            if version is None:
                version = yield from call(store.version, key)
            is_checked = bool(copy.hosted and copy.hosted.version == version)
        wanted: list[str] = []
        for _ in range(_MAX_LOOKUPS):
            # Work that lacked a row may have left the copy half changed, and so discarded.
            if not (copy.hosted and is_checked):
                yield from self._catch_up(copy)
                is_checked = True
            if names := copy.lacking(event, wanted):
                found = yield from call(store.look_up, key, names)
                assert copy.hosted is not None
                copy.hosted.machine.records.supply(names, found)
            try:
                return work()
            except RowsNeeded as needed:
                if not needed.names:
                    break
                wanted += needed.names
        copy.load((yield from call(store.load, key)))
        return work()
