"""What is stored of tool calls, the events that change it, and what staff are shown."""

from typing import Any, Literal

from msgspec import Struct

from instar_proto.machine import Event, Journal, Task
from instar_proto.text import digest

CallState = Literal[
    "held",
    "approved",
    "running",
    "done",
    "failed",
    "in-doubt",
    "refused",
    "expired",
    "replaced",
    "forgotten",
]
STANDING: dict[CallState, str] = {
    "held": "has not run, and waits for a person's approval",
    "approved": "was approved, and has yet to run",
    "running": "is still running",
    "done": "has run",
    "failed": "ended with an error",
    "in-doubt": "was cut off, and may or may not have acted",
    "refused": "was refused by a person, and has not run",
    "expired": "waited too long for approval, and has not run",
    "replaced": "gave way to a later call with other arguments, and has not run",
    "forgotten": "was made before, and its record has been erased",
}


class Call(Struct, frozen=True, omit_defaults=True):
    """One call for one message. Its real arguments and its result are rows of their own."""

    id: str
    tool: str
    key: str
    """A digest of the tool, the sender and the arguments that identify it."""
    message_id: str
    attempt_id: str = ""
    sender: str | None = None
    channel: str | None = None
    state: CallState = "running"
    arguments: str = ""
    """Redacted and cut."""
    outcome: str = ""
    """The class of its error, or why staff refused it."""
    seq: int = 0
    at: float = 0
    until: float = 0
    """When this state ends by itself."""
    reason: Literal["approval", "repeat"] | None = None
    """Why it was held."""
    repeats: str | None = None
    """The earlier call for the same message, of which this may be a rewording."""
    is_overtaken: bool = False
    by: str | None = None
    is_dismissed: bool = False
    also_for: tuple[str, ...] = ()
    """Later messages for which the same call was made while this one waited."""

    @property
    def is_unrun_repeat(self) -> bool:
        """Told that a repeat will not run, a user would think that the first call had not."""
        return self.reason == "repeat" and self.state in ("refused", "expired", "replaced")

    def is_for(self, message_id: str | None) -> bool:
        if self.state == "forgotten" and message_id:
            message_id = digest(message_id)
        return message_id == self.message_id or message_id in self.also_for


class Claim(Event[Call | None], frozen=True):
    """Store a call as running or held. Gives the call that stands, or None if it cannot be kept.

    `generation` is the machine's from before the call was checked.
    """

    call: Call
    arguments: dict[str, Any]
    generation: int


class Join(Event, frozen=True):
    """A waiting call now stands for a later message too."""

    id: str
    message_id: str


class Start(Event[tuple[Call, dict[str, Any]] | None], frozen=True):
    """Take an approved call to run it. Only the first to ask gets it."""

    id: str


class Renew(Event, frozen=True):
    id: str


class Finish(Event, frozen=True):
    """`error` is the class of what the tool raised."""

    id: str
    result: Any = None
    error: str | None = None


class Interrupt(Event, frozen=True):
    """A running call's caller has gone."""

    id: str


class Approve(Event, frozen=True):
    id: str
    by: str | None = None


class Refuse(Event, frozen=True):
    id: str
    by: str | None = None
    reason: str = ""


class Overtake(Event, frozen=True):
    """A user has written. With `edited`, they have changed or deleted that message instead."""

    message_id: str
    edited: bool = False


class Forget(Event, frozen=True):
    """Erase all the calls."""


class ForgetStaff(Event, frozen=True):
    """Calls no longer say that this person approved or refused them."""

    name: str


class RunApproved(Task, frozen=True):
    """Run a call that staff approved, in a process that has the tool. Its id is the call's."""

    topic: str
    tool: str
    person: str | None = None

    durable = True
    answered = False

    def topic_id(self) -> str:
        return self.topic

    def person_id(self) -> str | None:
        return self.person

    def address(self) -> str:
        return self.tool


class CallEntry(Struct, frozen=True, rename="camel"):
    """A row of the history: a check that did not simply pass, or a stored call's new state."""

    tool: str
    outcome: str
    topic: str
    sender: str | None = None
    arguments: str = ""
    """Redacted and cut."""
    call_id: str | None = None
    by: str | None = None
    note: str = ""


CALL_LOG = Journal("tool-calls", CallEntry, keep_entries=10_000, keep_days=30)


class WaitingCall(Struct, frozen=True, rename="camel"):
    """A call as staff see it, with its secrets redacted.

    It is `held` for them, `approved` but not yet run, or `in-doubt`: it may or may not have run.
    """

    id: str
    state: CallState
    tool: str
    arguments: Any
    """All of them, or for a call in doubt a text with their beginning."""
    reason: Literal["approval", "repeat"] | None
    repeats: str | None
    """The earlier call for the same message, of which this may be a rewording."""
    overtaken: bool
    """Whether a user has written since, or changed the message."""
    topic_id: str | int
    sender: str | None
    message_id: str
    channel: str | None
    by: str | None
    stored_at: str
    expires_at: str
