"""A commitment, its terms and its id."""

import math
import re
from typing import Literal, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.errors import NotFound, TooLarge, UsageError
from instar_proto.message import check_text
from instar_proto.text import one_line, redact
from instar_proto.times import DAY, check_time

Status = Literal["pending", "delivered", "withdrawn", "expired", "violated"]
Closer = Literal["host", "operator", "agent", "user"]

MIN_INTERVAL = 60.0
MAX_INTERVAL = 21_600.0
MAX_REMINDER_INTERVAL = 365 * DAY
MAX_PROMISE_CHARACTERS = 20_000
MAX_PAUSE_AFTER = 1_000_000
TIMES = ("next_update_due", "soft_deadline", "hard_deadline")

_GIST_CHARACTERS = 200
_ID = re.compile(r"CMT-([0-9]{3}|[1-9][0-9]{3,14})")


class Terms(Struct, frozen=True, omit_defaults=True):
    """How a commitment is watched. Seconds and Unix times; None leaves it to the settings."""

    enabled: bool = True
    """Whether its topic gets reports."""
    cadence: float | None = None
    pause_after: int | None = None
    next_update_due: float | None = None
    soft_deadline: float | None = None
    hard_deadline: float | None = None
    wake_agent: bool = False
    """Whether `next_update_due` wakes the agent, in place of telling the user that it is late."""

    @property
    def reminder_interval(self) -> float | None:
        """The time between the agent's wake-ups: the cadence, if there are no reports to time."""
        return self.cadence if self.wake_agent and not self.enabled else None


class Commitment(Struct, frozen=True, omit_defaults=True):
    """Something that the agent promised. `paused_at` and `at_risk` are flags on `pending`."""

    text: str
    topic: str | None = None
    request: str = ""
    terms: Terms = field(default_factory=Terms)
    session: str | None = None
    id: str = ""
    status: Status = "pending"
    created_at: float = 0.0
    resolved_at: float | None = None
    resolution: str | None = None
    delivery_message_id: str | None = None
    heartbeats: int = 0
    """Checks that reported: `heartbeat`, `progress` and `at_risk`."""
    last_heartbeat_at: float | None = None
    unchanged: int = 0
    at_risk: bool = False
    paused_at: float | None = None
    quote: str | None = None
    """The agent's own words, if the promise was detected and not recorded by the host."""
    next_report_at: float | None = None
    """When its next check, `overdue` notice or wake-up comes, as of the time it was read."""
    overdue: bool = False
    """Whether it was pending past `due_at` at the time it was read."""
    closed_by: Closer | None = None
    """Who delivered or withdrew it. The agent and the user do so by what they write."""

    @property
    def due_at(self) -> float | None:
        """The earliest of the three times in its terms."""
        times = (getattr(self.terms, name) for name in TIMES)
        return min((at for at in times if at is not None), default=None)

    @property
    def gist(self) -> str:
        """The promise on one short line, with secrets redacted."""
        return one_line(redact(self.text), _GIST_CHARACTERS)

    @property
    def paused(self) -> bool:
        return self.paused_at is not None


def commitment_id(number: int) -> str:
    return f"CMT-{number:03d}"


def number_of(commitment_id: str) -> int:
    match = _ID.fullmatch(commitment_id) if isinstance(commitment_id, str) else None
    if not match:
        raise NotFound("no such commitment: an id looks like CMT-001")
    return int(match[1])


def clamped(cadence: float, most: float = MAX_INTERVAL) -> float:
    return float(min(max(cadence, MIN_INTERVAL), most))


def checked_terms(terms: Terms, topic: str | None) -> Terms:
    """The terms with their cadence clamped, or an error that names the wrong field."""
    for name in ("enabled", "wake_agent"):
        if not isinstance(getattr(terms, name), bool):
            raise UsageError(f"{name} must be true or false")
    if (terms.enabled or terms.wake_agent) and topic is None:
        raise UsageError("a beacon needs a topic to report to")
    count, cadence = terms.pause_after, terms.cadence
    if count is not None and not (type(count) is int and 0 <= count <= MAX_PAUSE_AFTER):
        raise UsageError(f"pause_after must be a whole number from 0 to {MAX_PAUSE_AFTER:,}")
    for name in TIMES:
        if (moment := getattr(terms, name)) is not None:
            check_time(math.nan if isinstance(moment, bool) else moment, name)
    if cadence is None:
        return terms
    if type(cadence) not in (int, float) or not 0 < cadence < math.inf:
        raise UsageError("cadence must be a number of seconds over 0")
    most = MAX_REMINDER_INTERVAL if terms.reminder_interval else MAX_INTERVAL
    return replace(terms, cadence=clamped(cadence, most))


def checked_closer(by: Closer) -> Closer:
    if by not in get_args(Closer):
        raise UsageError(f"by must be one of {', '.join(get_args(Closer))}")
    return by


def checked_words(text: str, name: str, *, required: bool = True) -> str:
    text = check_text(text, name)
    if len(text) > MAX_PROMISE_CHARACTERS:
        raise TooLarge(f"{name} is over the limit of {MAX_PROMISE_CHARACTERS:,} characters")
    if required and not text.strip():
        raise UsageError(f"{name} must not be empty")
    return text
