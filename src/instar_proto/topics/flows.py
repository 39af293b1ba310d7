"""The flows that read and change a topic's items. Briefing, checking and capture have their own."""

from collections.abc import Sequence
from heapq import merge
from typing import TypeVar

from msgspec.structs import replace

from instar_proto import flow
from instar_proto._terms import terms_of
from instar_proto._topic_tags import DISPUTED, FORGOTTEN
from instar_proto.flow import Flow
from instar_proto.machine import Event
from instar_proto.message import scopes_for
from instar_proto.topics import views
from instar_proto.topics._items.beliefs import Tier
from instar_proto.topics._items.embedding import meaning_of
from instar_proto.topics._items.index import MAX_QUERY_CHARACTERS
from instar_proto.topics._items.selection import Shortlist, ends_of
from instar_proto.topics._scopes.flows import holder_of
from instar_proto.topics._scopes.outbox import writable
from instar_proto.topics.machine import Topic
from instar_proto.topics.views import DisputeView, RefList, listed, ref_list

T = TypeVar("T")


def names() -> Flow[list[str]]:
    """Every topic, sorted, but the forgotten ones, of which only message ids are left."""
    forgotten = set((yield from flow.all_tagged(Topic, FORGOTTEN)))
    return [name for name in (yield from flow.names(Topic)) if name not in forgotten]


def refs(topic: str, tier: Tier, at: float | None) -> Flow[RefList]:
    """A topic's items, after those that it has stated in its writable scope."""

    def view(machine: Topic, now: float) -> RefList:
        said_in = None if machine.name == topic else topic
        return ref_list(machine, now if at is None else at, tier, said_in=said_in)

    own = yield from flow.read(Topic, topic, view)
    if scope := writable(topic, scopes_for(topic)):
        return replace(own, refs=(yield from flow.read(Topic, scope, view)).refs + own.refs)
    return own


def to_holder(topic: str, ref_id: str, event: Event[T]) -> Flow[T]:
    """Send an event about an item to the topic, or to its writable scope if that holds the item."""
    return (yield from flow.send(Topic, (yield from holder_of(topic, ref_id)), event))


def search(
    topic: str, query: str, limit: int, scopes: Sequence[str | int] | None = None
) -> Flow[RefList]:
    """The items of a topic and its scopes that bear on `query` and are not retired, best first."""
    named = scopes_for(topic, scopes)
    wait = yield from flow.read(
        Topic, topic, lambda m, _: m.embed_wait if m.beliefs.refs or named else None
    )
    meaning = yield from meaning_of(topic, query, wait, named)

    def view(machine: Topic, now: float) -> RefList:
        found = Shortlist(machine.beliefs, now, machine.about(query, meaning)).found(limit)
        return listed(machine, found, now)

    each = []
    for name in dict.fromkeys((topic, *named)):
        each.append((yield from flow.read(Topic, name, view)))
    # Scores are relative to a topic's best, so between topics the words in common decide.
    asked = set(terms_of(ends_of(query, MAX_QUERY_CHARACTERS)))
    lists = (found.refs for found in each)
    best = merge(*lists, key=lambda ref: -len(asked.intersection(terms_of(ref.text))))
    return replace(each[0], refs=list(best)[:limit])


def disputes(topic: str | None, limit: int) -> Flow[list[DisputeView]]:
    """A topic's open disputes, or with None all topics'. Only those that have one are loaded."""
    names = (
        [topic] if topic else [name for _, name in (yield from flow.tagged(Topic, DISPUTED, limit))]
    )
    found: list[DisputeView] = []
    for name in names:
        found += yield from flow.read(Topic, name, views.disputes)
    return sorted(found, key=lambda dispute: dispute.objection.at, reverse=True)[:limit]
