"""What the gate's machines take, and the tasks that they and its flows hand to a host."""

from typing import Any

from msgspec import Struct, field

from instar_proto.machine import Event, Task
from instar_proto.org._candidate import Candidate
from instar_proto.org._matrix import Opinion, ReviewOutcome
from instar_proto.questions import Answer
from instar_proto.questions.alignment import ReviewerVerdict, Submission, ValueAlignment


class Ruling(Struct, frozen=True):
    """How a review ended, and whether its draft now waits in the store."""

    outcome: ReviewOutcome
    retry_count: int
    is_stored: bool = False


class Begin(Event, frozen=True):
    """A review starts. From here on its draft can be overtaken or forgotten."""

    id: str
    topic: str | None
    sender: str | None = None


class Conclude(Event[Ruling], frozen=True):
    """A review's reviewers have answered."""

    id: str
    candidate: Candidate
    opinions: tuple[Opinion, ...]


class Rechecked(Event, frozen=True):
    """A queued draft's reviewers have answered again."""

    id: str
    opinions: tuple[Opinion, ...]


class ReleaseDraft(Event, frozen=True):
    """A person lets a stored draft out, or `text` in its place."""

    id: str
    text: str | None = None
    by: str | None = None


class DropDraft(Event, frozen=True):
    """A person discards a stored draft."""

    id: str
    by: str | None = None


class MovedOn(Event, frozen=True):
    """A user has written in a topic, which overtakes its drafts."""

    topic: str


class Revised(Event, frozen=True):
    """A message that stored drafts may quote has new text. Blank text means that it is gone."""

    topic: str
    message_id: str
    text: str


class ForgetDrafts(Event, frozen=True):
    """Remove all that the queue holds about a topic."""

    topic: str


class Enrol(Event, frozen=True):
    """What the host has registered, beside the reviewers that the settings name."""

    reviewers: tuple[str, ...]
    has_triage: bool


class Admit(Event[bool], frozen=True):
    """Count a review for this session, and reply whether it may have one. Refusals do not count."""

    session: str


class Changed(Event, frozen=True):
    """A file is no longer as it was last read."""


class Loaded(Event, frozen=True):
    """A file has been read, with the files that it imports. One that was not found is None."""

    text: str
    imported: dict[str, str | None] = field(default_factory=dict)


class Unreadable(Event, frozen=True):
    """A file could not be read."""

    reason: str


class CheckFile(Task[bool], frozen=True):
    """Check whether the rules file has settled in another state than the one last reported."""

    path: str

    def time_limit(self) -> float:
        return 60


class ReadFile(Task[str | Loaded], frozen=True):
    """Read a file's text. A failure's reason is fit to follow the path in a sentence."""

    path: str

    def time_limit(self) -> float:
        return 10


class Consult(Task[ReviewerVerdict | dict[str, Any] | str], frozen=True):
    """Ask one of the host's own reviewers. Text is read like a model's reply."""

    reviewer: str
    submission: Submission
    seconds: float

    def time_limit(self) -> float:
        return self.seconds


class Triage(Task[bool], frozen=True):
    """Ask whether a draft with no constraint in scope needs a review. Only False skips it."""

    submission: Submission

    def time_limit(self) -> float:
        return 5


class Align(Task[Answer], frozen=True):
    """Ask the model, within a bound that leaves one fallback door its time."""

    question: ValueAlignment

    def time_limit(self) -> float | None:
        return self.question.seconds and 2 * self.question.seconds


class Recheck(Task, frozen=True):
    """Review a queued draft again. If this is lost, the draft's next deadline repeats it."""

    answered = False


class RecordRelease(Task, frozen=True):
    """Note in a topic that a stored draft went out. Its id is the draft's."""

    topic: str
    text: str
    sender: str | None = None
    """Whom it answered."""

    durable = True

    def topic_id(self) -> str:
        return self.topic

    def person_id(self) -> str | None:
        return self.sender
