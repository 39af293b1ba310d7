"""The synchronous host's machines: load, step, commit, and only then act."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from instar_proto.errors import StoreError
from instar_proto.machine import Effect, Event
from instar_proto.records import RowsNeeded
from instar_proto.runtime._copies import MAX_CONFLICTS, MAX_POSTED, Copies, Copy
from instar_proto.runtime._steps import Hosted, Plan, Stepper
from instar_proto.runtime._store import Commit, Snapshot, Store

T = TypeVar("T")


class Machines:
    def __init__(
        self,
        stepper: Stepper,
        store: Store,
        clock: Callable[[], float],
        act: Callable[[str, Plan], None],
    ) -> None:
        self.live: dict[str, Hosted] = {}
        self.unsaved: dict[str, Copy] = {}
        """Those with posted events."""
        self.observers: list[Callable[[Hosted, Event[Any], Plan], None]] = []
        self._stepper = stepper
        self._store = store
        self._clock = clock
        self._act = act
        self._copies = Copies(self._new_copy)

    def read(self, key: str, view: Callable[[Any, float], T]) -> T:
        if live := self._live(key):
            return view(live.machine, self._clock())
        copy = self._copies.get(key)
        return self._with_rows(copy, lambda: view(copy.machine, self._clock()))

    def send(self, key: str, event: Event[Any] | None, base: Commit | None = None) -> Any:
        """With no event, it commits those that were posted."""
        if hosted := self._live(key):
            assert event is not None
            plan = self._stepper.step(hosted, event, self._clock(), None)
        else:
            hosted, plan = self._commit_step(self._copies.get(key), event, base)
        self._act(key, plan)
        self._observe(hosted, Event() if event is None else event, plan)
        return plan.reply

    def post(self, key: str, event: Event[Any]) -> Any:
        if self._live(key) or len((copy := self._copies.get(key)).posted) >= MAX_POSTED:
            return self.send(key, event)
        reply = self._with_rows(copy, lambda: copy.post(event, self._clock()))
        self.unsaved[key] = copy
        assert copy.hosted is not None
        self._act(key, Plan())
        self._observe(copy.hosted, event, Plan(reply=reply))
        return reply

    def publish(self, effects: Sequence[Effect]) -> None:
        self.apply(self._stepper.publish(effects, self._clock()))

    def apply(self, plan: Plan) -> None:
        """Commit a plan that belongs to no machine's state."""
        assert plan.commit is not None
        self._store.commit([plan.commit])
        self._act(plan.commit.key, plan)

    def erase(self, key: str) -> None:
        copy = self._copies.get(key)
        copy.committed()
        copy.discard()
        self.unsaved.pop(key, None)
        self._store.erase(key)

    def _new_copy(self, key: str) -> Copy:
        return Copy(key, self._stepper, partial(self._store.look_up, key))

    def _live(self, key: str) -> Hosted | None:
        if key not in self.live and not self._stepper.is_stored(key):
            self.live[key] = self._stepper.restore(key, Snapshot())
        return self.live.get(key)

    def _commit_step(
        self, copy: Copy, event: Event[Any] | None, base: Commit | None
    ) -> tuple[Hosted, Plan]:
        for _ in range(MAX_CONFLICTS):
            plan = self._with_rows(copy, lambda: copy.step(event, self._clock(), base))
            is_applied = False
            try:
                is_applied = plan.commit is None or self._store.commit([plan.commit])[0]
            finally:
                if not is_applied:
                    copy.discard()
            if copy.hosted:
                copy.committed()
                self.unsaved.pop(copy.key, None)
                self._copies.weigh(copy)
                return copy.hosted, plan
        raise StoreError(f"other processes kept changing {copy.key}; try again")

    def _with_rows(self, copy: Copy, work: Callable[[], T]) -> T:
        store, key = self._store, copy.key
        if copy.hosted is None or copy.hosted.version != store.version(key):
            copy.catch_up(store.changes(key, copy.since, copy.looked_up))
            self._copies.weigh(copy)
        try:
            return work()
        except RowsNeeded:
            copy.load(store.load(key))
            return work()

    def _observe(self, hosted: Hosted, event: Event[Any], plan: Plan) -> None:
        for observer in self.observers:
            observer(hosted, event, plan)
