"""Listing and searching all topics through their tags and terms. Few topics are loaded."""

from heapq import nlargest

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto._terms import terms_of
from instar_proto._topic_tags import ACTIVE, CONFLICTED, ListedTopic
from instar_proto.flow import Flow
from instar_proto.topics._disputes import DISPUTED
from instar_proto.topics.machine import Topic

_MAX_TERMS = 16
_ALL = 10**9
_MATCHES_SHOWN = 3


class Match(Struct, frozen=True):
    ref_id: str
    text: str
    retired: bool


class FoundTopic(Struct, frozen=True):
    """A topic that has every word of a query, and its items that have the most of them."""

    listed: ListedTopic
    matches: list[Match]


def latest(limit: int, before: str | None = None) -> Flow[list[ListedTopic]]:
    """The topics with the latest activity first. `before` is the `cursor` of the last one seen."""
    cursor = None if before is None else (before, "")
    tagged = yield from flow.tagged(Topic, ACTIVE, limit, before=cursor)
    rows = [ListedTopic.of(value) for value, _ in tagged]
    for place, row in enumerate(rows):
        if row.is_dated and (now := (yield from flow.read(Topic, row.topic, Topic.listed_at))):
            rows[place] = replace(row, items=now.items, preview=now.preview)
    return rows


def undecided() -> Flow[list[str]]:
    """The topics that have a dispute or items that clash, the latest first."""
    disputed = yield from flow.tagged(Topic, DISPUTED, _ALL)
    conflicted = yield from flow.tagged(Topic, CONFLICTED, _ALL)
    return list(dict.fromkeys(name for _, name in (*disputed, *conflicted)))


def having(query: str) -> Flow[list[str] | None]:
    """The topics whose id, title or items have every word; those that had one lately first.

    None if the query has no word that is indexed, such as one of only "the" and "it".
    """
    times: dict[str, int] | None = None
    for term in terms_of(query)[:_MAX_TERMS]:
        found = yield from flow.having(term)
        if times is not None:
            found = {name: max(at, times[name]) for name, at in found.items() if name in times}
        times = found
        if not times:
            break
    return None if times is None else sorted(times, key=lambda n: (times[n], n), reverse=True)


def found_in(topic: str, query: str) -> Flow[FoundTopic | None]:
    """What a topic from `having` has to show for a query. None if it has just been forgotten."""

    def view(machine: Topic, now: float) -> FoundTopic | None:
        refs, scores = machine.beliefs.refs, machine.beliefs.index.words().scores(terms_of(query))
        best = nlargest(_MATCHES_SHOWN, (refs[i] for i in scores), lambda r: (scores[r.id], r.seq))
        matches = [Match(ref.id, ref.text, not machine.beliefs.holds(ref, now)) for ref in best]
        listed = machine.listed_at(now)
        return FoundTopic(listed, matches) if listed else None

    return flow.read(Topic, topic, view)
