"""Promise detection's cursor in a topic's record.

Messages are read one at a time and in order, since each may keep what the one before promised.
The cursor stays at a message until a model has judged it, so an outage only delays it.
"""

from instar_proto._backoff import Backoff
from instar_proto.beacon._schedule import Head
from instar_proto.beacon._wording import unread_notice
from instar_proto.beacon.events import DetectPromises, Judged, NotJudged, ReadFrom
from instar_proto.beacon.settings import BeaconSettings
from instar_proto.machine import Cancel, Effect, IdSource

_MAX_BAD_REPLIES = 5
_RETRIES = Backoff(10, 30, 60, 120, 300, 600)
_CATCH_UP_SECONDS = 600.0


class UnreadMessages:
    """The messages of a topic that have yet to be read for promises."""

    def __init__(self, topic: str, head: Head, settings: BeaconSettings) -> None:
        self._topic, self._head, self._settings = topic, head, settings

    def __bool__(self) -> bool:
        return self._head.read_to < self._head.unread_to

    @property
    def deadline(self) -> float | None:
        can_start = self and self._settings.detect and not self._head.reading
        return (self._head.retry_at or 0.0) if can_start else None

    @property
    def caught_up_by(self) -> float:
        """Wake-ups wait so long for what is being read, as it may have kept their promises."""
        since = self._head.catching_up_since
        return 0.0 if since is None else since + _CATCH_UP_SECONDS

    def add(self, said: ReadFrom, now: float) -> None:
        head = self._head
        if said.seq <= head.judged_to:
            return
        if not self:
            head.catching_up_since = now
        if not self or said.seq <= head.read_to:
            head.read_to, head.unread_since = said.seq - 1, said.kept_at
        head.unread_to = max(head.unread_to, said.last)

    def carry_on(self, now: float, new_id: IdSource) -> list[Effect]:
        """Start the next reading if its time has come."""
        head = self._head
        if (due := self.deadline) is None or due > now:
            return []
        head.reading, head.retry_at = new_id(), None
        return [DetectPromises(self._topic, id=head.reading)]

    def judged(self, judged: Judged, now: float) -> list[Effect]:
        head = self._head
        if head.failures:
            head.catching_up_since = now
        head.failures = 0
        self._move_to(judged.seq, judged.next_at)
        if not judged.too_old:
            return []
        return [unread_notice(self._topic, judged.too_old, "no model answered in time")]

    def not_judged(self, failure: NotJudged, now: float) -> list[Effect]:
        head = self._head
        head.catching_up_since = None
        head.bad_replies += not failure.is_outage
        if head.bad_replies >= _MAX_BAD_REPLIES:
            self._move_to(failure.seq, head.unread_since)
            return [unread_notice(self._topic, 1, "the model's replies could not be used")]
        head.failures += 1
        head.retry_at = max(now + _RETRIES.after(head.failures), failure.retry_at or 0)
        return []

    def restart(self) -> list[Effect]:
        """Stop the reading under way. Another starts if anything is left."""
        reading, self._head.reading = self._head.reading, None
        return [Cancel(reading)] if reading else []

    def skip_all(self) -> None:
        self._move_to(self._head.unread_to, None)

    def _move_to(self, seq: int, next_at: float | None) -> None:
        head = self._head
        head.read_to = head.judged_to = max(head.read_to, seq)
        head.bad_replies, head.unread_since = 0, next_at or head.unread_since
        if not self:
            head.retry_at, head.failures, head.catching_up_since = None, 0, None
