"""A store in dictionaries, for tests and the simulator. It outlives `close`, not its process."""

import heapq
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import attrgetter

from msgspec.structs import replace

from instar_proto.errors import StoreError
from instar_proto.machine import Index
from instar_proto.runtime._store import (
    Changes,
    Claim,
    Commit,
    Dumped,
    LogQuery,
    LogRow,
    Snapshot,
    Store,
    StoredTask,
    TagQuery,
    Work,
)

_seq = attrgetter("seq")
_Subject = tuple[str, str]
"""Whom a row is about: ("topic", its id) or ("person", their id)."""


def _subjects(about: StoredTask | LogRow | LogQuery) -> list[_Subject]:
    subjects = [] if about.topic is None else [("topic", about.topic)]
    return subjects if about.person is None else [*subjects, ("person", about.person)]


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


class _Journals:
    """The journals' rows in order of `seq`: by journal, and again by subject and journal."""

    def __init__(self) -> None:
        self.rows: dict[str, list[LogRow]] = {}
        self.last_seq = 0
        self._about: dict[_Subject, dict[str, list[LogRow]]] = {}

    def add(self, row: LogRow) -> None:
        self.last_seq = max(self.last_seq, row.seq)
        self.rows.setdefault(row.journal, []).append(row)
        for subject in _subjects(row):
            self._about.setdefault(subject, {}).setdefault(row.journal, []).append(row)

    def remove(self, gone: list[LogRow]) -> None:
        for row in reversed(gone):
            rows = self.rows[row.journal]
            del rows[bisect_left(rows, row.seq, key=_seq)]
            for subject in _subjects(row):
                rows = self._about[subject][row.journal]
                del rows[bisect_left(rows, row.seq, key=_seq)]
                if not any(self._about[subject].values()):
                    del self._about[subject]

    def numbered(self, seqs: Collection[int]) -> list[LogRow]:
        return [
            row
            for seq in set(seqs)
            for rows in self.rows.values()
            for row in rows[bisect_left(rows, seq, key=_seq) : bisect_right(rows, seq, key=_seq)]
        ]

    def purge(self, subject: _Subject) -> None:
        self.remove([row for rows in self._about.get(subject, {}).values() for row in rows])

    def find(self, query: LogQuery) -> list[LogRow]:
        subjects = _subjects(query)
        rows = (self._about.get(subjects[0], {}) if subjects else self.rows).get(query.journal, [])
        end = len(rows) if query.before is None else bisect_left(rows, query.before, key=_seq)
        order = range(bisect_right(rows, query.after or 0, key=_seq), end)
        found: list[LogRow] = []
        for index in reversed(order) if query.after is None else order:
            if len(found) >= query.limit:
                break
            if rows[index].at >= query.since and query.person in (None, rows[index].person):
                found.append(rows[index])
        return found[::-1] if query.after is None else found


class _Terms:
    """The index: by key and term, the documents in order."""

    def __init__(self) -> None:
        self.within: dict[str, dict[int, list[int]]] = {}

    def change(self, key: str, changes: Iterable[Index]) -> None:
        for change in changes:
            terms = self.within.setdefault(key, {})
            if (document := change.document) is None:
                del self.within[key]
                continue
            for term in (*change.removed, *change.added):
                documents = terms.get(term, [])
                del documents[bisect_left(documents, document) : bisect_right(documents, document)]
            for term in change.added:
                insort(terms.setdefault(term, []), document)

    def between(
        self, terms: tuple[int, int], documents: tuple[int, int]
    ) -> list[tuple[str, int, int]]:
        return [
            (key, document >> 8, term)
            for key, known in reversed(self.within.items())
            for term in known
            if terms[0] <= term <= terms[1]
            for document in reversed(known[term])
            if documents[0] <= document <= documents[1]
        ]


class MemoryStore(Store):
    """A store in dictionaries, which lasts as long as its process."""

    blocking = False
    poll_seconds = None

    def __init__(self) -> None:
        self._versions: dict[str, int] = {}
        self._version_floor = 0
        self._records: dict[str, dict[str, dict[str, tuple[int, bytes]]]] = {}
        """By key, table and name: the version that wrote it, and the body."""
        self._deletions: dict[str, dict[str, int]] = {}
        """By key and table, the version that last deleted a record."""
        self._tags: dict[tuple[str, str], list[tuple[bytes, str]]] = {}
        self._tasks_about: dict[_Subject, dict[tuple[str, str], None]] = {}
        self._tasks: dict[tuple[str, str], StoredTask] = {}
        self._key_times = _Schedule()
        self._task_times = _Schedule()
        self._journals = _Journals()
        self._terms = _Terms()
        self._locks: dict[str, tuple[str, float]] = {}

    def open(self) -> None:
        """Do nothing, as there is nothing to open."""

    def close(self) -> None:
        """Keep the contents, so that a test can restart on them."""

    def load(self, key: str) -> Snapshot:
        due = self._key_times.due.get((key, ""))
        tables = self._records.get(key, {}).values()
        records = {name: body for table in tables for name, (_, body) in table.items()}
        return Snapshot(self.version(key), due, records)

    def version(self, key: str) -> int:
        return self._versions.get(key, 0)

    def changes(self, key: str, since: int, without: Collection[str] = ()) -> Changes:
        version, due = self.version(key), self._key_times.due.get((key, ""))
        tables = {p: table for p, table in self._records.get(key, {}).items() if p not in without}
        rows = [(prefix, *row) for prefix, table in tables.items() for row in table.items()]
        if since > version or all(written > since for _, _, (written, _) in rows):
            return Changes(version, due, {name: body for _, name, (_, body) in rows})
        listed = {prefix for prefix in tables if self._deletions[key].get(prefix, 0) > since}
        records = {
            name: body if written > since else None
            for prefix, name, (written, body) in rows
            if written > since or prefix in listed
        }
        return Changes(version, due, records, listed)

    def look_up(self, key: str, names: Collection[str]) -> dict[str, bytes]:
        tables = self._records.get(key, {})
        return {
            name: record[1]
            for name in names
            if (record := tables.get(name.partition("/")[0], {}).get(name))
        }

    def tagged(self, query: TagQuery) -> list[tuple[bytes, str]]:
        matches = self._tags.get((query.kind, f"tag/{query.tag}"), [])
        end = len(matches) if query.before is None else bisect_left(matches, query.before)
        return matches[max(0, end - query.limit) : end][::-1]

    def postings(self, key: str, terms: Sequence[int], limit: int) -> list[list[int]]:
        known = self._terms.within.get(key, {})
        return [[d for d in known.get(term, [])[: -limit - 1 : -1] if d > 0] for term in terms]

    def having(
        self, words: Sequence[Sequence[tuple[int, int]]], documents: tuple[int, int], limit: int
    ) -> list[list[tuple[str, int, int]]]:
        first, *others = ([self._terms.between(r, documents) for r in word] for word in words)
        groups = [{row[:2] for rows in word for row in rows} for word in others]
        return [[r for r in rows if all(r[:2] in g for g in groups)][:limit] for rows in first]

    def erase(self, key: str) -> None:
        self._terms.change(key, [Index(None)])
        self._version_floor = max(self._version_floor, self._versions.pop(key, 0))
        self._write(key, 0, dict.fromkeys(self._records.get(key, {}).get("tag", ())))
        del self._records[key], self._deletions[key]
        self._set_due(key, None)
        self._drop([name for name in self._tasks if name[0] == key])

    def keys(self, kind: str) -> list[str]:
        return sorted(key for key in self._versions if key.startswith(f"{kind}/"))

    def commit(self, commits: Sequence[Commit]) -> list[bool]:
        return [self._apply(commit) for commit in commits]

    def _apply(self, commit: Commit) -> bool:
        key = commit.key
        if commit.version is not None:
            if commit.version != self.version(key):
                return False
            version = self._versions[key] = (commit.version or self._version_floor) + 1
            self._set_due(key, commit.due)
            self._write(key, version, commit.records)
            self._terms.change(key, commit.terms)
        for topic in commit.purged_topics:
            self._purge(("topic", topic))
        for person in commit.purged_people:
            self._purge(("person", person))
        for row in self._journals.numbered(commit.purged_rows):
            self._journals.remove([row])
            of_topic = self._tasks_about.get(("topic", row.topic or ""), ())
            self._drop([name for name in of_topic if self._tasks[name].body == row.body])
        self._drop([(key, task_id) for task_id in commit.finished])
        for task in commit.rescheduled:
            if old := self._tasks.get((task.key, task.id)):
                self._put(replace(task, topic=old.topic, person=old.person))
        for task in commit.tasks:
            if (task.key, task.id) not in self._tasks:
                self._add(task)
        for row in commit.logs:
            self._journals.add(replace(row, seq=self._journals.last_seq + 1))
        return True

    def _write(self, key: str, version: int, records: Mapping[str, bytes | None]) -> None:
        tables, deletions = self._records.setdefault(key, {}), self._deletions.setdefault(key, {})
        for name, body in records.items():
            table = tables.setdefault(name.partition("/")[0], {})
            if name.startswith("tag/"):
                tag = (key.partition("/")[0], name)
                matches = self._tags.setdefault(tag, [])
                if name in table:
                    del matches[bisect_left(matches, (table[name][1], key))]
                if body is not None:
                    insort(matches, (body, key))
                elif not matches:
                    del self._tags[tag]
            if body is None:
                table.pop(name, None)
                deletions[name.partition("/")[0]] = version
            else:
                table[name] = (version, body)

    def _purge(self, subject: _Subject) -> None:
        self._drop(list(self._tasks_about.get(subject, ())))
        self._journals.purge(subject)

    def _set_due(self, key: str, due: float | None) -> None:
        self._key_times.set(key.partition("/")[0], (key, ""), due)

    def _add(self, task: StoredTask) -> None:
        self._put(task)
        for subject in _subjects(task):
            self._tasks_about.setdefault(subject, {})[task.key, task.id] = None

    def _put(self, task: StoredTask) -> StoredTask:
        self._tasks[task.key, task.id] = task
        self._task_times.set(task.kind, (task.key, task.id), task.due)
        return task

    def _drop(self, names: list[tuple[str, str]]) -> None:
        for name in names:
            if task := self._tasks.pop(name, None):
                self._task_times.set(task.kind, name, None)
                for subject in _subjects(task):
                    del self._tasks_about[subject][name]
                    if not self._tasks_about[subject]:
                        del self._tasks_about[subject]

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

    def tasks_of(self, person: str) -> list[StoredTask]:
        return [self._tasks[name] for name in self._tasks_about.get(("person", person), ())]

    def log(self, query: LogQuery) -> list[LogRow]:
        return self._journals.find(query)

    def prune_log(self, journal: str, keep: int, before: float) -> None:
        rows = self._journals.rows.get(journal, [])
        surplus = len(rows) - keep
        self._journals.remove([row for n, row in enumerate(rows) if n < surplus or row.at < before])

    def prune_tasks(self, kind: str, before: float) -> None:
        self._drop([n for n, t in self._tasks.items() if t.kind == kind and t.created < before])

    def dump(self, write: Callable[[Dumped], None]) -> None:
        keys = [(key, self.load(key)) for key in sorted(self._versions)]
        rows = sorted((row for rows in self._journals.rows.values() for row in rows), key=_seq)
        for part in (keys, self.tasks(), rows):
            for dumped in part:
                write(dumped)

    def fill(self, rows: Iterable[Dumped]) -> None:
        if self._versions or self._tasks or any(self._journals.rows.values()):
            raise StoreError("the store is not empty")
        for row in list(rows):
            if isinstance(row, StoredTask):
                self._add(row)
            elif isinstance(row, LogRow):
                self._journals.add(row)
            else:
                key, snapshot = row
                self._versions[key] = snapshot.version
                self._write(key, snapshot.version, snapshot.records)
                self._terms.change(key, snapshot.terms)
                self._set_due(key, snapshot.due)
