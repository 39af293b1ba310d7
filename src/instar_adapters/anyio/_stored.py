"""Stored machines: one queue for each key, and a commit before any effect runs."""

from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from instar_adapters.anyio._clock import Clock
from instar_adapters.anyio._commits import StoreCalls
from instar_adapters.anyio._concurrency import Outcome
from instar_proto.errors import StateError, StoreError
from instar_proto.machine import Event
from instar_proto.runtime import Commit, Hosted, Plan, Stepper

T = TypeVar("T")

_KEYS_IN_MEMORY = 256
_MAX_CONFLICTS = 200
_MAX_QUEUED = 10_000
_WATCH_POLL_SECONDS = 0.1
_UNKEYED = ""


class _Slot:
    def __init__(self) -> None:
        self.hosted: Hosted | None = None
        self.queue: deque[tuple[Callable[[], Awaitable[Any]], Outcome[Any]]] = deque()
        """The first entry is the one being worked on."""
        self.writes = 0
        self.is_ahead = False
        """The machine holds changes that are not yet committed."""


class StoredMachines:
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
        self._clock = clock
        self._group = group
        self._dispatch = dispatch
        self._slots: OrderedDict[str, _Slot] = OrderedDict()
        self._watchers: dict[str, list[anyio.Event]] = {}
        self.is_open = True
        self.busy = 0

    async def send(self, key: str, event: Event[Any], base: Commit | None = None) -> Any:
        await anyio.lowlevel.checkpoint_if_cancelled()
        slot = self._slot(key)
        outcome = self._enqueue(slot, partial(self._handle, slot, key, event, base))
        slot.writes += 1
        return await outcome.get()

    def apply(self, plan: Plan, *, in_order: bool = False) -> Outcome[None]:
        """Commit a plan that belongs to no machine's state."""
        slot = self._slot(_UNKEYED) if in_order else _Slot()
        return self._enqueue(slot, partial(self._apply, plan))

    async def read(self, key: str, view: Callable[[Any, float], T], *, queued: bool) -> T:
        await anyio.lowlevel.checkpoint()
        slot = self._slot(key)
        hosted = slot.hosted
        is_readable = hosted and not slot.is_ahead and not (queued and slot.writes)
        if hosted and is_readable and self._calls.store.version_now(key) == hosted.version:
            return view(hosted.machine, self._clock.now())
        if slot.writes and not queued:
            return view((await self._load(key)).machine, self._clock.now())

        async def in_turn() -> T:
            return view((await self._current(slot, key)).machine, self._clock.now())

        return await self._enqueue(slot, in_turn).get()

    async def wait_until(self, key: str, test: Callable[[Any, float], bool]) -> None:
        poll = self._calls.store.poll_seconds and _WATCH_POLL_SECONDS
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

    def _slot(self, key: str) -> _Slot:
        if not self.is_open:
            raise StateError("Instar is closed")
        if slot := self._slots.get(key):
            self._slots.move_to_end(key)
            return slot
        if (surplus := len(self._slots) - _KEYS_IN_MEMORY) > 0:
            for old_key, old in list(islice(self._slots.items(), min(surplus + 8, 32))):
                if not old.queue:
                    del self._slots[old_key]
        slot = self._slots[key] = _Slot()
        return slot

    def _enqueue(self, slot: _Slot, work: Callable[[], Awaitable[T]]) -> Outcome[T]:
        if not self.is_open:
            raise StateError("Instar is closed")
        if len(slot.queue) >= _MAX_QUEUED:
            raise StoreError(f"over {_MAX_QUEUED:,} calls wait on one key; the store is too slow")
        outcome: Outcome[T] = Outcome()
        slot.queue.append((work, outcome))
        if len(slot.queue) == 1:
            self.busy += 1
            self._group.start_soon(self._drain, slot)
        return outcome

    async def _drain(self, slot: _Slot) -> None:
        while slot.queue:
            work, outcome = slot.queue[0]
            try:
                outcome.set(await work())
            except Exception as error:
                outcome.fail(error)
            slot.queue.popleft()
        self.busy -= 1

    async def _handle(self, slot: _Slot, key: str, event: Event[Any], base: Commit | None) -> Any:
        try:
            for _ in range(_MAX_CONFLICTS):
                hosted = await self._current(slot, key)
                slot.is_ahead = True
                plan = self._stepper.step(hosted, event, self._clock.now(), base)
                if plan.commit is None or await self._calls.commit(plan.commit):
                    break
                slot.hosted = None
            else:
                raise StoreError(f"other processes kept changing {key}; try again")
        except Exception:
            slot.hosted = None
            raise
        finally:
            slot.is_ahead = False
            slot.writes -= 1
        self._dispatch(key, plan)
        if plan.commit:
            for changed in self._watchers.get(key, ()):
                changed.set()
        return plan.reply

    async def _apply(self, plan: Plan) -> None:
        assert plan.commit is not None
        await self._calls.commit(plan.commit)
        self._dispatch(plan.commit.key, plan)

    async def _current(self, slot: _Slot, key: str) -> Hosted:
        store = self._calls.store
        if slot.hosted:
            version = store.version_now(key)
            if version is None:
                version = await self._calls.call(store.version, key)
            if version == slot.hosted.version:
                return slot.hosted
        slot.hosted = await self._load(key)
        return slot.hosted

    async def _load(self, key: str) -> Hosted:
        return self._stepper.restore(key, await self._calls.call(self._calls.store.load, key))
