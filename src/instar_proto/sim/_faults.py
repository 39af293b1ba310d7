"""Faults, drawn from a seed."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from hashlib import blake2b
from itertools import compress
from typing import Any

from instar_proto.errors import StoreError
from instar_proto.runtime import Commit, MemoryStore
from instar_proto.sim._host import Outcome
from instar_proto.sim.steps import Faults

_SLOWEST_SECONDS = 20


class Luck:
    """A run's seeded chances.

    Each subject has its own sequence, so that dropping a step changes no other's rolls.
    """

    def __init__(self, seed: int, faults: Faults) -> None:
        self.faults = faults
        self._seed = seed
        self._rolls: Counter[str] = Counter()

    def roll(self, subject: str) -> float:
        """The subject's next random number, from 0 up to 1."""
        count = self._rolls[subject] = self._rolls.get(subject, 0) + 1
        digest = blake2b(f"{self._seed} {count} {subject}".encode(), digest_size=4).digest()
        return int.from_bytes(digest) / 2**32

    def strikes(self, chance: float, subject: str) -> bool:
        return chance > 0 and self.roll(subject) < chance

    def outcome(self, subject: str, value: Any = None, *, may_hang: bool = True) -> Outcome:
        """A scripted task's result, perhaps late, failed or never."""
        after: float | None = 0
        if self.strikes(self.faults.slow, f"slow {subject}"):
            share = self.roll(f"delay {subject}")
            after = None if share > 0.9 and may_hang else round(share * _SLOWEST_SECONDS, 3)
        has_failed = self.strikes(self.faults.failed, f"failed {subject}")
        return Outcome(value, after, "error" if has_failed else None)


class UnluckyStore(MemoryStore):
    """A store whose calls take time, as a database's do, and whose commits may fail."""

    blocking = True
    poll_seconds: float | None  # type: ignore[assignment]

    def __init__(self, luck: Luck) -> None:
        super().__init__()
        self.on_commit: list[Callable[[Commit], None]] = []
        self.on_failure: list[Callable[[Commit], None]] = []
        self.luck = luck
        self._is_remote = luck.strikes(0.25, "remote store")
        self.is_inspected = False
        """Whether an invariant is looking, which cannot wait for a row."""

    def version_now(self, key: str) -> int | None:
        return None if self._is_remote else self.version(key)

    def look_up_now(self, key: str, names: Collection[str]) -> dict[str, bytes] | None:
        return None if self._is_remote and not self.is_inspected else self.look_up(key, names)

    def commit(self, commits: Sequence[Commit]) -> list[bool]:
        if self.luck.strikes(self.luck.faults.store, commits[0].key):
            for listener in self.on_failure:
                listener(commits[0])
            raise StoreError("a simulated commit failed")
        applied = super().commit(commits)
        for commit in compress(commits, applied):
            for listener in self.on_commit:
                listener(commit)
        return applied
