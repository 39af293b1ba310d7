"""Exporting and forgetting a person, in every area.

Forgetting takes many commits. What leads to a person's data goes last, so after a crash the same
call finds what is left.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from instar_proto import _tombstones as tombstones
from instar_proto import flow
from instar_proto._config import Config
from instar_proto._notes.machine import SentNotes, forgetting_notes
from instar_proto._topic_tags import in_scope
from instar_proto.conversation._forgetting import (
    forget_echoes,
    forget_whole,
    topic_machines,
    without_prompts,
)
from instar_proto.flow import Flow
from instar_proto.hub.machine import Hub
from instar_proto.machine import Purge
from instar_proto.message import public_topic_id, topic_for
from instar_proto.org.machine import ReviewQueue
from instar_proto.org.views import stored_drafts
from instar_proto.people import ForgetPerson, Person, TopicMachine, tag_for
from instar_proto.records import decode
from instar_proto.runtime import Assembly
from instar_proto.text import digest
from instar_proto.times import iso
from instar_proto.topics import Topic
from instar_proto.topics._forgetting.people import first_said, known_of, scopes_of, words_to_forget
from instar_proto.topics._scopes.flows import reach_scopes
from instar_proto.topics.events import DropUnread, ForgetWords

T = TypeVar("T")

_SLACK_DIRECT_CHAT = "slack:D"


class ForgottenPerson(Struct, frozen=True, rename="camel"):
    """The topics in which a person had written. Both lists are empty for an unknown id."""

    erased_topics: list[str | int]
    """The topics that were theirs alone, and were erased whole."""
    shared_topics: list[str | int]
    """The topics that stay, without them."""


def export_person(
    assembly: Assembly, person_id: str, topics: Collection[str] = ()
) -> Flow[dict[str, Any]]:
    """All that is stored of a person, as plain data. `topics` are theirs alone."""
    person = yield from _find(assembly, person_id, topics)
    entries = []
    for topic in person.messages:
        entry: dict[str, Any] = {"topicId": public_topic_id(topic)}
        entry["theirsAlone"] = topic in person.own_topics
        for part in (yield from _read_all(assembly, topic, lambda m, now: m.exported(person, now))):
            entry |= part
        if topic in person.own_topics:
            entry["notes"] = yield from flow.read(
                SentNotes, digest(topic), lambda m, _: m.exported(person), queued=True
            )
        if person.messages[topic] or topic in person.own_topics:
            entries.append(entry)
    export: dict[str, Any] = {"person": person_id, "topics": entries}
    for part_of in assembly.on_export_person:
        export |= yield from part_of(person)
    export["journals"] = yield from _journals(assembly, person=person_id)
    export["tasks"] = [task for _, task in (yield from flow.tasks_of(person_id))]
    return decode(msgspec.json.encode(export), dict)


def export_topic(assembly: Assembly, topic: str) -> Flow[dict[str, Any]]:
    """All that is stored of a conversation, in the shape of a person's export."""
    messages = {topic: (yield from _messages(assembly, topic, None))}
    anyone = Person("", messages, own_topics=frozenset(messages))
    entry: dict[str, Any] = {"topicId": public_topic_id(topic)}
    for part in (yield from _read_all(assembly, topic, lambda m, now: m.exported(anyone, now))):
        entry |= part
    drafts = yield from flow.read(ReviewQueue, "", stored_drafts, queued=True)
    export: dict[str, Any] = {"topics": [entry]}
    export["drafts"] = [draft for draft in drafts if draft.topic_id == entry["topicId"]]
    export["journals"] = yield from _journals(assembly, topic=topic)
    return decode(msgspec.json.encode(export), dict)


def _journals(
    assembly: Assembly, topic: str | None = None, person: str | None = None
) -> Flow[dict[str, Any]]:
    found = {}
    for each in assembly.journals:
        if rows := (yield from flow.entries(each, each.keep_entries, topic=topic, person=person)):
            found[each.name] = [{"at": iso(row.at), "entry": row.entry} for row in rows]
    return found


def forget_person(
    assembly: Assembly, config: Config, person_id: str, topics: Collection[str] = ()
) -> Flow[ForgottenPerson]:
    """Remove all that is stored of a person. `topics` are theirs alone, and go whole."""
    # Nothing of theirs may still be on its way to a scope when that is cleared.
    for topic in (yield from flow.all_tagged(Topic, tag_for(person_id))):
        yield from flow.send(Topic, topic, DropUnread(person_id))
        yield from reach_scopes(topic)
    person = yield from _find(assembly, person_id, topics)
    forgotten: ForgottenPerson = yield from without_prompts(
        config, person.messages, _forget(assembly, person, topics)
    )
    yield from flow.publish(Purge(person=person_id, is_last=True))
    return forgotten


def _forget(assembly: Assembly, person: Person, topics: Collection[str]) -> Flow[ForgottenPerson]:
    for topic in sorted(t for t in person.own_topics if not person.messages[t]):
        yield from flow.send(Topic, topic, DropUnread(person.id))  # It is then found by its tag.
    for remove in assembly.on_forget_person:
        yield from remove(person)
    yield from _forget_words(assembly, person, topics)
    erased, shared = [], []
    # A shared scope must see whose its items are before their conversations withdraw them.
    order = sorted(
        person.messages, key=lambda t: (t in person.own_topics, bool(person.messages[t]))
    )
    for topic in order:
        # Someone else may have written there since it was found.
        if topic in topics or (
            topic in person.own_topics and (yield from _is_theirs(assembly, person, topic))
        ):
            everyones = yield from _messages(assembly, topic, None)
            yield from tombstones.add(topic, everyones, is_whole=True)
            yield from forget_whole(assembly, topic)
            for machine in topic_machines(assembly):
                yield from flow.erase(machine, topic)
            erased.append(public_topic_id(topic))
        else:
            yield from tombstones.add(topic, person.messages[topic])
            yield from forgetting_notes(topic, _leave(assembly, person, topic))
            shared.append(public_topic_id(topic))
    return ForgottenPerson(erased, shared)


def _forget_words(assembly: Assembly, person: Person, named: Collection[str]) -> Flow[None]:
    """Take their name and their items out of what others wrote, and were told, about them."""
    names: set[str] = set()
    items: dict[str, list[str]] = {}
    topics = set(person.messages)
    for topic in person.messages:
        is_own = topic in person.own_topics
        called, items[topic] = yield from flow.read(
            Topic, topic, partial(_known, person, is_own), queued=True
        )
        names |= called
        if is_own:
            topics.update((yield from flow.all_tagged(Topic, in_scope(topic))))

    def view(machine: Topic, _: float) -> ForgetWords:
        state, topic, first = machine.state, machine.name, first_said(machine.state)
        texts = [text for each in (topic, *state.scopes) for text in items.get(each, ())]
        scope = first.scopes[0] if first and first.scopes else topic
        is_named = scope in named or any(_is_named_after(t, person.id) for t in (topic, scope))
        began = first is not None and first.person == person.digest
        return words_to_forget(
            state, topic, person, names, texts, began or is_named, began and is_named
        )

    for topic in sorted(topics - person.own_topics):
        event = yield from flow.read(Topic, topic, view, queued=True)
        yield from forget_echoes(assembly, event.words)
        yield from forgetting_notes(topic, flow.send(Topic, topic, event))


def _known(person: Person, is_own: bool, machine: Topic, _: float) -> tuple[set[str], list[str]]:
    return known_of(machine.state, person, is_own)


def _find(assembly: Assembly, person_id: str, named: Collection[str]) -> Flow[Person]:
    tasks = yield from flow.tasks_of(person_id)
    topics = {*named, *(topic for topic, _ in tasks if topic)}
    for machine in topic_machines(assembly):
        topics.update((yield from flow.all_tagged(machine, tag_for(person_id))))
    for topic in sorted(topics):
        scopes = yield from flow.read(Topic, topic, lambda m, _: scopes_of(m.state, person_id))
        topics.update(scope for scope in scopes if _is_named_after(scope, person_id))
    messages = {}
    for topic in sorted(topics):
        messages[topic] = yield from _messages(assembly, topic, person_id)
    person, own = Person(person_id, messages, frozenset(task["id"] for _, task in tasks)), set()
    for topic in messages:
        if topic in named or (yield from _is_theirs(assembly, person, topic)):
            own.add(topic)
    return replace(person, own_topics=frozenset(own))


def _read_all(
    assembly: Assembly, topic: str, view: Callable[[TopicMachine, float], T]
) -> Flow[list[T]]:
    results = []
    for machine in topic_machines(assembly):
        results.append((yield from flow.read(machine, topic, view, queued=True)))
    return results


def _messages(assembly: Assembly, topic: str, sender: str | None) -> Flow[dict[str, str]]:
    parts = yield from _read_all(assembly, topic, lambda m, _: m.messages_of(sender))
    return {message_id: text for part in parts for message_id, text in part.items()}


def _is_theirs(assembly: Assembly, person: Person, topic: str) -> Flow[bool]:
    """Whether a topic is one person's alone.

    It is if nobody else has written there, and it is their direct chat or would be left with no
    item.
    """
    if any((yield from _read_all(assembly, topic, lambda m, _: m.people.has_others(person.id)))):
        return False
    if (yield from flow.read(Hub, "", lambda hub, _: hub.is_in(topic))):
        return False  # It holds other agents' conversations.
    if topic.startswith(_SLACK_DIRECT_CHAT) or _is_named_after(topic, person.id):
        return True
    return (yield from flow.read(Topic, topic, lambda m, _: m.rests_on(person), queued=True))


def _is_named_after(topic: str, person_id: str) -> bool:
    """Whether a topic's id holds a person's, as a Telegram direct chat's or `topic_for`'s does."""
    parts = (person_id, topic_for("any", person_id).partition(":")[2])
    return any(f":{part}:" in f":{topic}:" for part in parts)


def _leave(assembly: Assembly, person: Person, topic: str) -> Flow[None]:
    for machine in topic_machines(assembly):
        yield from flow.send(machine, topic, ForgetPerson(person))
