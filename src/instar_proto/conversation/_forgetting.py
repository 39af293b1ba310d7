"""Editing and deleting a message, and forgetting a topic or an item, in every area."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from instar_proto import flow, org, permissions
from instar_proto._config import Config
from instar_proto._notes.machine import forgetting_notes
from instar_proto._tools.machine import Calls, overtake
from instar_proto._topic_tags import in_scope
from instar_proto._turn.briefing import quoted_in
from instar_proto._turn.receiving import in_message_order
from instar_proto.beacon.flows import forget_promises
from instar_proto.errors import DamagedData, NotFound, StoreError, UsageError
from instar_proto.flow import Flow
from instar_proto.history import ForgetEchoes, ForgetMessage
from instar_proto.history._prompts import HAS_PROMPTS
from instar_proto.history._rows import Entry
from instar_proto.hub.views import AUDIT
from instar_proto.inbox import TopicNames, chat_of, platform_of
from instar_proto.machine import NOTICES, Event, Journal, Purge
from instar_proto.message import RELEASED, Message
from instar_proto.org.machine import ReviewQueue
from instar_proto.people import TopicMachine
from instar_proto.permissions.views import LEDGER, ledger_row
from instar_proto.runtime import Assembly
from instar_proto.text import digest
from instar_proto.topics import Topic, events
from instar_proto.topics._forgetting.flows import forget_item, forget_message, forget_topic
from instar_proto.topics.events import DropPrompts

_ONLY_NAMES = (
    "type",
    "id",
    "kind",
    "tool",
    "outcome",
    "topic",
    "about",
    "session",
    "sender",
    "message_id",
)
"""Fields of journals' rows that quote nobody."""


def edited(assembly: Assembly, config: Config, topic: str, message: Message) -> Flow[None]:
    """Apply an edit, which passes the permission gate like a message and is no hub command."""

    def edit() -> Flow[None]:
        first = yield from flow.read(
            Topic, topic, lambda m, _: m.history.find(message.id), queued=True
        )
        if first and first.digest == digest(message.text):
            return
        yield from org.flows.revised(topic, message.id, message.text)
        yield from overtake(topic, message.id, edited=True)
        if first and (judged := (yield from _judged_edit(config, topic, first, message))):
            work = forgetting_notes(topic, flow.send(Topic, topic, events.Edited(judged)))
            yield from without_prompts(config, [topic], work)

    return in_message_order(topic, message.id, edit())


def _judged_edit(config: Config, topic: str, first: Entry, edit: Message) -> Flow[Message | None]:
    """The edited message as it is to be stored, or None if the edit is ignored."""
    edit = replace(edit, replies_to=(yield from quoted_in(topic, edit)))
    sender = edit.sender or first.sender
    is_outsider = edit.author == "user" or (edit.author == "system" and sender)
    if not (config.permissions.enabled and is_outsider and first.verdict.is_kept):
        return edit
    edit = replace(edit, sender=sender)
    judged = yield from permissions.judge(
        config.permissions, edit.sender, edit.text, directed=first.directed
    )
    with suppress(StoreError):
        row = ledger_row(replace(judged.verdict, source="edit", topic=topic))
        yield from flow.publish(row)
    is_refused = judged.verdict.blocks and not judged.is_heard
    would_count = first.verdict.is_evidence and not judged.is_trusted
    if would_count or (is_refused and edit.sender != first.sender):
        return None
    # If it is refused, the old words are gone, and the new ones do not count.
    return replace(edit, rank=judged.rank, text="" if is_refused else edit.text)


def deleted(assembly: Assembly, config: Config, topic: str, message_id: str) -> Flow[None]:
    """Remove a message's words, its evidence, and the promises that it made."""
    yield from forgetting_notes(topic, _delete(assembly, config, topic, message_id))
    yield from flow.publish(Purge(is_last=True))


def _delete(assembly: Assembly, config: Config, topic: str, message_id: str) -> Flow[None]:
    entry = yield from flow.read(Topic, topic, lambda m, _: m.history.find(message_id), queued=True)
    gone = ForgetMessage(message_id, entry.digest if entry else "")
    yield from org.flows.revised(topic, message_id, "")
    yield from overtake(topic, message_id, edited=True)
    if entry:  # Its row in the hub's audit was stored with it.
        near = yield from flow.entries(AUDIT, 200, after=0, since=entry.kept_at - 1, topic=topic)
        if rows := tuple(row.seq for row in near if row.entry.message_id == message_id):
            yield from flow.publish(Purge(rows=rows))
    if (draft_id := message_id.removeprefix(RELEASED)) != message_id:
        yield from _purge(NOTICES, topic, lambda notice: notice.data.get("draftId") == draft_id)
    yield from forget_promises(topic, gone)
    yield from _tell_machines(assembly, topic, gone)
    if config.topics.enabled or not (yield from _is_unknown(topic)):
        yield from without_prompts(config, [topic], forget_message(topic, message_id))
    # A model may have been reading it for promises meanwhile.
    yield from forget_promises(topic, gone)


def _is_unknown(topic: str) -> Flow[bool]:
    return flow.read(Topic, topic, lambda machine, _: machine.is_unknown, queued=True)


def topic_machines(assembly: Assembly) -> list[type[TopicMachine]]:
    """The classes of machine that are named by a topic.

    `Topic` comes last, as it knows most about whose the others' rows are.
    """
    classes = (machine for machine, _ in assembly.machines.values())
    chosen = [machine for machine in classes if issubclass(machine, TopicMachine)]
    return sorted(chosen, key=lambda machine: issubclass(machine, Topic))


def forget(assembly: Assembly, config: Config, topic: str, ref_id: str | None = None) -> Flow[None]:
    """Remove a topic from every area, or else one item with the words that say it."""
    if ref_id is None:
        work = forget_whole(assembly, topic)
    else:
        work = forgetting_notes(topic, forget_item(topic, ref_id, partial(forget_echoes, assembly)))
    yield from without_prompts(config, [topic], work)
    yield from flow.publish(Purge(is_last=True))


def forget_whole(assembly: Assembly, topic: str) -> Flow[None]:
    """Remove a topic from every area. A damaged machine is erased, tombstones and all."""
    try:
        yield from forgetting_notes(topic, _forget(assembly, topic))
    except DamagedData:
        for machine in topic_machines(assembly):
            try:
                # To count a looked-up table's rows loads, and so checks, all of the records.
                yield from flow.read(machine, topic, lambda m, _: len(m.records.tags), queued=True)
            except DamagedData:
                yield from flow.erase(machine, topic)
        yield from forgetting_notes(topic, _forget(assembly, topic))


def erase_item(assembly: Assembly, config: Config, task: events.EraseItem) -> Flow[None]:
    with suppress(NotFound):  # It has gone already.
        yield from forget(assembly, config, task.topic, task.ref_id)


def _forget(assembly: Assembly, topic: str) -> Flow[None]:
    """Clear a topic in each area. The purge comes last, to take all the areas' bytes with it."""
    for remove in assembly.on_forget:
        yield from remove(topic)
    for machine in topic_machines(assembly):
        if not machine.forgets_itself:
            yield from flow.erase(machine, topic)
    if (yield from _is_unknown(topic)):
        yield from flow.publish(Purge(topic))
    else:
        yield from forget_topic(topic)


def forget_echoes(assembly: Assembly, words: ForgetEchoes) -> Flow[None]:
    """Take forgotten words out of all that the areas hold of a topic, beside its record."""

    def repeats(row: msgspec.Struct) -> bool:
        fields = msgspec.to_builtins(row)
        return words.echoes.is_anywhere_in([v for n, v in fields.items() if n not in _ONLY_NAMES])

    yield from _tell_machines(assembly, words.topic, words)
    yield from flow.send(ReviewQueue, "", words)
    if platform_of(words.topic):
        yield from flow.send(TopicNames, chat_of(words.topic), words)
    for journal in assembly.journals:
        if journal is not LEDGER:  # It holds no text.
            yield from _purge(journal, words.topic, repeats)


def _tell_machines(assembly: Assembly, topic: str, event: Event) -> Flow[None]:
    for machine in topic_machines(assembly):
        if not issubclass(machine, Topic):
            with suppress(UsageError):  # A machine that keeps no words need not take it.
                yield from flow.send(machine, topic, event)


def _purge(journal: Journal[Any], topic: str, is_chosen: Callable[[Any], bool]) -> Flow[None]:
    logged = yield from flow.entries(journal, journal.keep_entries, topic=topic)
    if rows := tuple(row.seq for row in logged if is_chosen(row.entry)):
        yield from flow.publish(Purge(rows=rows))


def prompt_holders(config: Config, topics: Collection[str]) -> Flow[list[str]]:
    """The topics whose kept prompts may quote any of these, through a scope, a call or the hub."""
    if config.topics.keep_prompts:
        yield from flow.save_notes()
    holders = set((yield from flow.all_tagged(Topic, HAS_PROMPTS)))
    near, tags = set(topics), set(map(in_scope, topics))
    try:
        for topic in topics if holders else ():
            scopes, people = yield from flow.read(
                Topic, topic, lambda m, _: (list(m.state.scopes), m.people.everyone), queued=True
            )
            near.update(scopes)
            tags.update(map(in_scope, scopes))
            if not (yield from flow.read(Calls, topic, lambda m, _: m.is_unknown, queued=True)):
                tags.update(f"person/{name}" for name in people)
    except DamagedData:
        return sorted(holders)
    for tag in sorted(tags) if holders else ():
        near.update((yield from flow.all_tagged(Topic, tag)))
    return sorted(name for name in holders if name in near or config.hub.watches(name))


def without_prompts(config: Config, topics: Collection[str], work: Flow[Any]) -> Flow[Any]:
    """Forget something in these topics, and remove the prompts that may quote it.

    They go first, as what leads to them may not outlast a crash, and again for turns meanwhile.
    """

    def drop(holders: Iterable[str]) -> Flow[None]:
        for name in holders:
            with suppress(DamagedData):
                yield from flow.send(Topic, name, DropPrompts())

    yield from drop(holders := (yield from prompt_holders(config, topics)))
    result = yield from work
    yield from drop(holders)
    return result
