"""What a `Beacon` takes, and the tasks that it gives. A `baseline` is a snapshot's fingerprint."""

from typing import Any

from msgspec import Struct

from instar_proto.beacon._commitment import Commitment
from instar_proto.beacon._snapshot import Snapshot
from instar_proto.machine import Event, Task
from instar_proto.questions.beacon import BeaconStatus, StatusLine

CAPTURE_SECONDS = 10.0
_DESCRIBE_SECONDS = 30.0


class Record(Event[Commitment], frozen=True):
    """Take a commitment that has its id. A repeat changes nothing."""

    commitment: Commitment
    baseline: bytes = b""


class Amend(Event[Commitment], frozen=True):
    """Change fields of the `Terms` and re-arm. The baseline is for a beacon that this enables."""

    id: str
    changes: dict[str, Any]
    baseline: bytes = b""


class Deliver(Event[Commitment], frozen=True):
    id: str
    message_id: str | None = None


class Withdraw(Event[Commitment], frozen=True):
    id: str
    reason: str


class Resume(Event[Commitment], frozen=True):
    id: str
    baseline: bytes = b""


class KeepWatching(Event, frozen=True):
    """The user asked for it: resume all that is paused, and say so."""

    baseline: bytes = b""


class Forget(Event, frozen=True):
    pass


class Sight(Struct, frozen=True):
    """What a look found at the time `at`. With only a time, it found nothing."""

    at: float
    fingerprint: bytes = b""
    session: str | None = None
    status: StatusLine | None = None


class LookAtTopic(Task[Sight], frozen=True):
    """One snapshot, and at most one model call, for all of a topic's due checks."""

    topic: str

    durable = True

    def topic_id(self) -> str:
        return self.topic


class TakeSnapshot(Task[Snapshot | None], frozen=True):
    """The host's part. None means that the topic has no source."""

    topic: str

    def time_limit(self) -> float:
        return CAPTURE_SECONDS


class Describe(Task[StatusLine | None], frozen=True):
    """A question under one time limit, however many doors routing tries."""

    question: BeaconStatus

    def time_limit(self) -> float:
        return _DESCRIBE_SECONDS


class UnlistCommitments(Task, frozen=True):
    """Take removed commitments out of the directory. It has no topic, so it outlives a purge."""

    ids: tuple[str, ...]

    durable = True
    answered = False
