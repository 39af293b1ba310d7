"""What a `Beacon` takes, and the tasks that it gives. A `baseline` is a snapshot's fingerprint."""

from typing import Any

from msgspec import Struct

from instar_proto.beacon._commitment import Closer, Commitment
from instar_proto.beacon._snapshot import SourceSnapshot
from instar_proto.machine import Event, Task
from instar_proto.questions.promises import BeaconStatus, StatusLine

CAPTURE_SECONDS = 10.0
_DESCRIBE_SECONDS = 30.0
_REVIEW_SECONDS = 15.0


class RecordCommitment(Event[Commitment], frozen=True):
    """Take a commitment that has its id. A repeat, by id or by `key`, gives the first."""

    commitment: Commitment
    baseline: bytes = b""
    key: str | None = None


class Amend(Event[Commitment], frozen=True):
    """Change fields of the `Terms` and re-arm. The baseline is for a beacon that this enables."""

    id: str
    changes: dict[str, Any]
    baseline: bytes = b""


class DeliverCommitment(Event[Commitment], frozen=True):
    """A commitment has been kept, by this message if one is named."""

    id: str
    message_id: str | None = None
    by: Closer = "host"


class Withdraw(Event[Commitment], frozen=True):
    """A commitment is called off."""

    id: str
    reason: str
    by: Closer = "host"


class Resume(Event[Commitment], frozen=True):
    """Watch a paused commitment again."""

    id: str
    baseline: bytes = b""


class KeepWatching(Event, frozen=True):
    """The user asked for it: resume all that is paused, and say so."""

    baseline: bytes = b""


class ForgetCommitments(Event, frozen=True):
    """Remove all of a topic's commitments."""


class LookResult(Struct, frozen=True):
    """What a look found at the time `at`. With only a time, it found nothing."""

    at: float
    fingerprint: bytes = b""
    session: str | None = None
    status: StatusLine | None = None


class LookAtTopic(Task[LookResult], frozen=True):
    """One snapshot, and at most one model call, for all of a topic's due checks."""

    topic: str

    durable = True

    def topic_id(self) -> str:
        return self.topic


class TakeSnapshot(Task[SourceSnapshot | None], frozen=True):
    """The host's part. None means that the topic has no source."""

    topic: str

    def time_limit(self) -> float:
        return CAPTURE_SECONDS


class Describe(Task[StatusLine | None], frozen=True):
    """A question under one time limit, however many doors routing tries."""

    question: BeaconStatus

    def time_limit(self) -> float:
        return _DESCRIBE_SECONDS


class ReviewLine(Task[bool], frozen=True):
    """Check whether a model's sentence may go to a topic.

    If not, the report has only fixed words.
    """

    topic: str
    line: str

    def time_limit(self) -> float:
        return _REVIEW_SECONDS


class FollowRecord(Task, frozen=True):
    """Point the beacon to a message that may make or end a promise. It commits with its row."""

    topic: str
    message_id: str

    durable = True
    answered = False

    def topic_id(self) -> str:
        return self.topic


class ReadFrom(Event, frozen=True):
    """Have the record read for promises, from one `seq` to the `last`. A repeat changes nothing."""

    seq: int
    last: int
    kept_at: float


class UserWrote(Event, frozen=True):
    """A user has written, so the wake-ups so far were no loop."""


class Detected(Struct, frozen=True):
    """A promise in a message, with the id of the commitment that it makes or amends."""

    id: str
    text: str
    quote: str
    due: float | None = None


class Judged(Struct, frozen=True):
    """What a message changes. With no `baseline`, its topic has no source to watch."""

    made: tuple[Detected, ...] = ()
    amended: tuple[Detected, ...] = ()
    kept: tuple[str, ...] = ()
    released: tuple[str, ...] = ()
    baseline: bytes | None = None
    seq: int = 0
    """How far the record has now been read."""
    message_id: str = ""
    at: float = 0
    next_at: float | None = None
    """When the message after it was stored."""
    too_old: int = 0
    """How many were passed over, as they had waited too long."""


class SaidElsewhere(Event, frozen=True):
    """What a message in another thread of the channel changes here. A repeat changes nothing."""

    changes: Judged


class NotJudged(Struct, frozen=True):
    """The result when no model could judge a message. The fields are those of its `Answer`."""

    is_outage: bool = True
    retry_at: float | None = None
    seq: int = 0


class DetectPromises(Task[Judged | NotJudged], frozen=True):
    """Judge a topic's next message after the beacon's cursor."""

    topic: str

    durable = True

    def topic_id(self) -> str:
        return self.topic


class NextId(Event[str], frozen=True):
    """Give a new commitment's id."""
