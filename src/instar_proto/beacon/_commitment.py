"""A commitment, its terms and its id."""

import math
import re
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.errors import NotFound, TooLarge, UsageError
from instar_proto.message import check_text
from instar_proto.times import check_time

Status = Literal["pending", "delivered", "withdrawn", "expired", "violated"]

MIN_INTERVAL = 60.0
MAX_INTERVAL = 21_600.0
MAX_PROMISE_CHARACTERS = 20_000
MAX_PAUSE_AFTER = 1_000_000
TIMES = ("next_update_due", "soft_deadline", "hard_deadline")

_ID = re.compile(r"CMT-([0-9]{3}|[1-9][0-9]{3,14})")


class Terms(Struct, frozen=True, omit_defaults=True):
    """How a commitment is watched. Seconds and Unix times; None leaves it to the settings."""

    enabled: bool = True
    cadence: float | None = None
    pause_after: int | None = None
    next_update_due: float | None = None
    soft_deadline: float | None = None
    hard_deadline: float | None = None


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


def clamped(cadence: float) -> float:
    return float(min(max(cadence, MIN_INTERVAL), MAX_INTERVAL))


def checked_terms(terms: Terms, topic: str | None) -> Terms:
    """The terms with their cadence clamped, or an error that names the wrong field."""
    if not isinstance(terms.enabled, bool):
        raise UsageError("enabled must be true or false")
    if terms.enabled and topic is None:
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
    return replace(terms, cadence=clamped(cadence))


def checked_words(text: str, name: str, *, required: bool = True) -> str:
    text = check_text(text, name)
    if len(text) > MAX_PROMISE_CHARACTERS:
        raise TooLarge(f"{name} is over the limit of {MAX_PROMISE_CHARACTERS:,} characters")
    if required and not text.strip():
        raise UsageError(f"{name} must not be empty")
    return text
