"""Changes to items that come from no message: the host's, the operator's and an import's."""

from typing import get_args

from msgspec.structs import replace

from instar_proto.errors import UsageError
from instar_proto.history._rows import Entry
from instar_proto.message import Message
from instar_proto.questions.extraction import RefKind
from instar_proto.text import digest, one_line
from instar_proto.times import zone_named
from instar_proto.topics import events
from instar_proto.topics._capture.signals import MAX_REF_CHARACTERS, SignalApplier, ref_text
from instar_proto.topics._items.beliefs import AUTHORITATIVE
from instar_proto.topics._items.confirmations import AskResult
from instar_proto.topics._items.evidence import period_of
from instar_proto.topics._items.speakers import Addressee
from instar_proto.topics._state import TopicState
from instar_proto.topics.events import Import

# The host's and the operator's changes.


def _vouched(
    state: TopicState, now: float, by_operator: bool, rank: int | None = None
) -> SignalApplier:
    """A `SignalApplier` for what the host or the operator says, which counts as a user's word."""
    message = Message(f"host-{state.new_id()}", "user", "", rank=rank, time_zone=state.time_zone)
    return SignalApplier(
        state, message, now, state.history.cursors.last + 1, by_operator=by_operator
    )


def record(state: TopicState, event: events.Record, now: float) -> str:
    text = ref_text(event.text)
    if not text:
        raise UsageError("text must not be blank")
    if event.kind not in get_args(RefKind):
        raise UsageError(f"kind must be one of {', '.join(get_args(RefKind))}")
    if event.by_operator and (length := len(one_line(event.text))) > MAX_REF_CHARACTERS:
        raise UsageError(f"an item has at most {MAX_REF_CHARACTERS:,} characters, not {length:,}")
    beliefs = state.beliefs
    old = None if event.replaces is None else beliefs.get(event.replaces)
    # A correction is as safe from those below as the item that it corrects was.
    rank = beliefs.rank_of(old.holder, old.rank) if old else None
    zone = zone_named(state.time_zone)
    period = period_of(event.first, event.until, zone)
    if (event.first and not (period and period.first)) or (
        event.until and not (period and period.last)
    ):
        raise UsageError("from and until must be ISO dates or times, like 2026-03-01, in order")
    # A correction of its words keeps an item's dates.
    dates = period or (old.period if old else None)
    same = beliefs.with_text(text)
    if old and same and same.text != text and (same is old or same.retired):
        # Only capitals or spaces differ, so it would be taken for a repeat.
        state.create_ref(event.kind, text, state.history.cursors.last + 1, False)
    ref = _vouched(state, now, event.by_operator, rank).state(event.kind, text, None, period=dates)
    assert ref is not None
    if old and old is not ref:
        _vouched(state, now, event.by_operator).put_in_place(
            old, ref, at_once=period is None, ends_as="revised" if same is old else None
        )
        state.confirmations.drop(old.id, state.head.turn, now)
    if event.settled:
        confirm(state, ref.id, now, event.by_operator)
    return ref.id


def confirm(state: TopicState, ref_id: str, now: float, by_operator: bool) -> None:
    """Settle an item. What it clashes with or was replaced by retires, so only one side stands."""
    ref = state.beliefs.get(ref_id)
    others = state.beliefs.clashing_with(ref)
    is_gone = state.beliefs.phase(ref, now) in ("retired", "replaced")
    successors = state.beliefs.standing_for(ref, now) if is_gone else []
    others += successors
    resumes = ref.gives_way_to if successors else ()
    _vouched(state, now, by_operator).fold(ref_id, "pending-confirm-positive", resumes=resumes)
    for other in (other for other in others if not other.retired):
        _vouched(state, now, by_operator).put_in_place(other, ref, at_once=True)
        state.confirmations.drop(other.id, state.head.turn, now)
    if state.beliefs.confidence(ref, now) < AUTHORITATIVE:
        # Confirming what was refuted, or only the agent's idea, also states it.
        _vouched(state, now, by_operator).fold(ref_id, "extract-user")
    state.confirmations.drop(ref_id, state.head.turn, now)


def retract(state: TopicState, ref_id: str, now: float, by_operator: bool) -> None:
    _vouched(state, now, by_operator).fold(ref_id, "pending-confirm-negative", retires=True)
    state.confirmations.drop(ref_id, state.head.turn, now)


def asked(state: TopicState, event: events.Asked, now: float) -> AskResult:
    ref, speakers = state.askable.refs.get(event.ref_id), state.head.speakers
    to = speakers.person(speakers.asking)
    if sender := event.to or (ref.stated_by if ref else None):
        known = ref.rank if ref and ref.holder == sender else speakers.ranks.get(digest(sender))
        to = Addressee(digest(sender), state.beliefs.rank_of(sender, known))
    return state.confirmations.ask(event.ref_id, state.head.turn, now, to=to)


# Imports.


def import_state(state: TopicState, source: Import) -> int:
    """Add the items and events that the topic lacks. What it has forgotten stays forgotten."""
    beliefs, head = state.beliefs, state.head
    counts_before = dict(state.counts)
    added = 0
    for ref in source.refs:
        if ref.id in state.tombstones:
            continue
        if ref.id not in beliefs.refs:
            text = ref_text(ref.text)
            beliefs.add(ref.id, ref.kind, text, arc_id=ref.arc_id, turn=ref.source_turn)
            added += 1
        folded = {kept.evidence.message_id for kept in beliefs.evidence(ref.id)}
        for event in ref.evidence:
            seen = state.history.find(event.message_id)
            if event.message_id in folded or (seen and seen.fate == "gone"):
                continue
            beliefs.fold(event)
            if seen is None:
                state.history.add(Entry(state.history.next_seq(), event.message_id, at=event.at))
    head.turn = max(head.turn, source.turn)
    if head.imported:
        return added
    # The source's own counters already include the events folded above.
    head.imported = True
    for name, count in source.counts.items():
        state.counts[name] = counts_before.get(name, 0) + count
    head.last_capture_at = head.last_capture_at or source.last_capture_at
    questions = state.confirmations.state
    if (
        not questions.outstanding
        and source.outstanding
        and source.outstanding.ref_id in beliefs.refs
    ):
        questions.outstanding = replace(source.outstanding)
        questions.queue = [replace(q) for q in source.queue if q.ref_id in beliefs.refs]
    return added
