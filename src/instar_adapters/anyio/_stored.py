"""Stored machines: one queue for each key, and a commit before any effect runs."""

from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from instar_adapters.anyio._clock import Clock
from instar_adapters.anyio._commits import StoreCalls
from instar_adapters.anyio._concurrency import Outcome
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

_MAX_QUEUED = 10_000
_MAX_LOOKUPS = 4
"""Past so many trips for single rows, it is cheaper to load them all."""

_Queue = deque[tuple[Callable[[], Awaitable[Any]], Outcome[Any]]]
"""The first entry is the one being worked on."""


class _Slot(Copy):
    def __init__(self, key: str, stepper: Stepper, fetch: Fetch | None) -> None:
        super().__init__(key, stepper, fetch)
        self.queue = _Queue()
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
        self._unkeyed = _Queue()
        self._watchers: dict[str, list[anyio.Event]] = {}
        self._unsaved_since = 0.0
        self.unsaved: dict[str, _Slot] = {}
        """Those with posted events."""
        self.tallies: dict[str, Counter[str]] = {}
        """Counts that go with their key's next commit."""
        self.is_open = True
        self.busy = 0

    def send(
        self,
        key: str,
        event: Event[Any] | None,
        base: Commit | None = None,
        is_checked: bool = False,
    ) -> Outcome[Any]:
        """With no event, it commits what was posted and tallied."""
        slot = self._slot(key)
        work = partial(self._handle, slot, event, base, is_checked and not slot.queue)
        outcome = self._enqueue(slot.queue, work)
        slot.writes += 1
        return outcome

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
        return await self._enqueue(slot.queue, partial(self._with_rows, slot, post, event)).get()

    def save_posted(self) -> list[Outcome[Any]]:
        self._unsaved_since = self._clock.now()
        return [self.send(key, None) for key, slot in list(self.unsaved.items()) if not slot.writes]

    @property
    def save_at(self) -> float:
        return self._unsaved_since + POST_SECONDS

    def apply(self, plan: Plan, *, in_order: bool = False) -> Outcome[None]:
        """Commit a plan that belongs to no machine's state."""
        return self._enqueue(self._unkeyed if in_order else _Queue(), partial(self._apply, plan))

    def erase(self, key: str) -> Outcome[None]:
        slot = self._slot(key)

        async def erase() -> None:
            slot.committed()
            slot.discard()
            self.unsaved.pop(key, None)
            self.tallies.pop(key, None)
            await self._calls.call(self._store.erase, key)

        return self._enqueue(slot.queue, erase)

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
            return await self._with_rows(slot, look)
        return await self._enqueue(slot.queue, partial(self._with_rows, slot, look)).get()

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

    def _new_slot(self, key: str) -> _Slot:
        store = self._store
        fetch = partial(store.look_up_now, key) if store.has_look_up else None
        return _Slot(key, self._stepper, fetch)

    def _slot(self, key: str) -> _Slot:
        if not self.is_open:
            raise StateError("Instar is closed")
        return self._slots.get(key)

    def _enqueue(self, queue: _Queue, work: Callable[[], Awaitable[T]]) -> Outcome[T]:
        if not self.is_open:
            raise StateError("Instar is closed")
        if len(queue) >= _MAX_QUEUED:
            raise StoreError(f"over {_MAX_QUEUED:,} calls wait on one key; the store is too slow")
        outcome: Outcome[T] = Outcome()
        queue.append((work, outcome))
        if len(queue) == 1:
            self.busy += 1
            self._group.start_soon(self._drain, queue)
        return outcome

    async def _drain(self, queue: _Queue) -> None:
        while queue:
            work, outcome = queue[0]
            try:
                outcome.set(await work())
            except Exception as error:
                outcome.fail(error)
            queue.popleft()
        self.busy -= 1

    async def _handle(
        self, slot: _Slot, event: Event[Any] | None, base: Commit | None, is_checked: bool
    ) -> Any:
        key = slot.key

        def step() -> Plan:
            now = self._clock.now()
            if counts := self.tallies.pop(key, None):
                slot.post(Tallied(dict(counts)), now)
                self.unsaved[key] = slot
            return slot.step(event, now, base)

        try:
            for _ in range(MAX_CONFLICTS):
                plan = await self._with_rows(slot, step, event, is_checked)
                if plan.commit is None or await self._commit(slot, plan.commit, event is not None):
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

    async def _commit(self, slot: _Slot, commit: Commit, may_lead: bool) -> bool:
        # Posted events that will soon be due take this disk sync, not one of their own.
        is_soon = may_lead and self.unsaved and self._clock.now() >= self.save_at - POST_SECONDS / 2
        is_applied, slot.is_ahead = False, True
        try:
            has_company = bool(is_soon and self.is_open and self.save_posted())
            is_applied = await self._calls.commit(commit, has_company=has_company)
            return is_applied
        finally:
            slot.is_ahead = False
            if not is_applied:
                slot.discard()

    async def _apply(self, plan: Plan) -> None:
        assert plan.commit is not None
        await self._calls.commit(plan.commit)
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

    async def _with_rows(
        self,
        slot: _Slot,
        work: Callable[[], T],
        event: Event[Any] | None = None,
        is_checked: bool = False,
    ) -> T:
        """Bring a copy up to date, and give it the rows that some work on it needs."""
        call, store, key = self._calls.call, self._store, slot.key
        if not (slot.hosted and is_checked):
            version = store.version_now(key)
            if version is None and slot.hosted:
                version = await call(store.version, key)
            if not (slot.hosted and slot.hosted.version == version):
                since = slot.since
                slot.catch_up(await call(store.changes, key, since, slot.looked_up))
                self._slots.weigh(slot)
        assert slot.hosted is not None
        if event and not self._has_rows(slot, event):
            records, names = slot.hosted.machine.records, slot.hosted.machine.looks_up(event)
            records.supply(names, await call(store.look_up, key, names))
        for _ in range(_MAX_LOOKUPS):
            try:
                return work()
            except RowsNeeded as needed:
                if not (slot.hosted and needed.names):
                    break
                records = slot.hosted.machine.records
                records.supply(needed.names, await call(store.look_up, key, needed.names))
        slot.load(await call(store.load, key))
        return work()
