"""What the routes, the commands and `instar.org` show. Their JSON is in camel case."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.errors import UsageError
from instar_proto.machine import Logged
from instar_proto.message import public_topic_id
from instar_proto.org._intent import Audience, Constraint, OrgIntent, session_text
from instar_proto.org._matrix import Fate, Opinion, Reviewed, ReviewOutcome
from instar_proto.org._parser import Parsed
from instar_proto.org.machine import ReviewQueue
from instar_proto.times import iso


class View(Struct, frozen=True, rename="camel"):
    """The base of these views."""


class Goal(View, frozen=True):
    """One of the organisation's goals."""

    text: str


class IntentView(View, frozen=True):
    """The organisation's rules, with the warnings from reading their file."""

    name: str
    constraints: tuple[Constraint, ...]
    goals: tuple[Goal, ...]
    values: tuple[str, ...]
    tradeoff_hierarchy: tuple[str, ...]
    warnings: tuple[str, ...]
    raw: str


class Counts(View, frozen=True):
    """How many entries each section of the rules has."""

    constraints: int
    goals: int
    values: int
    tradeoff_hierarchy: int


class SessionContext(View, frozen=True, omit_defaults=True):
    """The rules as an agent is told them."""

    present: bool
    block: str | None = None
    name: str | None = None
    counts: Counts | None = None


class HistoryEntry(View, frozen=True):
    """A past review, and what became of its draft."""

    id: str
    timestamp: str
    session_id: str
    topic_id: str | int | None
    channel: str | None
    external: bool
    verdict: ReviewOutcome
    retry_count: int
    reviewers: tuple[Opinion, ...]
    sender: str | None = None
    fate: Fate | None = None
    """What became of a stored draft. None while it waits, and for one that was never stored."""
    fate_at: str | None = None
    by: str | None = None
    """Who released or dropped it: a name, `operator` if none was given, or `review`."""
    edited: bool = False


class History(View, frozen=True):
    """Past reviews, newest first."""

    history: tuple[HistoryEntry, ...]
    count: int


class StoredDraft(View, frozen=True):
    """A draft that waits: in the `queue` for another review, or on `hold` for a person."""

    id: str
    state: Literal["queue", "hold"]
    text: str
    reason: str
    session_id: str
    topic_id: str | int | None
    channel: str | None
    stored_at: str
    expires_at: str
    overtaken: bool = False
    """The conversation has gone on since, so only a person can release it."""
    message: str = ""
    """What it answers."""
    message_id: str | None = None
    sender: str | None = None
    evidence: tuple[str, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)


def intent_view(parsed: Parsed) -> IntentView | None:
    if (intent := parsed.intent) is None:
        return None
    return IntentView(
        intent.name,
        intent.constraints,
        tuple(map(Goal, intent.goals)),
        intent.values,
        intent.tradeoff_hierarchy,
        parsed.warnings,
        parsed.raw,
    )


def session_context(intent: OrgIntent | None, channel: str | None = None) -> SessionContext:
    if intent is None:
        return SessionContext(False)
    intent = intent.for_audience(Audience.of(channel))
    parts = (intent.constraints, intent.goals, intent.values, intent.tradeoff_hierarchy)
    return SessionContext(True, session_text(intent), intent.name, Counts(*map(len, parts)))


def history(
    rows: Sequence[Logged[Reviewed]],
    session: str | None,
    reviewer: str | None,
    verdict: ReviewOutcome | None,
    limit: int,
) -> History:
    """The history of reviews. `reviewer` keeps the reviews in which that one had a finding."""
    if limit < 1:
        raise UsageError("limit must be at least 1")
    fates = {row.entry.id: row for row in rows if row.entry.fate}
    reviewed = {row.entry.id for row in rows if not row.entry.fate}
    # A fate is shown on its reviews, and has a line of its own only if they are too old to show.
    matching = [
        row
        for row in reversed(rows)
        if not (row.entry.fate and row.entry.id in reviewed)
        and session in (None, row.entry.session)
        and verdict in (None, row.entry.outcome)
        and reviewer in (None, *(o.reviewer for o in row.entry.opinions if o.severity))
    ]
    entries = tuple(
        _history_entry(row.entry, row.at, fates.get(row.entry.id)) for row in matching[:limit]
    )
    return History(entries, len(entries))


def stored_drafts(desk: ReviewQueue, now: float) -> list[StoredDraft]:
    return [
        StoredDraft(
            draft.id,
            draft.state,
            draft.candidate.text,
            "; ".join(_reason(o) for o in draft.opinions if o.is_finding or o.abstained or o.holds),
            draft.candidate.session,
            _topic_id(draft.candidate.topic),
            draft.candidate.audience.channel,
            iso(draft.at),
            iso(desk.expiry(draft)),
            draft.is_overtaken,
            draft.candidate.message,
            draft.candidate.message_id,
            draft.candidate.sender,
            draft.candidate.evidence,
            deepcopy(draft.candidate.metadata),
        )
        for draft in desk.waiting(now)
    ]


def _history_entry(review: Reviewed, at: float, end: Logged[Reviewed] | None) -> HistoryEntry:
    entry = HistoryEntry(
        review.id,
        iso(at),
        review.session,
        _topic_id(review.topic),
        review.audience.channel,
        review.audience.external,
        review.outcome,
        review.retry_count,
        review.opinions,
        review.sender,
    )
    if end is None:
        return entry
    last = end.entry
    return replace(entry, fate=last.fate, fate_at=iso(end.at), by=last.by, edited=last.edited)


def _reason(opinion: Opinion) -> str:
    if opinion.abstained:
        return f"{opinion.reviewer} gave no verdict ({opinion.abstained})"
    return f"{opinion.reviewer}: {opinion.issue or opinion.severity}"


def _topic_id(topic: str | None) -> str | int | None:
    return None if topic is None else public_topic_id(topic)
