"""What goes into the router and what comes out."""

from typing import Any, Literal

from msgspec import Struct

from instar_proto.machine import Event, Task
from instar_proto.questions import Answer, Question
from instar_proto.routing._doors import Route, Tier

NO_ATTEMPT = frozenset({"circuit_open", "capacity", "unavailable", "shed"})
"""Outcomes with which no door was reached, so nothing was spent."""


class Call(Event[Answer], frozen=True):
    """Route a question. Its `Answer` comes in a `Resolve` with this id."""

    id: str
    question: Question[Any]
    route: Route
    must_parse: bool = False
    """Whether a reply that the question cannot read is the door's failure, as `bad_output`."""


class AttemptRecord(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """An attempt's outcome, `cancelled`, or the reason why there was none. It holds no text."""

    call: str = ""
    component: str = ""
    door: str = ""
    outcome: str = ""
    tier: Tier | None = None
    swap: bool = False
    clamped: bool = False
    seconds: float = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    detail: str | None = None


class DoorResult(Struct, frozen=True):
    """How an attempt ended. An `unavailable` door lacks its key or program, and was not tried."""

    outcome: Literal["ok", "rate_limited", "timeout", "error", "bad_output", "unavailable"]
    text: str | None = None
    retry_after: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    detail: str | None = None
    """The cause of a failure, in our own words: a service's may quote the prompt or a key."""
    rejected: bool = False
    """The `error` is this prompt's own: it is too long, or a filter stopped it."""
    server_text: str | None = None
    """The service's own words. Only `doctor`, whose question is made up, shows them."""

    def record(
        self,
        call: str,
        component: str,
        door: str,
        tier: Tier,
        seconds: float,
        swap: bool = False,
        clamped: bool = False,
    ) -> AttemptRecord:
        tokens = self.input_tokens, self.output_tokens
        return AttemptRecord(
            call, component, door, self.outcome, tier, swap, clamped, seconds, *tokens, self.detail
        )


class Attempt(Task[DoorResult], frozen=True):
    """Put a question to one door, once."""

    door: str
    tier: Tier
    limit: float
    question: Question[Any]

    def time_limit(self) -> float:
        return self.limit


class Report(Task, frozen=True):
    """Count and log an attempt. No caller waits for that."""

    record: AttemptRecord

    answered = False
