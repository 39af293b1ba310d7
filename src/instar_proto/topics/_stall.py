"""When capture tries again after a failure, and whose fault the failure is.

A failed call does not say whether the model is down or cannot take this one message: a content
filter and an outage can both look like an error. So after a few failures the model gets a made-up
message. Only if it answers that, time and again, while it fails on the real one is the message
to blame.
"""

from msgspec import Struct

from instar_proto.questions.extraction import Extraction, Turn

PROBE = Extraction(Turn("user", "Thanks, that is all for today."))

_FIRST_WAIT = 5.0
_LONGEST_WAIT = (60.0, 600.0)
_HURRIED_WAIT = 30.0
_FAULTS_FOR_NO_CONTEXT = 3
_FAULTS_TO_SET_ASIDE = 5
_BACKFILL_FAILURES = 3
_BACKFILL_PATIENCE = 120.0
_NEVER_SENT = ("capacity", "circuit_open", "rate_limited", "shed", "no_door", "scope_unreadable")


class Stall(Struct, omit_defaults=True):
    """A run of failures, which the next success ends."""

    since: float
    failed_at: float
    failures: int = 0
    faults: int = 0
    """Failures in a row on the first message, after each of which the probe was answered."""
    probing: bool = False

    @property
    def doubts_context(self) -> bool:
        """Whether to leave out the earlier turns, as one of them may be what the model refuses."""
        return self.faults >= _FAULTS_FOR_NO_CONTEXT

    @property
    def blames_message(self) -> bool:
        return self.faults >= _FAULTS_TO_SET_ASIDE

    def is_from_the_future(self, now: float) -> bool:
        """Whether the clock was ahead at the last failure, so that its wait means nothing."""
        return now < self.failed_at - _FIRST_WAIT

    def failed(self, failure: str, now: float) -> None:
        self.failed_at = now
        self.failures += 1
        is_due = self.faults > 0 or self.failures % 4 == 2
        self.probing = is_due and failure not in _NEVER_SENT

    def probed(self, is_answered: bool, now: float) -> None:
        self.failed_at, self.probing = now, False
        self.faults = self.faults + 1 if is_answered else 0

    def next_try(self, open_at: float | None, jitter: float, *, is_awaited: bool) -> float:
        """`open_at` is when a breaker or cap lets calls through again; `jitter` is from 0 to 1."""
        now = self.failed_at
        if open_at is not None and open_at > now:
            # Not all at once, and no later than usual: a restart forgets breakers, and lifts caps.
            return min(open_at, now + _LONGEST_WAIT[1]) + _FIRST_WAIT * jitter
        if is_awaited and (self.faults or self.failures < _BACKFILL_FAILURES):
            return now
        doubled = _FIRST_WAIT * 2.0 ** (0 if self.faults else min(self.failures - 1, 10))
        longest = min(max(_LONGEST_WAIT[0], (now - self.since) / 10), _LONGEST_WAIT[1])
        return now + min(doubled, longest) * (1 - jitter / 2)

    @property
    def hurried_try(self) -> float:
        """When to try at the latest while someone is writing in the topic."""
        return self.failed_at + _HURRIED_WAIT

    def outlasts_backfill(self, failure: str | None, retry_at: float | None) -> bool:
        """Whether a caller that waits for past messages should stop waiting."""
        if retry_at is None or self.faults or failure == "capacity":
            return False
        return self.failures >= _BACKFILL_FAILURES or retry_at > self.failed_at + _BACKFILL_PATIENCE
