"""Stored machines: one queue for each key, and a commit before any effect runs."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

import anyio
from anyio.abc import TaskGroup

from instar_adapters.anyio._clock import Clock
from instar_adapters.anyio._commits import StoreCalls
from instar_adapters.anyio._concurrency import Outcome
from instar_adapters.anyio._queues import Queue, Queues, Work, wait_for
from instar_proto.errors import StateError, StoreError
from instar_proto.machine import Event, Tallied
from instar_proto.records import Fetch, RowsNeeded
from instar_proto.runtime import Commit, Plan, Stepper
from instar_proto.runtime._copies import (
    MAX_CONFLICTS,
    MAX_POSTED,
    POST_SECONDS,
    Copies,
    Copy,
)
from instar_proto.runtime._steps import WATCH_SECONDS

T = TypeVar("T")
Args = TypeVarTuple("Args")

_MAX_LOOKUPS = 4
"""Past so many trips for single rows, it is cheaper to load them all."""


class _Slot(Copy):
    def __init__(self, key: str, stepper: Stepper, fetch: Fetch) -> None:
        super().__init__(key, stepper, fetch)
        self.queue = Queue()
        self.writes = 0
        self.is_ahead = False
        """The machine holds a step whose commit is under way."""

    @property
    def is_idle(self) -> bool:
        return not (self.queue or self.posted)


class StoredMachines:
    """`is_checked`, where it is taken, says that the caller has just seen the key's version."""

    def __init__(
        self,
        stepper: Stepper,
        calls: StoreCalls,
        clock: Clock,
        group: TaskGroup,
        dispatch: Callable[[str, Plan], None],
    ) -> None:
        """`group` is never cancelled, so an accepted event is always committed and dispatched."""
        self._stepper = stepper
        self._calls = calls
        self._store = calls.store
        self._clock = clock
        self._group = group
        self._dispatch = dispatch
        self._slots = Copies(self._new_slot)
        self._unkeyed = Queue()
        self._watchers: dict[str, list[anyio.Event]] = {}
        self._unsaved_since = 0.0
        self.unsaved: dict[str, _Slot] = {}
        """Those with posted events."""
        self.tallies: dict[str, Counter[str]] = {}
        """Counts that go with their key's next commit."""
        self.queues = Queues()

    def send(
        self,
        key: str,
        event: Event[Any] | None,
        base: Commit | None = None,
        is_checked: bool = False,
    ) -> Outcome[Any]:
        """With no event, it commits what was posted and tallied."""
        slot = self._slot(key)
        work = self._handle(slot, event, base, is_checked and not slot.queue)
        slot.writes += 1
        try:
            return self.queues.add(slot.queue, work)
        except StoreError:
            slot.writes -= 1
            raise

    async def post(self, key: str, event: Event[Any], is_checked: bool) -> Any:
        slot = self._slot(key)

        def post() -> Any:
            reply = slot.post(event, self._clock.now())
            if not self.unsaved:
                self._unsaved_since = self._clock.now()
            self.unsaved[key] = slot
            if slot.is_urgent or len(slot.posted) == MAX_POSTED // 2:
                self.send(key, None)
            self._changed(key)
            return reply

        if len(slot.posted) >= MAX_POSTED:
            return await self.send(key, event).get()
        if not slot.queue and self._is_current(slot, is_checked) and self._has_rows(slot, event):
            with suppress(RowsNeeded):
                return post()
        return await self.queues.add(slot.queue, self._with_rows(slot, post, event)).get()

    def save_posted(self) -> list[Outcome[Any]]:
        self._unsaved_since = self._clock.now()
        return [self.send(key, None) for key, slot in list(self.unsaved.items()) if not slot.writes]

    @property
    def save_at(self) -> float:
        return self._unsaved_since + POST_SECONDS

    def apply(self, plan: Plan, *, in_order: bool = False) -> Outcome[None]:
        """Commit a plan that belongs to no machine's state."""
        return self.queues.add(self._unkeyed if in_order else Queue(), self._apply(plan))

    def erase(self, key: str) -> Outcome[None]:
        slot = self._slot(key)

        def erase() -> Work[None]:
            slot.committed()
            slot.discard()
            self.unsaved.pop(key, None)
            self.tallies.pop(key, None)
            yield from self._call(self._store.erase, key)

        return self.queues.add(slot.queue, erase())

    async def read(
        self, key: str, view: Callable[[Any, float], T], *, queued: bool, is_checked: bool = False
    ) -> T:
        slot = self._slot(key)

        def look() -> T:
            return view(slot.machine, self._clock.now())

        is_behind_a_write = slot.is_ahead or (queued and slot.writes)
        if not is_behind_a_write and self._is_current(slot, is_checked and not slot.queue):
            with suppress(RowsNeeded):
                return look()
        if slot.writes and not queued:
            slot = self._new_slot(key)  # A copy of what is committed, so as not to wait.
        return await self.queues.add(slot.queue, self._with_rows(slot, look)).get()

    async def wait_until(self, key: str, test: Callable[[Any, float], bool]) -> None:
        poll = self._store.poll_seconds and WATCH_SECONDS
        while True:
            changed = anyio.Event()
            self._watchers.setdefault(key, []).append(changed)
            try:
                if await self.read(key, test, queued=True):
                    return
                await self._clock.wait(changed, poll)
            finally:
                self._watchers[key].remove(changed)
                if not self._watchers[key]:
                    del self._watchers[key]

    def with_deadlines(self) -> list[str]:
        """The keys of the machines in memory that wait for a time."""
        return [slot.key for slot in self._slots if slot.hosted and slot.hosted.due is not None]

    def _new_slot(self, key: str) -> _Slot:
        return _Slot(key, self._stepper, partial(self._store.look_up_now, key))

    def _slot(self, key: str) -> _Slot:
        if not self.queues.is_open:
            raise StateError("Instar is closed")
        return self._slots.get(key)

    def _handle(
        self, slot: _Slot, event: Event[Any] | None, base: Commit | None, is_checked: bool
    ) -> Work[Any]:
        key = slot.key

        def step() -> Plan:
            now = self._clock.now()
            if counts := self.tallies.pop(key, None):
                slot.post(Tallied(dict(counts)), now)
                self.unsaved[key] = slot
            return slot.step(event, now, base)

        try:
            for _ in range(MAX_CONFLICTS):
                plan = yield from self._with_rows(slot, step, event, is_checked)
                if plan.commit is None or (yield from self._commit(slot, plan.commit, event)):
                    break
                is_checked = False
            else:
                raise StoreError(f"other processes kept changing {key}; try again")
        finally:
            slot.writes -= 1
        slot.committed()
        self.unsaved.pop(key, None)
        self._dispatch(key, plan)
        if plan.commit:
            self._slots.weigh(slot)
            self._changed(key)
        return plan.reply

    def _commit(self, slot: _Slot, commit: Commit, event: Event[Any] | None) -> Work[bool]:
        is_applied, slot.is_ahead = False, True
        try:
            # Posted events that will soon be due take this disk sync, not one of their own.
            may_lead = event is not None and self.unsaved and self.queues.is_open
            if may_lead and self._clock.now() >= self.save_at - POST_SECONDS / 2:
                self.save_posted()
            is_applied = yield from self._write(commit)
            return is_applied
        finally:
            slot.is_ahead = False
            if not is_applied:
                slot.discard()

    def _write(self, commit: Commit) -> Work[bool]:
        if not self._store.blocking:
            return self._store.commit([commit])[0]
        return (yield from wait_for(self._calls.commit(commit)))

    def _call(self, method: Callable[[*Args], T], *args: *Args) -> Work[T]:
        if not self._store.blocking:
            return method(*args)
        return (yield from wait_for(self._calls.start(self._group, method, *args)))

    def _apply(self, plan: Plan) -> Work[None]:
        assert plan.commit is not None
        yield from self._write(plan.commit)
        self._dispatch(plan.commit.key, plan)

    def _changed(self, key: str) -> None:
        for changed in self._watchers.get(key, ()):
            changed.set()

    def _is_current(self, slot: _Slot, is_checked: bool) -> bool:
        """False if it is not, or if to know would mean waiting."""
        hosted = slot.hosted
        return bool(hosted and (is_checked or self._store.version_now(slot.key) == hosted.version))

    def _has_rows(self, slot: _Slot, event: Event[Any] | None) -> bool:
        """Fetch the rows that an event will look up, if that takes no waiting."""
        assert slot.hosted is not None
        machine = slot.hosted.machine
        return not (event and slot.looked_up) or machine.records.prefetch(machine.looks_up(event))

    def _with_rows(
        self,
        slot: _Slot,
        work: Callable[[], T],
        event: Event[Any] | None = None,
        is_checked: bool = False,
    ) -> Work[T]:
        """Bring a copy up to date, and give it the rows that some work on it needs."""
        call, store, key = self._call, self._store, slot.key
        if not (slot.hosted and is_checked):
            version = store.version_now(key)
            if version is None and slot.hosted:
                version = yield from call(store.version, key)
            if not (slot.hosted and slot.hosted.version == version):
                since = slot.since
                slot.catch_up((yield from call(store.changes, key, since, slot.looked_up)))
                self._slots.weigh(slot)
        assert slot.hosted is not None
        if event and not self._has_rows(slot, event):
            records, names = slot.hosted.machine.records, slot.hosted.machine.looks_up(event)
            records.supply(names, (yield from call(store.look_up, key, names)))
        for _ in range(_MAX_LOOKUPS):
            try:
                return work()
            except RowsNeeded as needed:
                if not (slot.hosted and needed.names):
                    break
                records = slot.hosted.machine.records
                records.supply(needed.names, (yield from call(store.look_up, key, needed.names)))
        slot.load((yield from call(store.load, key)))
        return work()
