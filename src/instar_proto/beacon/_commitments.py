"""One topic's commitments, indexed so that no step has to go through them all."""

from collections import Counter
from hashlib import blake2b
from heapq import heapify, heappop, heappush, nsmallest

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.beacon._commitment import Closer, Commitment, Status, number_of
from instar_proto.errors import NotFound, StateError
from instar_proto.history import Echoes
from instar_proto.people import Person
from instar_proto.records import Records
from instar_proto.text import digest


class Entry(Struct, omit_defaults=True):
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
    """Only the two tables are stored. After changing an entry, `save` it."""

    def __init__(self, records: Records) -> None:
        self.entries = records.table("commitments", Entry)
        self._baselines = records.table("baselines", bytes)
        self._baseline_users = Counter(entry.baseline for entry in self.entries.rows.values())
        self.pending: dict[str, Entry] = {}
        self.paused: set[str] = set()
        self.checks = Ranking()
        self.intervals = Ranking()
        self.updates_due = Ranking()
        self.hard_deadlines = Ranking()
        self.finished = Ranking()
        self.due = Ranking()
        self.alarms = Ranking()
        """When the agent or the operator is next to be told."""
        self.keyed: dict[str, Entry] = {}
        for name in sorted(self.entries, key=number_of):
            self._index(self.entries[name])

    def find(self, commitment_id: str) -> Entry:
        if commitment_id not in self.entries:
            raise NotFound(f"no commitment {commitment_id}")
        return self.entries[commitment_id]

    def find_pending(self, commitment_id: str) -> Entry:
        entry = self.find(commitment_id)
        if entry.commitment.status != "pending":
            raise StateError(f"{commitment_id} is already {entry.commitment.status}")
        return entry

    def made_to(self, person: Person, topic: str) -> list[Entry]:
        """Those that answered one of their messages, or whose request is one, word for word."""
        messages = person.messages.get(topic, {})
        texts = set(messages.values())
        return [
            entry
            for entry in self.entries.values()
            if entry.made_in in messages
            or (entry.commitment.request and digest(entry.commitment.request) in texts)
        ]

    def repeating(self, echoes: Echoes) -> list[Entry]:
        """Those that repeat forgotten words. One whose request alone does, loses only that."""
        for entry in list(self.entries.values()):
            self._set_request(entry, echoes.without(entry.commitment.request))
        said = ((each, each.commitment) for each in self.entries.values())
        return [e for e, c in said if echoes.is_anywhere_in([c.text, c.quote, c.resolution])]

    def drop_requests(self, text_digest: str) -> None:
        """Where a request is a deleted message, word for word."""
        for entry in list(self.entries.values()):
            if entry.commitment.request and digest(entry.commitment.request) == text_digest:
                self._set_request(entry, "")

    def _set_request(self, entry: Entry, request: str) -> None:
        if request != entry.commitment.request:
            entry.commitment = replace(entry.commitment, request=request)
            self.save(entry)

    def save(self, entry: Entry) -> Commitment:
        self.entries[entry.commitment.id] = entry
        self._index(entry)
        return entry.commitment

    def finish(
        self, entry: Entry, status: Status, resolution: str, now: float, by: Closer | None = None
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

    def baseline(self, entry: Entry) -> bytes:
        return self._baselines.rows.get(entry.baseline, b"")

    def set_baseline(self, entry: Entry, fingerprint: bytes) -> None:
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

    def _index(self, entry: Entry) -> None:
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
