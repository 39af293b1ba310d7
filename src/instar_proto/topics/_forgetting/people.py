"""Finding what in a topic is one person's, to export it or to remove it."""

import re
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from instar_proto._topic_tags import in_scope
from instar_proto.history import ForgetEchoes
from instar_proto.history._echoes import DELETED, Echoes
from instar_proto.history._passages import sentences
from instar_proto.history._rows import Entry
from instar_proto.message import REPLY_TO
from instar_proto.people import Person
from instar_proto.text import digest
from instar_proto.times import iso
from instar_proto.topics._capture.intake import Intake
from instar_proto.topics._items.evidence import Evidence, Kept, Ref
from instar_proto.topics._state import TopicState
from instar_proto.topics.events import ForgetWords, Heard

FORGOTTEN = "forgotten"
"""Stands in for the speaker's digest, while the answer to a forgotten person is to come."""

_HOST = "host-"
_HAS_DETAILS = re.compile(r"[\d@]|[\w,] [A-ZÀ-Þ]\w").search
_NAME_PART = re.compile(r"[^\W\d_]{3,}|[^\W\x00-\u036f]{2,}")


def addressee(state: TopicState, event: Heard) -> str | None:
    """The digest of whom an agent's message answers, if the host has said."""
    if event.to is not None:
        return state.people.add(event.to)
    answered = state.history.find(event.answers)
    return answered.person if answered else None


def named_in(ref: Ref) -> list[str]:
    """The senders whose ids an item holds."""
    return [sender for sender in (ref.stated_by, ref.holder, *ref.objections.values()) if sender]


def messages_of(state: TopicState, sender: str | None) -> dict[str, str]:
    """The ids of a sender's messages and of the agent's answers, each with its text's digest."""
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
    """The scopes that the host named for a sender's messages."""
    name = digest(sender)
    return {scope for e in state.history.every() if e.person == name for scope in e.scopes}


def resting_on(state: TopicState, ids: dict[str, str]) -> list[Ref]:
    """The items that began with one of these messages, and that no other user has backed."""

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


def first_said(state: TopicState) -> Entry | None:
    """The first message that any user wrote."""
    return next((e for e in state.history.every() if e.author == "user"), None)


def known_of(state: TopicState, person: Person, is_whole: bool) -> tuple[set[str], list[str]]:
    """A person's display names, and the words of the items that are forgotten with them."""
    beliefs, ids = state.beliefs, messages_of(state, person.id)
    refs = beliefs.refs.values() if is_whole else resting_on(state, ids)
    events = [kept.evidence for ref in refs for kept in beliefs.evidence(ref.id)]
    quotes = [event.quote for event in events if event.quote and event.message_id in ids]
    names = {e.name for e in state.history.every() if e.sender == person.id and e.name}
    return names, [*(ref.text for ref in refs), *quotes]


def words_to_forget(
    state: TopicState,
    topic: str,
    person: Person,
    names: Collection[str],
    texts: list[str],
    was_theirs: bool,
    is_about_them: bool,
) -> ForgetWords:
    """The event that takes a person out of what the agent said to others, in a topic that stays.

    If it `was_theirs`, they are taken out of the others' own sentences and items too.
    """
    entries, refs = [entry for entry in state.history.every() if entry.text], state.beliefs.refs
    own = [e.text for e in entries if e.sender == person.id and e.author == "user"]
    others = [e for e in entries if e.author == "user" and e.sender != person.id]
    # A name is matched with its capitals, so that Bill takes no bill along.
    parts = {*names, *(p for name in names for p in _NAME_PART.findall(name) if not p.islower())}
    parts -= {part for e in others for part in (e.name, *_NAME_PART.findall(e.name or ""))}
    parts |= {person.id} if len(person.id) > 4 else set()
    pattern = "|".join(rf"(?<![A-Za-z0-9]){re.escape(p)}(?![A-Za-z0-9])" for p in sorted(parts))
    going = {ref.id for ref in resting_on(state, messages_of(state, person.id))}
    staying = [*(e.text for e in others), *(r.text for r in refs.values() if r.id not in going)]
    theirs: tuple[str, ...] = ()
    if was_theirs:
        parts_said = (text[start:end] for text in own for start, end in sentences(text))
        texts = [*texts, *filter(_HAS_DETAILS, parts_said)]
        said = replace(Echoes.of(texts, ()), names=pattern)
        ids = messages_of(state, person.id)
        theirs = tuple(
            ref.id
            for ref in refs.values()
            if said.is_in(ref.text, loosely=False)
            if all(kept.evidence.message_id not in ids for kept in state.beliefs.evidence(ref.id))
        )
        staying = [other for text in staying for other in said.others_in(text)]
    echoes = Echoes.of(texts, staying).beside(staying)
    echoes = replace(echoes, names=pattern, is_everything=is_about_them)
    chosen = (
        e for e in entries if e.person != person.digest and (was_theirs or e.author != "user")
    )
    return ForgetWords(ForgetEchoes(echoes, topic), tuple(entry.seq for entry in chosen), theirs)


def exported(state: TopicState, person: Person, is_whole: bool, now: float) -> dict[str, Any]:
    """A person's items, messages, drafts and tool calls, or with `is_whole` all of the topic's."""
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
        said: dict[str, Any] = {"messageId": entry.id, "author": entry.author, "text": entry.text}
        if not person.id:
            said |= {"sender": entry.sender, "senderName": entry.name}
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


def forget(state: TopicState, intake: Intake, topic: str, person: Person, now: float) -> None:
    """Remove a person's messages, evidence and tool calls, and the items resting only on them."""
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
    for ref_id, copy in list(state.askable.copies.items()):
        if person.id in named_in(copy.ref):
            state.confirmations.drop(ref_id, head.turn, now)
            state.askable.drop_copy(ref_id)
    if ids:
        state.summary.clear()
        intake.interrupt()  # The model is being shown their turns and items.
    question = state.confirmations.state.outstanding
    if question and question.to and question.to.digest == person.digest:
        state.confirmations.cancel(head.turn, now)
    head.speakers.forget(person.digest)
    state.zones.pop(person.digest, None)
    if head.speaker == person.digest:
        head.speaker = FORGOTTEN if head.answering in ids else None
    if head.answering in ids:
        head.answering = None
    _drop_scopes(state, topic, person.own_topics)
    for table in (state.backlog.saved, state.backlog.aside):
        for name, waiting in list(table.items()):
            if (quoted := waiting.message.replies_to) and person.wrote(topic, quoted):
                waiting.message = replace(waiting.message, replies_to=DELETED)
                table[name] = waiting
    state.history.drop_calls(lambda call: call.sender == person.id or call.message_id in ids)
    state.people.remove(person.id)


def _drop_scopes(state: TopicState, topic: str, gone: Collection[str]) -> None:
    """Remove the names of forgotten scopes, which may hold the person's own name.

    No other scope becomes writable in their place.
    """
    for scope in [scope for scope in state.scopes if scope in gone]:
        del state.scopes[scope], state.records.tags[in_scope(scope)]
    for entry in state.history.every():
        if any(scope in gone for scope in entry.scopes):
            scopes = tuple(topic if scope in gone else scope for scope in entry.scopes)
            state.history.amend(entry, scopes=tuple(dict.fromkeys(scopes)))
            state.history.drop_turn(entry.seq)  # It says what was briefed from where.
            if waiting := state.backlog.saved.get(str(entry.seq)):
                state.backlog.save(replace(waiting, scopes=tuple(dict.fromkeys(scopes))))
