"""The machine for one topic's commitments.

A check needs I/O, so it takes two steps: a `Tick` starts one look at the topic, and the look's
`Sight` settles every check that was due when it ran. All that falls due in one instant goes out
as one message, so an expiry that comes with a look is final at once but is told with the sight.
Only a `Tick` starts a look, which leaves looking to the worker, the process that has the sources.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.beacon import events
from instar_proto.beacon.book import Book, Entry
from instar_proto.beacon.commitment import (
    MAX_INTERVAL,
    Commitment,
    Status,
    Terms,
    checked_terms,
    clamped,
)
from instar_proto.beacon.events import Sight
from instar_proto.beacon.settings import BeaconSettings, quiet_hours_of
from instar_proto.beacon.snapshot import differs
from instar_proto.beacon.wording import Item, Kind, gist_of, message
from instar_proto.errors import StateError, TooLarge, UsageError
from instar_proto.machine import Cancel, Done, Effect, Event, Failed, IdSource, Machine, Reply, Tick
from instar_proto.records import Records
from instar_proto.times import DAY

MAX_PENDING = 20_000
_MAX_PROMISES_SHOWN = 5
_STALE_SECONDS = 60.0
"""Longer than a look's time limits allow: the host slept or died, and has to look again."""


class _Head(Struct, omit_defaults=True):
    checked_at: float | None = None
    quiet_until: float = 0.0
    look: str | None = None
    look_started_at: float = 0.0
    held: list[Item] = field(default_factory=list)
    """Expiries that go out with the look's sight."""


class Beacon(Machine):
    """Its name is its topic. Commitments without one, which are never watched, are under ""."""

    kind = "beacon"

    def __init__(
        self,
        name: str,
        new_id: IdSource,
        settings: BeaconSettings | None = None,
        records: Records | None = None,
    ) -> None:
        super().__init__(name, records)
        self._new_id = new_id
        self._settings = settings or BeaconSettings()
        self._quiet = quiet_hours_of(self._settings)
        self._head = self.records.head(_Head)
        self._book = Book(self.records)

    def commitment(self, commitment_id: str) -> Commitment:
        return self._book.find(commitment_id).commitment

    def commitments(self, *, only_pending: bool = False) -> Iterator[Commitment]:
        entries = self._book.pending if only_pending else self._book.entries.rows
        return (entry.commitment for entry in entries.values())

    @property
    def pending_count(self) -> int:
        return len(self._book.pending)

    @property
    def has_paused(self) -> bool:
        return bool(self._book.paused)

    def promises_with_news(self, sight: Sight) -> tuple[str, ...]:
        """A few of the due promises for which a sight is a change. With none, no model is asked."""
        book = self._book
        due = (book.entries[name] for name in self._due_checks(sight.at))
        changed = (
            entry.gist
            for entry in due
            if differs(book.baseline(entry), sight.fingerprint) and not _is_lost(entry, sight)
        )
        return tuple(islice(changed, _MAX_PROMISES_SHOWN))

    @property
    def deadline(self) -> float | None:
        head, book = self._head, self._book
        times = [book.hard_deadlines.lowest]
        if book.finished.lowest is not None:
            times.append(book.finished.lowest + self._settings.keep_days * DAY)
        if head.look:
            times.append(head.look_started_at + _STALE_SECONDS)
        else:
            waiting = (self._next_check(), book.updates_due.lowest)
            times += [max(at, head.quiet_until) for at in waiting if at is not None]
        return min((at for at in times if at is not None), default=None)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Tick():
                return self._drop_finished(now) + self._tick(now)
            case Done(task_id, sight):
                return self._seen(sight, now) if task_id == self._head.look else []
            case Failed(task_id):
                return self._seen(Sight(now), now) if task_id == self._head.look else []
            case events.Record(commitment, baseline):
                return [Reply(self._record(commitment, baseline, now))]
            case events.Amend():
                return [Reply(self._amend(event, now))]
            case events.Deliver(name, message_id):
                entry = self._pending(name)
                entry.commitment = replace(entry.commitment, delivery_message_id=message_id)
                return [Reply(self._finish(entry, "delivered", "Delivered", now))]
            case events.Withdraw(name, reason):
                return [Reply(self._finish(self._pending(name), "withdrawn", reason, now))]
            case events.Resume(name, baseline):
                entry = self._pending(name)
                if not entry.commitment.paused:
                    raise StateError(f"{name} is not paused")
                return [Reply(self._start(entry, baseline, now))]
            case events.KeepWatching(baseline):
                paused = [self._book.entries[name] for name in sorted(self._book.paused)]
                for entry in paused:
                    self._start(entry, baseline, now)
                return self._tell([_item(entry, "resumed") for entry in paused])
            case events.Forget():
                return self._forget(now)
        raise self.unexpected(event)

    def _pending(self, commitment_id: str) -> Entry:
        entry = self._book.find(commitment_id)
        if entry.commitment.status != "pending":
            raise StateError(f"{commitment_id} is already {entry.commitment.status}")
        return entry

    def _record(self, commitment: Commitment, baseline: bytes, now: float) -> Commitment:
        if commitment.id in self._book.entries:
            return self.commitment(commitment.id)
        if self.pending_count >= MAX_PENDING:
            raise TooLarge(f"a topic holds at most {MAX_PENDING:,} pending commitments")
        terms = checked_terms(commitment.terms, commitment.topic)
        entry = Entry(replace(commitment, terms=terms, created_at=now), gist_of(commitment))
        return self._start(entry, baseline, now)

    def _amend(self, event: events.Amend, now: float) -> Commitment:
        entry = self._pending(event.id)
        if unknown := event.changes.keys() - set(Terms.__struct_fields__):
            raise UsageError(f"{min(unknown)} is not one of {', '.join(Terms.__struct_fields__)}")
        old = entry.commitment.terms
        new = checked_terms(replace(old, **event.changes), entry.commitment.topic)
        entry.commitment = replace(entry.commitment, terms=new)
        if new.next_update_due != old.next_update_due:
            entry.told_overdue = False
        if new.enabled != old.enabled:
            return self._start(entry, event.baseline, now)
        return self._arm(entry, now)

    def _start(self, entry: Entry, baseline: bytes, now: float) -> Commitment:
        entry.commitment = replace(entry.commitment, unchanged=0, at_risk=False, paused_at=None)
        self._book.set_baseline(entry, baseline)
        return self._arm(entry, now)

    def _arm(self, entry: Entry, now: float) -> Commitment:
        commitment, terms = entry.commitment, entry.commitment.terms
        interval = clamped(terms.cadence or self._settings.cadence)
        if commitment.at_risk or (terms.soft_deadline is not None and now >= terms.soft_deadline):
            interval = min(2 * interval, MAX_INTERVAL)
        entry.interval = interval
        entry.check_at = now + interval if terms.enabled and not commitment.paused else None
        return self._book.save(entry)

    def _finish(self, entry: Entry, status: Status, resolution: str, now: float) -> Commitment:
        ended = replace(entry.commitment, status=status, resolution=resolution, resolved_at=now)
        entry.commitment, entry.check_at = replace(ended, at_risk=False, paused_at=None), None
        self._book.set_baseline(entry, b"")
        return self._book.save(entry)

    def _next_check(self) -> float | None:
        """When a check is due and the topic's last one is as old as its shortest interval."""
        due, gap = self._book.checks.lowest, self._book.intervals.lowest
        if due is None or gap is None or self._head.checked_at is None:
            return due
        return max(due, self._head.checked_at + gap)

    def _quiet_until(self, now: float) -> float:
        return (self._quiet and self._quiet.end(now)) or 0.0

    def _is_check_due(self, now: float) -> bool:
        at = self._next_check()
        return at is not None and at <= now and not self._quiet_until(now)

    def _due_checks(self, now: float) -> list[str]:
        return self._book.checks.up_to(now) if self._is_check_due(now) else []

    def _tick(self, now: float) -> list[Effect]:
        head, expired = self._head, self._expire(now)
        effects: list[Effect] = []
        if head.look:
            if now < head.look_started_at + _STALE_SECONDS:
                return self._tell(expired)
            effects.append(Cancel(head.look))
        head.look, head.quiet_until = None, self._quiet_until(now)
        head.held += expired
        if self._is_check_due(now):
            head.look, head.look_started_at = self._new_id(), now
            return [*effects, events.LookAtTopic(self.name, id=head.look)]
        items, head.held = head.held + self._overdue(now), []
        return effects + self._tell(items)

    def _seen(self, sight: Sight, now: float) -> list[Effect]:
        head, entries = self._head, self._book.entries
        if now >= sight.at + _STALE_SECONDS:
            return []  # The deadline has come too, and its tick looks again.
        items = head.held + self._expire(now) + self._overdue(sight.at)
        head.look, head.held = None, []
        if due := self._due_checks(sight.at):
            head.checked_at = sight.at
            items += [_item(entries[name], self._check(entries[name], sight)) for name in due]
        return self._tell(items, sight.status.line if sight.status else "")

    def _check(self, entry: Entry, sight: Sight) -> Kind:
        if _is_lost(entry, sight):
            self._finish(entry, "violated", "Its session ended", sight.at)
            return "lost"
        commitment = entry.commitment
        kind: Kind
        if differs(self._book.baseline(entry), sight.fingerprint):
            is_stalled = sight.status is not None and sight.status.verdict == "stalled"
            kind = "at_risk" if is_stalled else "progress"
            commitment = replace(commitment, unchanged=0, at_risk=is_stalled)
            self._book.set_baseline(entry, sight.fingerprint)
        else:
            commitment = replace(commitment, unchanged=commitment.unchanged + 1)
            own = commitment.terms.pause_after
            limit = self._settings.pause_after if own is None else own
            kind = "paused" if 0 < limit <= commitment.unchanged else "heartbeat"
        if kind == "paused":
            entry.commitment = replace(commitment, paused_at=sight.at)
        else:
            count = commitment.heartbeats + 1
            entry.commitment = replace(commitment, heartbeats=count, last_heartbeat_at=sight.at)
        self._arm(entry, sight.at)
        return kind

    def _expire(self, now: float) -> list[Item]:
        due = [self._book.entries[name] for name in self._book.hard_deadlines.up_to(now)]
        for entry in due:
            self._finish(entry, "expired", "Its hard deadline passed", now)
        return [_item(entry, "expired") for entry in due if entry.commitment.terms.enabled]

    def _overdue(self, now: float) -> list[Item]:
        if self._quiet_until(now):
            return []
        due = [self._book.entries[name] for name in self._book.updates_due.up_to(now)]
        for entry in due:
            entry.told_overdue = True
            self._book.save(entry)
        return [_item(entry, "overdue") for entry in due]

    def _tell(self, items: list[Item], status_line: str = "") -> list[Effect]:
        return [message(self.name, items, status_line)] if items else []

    def _drop_finished(self, now: float) -> list[Effect]:
        # The extra second keeps rounding from leaving a row whose deadline has come.
        return self._remove(self._book.finished.up_to(now - self._settings.keep_days * DAY + 1))

    def _remove(self, ids: list[str]) -> list[Effect]:
        for name in ids:
            self._book.remove(name)
        return [events.UnlistCommitments(tuple(ids))] if ids else []

    def _forget(self, now: float) -> list[Effect]:
        head = self._head
        cancels: list[Effect] = [Cancel(head.look)] if head.look else []
        head.look, head.checked_at, head.held = None, None, []
        for entry in list(self._book.pending.values()):
            self._finish(entry, "withdrawn", "Forgotten", now)
        return cancels + self._remove(list(self._book.entries))


def _is_lost(entry: Entry, sight: Sight) -> bool:
    own = entry.commitment.session
    return own is not None and sight.session is not None and sight.session != own


def _item(entry: Entry, kind: Kind) -> Item:
    return Item(entry.commitment.id, kind, entry.gist)
