"""The messages of one topic that wait for promise detection.

They are read one at a time and in order, since each may keep what the one before promised. A
message stays here until a model has judged it, so an outage only delays it.
"""

from hashlib import blake2b

from instar_proto.beacon._head import Head
from instar_proto.beacon._wording import unread_notice
from instar_proto.beacon.events import DetectPromises, NotJudged, Unread
from instar_proto.beacon.settings import BeaconSettings
from instar_proto.machine import Cancel, Effect, IdSource
from instar_proto.people import Person
from instar_proto.records import Records
from instar_proto.times import DAY

MAX_UNREAD = 10_000
_MAX_SEEN = MAX_UNREAD + 2000
_MAX_BAD_REPLIES = 5
_RETRY_SECONDS = (10.0, 30.0, 60.0, 120.0, 300.0, 600.0)
_CATCH_UP_SECONDS = 600.0


class UnreadMessages:
    def __init__(self, topic: str, head: Head, records: Records, settings: BeaconSettings) -> None:
        self._topic, self._head, self._settings = topic, head, settings
        self._rows = records.table("unread", Unread)
        self._seen = records.table("seen", int)

    def __bool__(self) -> bool:
        return bool(self._rows.rows)

    @property
    def oldest(self) -> Unread:
        return self._rows[str(self._first)]

    @property
    def _first(self) -> int:
        """Rows are numbered without a gap, up to the count of arrivals."""
        return self._head.arrivals - len(self._rows) + 1

    @property
    def deadline(self) -> float:
        """Only while a message waits."""
        limit, head = self._kept_until(self.oldest), self._head
        can_start = self._settings.detect and not head.reading
        return min(limit, head.retry_at or 0.0) if can_start else limit

    @property
    def caught_up_by(self) -> float:
        """Wake-ups wait so long for what is being read, as it may have kept their promises."""
        since = self._head.catching_up_since
        return 0.0 if since is None else since + _CATCH_UP_SECONDS

    def add(self, message: Unread, now: float) -> list[Effect]:
        head = self._head
        digest = blake2b(f"{message.author} {message.id}".encode(), digest_size=8).hexdigest()
        if digest in self._seen:
            return []
        if not self:
            head.catching_up_since = now
        head.arrivals += 1
        self._rows[str(head.arrivals)], self._seen[digest] = message, head.arrivals
        if len(self._seen) > _MAX_SEEN + 100:
            for name in sorted(self._seen, key=self._seen.__getitem__)[:-_MAX_SEEN]:
                del self._seen[name]
        if len(self._rows) <= MAX_UNREAD:
            return []
        # A tenth goes at once, so that a long outage does not cost a notice for each message.
        return self._give_up(MAX_UNREAD // 10, "too many were waiting")

    def carry_on(self, now: float, new_id: IdSource) -> list[Effect]:
        """Apply the retention, and start the next reading if its time has come."""
        head, effects = self._head, []
        if self._kept_until(self.oldest) <= now:
            # With those of the next day, so that the operator hears once a day at most.
            old = sum(self._kept_until(one) <= now + DAY for one in self._rows.values())
            effects = self._give_up(old, "no model answered in time")
        if self and self._settings.detect and not head.reading and (head.retry_at or 0) <= now:
            head.reading, head.retry_at = new_id(), None
            effects.append(DetectPromises(self._topic, id=head.reading))
        return effects

    def judged(self, now: float) -> Unread:
        """Take the oldest message out."""
        message, head = self.oldest, self._head
        if head.failures:
            head.catching_up_since = now
        head.failures = 0
        self._drop(1)
        return message

    def not_judged(self, failure: NotJudged, now: float) -> list[Effect]:
        head = self._head
        head.reading, head.catching_up_since = None, None
        head.bad_replies += not failure.is_outage
        if head.bad_replies >= _MAX_BAD_REPLIES:
            return self._give_up(1, "the model's replies could not be used")
        pause = _RETRY_SECONDS[min(head.failures, len(_RETRY_SECONDS) - 1)]
        head.failures += 1
        head.retry_at = max(now + pause, failure.retry_at or 0)
        return []

    def forget(self) -> list[Effect]:
        self._seen.clear()
        return self._drop(len(self._rows))

    def of_person(self, person: Person) -> dict[str, Unread]:
        ids = person.messages.get(self._topic, {})
        return {n: one for n, one in self._rows.items() if one.sender == person.id or one.id in ids}

    def forget_person(self, person: Person) -> list[Effect]:
        theirs = self.of_person(person)
        if not theirs:
            return []
        rest = [self._rows[name] for name in sorted(self._rows, key=int) if name not in theirs]
        self._rows.clear()
        for number, message in enumerate(rest, self._head.arrivals - len(rest) + 1):
            self._rows[str(number)] = message
        return self._drop(0)

    def _kept_until(self, message: Unread) -> float:
        return message.arrived_at + max(self._settings.keep_days, 30) * DAY

    def _give_up(self, count: int, reason: str) -> list[Effect]:
        return [*self._drop(count), unread_notice(self._topic, count, reason)]

    def _drop(self, count: int) -> list[Effect]:
        head = self._head
        cancels: list[Effect] = [Cancel(head.reading)] if head.reading else []
        for number in range(self._first, self._first + count):
            del self._rows[str(number)]
        head.reading, head.bad_replies = None, 0
        if not self:
            head.retry_at, head.failures, head.catching_up_since = None, 0, None
        return cancels
