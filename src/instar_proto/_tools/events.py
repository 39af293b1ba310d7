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
NOT_STARTED: tuple[CallState, ...] = ("held", "approved")

CautionKind = Literal[
    "unauthorised",
    "contradicts-settled",
    "breaks-rule",
    "called-off",
    "edited",
    "duplicate",
    "unjudged",
    "unchecked",
]
CAUTIONS: dict[CautionKind, str] = {
    "unauthorised": "Its sender may no longer have it done",
    "contradicts-settled": "It goes against what a user has said",
    "breaks-rule": "It goes against the organisation's rules",
    "called-off": "A later message goes against it",
    "edited": "The message that asked for it has been edited or deleted",
    "duplicate": "The same call has already been made for this customer",
    "unjudged": "It could not be checked against a later message",
    "unchecked": "It could not be checked against what users have said since",
}


class Caution(Struct, frozen=True, omit_defaults=True):
    """Something that speaks against a waiting call. `about` names an item, a message or a call."""

    kind: CautionKind
    about: str = ""
    note: str = ""
    """A reviewer's words, which differ from one check to the next."""

    @property
    def key(self) -> str:
        """The caution's identity, for overriding it.

        `unjudged` and `called-off` share one: staff who were shown a message have seen it, whatever
        a model then makes of it.
        """
        return f"{'called-off' if self.kind == 'unjudged' else self.kind} {self.about}"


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
    """Its arguments, redacted and cut."""
    outcome: str = ""
    """The class of its error, or why staff refused it."""
    seq: int = 0
    at: float = 0
    until: float = 0
    """When this state ends by itself."""
    reason: Literal["approval", "repeat", "duplicate"] | None = None
    """Why it was held."""
    repeats: str | None = None
    """The earlier call for the same message, of which this may be a rewording."""
    is_overtaken: bool = False
    by: str | None = None
    is_dismissed: bool = False
    also_for: tuple[str, ...] = ()
    """Later messages for which the same call was made while this one waited."""
    customer: str = ""
    """The digest of whom it is for, if that is known."""
    same: str = ""
    """A digest that it shares with the same call in that customer's other conversations."""
    was_refused: bool = False
    """Whether staff had refused the same call before."""
    scopes: tuple[str, ...] | None = None
    """The turn's scopes. The fields from here on are kept only to check a held call again."""
    action: str | None = None
    description: str = ""
    only_reads: bool = False
    review: bool = True
    has_role_lookup: bool = False
    """Whether the program gave its sender's role, which another process then cannot know."""
    after: int | None = None
    """The `seq` of the topic's last message when it was held, or refused."""
    refused_at: float | None = None
    edits: int = 0
    items_mark: str = ""
    words_mark: str = ""
    """Digests of the items, and of the later messages, that it was last checked against."""
    cautions: tuple[Caution, ...] = ()
    overridden: tuple[str, ...] = ()
    """The keys of the cautions that its approver knew of."""
    returns: int = 0
    """How often it has gone back from approved to held."""

    @property
    def topic(self) -> str:
        return self.id.partition("@")[2]

    @property
    def task_id(self) -> str:
        """The id of its task: new for each approval, as the last one's may still be ending."""
        return f"{self.returns}-{self.id}" if self.returns else self.id

    @property
    def decided_at(self) -> float:
        return self.refused_at or self.at

    @property
    def may_act(self) -> bool:
        """Whether it has acted, may have, or still may."""
        return self.state in (*NOT_STARTED, "running", "done", "in-doubt") and not self.is_dismissed

    @property
    def warning_id(self) -> str | None:
        keys = sorted(caution.key for caution in self.cautions)
        return digest(repr((self.id, keys)))[:12] if keys else None

    @property
    def warning(self) -> str:
        """Its cautions in words that quote nobody, fit for an error, a notice or the log."""
        return " ".join(dict.fromkeys(f"{CAUTIONS[each.kind]}." for each in self.cautions))

    @property
    def is_unrun_repeat(self) -> bool:
        """Whether it is a repeat that will never run.

        The user is not told of that, or they would think that the first call had not run.
        """
        is_repeat = self.reason in ("repeat", "duplicate")
        return is_repeat and self.state in ("refused", "expired", "replaced")

    def is_for(self, message_id: str | None) -> bool:
        if self.state == "forgotten" and message_id:
            message_id = digest(message_id)
        return message_id == self.message_id or message_id in self.also_for


class ClaimCall(Event[Call | None], frozen=True):
    """Store a call as running or held. Gives the call that stands, or None if it cannot be kept.

    `generation` is the machine's from before the call was checked.
    """

    call: Call
    arguments: dict[str, Any]
    generation: int
    in_place_of: str | None = None
    """A held call that gives way to this one, though their arguments are the same."""


class Hold(Event, frozen=True):
    """Hold a call after all, which was stored as running but has not started."""

    call: Call
    arguments: dict[str, Any]


class Rechecked(Event, frozen=True):
    """Store what speaks against a waiting call. If its approver did not know, it is held again."""

    id: str
    cautions: tuple[Caution, ...]
    items_mark: str
    words_mark: str


class Join(Event, frozen=True):
    """A waiting call now stands for a later message too."""

    id: str
    message_id: str


class Start(Event[tuple[Call, dict[str, Any]] | None], frozen=True):
    """Take an approved call to run it. Only the first to ask gets it."""

    id: str


class Renew(Event, frozen=True):
    """Extend a running call's lease."""

    id: str


class Finish(Event, frozen=True):
    """A running call has ended. `error` is the class of what the tool raised."""

    id: str
    result: Any = None
    error: str | None = None


class Interrupt(Event, frozen=True):
    """A running call's caller has gone."""

    id: str


class Approve(Event, frozen=True):
    """Staff approve a held call.

    `override` is a `warning_id`, and `seen` the keys that it stood for before the last check.
    """

    id: str
    by: str | None = None
    override: str | None = None
    seen: tuple[str, ...] = ()


class Refuse(Event, frozen=True):
    """Staff refuse a waiting call, or dismiss one that has failed or is in doubt."""

    id: str
    by: str | None = None
    reason: str = ""
    after: int | None = None


class RecheckSoon(Event, frozen=True):
    """Check waiting calls again soon, after news in the customer's other conversation."""


class Overtake(Event, frozen=True):
    """A user has written. With `edited`, they have changed or deleted that message instead."""

    message_id: str
    edited: bool = False


class ForgetCalls(Event, frozen=True):
    """Erase all the calls."""


class RunApproved(Task, frozen=True):
    """Run a call that staff approved, in a process that has the tool."""

    topic: str
    tool: str
    person: str | None = None
    call: str | None = None
    """The call's id, if it differs from the task's."""

    durable = True
    answered = False

    def topic_id(self) -> str:
        return self.topic

    def person_id(self) -> str | None:
        return self.person

    def address(self) -> str:
        return self.tool


class RecheckCalls(Task, frozen=True):
    """Check a topic's waiting calls if anything has changed, or one `call` in any case."""

    topic: str
    call: str | None = None

    durable = True
    answered = False

    def topic_id(self) -> str:
        return self.topic


class CallEntry(Struct, frozen=True, rename="camel"):
    """A row of the call log: a check that did not simply pass, or a stored call's new state."""

    tool: str
    outcome: str
    topic: str
    sender: str | None = None
    arguments: str = ""
    """Redacted and cut."""
    call_id: str | None = None
    by: str | None = None
    note: str = ""
    goes_against: tuple[str, ...] = ()
    """The ids of the items that stopped it."""


CALL_LOG = Journal("tool-calls", CallEntry, keep_entries=10_000, keep_days=30)


class WaitingCall(Struct, frozen=True, rename="camel"):
    """A call as staff see it, with its secrets redacted.

    It is `held` for them, `approved` but not yet run, or `in-doubt`: it may or may not have run.
    """

    id: str
    state: CallState
    tool: str
    arguments: Any
    """All its arguments, or for a call in doubt their start as text."""
    reason: Literal["approval", "repeat", "duplicate"] | None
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
    warnings: tuple[str, ...] = ()
    """What speaks against it by now."""
    warning_id: str | None = None
    """The id of its warnings, if it has any. Approving it then needs this as the `override`."""
    same_as: tuple[str, ...] = ()
    """The ids of the same call in this customer's other conversations."""
    refused_before: bool = False
    """Staff refused the same call, and a person has asked for it again."""
