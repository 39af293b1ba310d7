"""What in a topic is one person's: to give it to them, or to remove it."""

from typing import Any

from instar_proto.message import REPLY_TO
from instar_proto.people import UNKNOWN, Person, tag_for
from instar_proto.text import digest
from instar_proto.times import iso
from instar_proto.topics._evidence import Evidence, Kept, Ref
from instar_proto.topics._intake import Intake
from instar_proto.topics._state import TopicState
from instar_proto.topics.events import Heard

FORGOTTEN = "forgotten"
"""In place of the speaker's digest, while the agent's answer to a forgotten person is to come."""

_HOST = "host-"


def addressee(state: TopicState, event: Heard) -> str | None:
    """The digest of whom an agent's message answers, if the host has said."""
    if event.to is not None:
        return state.people.add(event.to)
    answered = state.backlog.seen.get(event.answers) if event.answers else None
    return answered.person if answered else None


def named_in(ref: Ref) -> list[str]:
    """The senders whose ids a ref holds."""
    return [sender for sender in (ref.stated_by, ref.holder, *ref.objections.values()) if sender]


def messages_of(state: TopicState, sender: str | None) -> dict[str, str]:
    """The ids of their messages and of the agent's answers, each with its text's digest."""
    name = None if sender is None else digest(sender)
    found = {
        kept.evidence.message_id: ""
        for ref_id in state.beliefs.refs
        for kept in state.beliefs.evidence(ref_id)
        if sender in (None, kept.evidence.sender)
    }
    seen = state.backlog.seen.items()
    found |= {i: row.digest for i, row in seen if name in (None, row.person)}
    # With topics off, only the answer to a message is noted here.
    answered = (i.removeprefix(REPLY_TO) for i in found if i.startswith(REPLY_TO))
    return {i: "" for i in answered if i not in state.backlog.seen} | found


def scopes_of(state: TopicState, sender: str) -> set[str]:
    """Those that the host named for their messages."""
    name = digest(sender)
    return {
        scope for row in state.backlog.seen.values() if row.person == name for scope in row.scopes
    }


def resting_on(state: TopicState, ids: dict[str, str]) -> list[Ref]:
    """The refs that began with one of these messages, and that no other user has backed."""

    def backs(kept: Kept) -> bool:
        event = kept.evidence
        is_the_hosts = event.sender is None and event.message_id.startswith(_HOST)
        return kept.by_user and kept.weight > 0 and not is_the_hosts and event.message_id not in ids

    return [
        ref
        for ref in state.beliefs.refs.values()
        if (events := state.beliefs.evidence(ref.id))
        and events[0].evidence.message_id in ids
        and not any(map(backs, events))
    ]


def exported(state: TopicState, person: Person, is_whole: bool, now: float) -> dict[str, Any]:
    ids, beliefs = messages_of(state, None if is_whole else person.id), state.beliefs
    items = []
    for ref in beliefs.refs.values():
        events = [k.evidence for k in beliefs.evidence(ref.id) if k.evidence.message_id in ids]
        evidence = [
            {"kind": e.kind, "messageId": e.message_id, "at": iso(e.at), "quote": e.quote}
            for e in events
        ]
        if evidence:
            item = {"refId": ref.id, "kind": ref.kind, "text": ref.text, "retired": ref.retired}
            items.append(item | {"confidence": beliefs.confidence(ref, now), "evidence": evidence})
    # Format 1 named no sender on a turn, so such a one is only guessed to be theirs.
    said = [
        (row.message_id, row.author, row.text, row.at, "read")
        for row in state.turns.before()
        if is_whole
        or row.sender == person.id
        or (row.at is not None and row.author == "agent")
        or any(beliefs.is_backed_by(ref_id, row.message_id) for ref_id in beliefs.refs)
    ]
    for line, fate in ((state.backlog, "waiting"), (state.backlog.aside, "set-aside")):
        said += [(w.message.id, w.message.author, w.message.text, w.at, fate) for w in line]
    parcels = (parcel.said for _, parcel in state.outbox.parcels() if parcel.said)
    said += [(w.message.id, w.message.author, w.message.text, w.at, "read") for w in parcels]
    messages = [
        {"messageId": i, "author": author, "text": text, "at": at and iso(at), "state": fate}
        for i, author, text, at, fate in said
        if i in ids
    ]
    summary = state.turns.summary if is_whole else None
    return {"items": items, "messages": messages, "summary": summary}


def forget(state: TopicState, intake: Intake, person: Person, now: float) -> None:
    state.turns.drop_unattributed()
    if person.id == UNKNOWN:
        del state.records.tags[tag_for(UNKNOWN)]
        return
    ids, beliefs, head = messages_of(state, person.id), state.beliefs, state.head
    for ref in resting_on(state, ids):
        state.remove_ref(ref.id, now)
    backing = {k.evidence.message_id for ref_id in beliefs.refs for k in beliefs.evidence(ref_id)}
    finished = {ref.id: ref.retired_at or now for ref in beliefs.refs.values() if ref.done}
    for message_id in ids:
        if message_id in backing:
            beliefs.withdraw(message_id)
        state.records.table("affirmed", list[str]).pop(message_id, None)
        intake.discard(message_id)
        state.backlog.seen.pop(message_id, None)
        state.leases.rows.pop(REPLY_TO + message_id, None)
    for ref_id, at in finished.items():
        if not beliefs.refs[ref_id].retired:  # Another's task would be done a second time.
            beliefs.fold(Evidence(ref_id, "task-done", f"forgotten-{state.new_id()[-12:]}", at))
    for ref_id, loan in list(state.askable.loans.items()):
        if person.id in named_in(loan.ref):
            state.confirmations.drop(ref_id, head.turn, now)
            state.askable.give_back(ref_id)
    if ids:
        state.turns.summarise(None)
        intake.interrupt()  # The model is being shown their turns and items.
    question = state.confirmations.state.outstanding
    if question and question.to and question.to.digest == person.digest:
        state.confirmations.cancel(head.turn, now)
    head.speakers.forget(person.digest)
    if head.speaker == person.digest:
        head.speaker = FORGOTTEN if head.answering in ids else None
    if head.answering in ids:
        head.answering = None
    state.people.remove(person.id)
