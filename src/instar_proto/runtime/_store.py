"""What a store must do. It is synchronous; the driver calls a `blocking` one from threads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeAlias

from msgspec import Struct, field

from instar_proto.machine import Index

FORMAT_VERSION = 3


class Snapshot(Struct, frozen=True):
    """One key, read at one moment. A key never written has version 0."""

    version: int = 0
    due: float | None = None
    records: dict[str, bytes] = field(default_factory=dict)
    terms: Sequence[Index] = ()
    """Its part of the index, which only `fill` is given: it follows from the records."""


class StoredTask(Struct, frozen=True):
    """A durable task. `due` is when it may be claimed: a lease pushes it on, and None parks it."""

    key: str
    id: str
    kind: str
    body: bytes
    topic: str | None
    created: float
    due: float | None
    attempts: int = 0
    owner: str | None = None
    reason: str | None = None
    person: str | None = None


class LogRow(Struct, frozen=True):
    """A journal's row. The store assigns `seq`: never reused, and in commit order in a journal."""

    journal: str
    at: float
    body: bytes
    topic: str | None = None
    seq: int = 0
    person: str | None = None


Dumped: TypeAlias = tuple[str, Snapshot] | StoredTask | LogRow
"""A part of a whole store: a key with its snapshot, a task or a journal's row."""


class Commit(Struct, kw_only=True):
    """One step's writes, applied whole or not at all, in the order of these fields.

    `version` is the one that the step read, and the key then has the next; but once a store has
    erased a key, a new one may start higher than 1. None means that the commit touches only tasks
    and logs, and cannot conflict.
    """

    key: str
    version: int | None = None
    due: float | None = None
    records: dict[str, bytes | None] = field(default_factory=dict)
    terms: list[Index] = field(default_factory=list)
    """Changes to the key's part of the index. In each, terms are removed and then added."""
    purged_topics: list[str] = field(default_factory=list)
    purged_people: list[str] = field(default_factory=list)
    """The people whose tasks and log rows go, under any key, as do those of `purged_topics`."""
    purged_rows: list[int] = field(default_factory=list)
    """The `seq` of log rows to delete, each with any task that has its topic and its body."""
    finished: list[str] = field(default_factory=list)
    """Ids of this key's tasks to delete."""
    rescheduled: list[StoredTask] = field(default_factory=list)
    """New `due`, `attempts`, `owner` and `reason` for tasks that still exist."""
    tasks: list[StoredTask] = field(default_factory=list)
    """Tasks to add, unless one with that key and id is there."""
    logs: list[LogRow] = field(default_factory=list)
    scrub: bool = False
    """Whether no deleted byte may remain in the store's files afterwards."""
    ends_forgetting: bool = False
    """Whether this ends a call that forgets, so the slow part of `scrub` can wait no longer."""


class Claim(Struct, frozen=True):
    """A request to lease due keys and tasks of some kinds, earliest first, `limit` of each."""

    owner: str
    now: float
    until: float
    machine_kinds: tuple[str, ...]
    task_kinds: tuple[str, ...]
    limit: int = 64


class Work(Struct, frozen=True):
    """What a claim got, each task with this attempt counted, and when more will be due."""

    keys: list[str]
    tasks: list[StoredTask]
    next_due: float | None


class LogQuery(Struct, frozen=True):
    """A query for a journal's rows since a time: the first `limit` past `after`, else the last.

    `before` is a `seq`. With a `topic` or a `person`, an index finds the rows.
    """

    journal: str
    limit: int
    after: int | None = None
    since: float = 0
    before: int | None = None
    topic: str | None = None
    person: str | None = None


class Changes(Struct, frozen=True):
    """What has changed in one key, for a reader that has an earlier version of it."""

    version: int
    due: float | None
    records: dict[str, bytes | None]
    """The records written since. None stands for a body that the reader has already."""
    listed: Collection[str] | None = None
    """The tables that may have lost a record, all of whose records are named. None means all."""


class TagQuery(Struct, frozen=True):
    """A query for keys of a kind with the record `tag/TAG`, by its body, then key, highest first.

    `before` is the last (body, key) of the page before.
    """

    kind: str
    tag: str
    limit: int
    before: tuple[bytes, str] | None = None


class Store(ABC):
    """The base of every store: where machines' records, stored tasks and journals are kept.

    Every method raises `StoreError` on failure. A key's kind is the part before its first `/`.

    A record's table is the part of its name before the first `/`.
    `instar_adapters.stores.suite.StoreSuite` tests an implementation against this contract.
    """

    blocking = True
    """Whether calls may wait. They then come from several threads at once."""
    poll_seconds: float | None = 1.0
    """How often to look for other processes' writes. None if there can be none."""
    notifies = False
    """Whether `wait_for_others` can tell of their writes sooner."""

    @abstractmethod
    def open(self) -> None:
        """Create the store if need be. Refuse a damaged or newer one, untouched."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def load(self, key: str) -> Snapshot: ...

    @abstractmethod
    def version(self, key: str) -> int: ...

    def version_now(self, key: str) -> int | None:
        """`version`, if it can be had without waiting. It spares a read its trip to a thread."""
        return None if self.blocking else self.version(key)

    @abstractmethod
    def changes(self, key: str, since: int, without: Collection[str] = ()) -> Changes:
        """What a reader of version `since` lacks. It costs what has changed, not the key's size.

        The tables in `without` are left out.
        """

    @abstractmethod
    def look_up(self, key: str, names: Collection[str]) -> dict[str, bytes]:
        """The bodies of the named records that the key has."""

    def look_up_now(self, key: str, names: Collection[str]) -> dict[str, bytes] | None:
        """`look_up`, if it can be had without waiting."""
        return None if self.blocking else self.look_up(key, names)

    @abstractmethod
    def tagged(self, query: TagQuery) -> list[tuple[bytes, str]]:
        """The body and the key of each match. No other key is read."""

    @abstractmethod
    def postings(self, key: str, terms: Sequence[int], limit: int) -> list[list[int]]:
        """For each term, the key's highest `limit` documents above 0 with it, highest first."""

    def postings_now(self, key: str, terms: Sequence[int], limit: int) -> list[list[int]] | None:
        """`postings`, if it can be had without waiting."""
        return None if self.blocking else self.postings(key, terms, limit)

    @abstractmethod
    def having(
        self, words: Sequence[Sequence[tuple[int, int]]], documents: tuple[int, int], limit: int
    ) -> list[list[tuple[str, int, int]]]:
        """Across keys, the groups of documents that have every word. A group is `document >> 8`.

        A word is any term in some ranges. All ranges, `documents` too, include both ends.
        For each range of the first word it gives up to `limit` of (key, group, term): the keys
        that were indexed last come first, and of one key's the highest groups.
        """

    @abstractmethod
    def erase(self, key: str) -> None:
        """Delete a key, damaged or not, with its records, terms and tasks, to the last byte.

        It then has version 0. If it is written again, its versions go on above all that it had,
        so that no process takes its copy of the old key for the new.
        """

    def damaged(self) -> list[str]:
        """The keys that have a record whose checksum is wrong. It reads the whole store."""
        return []

    def check_health(self) -> None:
        """Raise `StoreError` unless a write would succeed now."""
        self.commit([Commit(key="")])

    @abstractmethod
    def keys(self, kind: str) -> list[str]:
        """All keys of a kind, sorted."""

    @abstractmethod
    def commit(self, commits: Sequence[Commit]) -> list[bool]:
        """Apply commits durably in one transaction. False marks one skipped for its version."""

    @abstractmethod
    def claim(self, claim: Claim) -> Work:
        """Move `due` on to `claim.until` for what is taken, so that nobody else takes it."""

    @abstractmethod
    def renew(self, owner: str, tasks: Collection[tuple[str, str]], until: float) -> None:
        """Extend the leases of these (key, id) tasks, where `owner` still holds them."""

    @abstractmethod
    def release(self, owner: str, now: float) -> None:
        """Make the owner's tasks due now, with their attempt given back."""

    @abstractmethod
    def lock(self, name: str, owner: str, now: float, until: float) -> bool:
        """Take or extend a named lease, unless another holds it past `now`. `until=now` ends it."""

    @abstractmethod
    def tasks(self) -> list[StoredTask]:
        """All stored tasks, oldest first."""

    def tasks_of(self, person: str) -> list[StoredTask]:
        """The stored tasks of one person."""
        return [task for task in self.tasks() if task.person == person]

    @abstractmethod
    def log(self, query: LogQuery) -> list[LogRow]:
        """Matching rows, oldest first."""

    @abstractmethod
    def prune_log(self, journal: str, keep: int, before: float) -> None:
        """Delete rows older than `before`, and all but the last `keep`."""

    @abstractmethod
    def prune_tasks(self, kind: str, before: float) -> None:
        """Delete tasks of a kind that were created before `before`."""

    @abstractmethod
    def dump(self, write: Callable[[Dumped], None]) -> None:
        """Pass on every key, task and row, as of one moment. Keys are sorted, and rows by `seq`.

        Damaged keys are left out, and named by a `DamagedData` once all the rest has been passed.
        """

    @abstractmethod
    def fill(self, rows: Iterable[Dumped]) -> None:
        """Take in a dump, versions and `seq` included, wholly or not at all. Only if empty."""

    def wait_for_others(self, seconds: float) -> bool:
        """Block until there may be new work or journal rows. False if the time ran out."""
        raise NotImplementedError
