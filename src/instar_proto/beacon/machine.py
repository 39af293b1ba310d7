"""The machine for one topic's commitments.

A check needs I/O, so it takes two steps: a `Tick` starts one look at the topic, and the look's
`Sight` settles every check that was due when it ran. All that falls due in one instant goes out
as one message, so an expiry that comes with a look is final at once but is told with the seen.
Only a `Tick` starts a look, which leaves looking to the worker, the process that has the sources.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Self

from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.beacon import events
from instar_proto.beacon._commitment import (
    MAX_INTERVAL,
    Commitment,
    Status,
    Terms,
    checked_terms,
    clamped,
)
from instar_proto.beacon._commitments import Commitments, Entry
from instar_proto.beacon._snapshot import differs
from instar_proto.beacon._wording import Item, Kind, gist_of, message
from instar_proto.beacon.events import Sight
from instar_proto.beacon.settings import BeaconSettings, quiet_hours_of
from instar_proto.errors import StateError, TooLarge, UsageError
from instar_proto.machine import (
    Cancel,
    Done,
    Effect,
    Event,
    Failed,
    IdSource,
    Machine,
    Reply,
    Setup,
    Tick,
)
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
    """Expiries that go out with the look's seen."""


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
        self._commitments = Commitments(self.records)

    @classmethod
    def restore(cls, name: str, records: Records, setup: Setup) -> Self:
        return cls(name, setup.new_id, setup.settings, records)

    def commitment(self, commitment_id: str) -> Commitment:
        return self._commitments.find(commitment_id).commitment

    def commitments(self, *, only_pending: bool = False) -> Iterator[Commitment]:
        entries = self._commitments.pending if only_pending else self._commitments.entries.rows
        return (entry.commitment for entry in entries.values())

    @property
    def pending_count(self) -> int:
        return len(self._commitments.pending)

    @property
    def has_paused(self) -> bool:
        return bool(self._commitments.paused)

    def promises_with_news(self, sight: Sight) -> tuple[str, ...]:
        """A few of the due promises for which a sight is a change. With none, no model is asked."""
        commitments = self._commitments
        due = (commitments.entries[name] for name in self._due_checks(sight.at))
        changed = (
            entry.gist
            for entry in due
            if differs(commitments.baseline(entry), sight.fingerprint)
            and not _is_lost(entry, sight)
        )
        return tuple(islice(changed, _MAX_PROMISES_SHOWN))

    @property
    def deadline(self) -> float | None:
        head, commitments = self._head, self._commitments
        times = [commitments.hard_deadlines.lowest]
        if commitments.finished.lowest is not None:
            times.append(commitments.finished.lowest + self._settings.keep_days * DAY)
        if head.look:
            times.append(head.look_started_at + _STALE_SECONDS)
        else:
            waiting = (self._next_check(), commitments.updates_due.lowest)
            times += [max(at, head.quiet_until) for at in waiting if at is not None]
        return min((at for at in times if at is not None), default=None)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Tick():
                return self._drop_finished(now) + self._tick(now)
            case Done(task_id, seen):
                return self._seen(seen, now) if task_id == self._head.look else []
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
                paused = [
                    self._commitments.entries[name] for name in sorted(self._commitments.paused)
                ]
                for entry in paused:
                    self._start(entry, baseline, now)
                return self._tell([_item(entry, "resumed") for entry in paused])
            case events.Forget():
                return self._forget(now)
        return self.other(event)

    def _pending(self, commitment_id: str) -> Entry:
        entry = self._commitments.find(commitment_id)
        if entry.commitment.status != "pending":
            raise StateError(f"{commitment_id} is already {entry.commitment.status}")
        return entry

    def _record(self, commitment: Commitment, baseline: bytes, now: float) -> Commitment:
        if commitment.id in self._commitments.entries:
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
        self._commitments.set_baseline(entry, baseline)
        return self._arm(entry, now)

    def _arm(self, entry: Entry, now: float) -> Commitment:
        commitment, terms = entry.commitment, entry.commitment.terms
        interval = clamped(terms.cadence or self._settings.cadence)
        if commitment.at_risk or (terms.soft_deadline is not None and now >= terms.soft_deadline):
            interval = min(2 * interval, MAX_INTERVAL)
        entry.interval = interval
        entry.check_at = now + interval if terms.enabled and not commitment.paused else None
        return self._commitments.save(entry)

    def _finish(self, entry: Entry, status: Status, resolution: str, now: float) -> Commitment:
        ended = replace(entry.commitment, status=status, resolution=resolution, resolved_at=now)
        entry.commitment, entry.check_at = replace(ended, at_risk=False, paused_at=None), None
        self._commitments.set_baseline(entry, b"")
        return self._commitments.save(entry)

    def _next_check(self) -> float | None:
        """When a check is due and the topic's last one is as old as its shortest interval."""
        due, gap = self._commitments.checks.lowest, self._commitments.intervals.lowest
        if due is None or gap is None or self._head.checked_at is None:
            return due
        return max(due, self._head.checked_at + gap)

    def _quiet_until(self, now: float) -> float:
        return (self._quiet and self._quiet.end(now)) or 0.0

    def _is_check_due(self, now: float) -> bool:
        at = self._next_check()
        return at is not None and at <= now and not self._quiet_until(now)

    def _due_checks(self, now: float) -> list[str]:
        return self._commitments.checks.up_to(now) if self._is_check_due(now) else []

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

    def _seen(self, seen: Sight, now: float) -> list[Effect]:
        head, entries = self._head, self._commitments.entries
        if now >= seen.at + _STALE_SECONDS:
            return []  # The deadline has come too, and its tick looks again.
        items = head.held + self._expire(now) + self._overdue(seen.at)
        head.look, head.held = None, []
        if due := self._due_checks(seen.at):
            head.checked_at = seen.at
            items += [_item(entries[name], self._check(entries[name], seen)) for name in due]
        return self._tell(items, seen.status.line if seen.status else "")

    def _check(self, entry: Entry, seen: Sight) -> Kind:
        if _is_lost(entry, seen):
            self._finish(entry, "violated", "Its session ended", seen.at)
            return "lost"
        commitment = entry.commitment
        kind: Kind
        if differs(self._commitments.baseline(entry), seen.fingerprint):
            is_stalled = seen.status is not None and seen.status.verdict == "stalled"
            kind = "at_risk" if is_stalled else "progress"
            commitment = replace(commitment, unchanged=0, at_risk=is_stalled)
            self._commitments.set_baseline(entry, seen.fingerprint)
        else:
            commitment = replace(commitment, unchanged=commitment.unchanged + 1)
            own = commitment.terms.pause_after
            limit = self._settings.pause_after if own is None else own
            kind = "paused" if 0 < limit <= commitment.unchanged else "heartbeat"
        if kind == "paused":
            entry.commitment = replace(commitment, paused_at=seen.at)
        else:
            count = commitment.heartbeats + 1
            entry.commitment = replace(commitment, heartbeats=count, last_heartbeat_at=seen.at)
        self._arm(entry, seen.at)
        return kind

    def _expire(self, now: float) -> list[Item]:
        due = [
            self._commitments.entries[name] for name in self._commitments.hard_deadlines.up_to(now)
        ]
        for entry in due:
            self._finish(entry, "expired", "Its hard deadline passed", now)
        return [_item(entry, "expired") for entry in due if entry.commitment.terms.enabled]

    def _overdue(self, now: float) -> list[Item]:
        if self._quiet_until(now):
            return []
        due = [self._commitments.entries[name] for name in self._commitments.updates_due.up_to(now)]
        for entry in due:
            entry.told_overdue = True
            self._commitments.save(entry)
        return [_item(entry, "overdue") for entry in due]

    def _tell(self, items: list[Item], status_line: str = "") -> list[Effect]:
        return [message(self.name, items, status_line)] if items else []

    def _drop_finished(self, now: float) -> list[Effect]:
        # The extra second keeps rounding from leaving a row whose deadline has come.
        return self._remove(
            self._commitments.finished.up_to(now - self._settings.keep_days * DAY + 1)
        )

    def _remove(self, ids: list[str]) -> list[Effect]:
        for name in ids:
            self._commitments.remove(name)
        return [events.UnlistCommitments(tuple(ids))] if ids else []

    def _forget(self, now: float) -> list[Effect]:
        head = self._head
        cancels: list[Effect] = [Cancel(head.look)] if head.look else []
        head.look, head.checked_at, head.held = None, None, []
        for entry in list(self._commitments.pending.values()):
            self._finish(entry, "withdrawn", "Forgotten", now)
        return cancels + self._remove(list(self._commitments.entries))


def _is_lost(entry: Entry, seen: Sight) -> bool:
    own = entry.commitment.session
    return own is not None and seen.session is not None and seen.session != own


def _item(entry: Entry, kind: Kind) -> Item:
    return Item(entry.commitment.id, kind, entry.gist)
