"""A process's copies of stored machines: what they lack, what they owe, and which may go."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from instar_proto.errors import UsageError
from instar_proto.machine import Effect, Event, Index, Log, Machine, Reply
from instar_proto.records import Fetch, Records
from instar_proto.runtime._scheduler import Run
from instar_proto.runtime._steps import Hosted, Plan, Stepper
from instar_proto.runtime._store import Changes, Commit, Snapshot

_CACHE_BYTES = 24 * 1024 * 1024
_BYTES_A_KEY = 512
"""Both are in stored bytes, which take several times as much in memory."""


class Earlier(NamedTuple):
    """Records that are as the store had them at `version`, but for those named in `unsaved`."""

    records: Records
    version: int
    unsaved: list[str]


class Copy:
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
        """The machine holds a step whose commit is under way."""
        self._stepper = stepper
        self._fetch = fetch
        self._replayed = 0
        self._held: list[Effect] = []
        self.earlier: Earlier | None = None
        """With no machine, what the last one left."""

    def outdate(self, refused: Commit | None = None) -> None:
        """As `discard`, for a machine that is sound: its records are kept, to be caught up."""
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
        """Take what `Store.changes` gave, and what was `found` of `earlier.unsaved` before that."""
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
        """The machine no longer matches the store. What was posted is handled again later."""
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


class Copies:
    """By key. Past a bound on their size, those that were used longest ago leave."""

    def __init__(self, make: Callable[[str], Copy]) -> None:
        self._make = make
        self._copies: OrderedDict[str, Copy] = OrderedDict()
        self._sizes: dict[str, int] = {}
        self._total = 0

    def __iter__(self) -> Iterator[Copy]:
        return iter(self._copies.values())

    def get(self, key: str) -> Copy:
        if copy := self._copies.get(key):
            self._copies.move_to_end(key)
            return copy
        copy = self._copies[key] = self._make(key)
        self.weigh(copy)
        return copy

    def weigh(self, copy: Copy) -> None:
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
