"""Whether the agent is drifting from the rules, from the history alone, and the job that asks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, Literal

from msgspec import Struct

from instar_proto import flow
from instar_proto.errors import UsageError
from instar_proto.flow import Flow
from instar_proto.machine import (
    ConfiguredMachine,
    Done,
    Effect,
    Event,
    Failed,
    Logged,
    Notice,
    Setup,
    Task,
    Tick,
)
from instar_proto.org import _sources as sources
from instar_proto.org._matrix import HISTORY, UNREVIEWED, Reviewed, goes_out
from instar_proto.org.settings import VALUE_ALIGNMENT, OrgSettings
from instar_proto.records import Records
from instar_proto.times import DAY

_FEWEST_ENTRIES = 5
_CONCERNING = Fraction(15, 100)
_RISING = Fraction(5, 100)
_MOST_FLAGGED = 3

Trend = Literal["no-org-intent", "insufficient-data", "concerning", "rising", "stable"]


class ReviewerCounts(Struct, frozen=True):
    """How often one reviewer blocked or warned."""

    reviewer: str
    blocks: int
    warnings: int


class Drift(Struct, frozen=True, rename="camel", kw_only=True):
    """How often recent drafts went against the rules, and which way that is moving."""

    trend: Trend
    should_surface: bool
    window_days: float
    total_entries: int
    blocked_entries: int
    overall_block_rate: float
    first_half_block_rate: float
    second_half_block_rate: float
    passed_flag_rate: float
    flagged_dimensions: tuple[str, ...]
    per_reviewer: tuple[ReviewerCounts, ...]
    summary: str


def analyse_drift(
    history: Iterable[Logged[Reviewed]],
    now: float,
    *,
    has_intent: bool = True,
    lookback_days: float = 7,
    limit: int = 500,
) -> Drift:
    if not lookback_days > 0 or limit < 1:
        raise UsageError("the lookback and the limit must be over 0")
    recent = (row for row in history if now - row.at <= lookback_days * DAY and not row.entry.fate)
    in_order = (row.entry for row in sorted(recent, key=lambda row: row.at))
    reviews = [review for review in in_order if review.outcome not in UNREVIEWED][-limit:]
    blocked = [_was_blocked(review) for review in reviews]
    half = len(reviews) // 2
    overall, first, second = _rate(blocked), _rate(blocked[:half]), _rate(blocked[half:])
    flagged = _rate([_went_out_flagged(review) for review in reviews])
    rates = (
        f"Of {len(reviews)} reviews in {lookback_days:g} days, {float(overall):.0%} were blocked "
        f"({float(first):.0%} of the first half, {float(second):.0%} of the second) and "
        f"{float(flagged):.0%} went out with an alignment finding."
    )
    trend: Trend
    if not has_intent:
        trend, summary = "no-org-intent", "There are no rules to drift from."
    elif len(reviews) < _FEWEST_ENTRIES:
        trend, summary = "insufficient-data", f"A trend needs {_FEWEST_ENTRIES} reviews."
    else:
        is_concerning = max(overall, flagged) >= _CONCERNING
        trend = (
            "concerning" if is_concerning else "rising" if second - first > _RISING else "stable"
        )
        summary = f"Drift from the organisation's rules is {trend}. {rates}"
    counts = _per_reviewer(reviews)
    return Drift(
        trend=trend,
        should_surface=trend in ("concerning", "rising"),
        window_days=lookback_days,
        total_entries=len(reviews),
        blocked_entries=sum(blocked),
        overall_block_rate=float(overall),
        first_half_block_rate=float(first),
        second_half_block_rate=float(second),
        passed_flag_rate=float(flagged),
        flagged_dimensions=tuple(c.reviewer for c in counts[:_MOST_FLAGGED] if c.blocks),
        per_reviewer=counts,
        summary=summary,
    )


def _rate(flags: Sequence[bool]) -> Fraction:
    """Exact, so that a rate on a threshold falls on the same side everywhere."""
    return Fraction(sum(flags), len(flags) or 1)


def _was_blocked(review: Reviewed) -> bool:
    """Whether the rules blocked a draft. To go against a user or to lack a fact is no drift."""
    is_held = review.outcome == "hold"
    if any((is_held and each.holds) or each.lacks_fact for each in review.opinions):
        return any(o.is_blocker and not (o.holds or o.lacks_fact) for o in review.opinions)
    return review.outcome in ("block", "hold")


def _went_out_flagged(review: Reviewed) -> bool:
    is_flagged = any(o.reviewer == VALUE_ALIGNMENT and o.severity for o in review.opinions)
    return is_flagged and goes_out(review.outcome)


def _per_reviewer(reviews: Sequence[Reviewed]) -> tuple[ReviewerCounts, ...]:
    seen = Counter((o.reviewer, o.severity) for review in reviews for o in review.opinions)
    names = {name for name, _ in seen}
    counts = (ReviewerCounts(name, seen[name, "block"], seen[name, "warn"]) for name in names)
    return tuple(sorted(counts, key=lambda count: (-count.blocks, count.reviewer)))


def current_drift(settings: OrgSettings, lookback_days: float = 7, limit: int = 500) -> Flow[Drift]:
    has_intent = (yield from sources.current(settings.intent_file)).parsed.intent is not None
    history = yield from flow.entries(HISTORY, HISTORY.keep_entries)
    now = yield from flow.now()
    return analyse_drift(
        history, now, has_intent=has_intent, lookback_days=lookback_days, limit=limit
    )


class AnalyseDrift(Task[Drift], frozen=True):
    """The scheduled look at the history."""

    durable = True


class Schedule(Struct):
    """The drift job's stored state."""

    last_run: float | None = None
    running: str | None = None


class DriftJob(ConfiguredMachine):
    """Runs the analysis once a period, however many were missed. Its first tick arms it."""

    kind = "org-drift"

    def __init__(self, name: str, records: Records, setup: Setup) -> None:
        super().__init__(name, records, setup)
        self._period: float = setup.settings.drift_every_days * DAY
        self._schedule = self.records.head(Schedule)

    @property
    def deadline(self) -> float | None:
        last_run = self._schedule.last_run
        return last_run + self._period if self._period and last_run is not None else None

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        schedule = self._schedule
        match event:
            case Tick() if schedule.last_run is None:
                schedule.last_run = now
            case Tick() if self.deadline is not None and now >= self.deadline:
                schedule.last_run, schedule.running = now, self._new_id()
                return [AnalyseDrift(id=schedule.running)]
            case Done(task_id, drift) if task_id == schedule.running:
                schedule.running = None
                if drift.should_surface:
                    data = {"trend": drift.trend, "flagged": list(drift.flagged_dimensions)}
                    return [Notice("org-drift", drift.summary, data=data)]
            case Tick() | Done() | Failed():
                pass
            case _:
                return self.other(event)
        return []
