"""Read-only views of a topic, in the shapes that the HTTP routes and `--json` give.

A "ref" in a name is an item.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.errors import UsageError
from instar_proto.message import public_topic_id
from instar_proto.questions.extraction import RefKind
from instar_proto.times import HOUR, iso
from instar_proto.topics._items.beliefs import Tier
from instar_proto.topics._items.confirmations import (
    MAX_RETRIES,
    TTL_SECONDS,
    TTL_TURNS,
    OpenQuestion,
)
from instar_proto.topics._items.disputes import live_disputes
from instar_proto.topics._items.evidence import BY_USER, STATES, Evidence, Kept, Period, Phase, Ref
from instar_proto.topics._scopes.writes import origin
from instar_proto.topics.machine import Topic
from instar_proto.topics.settings import EvidenceKind

_TIERS: tuple[Tier, ...] = get_args(Tier)
_RECENT_EVENTS = 10
_TOTALS = (
    "confidence_clamp_authority_total",
    "pending_confirm_created_total",
    "pending_confirm_queue_dropped_total",
    "pending_confirm_abandoned_total",
    "pending_confirm_expired_total",
)
_BREAKDOWNS = ("extraction_total", "evidence_event_total", "pending_confirm_answered_total")
_CAPTURE_COUNTS = (
    *("turns_seen", "prefilter_skipped", "extractions_attempted", "extractions_emitted"),
    *("refs_created", "degraded_no_intelligence", "degraded_cap_or_error", "degraded_shed"),
    *("rate_limited", "briefing_served", "briefing_refs_settled", "briefing_refs_tentative"),
    *("arccheck_fired", "arccheck_signalled", "signals_unquoted", "signals_skipped"),
    *("messages_degraded", "overflow", "firm_refused"),
)
_AWARENESS_COUNTERS = (
    "updates",
    "invalid",
    "agent_anchor_refused",
    "arc_transitions",
    "stale_ignored",
    "anchor_corrections",
    "briefing_served",
)
"""The TypeScript instar's clients read these. Nothing here counts them."""


class Source(Struct, frozen=True, rename="camel", omit_defaults=True):
    """One reason for an item's confidence. What the host vouched for has no quote."""

    kind: EvidenceKind
    at: str
    message_id: str
    sender: str | None = None
    quote: str | None = None
    topic_id: str | int | None = None
    """In a scope, the conversation in which it was said."""
    sender_name: str | None = None
    by_operator: bool = False


class RefView(Struct, frozen=True, rename="camel", omit_defaults=True):
    """An item, with its confidence, its evidence and how it stands to other items.

    A `retired` item was replaced or retracted, and is neither briefed nor checked against.
    """

    ref_id: str
    text: str
    kind: RefKind
    confidence: float
    tier: Tier
    last_reinforced_at: str | None
    retired: bool = False
    done: bool = False
    """Whether it is retired because it is a finished task."""
    stated_at: str | None = None
    stated_by: str | None = None
    replaced_by: str | None = None
    evidence: tuple[Source, ...] = ()
    """The first event and the latest ones, ten at most."""
    stated_by_name: str | None = None
    replaces: tuple[str, ...] = ()
    """The items whose place it took."""
    disputed: bool = False
    """Whether someone who may not change it has gone against it.

    It stands until that is decided.
    """
    disputes: tuple[str, ...] = ()
    """The items that it goes against, and that stand in its place meanwhile."""
    pinned: bool = False
    verbatim: bool = False
    """Whether it is an unjudged quote, whose `kind` is only a guess at how long to keep it."""
    overridden: bool = False
    """Whether a later quote probably overrides it. It is briefed apart, and not checked against."""
    from_: str | None = field(default=None, name="from")
    until: str | None = None
    """Its dates, in its author's time zone. Both are inclusive."""
    phase: Phase | None = None
    """Where time has put it: `upcoming`, `overdue`, `ended`, or `paused` by another item."""
    revised: bool = False
    """Whether it is retired because `replaced_by` says the same and more."""
    doubt: str | None = None
    """The words that put it in question."""

    @property
    def standing(self) -> str:
        """The item's state in a word or two, as the briefing treats it."""
        if self.retired:
            return "revised" if self.revised else "retired"
        if self.overridden or self.phase or self.doubt is not None:
            return "overridden" if self.overridden else self.phase or "in doubt"
        return self.tier

    @property
    def dated_text(self) -> str:
        """Its text, and its dates if it has any."""
        bounds = (("from", self.from_), ("due" if self.kind == "task" else "until", self.until))
        dates = " ".join(f"{word} {date}" for word, date in bounds if date)
        return f"{self.text} ({dates})" if dates else self.text


class DisputeView(Struct, frozen=True, rename="camel"):
    """A dispute: the item that `stands`, an objection, and any `rival` proposed in its place.

    To decide it, confirm or retract either item.
    """

    topic_id: str | int
    stands: RefView
    objection: Source
    rival: RefView | None


class RefList(Struct, frozen=True, rename="camel"):
    """A list of a topic's items."""

    topic_id: str | int
    refs: list[RefView]


class EvidenceView(Struct, frozen=True, rename="camel"):
    """One piece of evidence.

    `delta` is its weight, and `change` what it really did to the score.
    """

    event_id: str
    kind: EvidenceKind
    source_message_id: str
    user_authored: bool
    at: str
    delta: float
    change: float
    meta: dict[str, int | bool | str]


class RefDiagnostics(Struct, frozen=True, rename="camel"):
    """How an item came by its confidence.

    `text` is None for a verbatim item: diagnostics never show what a user wrote.
    """

    ref_id: str
    text: str | None
    kind: RefKind
    confidence: float
    tier: Tier
    last_reinforced_at: str | None
    retired: bool
    arc_id: str
    status: Literal["live", "conflicted"]
    authority_clamp_applied: bool
    decay_applied: float
    evidence_count: int
    user_authored_episodes: int
    recent_evidence: list[EvidenceView]


class QuestionView(Struct, frozen=True, rename="camel"):
    """A question that asks the user to confirm an item."""

    pending_id: str
    topic_id: str | int
    arc_id: str
    ref_id: str
    proposition_text: str | None
    question_text: str | None
    sent_at_turn: int
    sent_at_time: str
    ttl: dict[str, int]
    retries: int
    max_retries: int
    status: Literal["pending"]
    queued_at_time: str
    dequeued_at_time: str | None
    asked: bool


class PendingView(Struct, frozen=True, rename="camel"):
    """A topic's outstanding question, and those queued behind it."""

    topic_id: str | int
    outstanding: QuestionView | None
    queue: list[QuestionView]


class PendingSummary(Struct, frozen=True, rename="camel"):
    """A topic's outstanding question, and only the ids of the items queued behind it."""

    outstanding: QuestionView | None
    queue_depth: int
    queued_ref_ids: list[str]


class Diagnostics(Struct, frozen=True, rename="camel"):
    """A topic's items, questions and counters, for debugging."""

    topic_id: str | int
    refs: list[RefDiagnostics]
    tier_distribution: dict[Tier, int]
    pending: PendingSummary
    telemetry: dict[str, Any]
    awareness: None = None
    schema_version: int = 1


class CaptureMetrics(Struct, frozen=True, rename="camel"):
    """A topic's counts at each stage of capture, and its number of items."""

    topic_id: str | int
    refs_live: int
    funnel: dict[str, Any]


class Point(Struct, frozen=True):
    """A confidence at a time. `evidence` is set where an event made it."""

    at: float
    confidence: float
    evidence: EvidenceKind | None = None


def ref_list(
    topic: Topic, now: float, tier: Tier = "observation", *, said_in: str | None = None
) -> RefList:
    """The items of a tier or above. Of a scope, `said_in` keeps those of one conversation."""

    def is_wanted(ref: Ref) -> bool:
        return said_in is None or any(
            kept.evidence.kind in STATES and origin(kept.evidence.message_id)[0] == said_in
            for kept in topic.beliefs.evidence(ref.id)
        )

    if tier not in _TIERS:
        raise UsageError("invalid tier filter")
    wanted = _TIERS[_TIERS.index(tier) :]
    views = map(_viewer(topic, now), filter(is_wanted, topic.beliefs.refs.values()))
    return RefList(public_topic_id(topic.name), [view for view in views if view.tier in wanted])


def listed(topic: Topic, refs: Iterable[Ref], now: float) -> RefList:
    return RefList(public_topic_id(topic.name), list(map(_viewer(topic, now), refs)))


def disputes(topic: Topic, now: float) -> list[DisputeView]:
    """A topic's open disputes, oldest first."""
    view, name = _viewer(topic, now), public_topic_id(topic.name)
    return [
        DisputeView(name, view(ref), _source(objection), view(rival) if rival else None)
        for ref, objection, rival in live_disputes(topic.beliefs, now)
    ]


def _viewer(topic: Topic, now: float) -> Callable[[Ref], RefView]:
    """Make the function that gives an item's view, with how it stands to the others."""
    opened = live_disputes(topic.beliefs, now)
    replaced: dict[str | None, list[str]] = {}
    for old in topic.beliefs.refs.values():
        for successor in dict.fromkeys((old.replaced_by, *old.gives_way_to)):
            replaced.setdefault(successor, []).append(old.id)
    return lambda ref: replace(
        _ref_view(topic, ref, now),
        stated_by_name=ref.stated_by_name,
        replaces=tuple(replaced.get(ref.id, ())),
        disputed=any(dispute.ref is ref for dispute in opened),
        disputes=tuple({dispute.ref.id: None for dispute in opened if dispute.rival is ref}),
    )


def _ref_view(topic: Topic, ref: Ref, now: float) -> RefView:
    seen = topic.beliefs.project(ref, now)
    clock = None if ref.clock is None else iso(ref.clock)
    events = [kept.evidence for kept in topic.beliefs.evidence(ref.id)]
    del events[1 : 1 - _RECENT_EVENTS]
    phase, period = topic.beliefs.phase(ref, now), ref.period or Period()
    successor = topic.beliefs.in_place_of(ref, now) or topic.beliefs.refs.get(ref.replaced_by or "")
    is_retired = phase in ("retired", "replaced")
    doubt = topic.beliefs.kept(ref.id, ref.doubted_in).evidence if ref.doubted_in else None
    return RefView(
        *(ref.id, ref.text, ref.kind, seen.confidence, seen.tier, clock, is_retired),
        from_=period.first,
        until=period.last,
        phase=None if is_retired or phase == "current" else phase,
        revised=ref.ended_as == "revised",
        doubt=(doubt.reason or doubt.quote or "") if doubt else None,
        done=ref.done,
        pinned=ref.pinned,
        verbatim=ref.verbatim,
        overridden=ref.is_overridden,
        stated_at=None if ref.stated_at is None else iso(ref.stated_at),
        stated_by=ref.stated_by,
        replaced_by=successor.id if successor else None,
        evidence=tuple(map(_source, events)),
    )


def _source(event: Evidence) -> Source:
    topic, message_id = origin(event.message_id)
    said_in = None if topic is None else public_topic_id(topic)
    said = Source(event.kind, iso(event.at), message_id, event.sender, event.quote, said_in)
    return replace(said, sender_name=event.sender_name, by_operator=event.by_operator)


def pending_view(topic: Topic, now: float, *, quotes: bool = True) -> PendingView:
    def view(question: OpenQuestion) -> QuestionView:
        ref = topic.state.askable.refs[question.ref_id]
        text = ref.text if quotes or not ref.verbatim else None
        return QuestionView(
            pending_id=question.id,
            topic_id=public_topic_id(topic.name),
            arc_id=_arc_id(topic, ref),
            ref_id=ref.id,
            proposition_text=text,
            question_text=text and f"Is this right? {text}",
            sent_at_turn=question.turn,
            sent_at_time=iso(question.at),
            ttl={"turns": TTL_TURNS, "hours": int(TTL_SECONDS / HOUR)},
            retries=question.retries,
            max_retries=MAX_RETRIES,
            status="pending",
            queued_at_time=iso(question.queued_at),
            dequeued_at_time=iso(question.at) if question.dequeued else None,
            asked=question.asked,
        )

    def matters(question: OpenQuestion) -> bool:
        ref = topic.state.askable.refs[question.ref_id]
        return not ref.is_dated or topic.beliefs.holds(ref, now)

    state = topic.state.confirmations.state
    asked = [view(q) if q and matters(q) else None for q in (state.outstanding, *state.queue)]
    return PendingView(public_topic_id(topic.name), asked[0], [*filter(None, asked[1:])])


def telemetry(topic: Topic, unflushed: Mapping[str, int]) -> dict[str, Any]:
    counts = topic.state.counts + Counter(unflushed)

    def under(prefix: str) -> dict[str, int]:
        names = sorted(name for name in counts if name.startswith(prefix + "."))
        return {name.removeprefix(prefix + "."): counts[name] for name in names}

    head = topic.state.head
    capture = {
        **{name: counts[f"capture.{name}"] for name in _CAPTURE_COUNTS},
        "refkind_created": under("capture.refkind_created"),
        "last_capture_at": None if head.last_capture_at is None else iso(head.last_capture_at),
        "last_failure": head.last_failure,
        "waiting": len(topic.state.backlog),
        "set_aside": len(topic.state.backlog.aside),
    }
    breakdowns = {name: under(name) for name in _BREAKDOWNS}
    return {**breakdowns, **{name: counts[name] for name in _TOTALS}, "capture": capture}


def capture_metrics(topic: Topic, now: float, unflushed: Mapping[str, int]) -> CaptureMetrics:
    funnel = telemetry(topic, unflushed)["capture"]
    for group in ("degraded", "briefing_refs"):
        names = [name for name in funnel if name.startswith(f"{group}_")]
        funnel[group] = {name.removeprefix(f"{group}_"): funnel.pop(name) for name in names}
    funnel["awareness"] = dict.fromkeys(_AWARENESS_COUNTERS, 0)
    refs = topic.beliefs.refs.values()
    funnel["refs_decayed"] = sum(topic.beliefs.project(ref, now).decay > 0 for ref in refs)
    return CaptureMetrics(public_topic_id(topic.name), len(refs), funnel)


def diagnostics(topic: Topic, now: float, unflushed: Mapping[str, int]) -> Diagnostics:
    refs = [_ref_diagnostics(topic, ref, now) for ref in topic.beliefs.refs.values()]
    pending = pending_view(topic, now, quotes=False)
    queued = [question.ref_id for question in pending.queue]
    return Diagnostics(
        public_topic_id(topic.name),
        refs,
        {tier: sum(ref.tier == tier for ref in refs) for tier in _TIERS},
        PendingSummary(pending.outstanding, len(queued), queued),
        telemetry(topic, unflushed),
    )


def _ref_diagnostics(topic: Topic, ref: Ref, now: float) -> RefDiagnostics:
    seen = topic.beliefs.project(ref, now)
    evidence = topic.beliefs.evidence(ref.id)
    return RefDiagnostics(
        ref_id=ref.id,
        text=None if ref.verbatim else ref.text,
        kind=ref.kind,
        confidence=seen.confidence,
        tier=seen.tier,
        last_reinforced_at=None if ref.clock is None else iso(ref.clock),
        retired=topic.beliefs.phase(ref, now) in ("retired", "replaced"),
        arc_id=_arc_id(topic, ref),
        status=seen.status,
        authority_clamp_applied=seen.clamped,
        decay_applied=seen.decay,
        evidence_count=seen.evidence_count,
        user_authored_episodes=sum(k.by_user and k.evidence.kind in BY_USER for k in evidence),
        recent_evidence=[_evidence_view(kept) for kept in evidence[-_RECENT_EVENTS:]],
    )


def _evidence_view(kept: Kept) -> EvidenceView:
    event = kept.evidence
    meta = {"retry": event.retry, "final": event.final, "verdict": event.verdict}
    meta["byOperator"] = event.by_operator or None
    return EvidenceView(
        event_id=f"event-{kept.seq}",
        kind=event.kind,
        source_message_id=origin(event.message_id)[1],
        user_authored=kept.by_user,
        at=iso(event.at),
        delta=kept.weight / 100,
        change=kept.change / 100,
        meta={name: value for name, value in meta.items() if value is not None},
    )


def _arc_id(topic: Topic, ref: Ref) -> str:
    return ref.arc_id or f"arc-{topic.name}"


def curve(topic: Topic, ref_id: str, until: float, samples: int = 24) -> list[Point]:
    """An item's confidence from its first event to `until`, with the decay after each sampled."""
    steps = list(topic.beliefs.replay(topic.beliefs.get(ref_id).id))
    points: list[Point] = []
    per_step = max(1, samples * 4 // max(4, len(steps)))
    for index, (kept, ref) in enumerate(steps):
        # Events fold in arrival order, so a late one is drawn where it arrived.
        start = max(kept.evidence.at, points[-1].at if points else 0)
        is_last = index + 1 == len(steps)
        end = max(start, until if is_last else steps[index + 1][0].evidence.at)
        points.append(Point(start, topic.beliefs.confidence(ref, start), kept.evidence.kind))
        count = samples if is_last else per_step
        times = (start + (end - start) * (n + 1) / count for n in range(count))
        points += [Point(at, topic.beliefs.confidence(ref, at)) for at in times]
    return points
