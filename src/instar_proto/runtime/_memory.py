"""A store in dictionaries, for tests and the simulator. It outlives `close`, not its process."""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec.structs import replace

from instar_proto.errors import StoreError
from instar_proto.runtime._store import (
    Claim,
    Commit,
    Dumped,
    LogQuery,
    LogRow,
    Snapshot,
    Store,
    StoredTask,
    Work,
)


class _Schedule:
    """Due times by name. A heap per kind, whose outdated entries are dropped as they surface."""

    def __init__(self) -> None:
        self.due: dict[tuple[str, str], float] = {}
        self._heaps: dict[str, list[tuple[float, tuple[str, str]]]] = {}

    def set(self, kind: str, name: tuple[str, str], due: float | None) -> None:
        if due is None:
            self.due.pop(name, None)
        elif self.due.get(name) != due:
            self.due[name] = due
            heap = self._heaps.setdefault(kind, [])
            heapq.heappush(heap, (due, name))
            if len(heap) > 2 * len(self.due) + 64:
                heap[:] = sorted({entry for entry in heap if self.due.get(entry[1]) == entry[0]})

    def first(self, kinds: Collection[str]) -> tuple[float, tuple[str, str]] | None:
        first = None
        for kind, heap in self._heaps.items():
            while heap and self.due.get(heap[0][1]) != heap[0][0]:
                heapq.heappop(heap)
            if heap and kind in kinds and (first is None or heap[0] < first):
                first = heap[0]
        return first


class MemoryStore(Store):
    blocking = False
    poll_seconds = None

    def __init__(self) -> None:
        self._versions: dict[str, int] = {}
        self._records: dict[str, dict[str, bytes]] = {}
        self._tasks: dict[tuple[str, str], StoredTask] = {}
        self._key_times = _Schedule()
        self._task_times = _Schedule()
        self._logs: dict[str, list[LogRow]] = {}
        self._last_seq = 0
        self._locks: dict[str, tuple[str, float]] = {}

    def open(self) -> None:
        """There is nothing to open."""

    def close(self) -> None:
        """The contents stay, so that a test can restart on them."""

    def load(self, key: str) -> Snapshot:
        due = self._key_times.due.get((key, ""))
        return Snapshot(self.version(key), due, dict(self._records.get(key, {})))

    def version(self, key: str) -> int:
        return self._versions.get(key, 0)

    def keys(self, kind: str) -> list[str]:
        return sorted(key for key in self._versions if key.startswith(f"{kind}/"))

    def commit(self, commits: Sequence[Commit]) -> list[bool]:
        return [self._apply(commit) for commit in commits]

    def _apply(self, commit: Commit) -> bool:
        key = commit.key
        if commit.version is not None:
            if commit.version != self.version(key):
                return False
            self._versions[key] = commit.version + 1
            self._set_due(key, commit.due)
            records = self._records.setdefault(key, {})
            for name, body in commit.records.items():
                if body is None:
                    records.pop(name, None)
                else:
                    records[name] = body
        for topic in commit.purged_topics:
            self._drop([name for name, task in self._tasks.items() if task.topic == topic])
            for rows in self._logs.values():
                rows[:] = [row for row in rows if row.topic != topic]
        self._drop([(key, task_id) for task_id in commit.finished])
        for task in commit.rescheduled:
            if (task.key, task.id) in self._tasks:
                self._put(task)
        for task in commit.tasks:
            if (task.key, task.id) not in self._tasks:
                self._put(task)
        for row in commit.logs:
            self._last_seq += 1
            self._logs.setdefault(row.journal, []).append(replace(row, seq=self._last_seq))
        return True

    def _set_due(self, key: str, due: float | None) -> None:
        self._key_times.set(key.partition("/")[0], (key, ""), due)

    def _put(self, task: StoredTask) -> StoredTask:
        self._tasks[task.key, task.id] = task
        self._task_times.set(task.kind, (task.key, task.id), task.due)
        return task

    def _drop(self, names: list[tuple[str, str]]) -> None:
        for name in names:
            if task := self._tasks.pop(name, None):
                self._task_times.set(task.kind, name, None)

    def claim(self, claim: Claim) -> Work:
        keys: list[str] = []
        while (next_key := self._key_times.first(claim.machine_kinds)) and len(keys) < claim.limit:
            if next_key[0] > claim.now:
                break
            keys.append(next_key[1][0])
            self._set_due(keys[-1], claim.until)
        tasks: list[StoredTask] = []
        while (next_task := self._task_times.first(claim.task_kinds)) and len(tasks) < claim.limit:
            if next_task[0] > claim.now:
                break
            task = self._tasks[next_task[1]]
            leased = replace(task, due=claim.until, owner=claim.owner, attempts=task.attempts + 1)
            tasks.append(self._put(leased))
        return Work(keys, tasks, min((n[0] for n in (next_key, next_task) if n), default=None))

    def renew(self, owner: str, tasks: Collection[tuple[str, str]], until: float) -> None:
        for name in tasks:
            if (task := self._tasks.get(name)) and task.owner == owner:
                self._put(replace(task, due=until))

    def release(self, owner: str, now: float) -> None:
        for task in self.tasks():
            if task.owner == owner:
                self._put(replace(task, due=now, owner=None, attempts=task.attempts - 1))

    def lock(self, name: str, owner: str, now: float, until: float) -> bool:
        holder, held_until = self._locks.get(name, (owner, now))
        if holder != owner and held_until > now:
            return False
        self._locks[name] = (owner, until)
        return True

    def tasks(self) -> list[StoredTask]:
        return sorted(self._tasks.values(), key=lambda task: (task.created, task.key, task.id))

    def log(self, query: LogQuery) -> list[LogRow]:
        rows = self._logs.get(query.journal, [])
        if query.after is None:
            order = range(len(rows) - 1, -1, -1)
        else:
            order = range(bisect_right(rows, query.after, key=lambda row: row.seq), len(rows))
        found: list[LogRow] = []
        for index in order:
            if len(found) >= query.limit:
                break
            if rows[index].at >= query.since:
                found.append(rows[index])
        return found[::-1] if query.after is None else found

    def prune_log(self, journal: str, keep: int, before: float) -> None:
        rows = self._logs.get(journal, [])
        rows[:] = [row for row in rows[max(0, len(rows) - keep) :] if row.at >= before]

    def prune_tasks(self, kind: str, before: float) -> None:
        self._drop([n for n, t in self._tasks.items() if t.kind == kind and t.created < before])

    def dump(self, write: Callable[[Dumped], None]) -> None:
        keys = [(key, self.load(key)) for key in sorted(self._versions)]
        rows = sorted((row for rows in self._logs.values() for row in rows), key=lambda r: r.seq)
        for part in (keys, self.tasks(), rows):
            for dumped in part:
                write(dumped)

    def fill(self, rows: Iterable[Dumped]) -> None:
        if self._versions or self._tasks or any(self._logs.values()):
            raise StoreError("the store is not empty")
        for row in list(rows):
            if isinstance(row, StoredTask):
                self._put(row)
            elif isinstance(row, LogRow):
                self._logs.setdefault(row.journal, []).append(row)
                self._last_seq = max(self._last_seq, row.seq)
            else:
                key, snapshot = row
                self._versions[key], self._records[key] = snapshot.version, dict(snapshot.records)
                self._set_due(key, snapshot.due)
