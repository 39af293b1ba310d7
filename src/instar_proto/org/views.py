"""What the routes, the commands and `instar.org` show. Their JSON is in camel case."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from instar_proto.errors import UsageError
from instar_proto.machine import Logged
from instar_proto.message import public_topic_id
from instar_proto.org._intent import Constraint, Intent, session_text
from instar_proto.org._matrix import Opinion, Outcome, Reviewed
from instar_proto.org._parser import Parsed
from instar_proto.org.machine import ReviewQueue
from instar_proto.times import iso


class View(Struct, frozen=True, rename="camel"):
    pass


class Goal(View, frozen=True):
    text: str


class IntentView(View, frozen=True):
    name: str
    constraints: tuple[Constraint, ...]
    goals: tuple[Goal, ...]
    values: tuple[str, ...]
    tradeoff_hierarchy: tuple[str, ...]
    warnings: tuple[str, ...]
    raw: str


class Counts(View, frozen=True):
    constraints: int
    goals: int
    values: int
    tradeoff_hierarchy: int


class SessionContext(View, frozen=True, omit_defaults=True):
    present: bool
    block: str | None = None
    name: str | None = None
    counts: Counts | None = None


class HistoryEntry(View, frozen=True):
    id: str
    timestamp: str
    session_id: str
    topic_id: str | int | None
    channel: str | None
    external: bool
    verdict: Outcome
    retry_count: int
    reviewers: tuple[Opinion, ...]


class History(View, frozen=True):
    """Newest first."""

    history: tuple[HistoryEntry, ...]
    count: int


class StoredDraft(View, frozen=True):
    id: str
    state: Literal["queue", "hold"]
    text: str
    reason: str
    session_id: str
    topic_id: str | int | None
    channel: str | None
    stored_at: str
    expires_at: str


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


def session_context(intent: Intent | None) -> SessionContext:
    if intent is None:
        return SessionContext(False)
    parts = (intent.constraints, intent.goals, intent.values, intent.tradeoff_hierarchy)
    return SessionContext(True, session_text(intent), intent.name, Counts(*map(len, parts)))


def history(
    rows: Sequence[Logged[Reviewed]],
    session: str | None,
    reviewer: str | None,
    verdict: Outcome | None,
    limit: int,
) -> History:
    """`reviewer` keeps the reviews in which that one had a finding."""
    if limit < 1:
        raise UsageError("limit must be at least 1")
    matching = [
        row
        for row in reversed(rows)
        if session in (None, row.entry.session)
        and verdict in (None, row.entry.outcome)
        and reviewer in (None, *(o.reviewer for o in row.entry.opinions if o.severity))
    ]
    entries = tuple(_history_entry(row.entry, row.at) for row in matching[:limit])
    return History(entries, len(entries))


def stored_drafts(desk: ReviewQueue, now: float) -> list[StoredDraft]:
    return [
        StoredDraft(
            draft.id,
            draft.state,
            draft.candidate.text,
            "; ".join(_reason(o) for o in draft.opinions if o.is_finding or o.abstained),
            draft.candidate.session,
            _topic_id(draft.candidate.topic),
            draft.candidate.audience.channel,
            iso(draft.at),
            iso(desk.expiry(draft)),
        )
        for draft in desk.waiting(now)
    ]


def _history_entry(review: Reviewed, at: float) -> HistoryEntry:
    return HistoryEntry(
        review.id,
        iso(at),
        review.session,
        _topic_id(review.topic),
        review.audience.channel,
        review.audience.external,
        review.outcome,
        review.retry_count,
        review.opinions,
    )


def _reason(opinion: Opinion) -> str:
    if opinion.abstained:
        return f"{opinion.reviewer} gave no verdict ({opinion.abstained})"
    return f"{opinion.reviewer}: {opinion.issue or opinion.severity}"


def _topic_id(topic: str | None) -> str | int | None:
    return None if topic is None else public_topic_id(topic)
