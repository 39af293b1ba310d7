"""Folding in a topic's state from elsewhere."""

from msgspec.structs import replace

from instar_proto.history import Entry
from instar_proto.topics._signals import ref_text
from instar_proto.topics._state import TopicState
from instar_proto.topics.events import Import


def import_state(state: TopicState, source: Import) -> int:
    """Add the refs and events that the topic lacks. What it has forgotten stays forgotten."""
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
