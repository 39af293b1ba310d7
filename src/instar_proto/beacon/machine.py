"""The machine for one topic's commitments.

A check needs I/O, so it takes two steps: a `Tick` starts one look at the topic, and the look's
result settles every check that was due when it ran. All that falls due in one instant goes out
as one message, so an expiry that comes with a look is final at once but is told with its result.
Only a `Tick` starts a look, which leaves looking to the worker, the process that has the sources.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from instar_proto._topic_tags import DUE, OWING, channel_tag, commitment_tag, sortable
from instar_proto.beacon import events
from instar_proto.beacon._commitment import (
    Commitment,
    Terms,
    checked_terms,
    commitment_id,
)
from instar_proto.beacon._cursor import UnreadMessages
from instar_proto.beacon._schedule import (
    Commitments,
    Head,
    Scheduled,
    apply_look,
    chain_at,
    earliest,
    has_rung,
    is_lost,
    ring,
    schedule,
    with_due_time,
)
from instar_proto.beacon._snapshot import differs
from instar_proto.beacon._wording import Kind, ReportLine, message, unread_notice
from instar_proto.beacon.events import LookResult
from instar_proto.beacon.settings import BeaconSettings, quiet_hours_of
from instar_proto.errors import StateError, TooLarge, UsageError
from instar_proto.history import ForgetEchoes, ForgetMessage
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
from instar_proto.people import ForgetPerson, Person, TopicMachine
from instar_proto.records import Records
from instar_proto.times import DAY

MAX_PENDING = 20_000
_MAX_PROMISES_SHOWN = 5
_STALE_SECONDS = 60.0
"""Longer than a look's time limits allow: the host slept or died, and has to look again."""


class Beacon(TopicMachine):
    """The machine that keeps and watches one topic's commitments, named by that topic.

    Commitments with no topic, which are never watched, are under "".
    """

    kind = "beacon"
    forgets_itself = True
    looked_up = ("tag",)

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
        self._head = self.records.head(Head)
        self._commitments = Commitments(self.records)
        self._tags, self._channel_tag = self.records.tags, channel_tag(name)
        self._unread = UnreadMessages(name, self._head, self._settings)

    @classmethod
    def restore(cls, name: str, records: Records, setup: Setup) -> Self:
        return cls(name, setup.new_id, setup.settings, records)

    def commitment(self, commitment_id: str, now: float | None = None) -> Commitment:
        """One commitment, by its id.

        `next_report_at` and `overdue` are filled in only with `now`.
        """
        return self._view(self._commitments.find(commitment_id), now)

    def commitments(
        self, *, only_pending: bool = False, now: float | None = None
    ) -> Iterator[Commitment]:
        entries = self._commitments.pending if only_pending else self._commitments.entries.rows
        return (self._view(entry, now) for entry in entries.values())

    def most_urgent(self, count: int, now: float) -> list[Commitment]:
        """Pending commitments: the soonest due, and then the oldest that have no time."""
        pending, names = self._commitments.pending, self._commitments.due.first(count)
        names += islice((name for name in pending if name not in names), count - len(names))
        return [self._view(pending[name], now) for name in names]

    def overdue(self, now: float) -> list[Commitment]:
        return [self.commitment(name, now) for name in self._commitments.due.up_to(now)]

    def exported(self, person: Person, now: float) -> dict[str, Any]:
        return {"commitments": self.made_to(person)}

    def made_to(self, person: Person) -> list[Commitment]:
        """The commitments that go when they are forgotten."""
        if self.name in person.own_topics:
            return list(self.commitments())
        return [entry.commitment for entry in self._commitments.made_to(person, self.name)]

    def made_in(self, message_id: str) -> list[Scheduled]:
        return [each for each in self._commitments.entries.values() if each.made_in == message_id]

    def recorded_as(self, key: str, draft: Commitment, now: float) -> Commitment | None:
        """The commitment with an idempotency key. Raises `StateError` if it is another promise."""
        if (entry := self._commitments.keyed.get(key)) is None:
            return None
        # Terms are not compared: a retry counts "in an hour" from a later moment.
        if (entry.commitment.text, entry.commitment.request) != (draft.text, draft.request):
            raise StateError(f"the idempotency key belongs to {entry.commitment.id}, which differs")
        return self._view(entry, now)

    def to_judge(self, task_id: str, most: int) -> tuple[tuple[int, int], list[Commitment]]:
        """The part of the record that a task is to read, and the newest pending commitments."""
        head = self._head
        cursor = (head.read_to, head.unread_to) if task_id == head.reading else (0, 0)
        return cursor, self.newest(most)

    def newest(self, most: int) -> list[Commitment]:
        newest = islice(reversed(self._commitments.pending.values()), most)
        return [entry.commitment for entry in newest][::-1]

    def has_unread_before(self, arrived_at: float, topic: str) -> bool:
        """Names break a tie, so that no two threads wait for each other."""
        return bool(self._unread) and (self._head.unread_since, self.name) < (arrived_at, topic)

    @property
    def may_owe(self) -> bool:
        """Whether a promise is open, or may be once the unread messages are judged."""
        return bool(self._commitments.pending or self._unread)

    @property
    def judged_to(self) -> int:
        return self._head.judged_to

    @property
    def was_woken(self) -> bool:
        """Whether the agent has been woken since a user last wrote."""
        return self._head.wake_chain > 0

    @property
    def is_reading(self) -> bool:
        return self._head.reading is not None

    @property
    def has_rung(self) -> bool:
        """Whether a promise for which the agent was woken is open, and has not been put off."""
        return any(map(has_rung, self._commitments.pending.values()))

    @property
    def pending_count(self) -> int:
        return len(self._commitments.pending)

    @property
    def has_paused(self) -> bool:
        return bool(self._commitments.paused)

    def promises_with_news(self, sight: LookResult) -> tuple[str, ...]:
        """A few of the due promises for which a look shows news. With none, no model is asked."""
        commitments = self._commitments
        due = (commitments.entries[name] for name in self._due_checks(sight.at))
        changed = (
            entry.gist
            for entry in due
            if differs(commitments.baseline(entry), sight.fingerprint) and not is_lost(entry, sight)
        )
        return tuple(islice(changed, _MAX_PROMISES_SHOWN))

    @property
    def deadline(self) -> float | None:
        head, commitments = self._head, self._commitments
        times = [commitments.hard_deadlines.lowest]
        if commitments.finished.lowest is not None:
            times.append(commitments.finished.lowest + self._settings.keep_days * DAY)
        if (reading := self._unread.deadline) is not None:
            times.append(reading)
        if (alarm := commitments.alarms.lowest) is not None:
            times.append(max(alarm, head.quiet_until, self._unread.caught_up_by))
        if head.look:
            times.append(head.look_started_at + _STALE_SECONDS)
        else:
            waiting = (self._next_check(), commitments.updates_due.lowest)
            times += [max(at, head.quiet_until) for at in waiting if at is not None]
        return min((at for at in times if at is not None), default=None)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        owed, was_due = self.pending_count, self._commitments.due.lowest
        effects = self._handle(event, now)
        if self.pending_count > owed:
            self._tags[OWING] = sortable(now)
        elif owed and not self.pending_count:
            del self._tags[OWING]
        if self._unread:
            effects += self._unread.carry_on(now, self._new_id)
        if tag := self._channel_tag:
            if self.may_owe and (self.pending_count > owed or not self._head.is_listed):
                self._tags[tag] = sortable(now)
            elif self._head.is_listed and not self.may_owe:
                del self._tags[tag]
            self._head.is_listed = self.may_owe
        if (due := self._commitments.due.lowest) != was_due:
            self.records.tag(DUE, None if due is None else sortable(due))
        return effects

    def _handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Tick():
                self._drop_finished(now)
                return self._tick(now) + self._wake(now)
            case Done(task_id, result) if task_id == self._head.reading:
                return self._read(result, now)
            case Failed(task_id) if task_id == self._head.reading:
                return self._read(events.NotJudged(), now)
            case Done(task_id, seen):
                return self._seen(seen, now) if task_id == self._head.look else []
            case Failed(task_id):
                return self._seen(LookResult(now), now) if task_id == self._head.look else []
            case events.RecordCommitment():
                return [Reply(self.commitment(self._record(event, now).id, now))]
            case events.Amend():
                return [Reply(self.commitment(self._amend(event, now).id, now))]
            case events.ReadFrom():
                self._unread.add(event, now)
                return []
            case ForgetEchoes(echoes):
                repeating = self._commitments.repeating(echoes)
                return self._discard(repeating, now)
            case ForgetMessage(message_id, said):
                self._commitments.drop_requests(said)
                return self._discard(self.made_in(message_id), now)
            case events.SaidElsewhere(changes):
                return self._apply(changes, now)
            case events.UserWrote():
                self._head.wake_chain = 0
                return []
            case events.DeliverCommitment(name, message_id, by):
                entry = self._commitments.find_pending(name)
                entry.commitment = replace(entry.commitment, delivery_message_id=message_id)
                return [Reply(self._commitments.finish(entry, "delivered", "Delivered", now, by))]
            case events.Withdraw(name, reason, by):
                entry = self._commitments.find_pending(name)
                return [Reply(self._commitments.finish(entry, "withdrawn", reason, now, by))]
            case events.Resume(name, baseline):
                entry = self._commitments.find_pending(name)
                if not entry.commitment.paused:
                    raise StateError(f"{name} is not paused")
                return [Reply(self.commitment(self._start(entry, baseline, now).id, now))]
            case events.KeepWatching(baseline):
                paused = [
                    self._commitments.entries[name] for name in sorted(self._commitments.paused)
                ]
                for entry in paused:
                    self._start(entry, baseline, now)
                return self._tell([_item(entry, "resumed") for entry in paused])
            case events.ForgetCommitments():
                return self._forget(now)
            case ForgetPerson(person):
                self.people.remove(person.id)
                theirs = self._commitments.made_to(person, self.name)
                return self._discard(theirs, now)
        return self.other(event)

    def _view(self, entry: Scheduled, now: float | None) -> Commitment:
        commitment, check = entry.commitment, entry.check_at
        if now is None or commitment.status != "pending":
            return commitment
        if check is not None:
            check = max(check, self._next_check() or check)
        if (report := earliest(check, entry.update_at, entry.remind_at)) is not None:
            report = self._quiet_until(max(report, now)) or report
        is_overdue = commitment.due_at is not None and commitment.due_at <= now
        return replace(commitment, next_report_at=report, overdue=is_overdue)

    def _record(self, event: events.RecordCommitment, now: float) -> Commitment:
        commitment = event.commitment
        if event.key and (first := self.recorded_as(event.key, commitment, now)):
            return first
        if commitment.id in self._commitments.entries:
            return self.commitment(commitment.id)
        if self.pending_count >= MAX_PENDING:
            raise TooLarge(f"a topic holds at most {MAX_PENDING:,} pending commitments")
        terms = checked_terms(commitment.terms, commitment.topic)
        terms = with_due_time(terms, self._settings, now)
        # A detected promise's text is a model's, so reports quote what the agent really sent.
        gist = commitment.quote or commitment.gist
        entry = Scheduled(replace(commitment, terms=terms, created_at=now), gist, key=event.key)
        self._tags[commitment_tag(commitment.id)] = ""
        return self._start(entry, event.baseline, now)

    def _amend(self, event: events.Amend, now: float) -> Commitment:
        entry = self._commitments.find_pending(event.id)
        if unknown := event.changes.keys() - set(Terms.__struct_fields__):
            raise UsageError(f"{min(unknown)} is not one of {', '.join(Terms.__struct_fields__)}")
        old = entry.commitment.terms
        new = checked_terms(replace(old, **event.changes), entry.commitment.topic)
        new = with_due_time(new, self._settings, now)
        entry.commitment = replace(entry.commitment, terms=new)
        if new.next_update_due != old.next_update_due:
            entry.told_overdue, entry.operator_at, entry.wake_chain = False, None, 0
        if new.enabled != old.enabled:
            return self._start(entry, event.baseline, now)
        return self._arm(entry, now)

    def _read(self, result: events.Judged | events.NotJudged, now: float) -> list[Effect]:
        self._head.reading = None
        if isinstance(result, events.NotJudged):
            return self._unread.not_judged(result, now)
        return self._unread.judged(result, now) + self._apply(result, now)

    def _apply(self, result: events.Judged, now: float) -> list[Effect]:
        said_in, at = result.message_id, result.at
        head, pending = self._head, self._commitments.pending
        for name in filter(pending.__contains__, result.kept):
            self._handle(events.DeliverCommitment(name, said_in, "agent"), now)
        for name in filter(pending.__contains__, result.released):
            self._commitments.finish(
                pending[name], "withdrawn", "Released by the user", now, "user"
            )
        if self.pending_count + len(result.made) > MAX_PENDING:
            return [unread_notice(self.name, 1, "too many promises are open there")]
        for new in result.made:
            terms = Terms(enabled=result.baseline is not None, wake_agent=True)
            draft = Commitment(new.text, self.name, terms=terms, id=new.id, quote=new.quote)
            self._record(events.RecordCommitment(draft, result.baseline or b""), now)
            pending[new.id].made_in = said_in
            self._set_due(pending[new.id], new.due, at, now)
        for again in result.amended:
            if entry := pending.get(again.id):
                # With no new time it stays as it is, unless a user has asked after it.
                is_renewed = entry.commitment.terms.wake_agent and entry.told_overdue
                if again.due is not None or (is_renewed and not chain_at(head, at)):
                    self._set_due(entry, again.due, at, now)
        return []

    def _set_due(self, entry: Scheduled, due: float | None, said_at: float, now: float) -> None:
        due = said_at + self._settings.default_due if due is None else due
        times = {"next_update_due": due}
        if entry.commitment.quote is not None:
            times["hard_deadline"] = max(due, now) + self._settings.expire_days * DAY
        self._amend(events.Amend(entry.commitment.id, times), now)
        entry.wake_chain = chain_at(self._head, said_at)
        self._commitments.save(entry)

    def _wake(self, now: float) -> list[Effect]:
        alarm, head = self._commitments.alarms.lowest, self._head
        if alarm is None or now < max(alarm, self._unread.caught_up_by):
            return []
        head.quiet_until = self._quiet_until(now)
        if head.quiet_until:
            return []
        is_read = not self._unread
        return ring(self.name, head, self._commitments, self._settings, now, is_caught_up=is_read)

    def _start(self, entry: Scheduled, baseline: bytes, now: float) -> Commitment:
        entry.commitment = replace(entry.commitment, unchanged=0, at_risk=False, paused_at=None)
        self._commitments.set_baseline(entry, baseline)
        return self._arm(entry, now)

    def _arm(self, entry: Scheduled, now: float) -> Commitment:
        schedule(entry, self._settings, now)
        return self._commitments.save(entry)

    def _next_check(self) -> float | None:
        """When a check is due and the topic's last one is as old as its shortest interval."""
        due, gap = self._commitments.checks.lowest, self._commitments.intervals.lowest
        if due is None or gap is None or self._head.checked_at is None:
            return due
        return max(due, self._head.checked_at + gap)

    def _quiet_until(self, now: float) -> float:
        return (self._quiet and self._quiet.end(now)) or 0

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

    def _seen(self, seen: LookResult, now: float) -> list[Effect]:
        head, entries = self._head, self._commitments.entries
        if now >= seen.at + _STALE_SECONDS:
            return []  # The deadline has come too, and its tick looks again.
        items = head.held + self._expire(now) + self._overdue(seen.at)
        head.look, head.held = None, []
        if due := self._due_checks(seen.at):
            head.checked_at = seen.at
            items += [_item(entries[name], self._check(entries[name], seen)) for name in due]
        return self._tell(items, seen.status.line if seen.status else "")

    def _check(self, entry: Scheduled, seen: LookResult) -> Kind:
        if is_lost(entry, seen):
            self._commitments.finish(entry, "violated", "Its session ended", seen.at)
            return "lost"
        kind = apply_look(entry, seen, self._commitments, self._settings)
        self._arm(entry, seen.at)
        return kind

    def _expire(self, now: float) -> list[ReportLine]:
        due = [
            self._commitments.entries[name] for name in self._commitments.hard_deadlines.up_to(now)
        ]
        for entry in due:
            self._commitments.finish(entry, "expired", "Its hard deadline passed", now)
        # A detected promise's deadline is ours: it was never named to the user.
        told = (one for one in due if one.commitment.terms.enabled and not one.commitment.quote)
        return [_item(entry, "expired") for entry in told]

    def _overdue(self, now: float) -> list[ReportLine]:
        if self._quiet_until(now):
            return []
        due = [self._commitments.entries[name] for name in self._commitments.updates_due.up_to(now)]
        for entry in due:
            entry.told_overdue = True
            self._commitments.save(entry)
        return [_item(entry, "overdue") for entry in due]

    def _tell(self, items: list[ReportLine], status_line: str = "") -> list[Effect]:
        return [message(self.name, items, status_line)] if items else []

    def _drop_finished(self, now: float) -> None:
        # The extra second keeps rounding from leaving a row whose deadline has come.
        self._remove(self._commitments.finished.up_to(now - self._settings.keep_days * DAY + 1))

    def _remove(self, ids: list[str]) -> None:
        for name in ids:
            self._commitments.remove(name)
            del self._tags[commitment_tag(name)]

    def _forget(self, now: float) -> list[Effect]:
        head = self._head
        cancels: list[Effect] = [Cancel(head.look)] if head.look else []
        head.look, head.checked_at, head.held = None, None, []
        head.wake_chain, head.woke_at = 0, 0
        everything = list(self._commitments.entries.values())
        self._unread.skip_all()
        return cancels + self._discard(everything, now)

    def _discard(self, entries: list[Scheduled], now: float) -> list[Effect]:
        """Forget commitments, and stop the reading under way, whose message may have gone too."""
        ids = [entry.commitment.id for entry in entries]
        self._head.held = [item for item in self._head.held if item.id not in ids]
        for entry in entries:
            self._commitments.finish(entry, "withdrawn", "Forgotten", now)
        self._remove(ids)
        return self._unread.restart()


def _item(entry: Scheduled, kind: Kind) -> ReportLine:
    return ReportLine(entry.commitment.id, kind, entry.gist)


class _Issued(Struct):
    count: int = 0


class IdCounter(Machine):
    """The one machine that gives commitments their ids.

    An id is never given twice, even if its commitment is never recorded.
    """

    kind = "commitment-ids"

    def __init__(self, name: str, records: Records) -> None:
        super().__init__(name, records)
        self._issued = records.head(_Issued)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, events.NextId):
            return self.other(event)
        self._issued.count += 1
        return [Reply(commitment_id(self._issued.count))]
