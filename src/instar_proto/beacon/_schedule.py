"""One topic's commitments, and when each is next checked or its agent woken."""

from collections import Counter
from hashlib import blake2b
from heapq import heapify, heappop, heappush, nsmallest

from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.beacon._commitment import (
    MAX_INTERVAL,
    Closer,
    Commitment,
    Status,
    Terms,
    clamped,
    number_of,
)
from instar_proto.beacon._snapshot import differs
from instar_proto.beacon._wording import Kind, ReportLine, unkept_notice, wake_notice
from instar_proto.beacon.events import LookResult
from instar_proto.beacon.settings import BeaconSettings, zone_of
from instar_proto.errors import NotFound, StateError
from instar_proto.history._echoes import Echoes
from instar_proto.machine import Effect
from instar_proto.people import Person
from instar_proto.records import Records
from instar_proto.text import digest
from instar_proto.times import DAY


class Head(Struct, omit_defaults=True):
    """What a topic's beacon stores beside its commitments."""

    checked_at: float | None = None
    quiet_until: float = 0
    look: str | None = None
    look_started_at: float = 0.0
    held: list[ReportLine] = field(default_factory=list)
    """Expiries that go out with the look's result."""
    is_listed: bool = False
    """Whether it has its Slack channel's tag."""

    read_to: int = 0
    """Promise detection's cursor: the `seq` of the last message that it has passed."""
    unread_to: int = 0
    """How far it has to read."""
    judged_to: int = 0
    """The cursor jumps over what cannot matter, and may come back, but never behind this."""
    unread_since: float = 0
    """When the message after the cursor was stored."""
    reading: str | None = None
    """The id of the task that reads the next message."""
    retry_at: float | None = None
    failures: int = 0
    """Readings in a row that came to nothing."""
    bad_replies: int = 0
    """How many of the `failures` were the message's own fault."""
    catching_up_since: float | None = None

    wake_chain: int = 0
    """Wake-ups that have led to one another since a user last wrote."""
    woke_at: float = 0


class Scheduled(Struct, omit_defaults=True):
    """A commitment and its schedule. `check_at` is None unless a check is armed."""

    commitment: Commitment
    gist: str = ""
    """The promise on one line, redacted: all that a chat or a model sees of it."""
    baseline: str = ""
    """The name of a row of `baselines`. Commitments that saw the same output share it."""
    interval: float = 0.0
    check_at: float | None = None
    told_overdue: bool = False
    """Whether the user, or else the agent, has been told that `next_update_due` has come."""
    key: str | None = None
    """The idempotency key that it was recorded with."""
    remind_at: float | None = None
    operator_at: float | None = None
    wake_chain: int = 0
    """How many wake-ups in a row led to its being made or put off."""
    made_in: str | None = None
    """The id of the agent's message in which it was detected."""

    @property
    def update_at(self) -> float | None:
        """`next_update_due`, if someone has yet to be told of it."""
        terms = self.commitment.terms
        is_owed = (terms.enabled or terms.wake_agent) and not self.told_overdue
        return terms.next_update_due if is_owed else None


def earliest(*times: float | None) -> float | None:
    return min((at for at in times if at is not None), default=None)


class Ranking:
    """Ids by a number, lowest first. The heap may hold outdated pairs, but never at its top."""

    def __init__(self) -> None:
        self._values: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []

    @property
    def lowest(self) -> float | None:
        return self._heap[0][0] if self._heap else None

    def set(self, name: str, value: float | None) -> None:
        values, heap = self._values, self._heap
        if values.get(name) == value:
            return
        if value is None:
            del values[name]
        else:
            values[name] = value
            heappush(heap, (value, name))
        if len(heap) > 2 * len(values) + 16:
            heap[:] = [(number, key) for key, number in values.items()]
            heapify(heap)
        while heap and values.get(heap[0][1]) != heap[0][0]:
            heappop(heap)

    def first(self, count: int) -> list[str]:
        return nsmallest(count, self._values, key=self._values.__getitem__)

    def up_to(self, limit: float) -> list[str]:
        """The ids at or below a limit, in recording order."""
        found, nodes = set(), [0]
        while nodes:
            node = nodes.pop()
            if node < len(self._heap) and self._heap[node][0] <= limit:
                value, name = self._heap[node]
                if self._values.get(name) == value:
                    found.add(name)
                nodes += (2 * node + 1, 2 * node + 2)
        return sorted(found, key=number_of)


class Commitments:
    """One topic's commitments, indexed so that no step has to go through them all.

    Only the two tables are stored. After changing an entry, `save` it.
    """

    def __init__(self, records: Records) -> None:
        self.entries = records.table("commitments", Scheduled)
        self._baselines = records.table("baselines", bytes)
        self._baseline_users = Counter(entry.baseline for entry in self.entries.rows.values())
        self.pending: dict[str, Scheduled] = {}
        self.paused: set[str] = set()
        self.checks = Ranking()
        self.intervals = Ranking()
        self.updates_due = Ranking()
        self.hard_deadlines = Ranking()
        self.finished = Ranking()
        self.due = Ranking()
        self.alarms = Ranking()
        """When the agent or the operator is next to be told."""
        self.keyed: dict[str, Scheduled] = {}
        for name in sorted(self.entries, key=number_of):
            self._index(self.entries[name])

    def find(self, commitment_id: str) -> Scheduled:
        if commitment_id not in self.entries:
            raise NotFound(f"no commitment {commitment_id}")
        return self.entries[commitment_id]

    def find_pending(self, commitment_id: str) -> Scheduled:
        entry = self.find(commitment_id)
        if entry.commitment.status != "pending":
            raise StateError(f"{commitment_id} is already {entry.commitment.status}")
        return entry

    def made_to(self, person: Person, topic: str) -> list[Scheduled]:
        """The commitments that answered a person's message, or whose request is exactly one."""
        messages = person.messages.get(topic, {})
        texts = set(messages.values())
        return [
            entry
            for entry in self.entries.values()
            if entry.made_in in messages
            or (entry.commitment.request and digest(entry.commitment.request) in texts)
        ]

    def repeating(self, echoes: Echoes) -> list[Scheduled]:
        """The commitments that repeat forgotten words.

        If only its request does, a commitment loses just that.
        """
        for entry in list(self.entries.values()):
            self._set_request(entry, echoes.without(entry.commitment.request))
        said = ((each, each.commitment) for each in self.entries.values())
        return [e for e, c in said if echoes.is_anywhere_in([c.text, c.quote, c.resolution])]

    def drop_requests(self, text_digest: str) -> None:
        """Blank each request that is a deleted message, word for word."""
        for entry in list(self.entries.values()):
            if entry.commitment.request and digest(entry.commitment.request) == text_digest:
                self._set_request(entry, "")

    def _set_request(self, entry: Scheduled, request: str) -> None:
        if request != entry.commitment.request:
            entry.commitment = replace(entry.commitment, request=request)
            self.save(entry)

    def save(self, entry: Scheduled) -> Commitment:
        self.entries[entry.commitment.id] = entry
        self._index(entry)
        return entry.commitment

    def finish(
        self,
        entry: Scheduled,
        status: Status,
        resolution: str,
        now: float,
        by: Closer | None = None,
    ) -> Commitment:
        ended = replace(
            entry.commitment, status=status, resolution=resolution, resolved_at=now, closed_by=by
        )
        entry.commitment, entry.check_at = replace(ended, at_risk=False, paused_at=None), None
        self.set_baseline(entry, b"")
        return self.save(entry)

    def remove(self, commitment_id: str) -> None:
        """Drop a finished commitment."""
        if key := self.entries.pop(commitment_id).key:
            del self.keyed[key]
        self.finished.set(commitment_id, None)

    def baseline(self, entry: Scheduled) -> bytes:
        return self._baselines.rows.get(entry.baseline, b"")

    def set_baseline(self, entry: Scheduled, fingerprint: bytes) -> None:
        old, users = entry.baseline, self._baseline_users
        entry.baseline = blake2b(fingerprint, digest_size=8).hexdigest() if fingerprint else ""
        if fingerprint:
            users[entry.baseline] += 1
            if entry.baseline not in self._baselines:
                self._baselines[entry.baseline] = fingerprint
        if old:
            users[old] -= 1
            if not users[old]:
                del users[old], self._baselines[old]

    def _index(self, entry: Scheduled) -> None:
        commitment = entry.commitment
        name, terms, is_pending = commitment.id, commitment.terms, commitment.status == "pending"
        if is_pending:
            self.pending[name] = entry
        else:
            self.pending.pop(name, None)
        (self.paused.add if commitment.paused else self.paused.discard)(name)
        if entry.key:
            self.keyed[entry.key] = entry
        wakes = is_pending and terms.wake_agent
        owes_update = is_pending and terms.enabled and not (entry.told_overdue or wakes)
        alarm = earliest(entry.update_at, entry.remind_at, entry.operator_at) if wakes else None
        self.alarms.set(name, alarm)
        self.due.set(name, commitment.due_at if is_pending else None)
        self.checks.set(name, entry.check_at)
        self.intervals.set(name, None if entry.check_at is None else entry.interval)
        self.updates_due.set(name, terms.next_update_due if owes_update else None)
        self.hard_deadlines.set(name, terms.hard_deadline if is_pending else None)
        self.finished.set(name, commitment.resolved_at)


# Checks


def schedule(entry: Scheduled, settings: BeaconSettings, now: float) -> None:
    """Set the times of its next check and reminder."""
    commitment, terms = entry.commitment, entry.commitment.terms
    interval = clamped(terms.cadence or settings.cadence)
    if commitment.at_risk or (terms.soft_deadline is not None and now >= terms.soft_deadline):
        interval = min(2 * interval, MAX_INTERVAL)
    entry.interval = interval
    every = terms.reminder_interval if terms.wake_agent and not commitment.paused else None
    entry.remind_at = None if every is None else now + every
    entry.check_at = now + interval if terms.enabled and not commitment.paused else None


def is_lost(entry: Scheduled, seen: LookResult) -> bool:
    own = entry.commitment.session
    return own is not None and seen.session is not None and seen.session != own


def apply_look(
    entry: Scheduled, seen: LookResult, commitments: Commitments, settings: BeaconSettings
) -> Kind:
    """Count the check in the entry, and say what to report."""
    commitment = entry.commitment
    kind: Kind
    if differs(commitments.baseline(entry), seen.fingerprint):
        is_stalled = seen.status is not None and seen.status.verdict == "stalled"
        kind = "at_risk" if is_stalled else "progress"
        commitment = replace(commitment, unchanged=0, at_risk=is_stalled)
        commitments.set_baseline(entry, seen.fingerprint)
    else:
        commitment = replace(commitment, unchanged=commitment.unchanged + 1)
        own = commitment.terms.pause_after
        limit = settings.pause_after if own is None else own
        kind = "paused" if 0 < limit <= commitment.unchanged else "heartbeat"
    if kind == "paused":
        entry.commitment = replace(commitment, paused_at=seen.at)
    else:
        count = commitment.heartbeats + 1
        entry.commitment = replace(commitment, heartbeats=count, last_heartbeat_at=seen.at)
    return kind


# Wake-ups
#
# A woken agent may answer with a new promise, which would wake it again. So each promise carries
# the length of the chain of wake-ups that led to it, and a chain ends at `MAX_WAKE_CHAIN`, whatever
# the agent and the model say. Only a user's message starts a new one.


MAX_WAKE_CHAIN = 3
_ANSWER_SECONDS = DAY
"""What the agent says later than this after a wake-up is no answer to it."""


def with_due_time(terms: Terms, settings: BeaconSettings, now: float) -> Terms:
    """The terms, with a time at which to wake the agent if they ask for that and name none."""
    if not terms.wake_agent or terms.next_update_due is not None or terms.reminder_interval:
        return terms
    if terms.soft_deadline is not None:
        due = terms.soft_deadline
    elif terms.hard_deadline is not None:
        due = max(terms.hard_deadline - settings.grace, (now + terms.hard_deadline) / 2)
    else:
        due = now + settings.default_due
    return replace(terms, next_update_due=due)


def chain_at(head: Head, said_at: float) -> int:
    """How many wake-ups led to what the agent said at this time."""
    return head.wake_chain if said_at <= head.woke_at + _ANSWER_SECONDS else 0


def ring(
    topic: str,
    head: Head,
    commitments: Commitments,
    settings: BeaconSettings,
    now: float,
    *,
    is_caught_up: bool,
) -> list[Effect]:
    """Fire the alarms that are due, with at most one notice each for the agent and the operator."""
    woken, unkept = [], []
    for name in commitments.alarms.up_to(now):
        entry = commitments.entries[name]
        chain, due = min(entry.wake_chain, head.wake_chain), entry.commitment.terms.next_update_due
        is_due = not entry.told_overdue and due is not None and due <= now
        is_reminder = entry.remind_at is not None and entry.remind_at <= now
        is_looping = is_due and chain >= MAX_WAKE_CHAIN
        if is_looping or (entry.operator_at is not None and entry.operator_at <= now):
            entry.operator_at = None
            unkept.append(name)
        if is_due:
            entry.told_overdue = True
            entry.operator_at = None if is_looping else now + settings.grace
        if is_reminder:
            _remind(entry, settings, now)
        if is_reminder or (is_due and not is_looping):
            head.wake_chain, head.woke_at = max(head.wake_chain, chain + 1), now
            woken.append(entry.commitment)
        commitments.save(entry)
    notices: list[Effect] = [wake_notice(topic, woken, now, zone_of(settings))] if woken else []
    return [*notices, unkept_notice(topic, unkept, is_caught_up)] if unkept else notices


def _remind(entry: Scheduled, settings: BeaconSettings, now: float) -> None:
    """Reminders run out as unchanged checks do. With no due time, the first stands for it."""
    commitment, terms = entry.commitment, entry.commitment.terms
    count = commitment.unchanged + 1
    is_last = (
        0 < (settings.pause_after if terms.pause_after is None else terms.pause_after) <= count
    )
    entry.commitment = replace(commitment, unchanged=count, paused_at=now if is_last else None)
    entry.remind_at = None if is_last else now + (terms.reminder_interval or 0)
    if terms.next_update_due is None and count == 1:
        entry.operator_at = now + settings.grace


def has_rung(entry: Scheduled) -> bool:
    commitment = entry.commitment
    was_reminded = bool(commitment.terms.reminder_interval and commitment.unchanged)
    return commitment.terms.wake_agent and (entry.told_overdue or was_reminded)
