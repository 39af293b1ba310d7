"""A process's machines. Each stored key has a queue, and a step commits before its effects run.

Work in a queue cannot be cancelled, so an accepted event is always committed and acted on. It
goes on the moment that the store answers, without waiting for its turn among the flows.
"""

from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

from instar_proto.errors import StateError, StoreError
from instar_proto.machine import Event, Tallied, Task
from instar_proto.records import RowsNeeded
from instar_proto.runtime._copies import Copies, Copy
from instar_proto.runtime._requests import Request, Save, StoreCall
from instar_proto.runtime._scheduler import Process, Run, result_of
from instar_proto.runtime._steps import Hosted, Plan, Stepper
from instar_proto.runtime._store import Commit, Snapshot, Store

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
    """`is_checked`, where it is taken, says that the caller has just seen the key's version."""

    def __init__(
        self,
        stepper: Stepper,
        store: Store,
        clock: Callable[[], float],
        act: Callable[[str, Plan], None],
        hand_out: Callable[[Request], None] | None,
    ) -> None:
        self.live: dict[str, Hosted] = {}
        self.copies = Copies(self._new_copy)
        self.unsaved: dict[str, Copy] = {}
        """Those with posted events."""
        self.save_at = 0.0
        """When the first of those events is due to be committed."""
        self.tallies: dict[str, Counter[str]] = {}
        self.notes: dict[str, list[tuple[Event[Any], float]]] = {}
        """Like the counts, these go with their key's next commit."""
        self.observers: list[Callable[[Hosted, Event[Any], Plan], None]] = []
        self.busy = 0
        """How many queues have work, and how many store calls are out."""
        self.drained: Run[None] | None = None
        """Once set, no work is taken, and it ends when none is left."""
        self._stepper = stepper
        self._store = store
        self._clock = clock
        self._act = act
        self._hand_out = hand_out
        self._unkeyed: deque[Run[Any]] = deque()

    def find_live(self, key: str) -> Hosted | None:
        """The machine under a key, unless it is a stored one."""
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
            copy = Copy(key, self._stepper, partial(self._store.look_up, key))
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
        """Call the store, or have that done."""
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

    def _new_copy(self, key: str) -> Copy:
        look_up = self._store.look_up_now if self._hand_out else self._store.look_up
        return Copy(key, self._stepper, partial(look_up, key))

    def _admit(self, queue: deque[Run[Any]]) -> deque[Run[Any]]:
        if self.drained:
            raise StateError("the host is closed")
        if len(queue) >= _MAX_QUEUED:
            raise StoreError(f"over {_MAX_QUEUED:,} calls wait on one key; the store is too slow")
        return queue

    def _queue(self, queue: deque[Run[Any]], work: Process[T]) -> Run[T]:
        """Work on an empty queue begins at once."""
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
        self, copy: Copy, event: Event[Any] | None, base: Commit | None, is_checked: bool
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

    def _commit(self, copy: Copy, commit: Commit, event: Event[Any] | None) -> Process[bool]:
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

    def _is_current(self, copy: Copy, is_checked: bool) -> bool:
        """False if it is not, or if to know would mean waiting."""
        hosted = copy.hosted
        return bool(hosted and (is_checked or self._version_now(copy.key) == hosted.version))

    def _catch_up(self, copy: Copy) -> Process[None]:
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
        copy: Copy,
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
