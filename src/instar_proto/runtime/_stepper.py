"""What to commit, what to run afterwards, and what to do when a task ends or is recovered."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto._backoff import Backoff
from instar_proto.errors import FeatureOff, StoreError
from instar_proto.flow import ListHaving, ListNames, ListTagged, ListTasks, ReadJournal, Step
from instar_proto.machine import (
    NOTICES,
    Cancel,
    Done,
    Effect,
    Event,
    Failed,
    Index,
    Journal,
    Log,
    Logged,
    Machine,
    Notice,
    Purge,
    Reply,
    Resolve,
    Task,
)
from instar_proto.records import Fetch, Records, decode
from instar_proto.runtime._assembly import Assembly
from instar_proto.runtime._notices import ADDRESSES, address_of
from instar_proto.runtime._store import (
    Claim,
    Commit,
    LogQuery,
    LogRow,
    Snapshot,
    Store,
    StoredTask,
    TagQuery,
)
from instar_proto.times import DAY, HOUR

LEASE_SECONDS = 20.0
RENEW_SECONDS = LEASE_SECONDS / 4
_RETRIES = Backoff(5, 30, 120, 600)
MAX_ATTEMPTS = len(_RETRIES.waits) + 1

_DECLINED = "declined"
"""The failure of a handler that leaves a stored task to other processes. It costs no attempt."""
_NO_MACHINE = ""
_encode = msgspec.json.Encoder().encode


class Hosted(Struct):
    """A machine in memory, with the version and due time that the store has for it."""

    key: str
    machine: Machine
    version: int
    due: float | None


class Job(Struct, frozen=True):
    """A task to run. `row` is set if it is stored."""

    key: str
    task: Task[Any]
    row: StoredTask | None = None


class Plan(Struct):
    """What a step leads to: a `commit`, if any, and the effects that follow if it succeeds."""

    commit: Commit | None = None
    reply: Any = None
    cancels: list[str] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    resolves: list[Resolve] = field(default_factory=list)
    publish: list[Effect] = field(default_factory=list)
    """A live machine's stored effects. They are committed apart, so that it never waits."""


class TaskEnd(Struct, frozen=True):
    """What follows a task's end: an event for its machine, and a write that goes with it."""

    event: Event[Any] | None
    commit: Commit | None


class Stepper:
    """Turns events into plans, and decides on retries. It calls no store, except in `prune`."""

    def __init__(self, assembly: Assembly, owner: str) -> None:
        self.assembly = assembly
        self.owner = owner
        self._last_created = 0.0
        self._runnable: dict[str, type[Task[Any]]] = {}
        for task in assembly.flows:
            self.can_run(task)

    def can_run(self, task: type[Task[Any]], addresses: Collection[str] | None = None) -> None:
        """Note that this process handles a class of stored tasks. Others wait for one that does.

        So do those whose address is not in `addresses`. For a `Notice` the default is all.
        """
        self.assembly.reserve(task)
        self.cannot_run(task)
        if task.durable:
            addresses = (ADDRESSES if task is Notice else ()) if addresses is None else addresses
            kinds = (task.__name__, *(f"{task.__name__}:{address}" for address in addresses))
            self._runnable |= dict.fromkeys(kinds, task)

    def cannot_run(self, task: type[Task[Any]]) -> None:
        self._runnable = {kind: each for kind, each in self._runnable.items() if each is not task}

    def is_stored(self, key: str) -> bool:
        return self.machine_class(key).stored

    def machine_class(self, key: str) -> type[Machine]:
        kind = key.partition("/")[0]
        if kind not in self.assembly.machines:
            raise FeatureOff(f"{kind} is not configured")
        return self.assembly.machines[kind][0]

    def restore(self, key: str, snapshot: Snapshot, fetch: Fetch | None = None) -> Hosted:
        return self.host(key, Records(snapshot.records, fetch), snapshot.version, snapshot.due)

    def host(self, key: str, records: Records, version: int, due: float | None) -> Hosted:
        kind, _, name = key.partition("/")
        return Hosted(key, self.assembly.machines[kind][1](name, records), version, due)

    def step(self, hosted: Hosted, event: Event[Any], now: float, base: Commit | None) -> Plan:
        """Handle an event; `base` is the write that goes with it, from a `TaskEnd`.

        If this raises, or its commit fails or conflicts, drop a stored machine and restore it.
        """
        return self.plan(hosted, hosted.machine.handle(event, now), now, base)

    def plan(self, hosted: Hosted, effects: list[Effect], now: float, base: Commit | None) -> Plan:
        """What to commit and do for the events that a machine has handled since its last plan."""
        machine = hosted.machine
        if not machine.stored:
            plan = self._plan(hosted.key, [e for e in effects if not _is_stored(e)], now, None)
            plan.publish = [effect for effect in effects if _is_stored(effect)]
            return plan
        commit = Commit(key=hosted.key, records=machine.records.take_changes())
        if base:
            commit.finished += base.finished
            commit.rescheduled += base.rescheduled
        plan = self._plan(hosted.key, effects, now, commit)
        commit.due = machine.deadline
        is_changed = bool(commit.records) or commit.due != hosted.due or bool(commit.terms)
        if not (hosted.version or is_changed or commit.tasks or commit.logs):
            # A purge or a late answer must not bring an unknown or erased key into being.
            plan.commit = commit if _writes_rows(commit) else None
        elif is_changed or _writes_rows(commit):
            commit.version = hosted.version
            hosted.version += 1
            hosted.due = commit.due
            plan.commit = commit
        return plan

    def publish(self, effects: Sequence[Effect], now: float) -> Plan:
        commit = Commit(key=_NO_MACHINE)
        plan = self._plan(_NO_MACHINE, effects, now, commit)
        plan.commit = commit
        return plan

    def _plan(self, key: str, effects: Iterable[Effect], now: float, commit: Commit | None) -> Plan:
        plan = Plan()
        for effect in effects:
            if isinstance(effect, Reply):
                plan.reply = effect.value
            elif isinstance(effect, Resolve):
                plan.resolves.append(effect)
            elif isinstance(effect, Cancel):
                plan.cancels.append(effect.id)
                plan.jobs = [job for job in plan.jobs if job.task.id != effect.id]
                if commit:
                    commit.finished.append(effect.id)
                    commit.tasks = [row for row in commit.tasks if row.id != effect.id]
            elif isinstance(effect, Task) and not effect.durable:
                plan.jobs.append(Job(key, effect))
            else:
                assert commit is not None
                self._store(effect, now, commit, plan)
        return plan

    def _store(self, effect: Effect, now: float, commit: Commit, plan: Plan) -> None:
        if isinstance(effect, Log):
            body = _encode(effect.entry)
            commit.logs.append(LogRow(effect.journal, now, body, effect.topic, 0, effect.person))
        elif isinstance(effect, Index):
            commit.terms.append(effect)
        elif isinstance(effect, Purge):
            commit.scrub = True
            commit.ends_forgetting |= effect.is_last
            commit.purged_rows += effect.rows
            if effect.topic is not None:
                commit.purged_topics.append(effect.topic)
            if effect.person is not None:
                commit.purged_people.append(effect.person)
        else:
            assert isinstance(effect, Task), effect
            task = effect if effect.id else replace(effect, id=self.assembly.new_id())
            self.assembly.reserve(type(task))
            kind, body, topic, person = (
                _kind(task),
                _encode(task),
                task.topic_id(),
                task.person_id(),
            )
            # No two are created at one instant, so that recovery can keep their order.
            self._last_created = max(now, self._last_created + 1e-6)
            row = StoredTask(
                commit.key, task.id, kind, body, topic, self._last_created, now, person=person
            )
            if kind in self._runnable:
                row = replace(row, due=now + LEASE_SECONDS, attempts=1, owner=self.owner)
                plan.jobs.append(Job(commit.key, task, row))
            commit.tasks.append(row)
            if isinstance(task, Notice):
                commit.logs.append(LogRow(NOTICES.name, now, body, topic, 0, person))

    def succeeded(self, job: Job, value: Any) -> TaskEnd:
        event = Done(job.task.id, value) if _is_heard(job) else None
        return TaskEnd(event, Commit(key=job.key, finished=[job.task.id]) if job.row else None)

    def failed(self, job: Job, reason: str, now: float) -> TaskEnd:
        """What follows a failure.

        A stored task is retried, and its machine hears only if parked.
        """
        if job.row is None:
            return TaskEnd(Failed(job.task.id, reason) if _is_heard(job) else None, None)
        if reason == _DECLINED:
            # Ever later, or a process that is alone with it would take it again without end.
            wait = min(max(1, now - job.row.created), HOUR)
            return _left(replace(job.row, due=now + wait))
        parked = _RETRIES.is_spent(job.row.attempts)
        due = None if parked else now + _RETRIES.after(job.row.attempts)
        row = replace(job.row, due=due, owner=None, reason=reason)
        event = Failed(job.task.id, "parked") if parked and _is_heard(job) else None
        return TaskEnd(event, Commit(key=job.key, rescheduled=[row]))

    def claim(self, now: float) -> Claim:
        kinds = tuple(self.assembly.timed_kinds)
        return Claim(self.owner, now, now + LEASE_SECONDS, kinds, tuple(self._runnable))

    def recover(self, row: StoredTask, now: float) -> Job | TaskEnd:
        """The job for a claimed task, or its end if it is damaged or has outlived its attempts."""
        if row.kind not in self._runnable:  # Its handler went while it was being claimed.
            return _left(replace(row, due=now))
        try:
            job = Job(row.key, decode(row.body, self._runnable[row.kind]), row)
        except StoreError:
            damaged = replace(row, due=None, owner=None, reason="damaged")
            return TaskEnd(None, Commit(key=row.key, rescheduled=[damaged]))
        return self.failed(job, "crashed", now) if row.attempts > MAX_ATTEMPTS else job

    def prune(self, store: Store, now: float) -> None:
        """Apply each journal's retention. Undelivered notices last as long as their journal's."""
        for journal in self.assembly.journals:
            store.prune_log(journal.name, journal.keep_entries, now - journal.keep_days * DAY)
        for address in ADDRESSES:
            store.prune_tasks(f"Notice:{address}", now - NOTICES.keep_days * DAY)

    @staticmethod
    def log_query(step: ReadJournal, now: float) -> LogQuery:
        """The store's query for a step. It leaves out rows past their retention, pruned or not."""
        journal = step.journal
        since = max(step.since or 0, now - journal.keep_days * DAY)
        limit = min(step.limit, journal.keep_entries)
        return LogQuery(
            journal.name, limit, step.after, since, step.before, step.topic, step.person
        )


def look_in_store(store: Store, step: Step, now: float) -> Any:
    """Carry out a step that only reads the store."""
    match step:
        case ListNames(kind):
            return [key.partition("/")[2] for key in store.keys(kind)]
        case ListTagged(kind, tag, limit, before):
            last = None if before is None else (_encode(before[0]), f"{kind}/{before[1]}")
            found = store.tagged(TagQuery(kind, tag, limit, last))
            return [(decode(body, str), key.partition("/")[2]) for body, key in found]
        case ListHaving(words, documents, limit):
            lists = store.having(words, documents, limit)
            return [[(key.partition("/")[2], *rest) for key, *rest in each] for each in lists]
        case ListTasks(person):
            return [(task.topic, decode(task.body, dict)) for task in store.tasks_of(person)]
        case ReadJournal(journal):
            return decode_rows(journal, store.log(Stepper.log_query(step, now)))
    raise TypeError(f"a flow yielded {type(step).__name__}, which is no step")


def _kind(task: Task[Any]) -> str:
    address = address_of(task) if type(task) is Notice else task.address()
    return type(task).__name__ if address is None else f"{type(task).__name__}:{address}"


def _left(row: StoredTask) -> TaskEnd:
    """Give a task back, with the attempt that claiming it took."""
    returned = replace(row, owner=None, attempts=row.attempts - 1)
    return TaskEnd(None, Commit(key=row.key, rescheduled=[returned]))


def decode_rows(journal: Journal[Any], rows: Iterable[LogRow]) -> list[Logged[Any]]:
    return [Logged(row.seq, row.at, decode(row.body, journal.entry_type)) for row in rows]


def _is_stored(effect: Effect) -> bool:
    return isinstance(effect, Log | Purge) or (isinstance(effect, Task) and effect.durable)


def _is_heard(job: Job) -> bool:
    return job.task.answered and job.key != _NO_MACHINE


def _writes_rows(commit: Commit) -> bool:
    return bool(
        commit.tasks or commit.logs or commit.finished or commit.rescheduled or commit.scrub
    )
