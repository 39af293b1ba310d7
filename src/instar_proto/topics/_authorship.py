"""What in a topic is one person's: to give it to them, or to remove it."""

from typing import Any

from instar_proto.message import REPLY_TO
from instar_proto.people import Person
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
    answered = state.history.find(event.answers)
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
    found |= {e.id: e.digest for e in state.history.every() if name in (None, e.person)}
    # With topics off, only the answer to a message is noted here.
    answered = (i.removeprefix(REPLY_TO) for i in found if i.startswith(REPLY_TO))
    return {i: "" for i in answered if i not in state.history} | found


def scopes_of(state: TopicState, sender: str) -> set[str]:
    """Those that the host named for their messages."""
    name = digest(sender)
    return {scope for e in state.history.every() if e.person == name for scope in e.scopes}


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
    history, backlog = state.history, state.backlog
    messages, turns = [], []
    for entry in (each for each in history.every() if each.id in ids and each.text):
        fate = "set-aside" if str(entry.seq) in backlog.aside else "read"
        fate = "waiting" if backlog.find(entry) else "refused" if entry.is_refused else fate
        said = {"messageId": entry.id, "author": entry.author, "text": entry.text}
        messages.append(said | {"at": iso(entry.at), "state": fate})
        if (turn := history.turn(entry.seq)) and turn.drafts:
            turns.append({"messageId": entry.id, "drafts": turn.drafts})
    calls = [call for call in history.calls(now) if is_whole or call.sender == person.id][::-1]
    summary = state.summary.get("") if is_whole else None
    return {
        "items": items,
        "messages": messages,
        "turns": turns,
        "calls": calls,
        "summary": summary,
    }


def forget(state: TopicState, intake: Intake, person: Person, now: float) -> None:
    ids, beliefs, head = messages_of(state, person.id), state.beliefs, state.head
    for ref in resting_on(state, ids):
        state.remove_ref(ref.id, now)
    backing = {k.evidence.message_id for ref_id in beliefs.refs for k in beliefs.evidence(ref_id)}
    finished = {ref.id: ref.retired_at or now for ref in beliefs.refs.values() if ref.done}
    for message_id in ids:
        if message_id in backing:
            beliefs.withdraw(message_id)
        state.records.table("affirmed", list[str]).pop(message_id, None)
        if entry := state.history.find(message_id):
            intake.discard(entry)
            state.history.remove(entry)
        state.leases.rows.pop(REPLY_TO + message_id, None)
    for ref_id, at in finished.items():
        if not beliefs.refs[ref_id].retired:  # Another's task would be done a second time.
            beliefs.fold(Evidence(ref_id, "task-done", f"forgotten-{state.new_id()[-12:]}", at))
    for ref_id, loan in list(state.askable.loans.items()):
        if person.id in named_in(loan.ref):
            state.confirmations.drop(ref_id, head.turn, now)
            state.askable.give_back(ref_id)
    if ids:
        state.summary.clear()
        intake.interrupt()  # The model is being shown their turns and items.
    question = state.confirmations.state.outstanding
    if question and question.to and question.to.digest == person.digest:
        state.confirmations.cancel(head.turn, now)
    head.speakers.forget(person.digest)
    if head.speaker == person.digest:
        head.speaker = FORGOTTEN if head.answering in ids else None
    if head.answering in ids:
        head.answering = None
    state.history.drop_calls(lambda call: call.sender == person.id or call.message_id in ids)
    state.people.remove(person.id)
