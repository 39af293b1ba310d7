"""Listing topics through their tags. Few topics are loaded."""

from msgspec.structs import replace

from instar_proto import flow
from instar_proto._topic_tags import ACTIVE, CONFLICTED, ListedTopic
from instar_proto.flow import Flow
from instar_proto.topics._disputes import DISPUTED
from instar_proto.topics.machine import Topic

_ALL = 10**9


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
