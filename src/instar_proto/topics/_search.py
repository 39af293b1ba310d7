"""Finding topics, a topic's messages, and anything across topics."""

import unicodedata
from collections import Counter
from collections.abc import Collection
from functools import partial
from itertools import islice
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow, history
from instar_proto._query import Query, Span
from instar_proto._topic_tags import ACTIVE, CONFLICTED, DISPUTED, ListedTopic
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.history._passages import PASSAGES, SENDERS, passages
from instar_proto.history._rows import Entry
from instar_proto.history._search import query_terms
from instar_proto.message import Author
from instar_proto.times import iso
from instar_proto.topics._briefing.taken_back import MarkedMessage, mark_what_holds, unmarked
from instar_proto.topics.machine import Topic

# Listing topics.


def latest(limit: int, before: str | None = None) -> Flow[list[ListedTopic]]:
    """List topics from their tags, the latest activity first.

    `before` is the `cursor` of the last one seen.
    """
    cursor = None if before is None else (before, "")
    tagged = yield from flow.tagged(Topic, ACTIVE, limit, before=cursor)
    rows = [ListedTopic.of(value) for value, _ in tagged]
    for place, row in enumerate(rows):
        if row.is_dated and (now := (yield from flow.read(Topic, row.topic, Topic.listed_at))):
            rows[place] = replace(row, items=now.items, preview=now.preview)
    return rows


def undecided() -> Flow[list[str]]:
    """The topics that have a dispute or items that clash, the latest first."""
    disputed = yield from flow.all_tagged(Topic, DISPUTED)
    conflicted = yield from flow.all_tagged(Topic, CONFLICTED)
    return list(dict.fromkeys(disputed + conflicted))


# One topic's messages.


MAX_MESSAGES = 1000


class MessageView(Struct, frozen=True, rename="camel"):
    """One message of the record, redacted."""

    seq: int
    """Its place in the conversation. Pass it as `before` for the page before."""
    message_id: str
    author: Author
    text: str | None
    """The message's words, or None if a gate refused it and such words were not asked for."""
    at: str
    sender: str | None
    sender_name: str | None
    delivered: bool
    """Whether the gates let it through to the agent."""
    reason: str | None
    """A gate's code for why they did not."""
    stranger: bool
    """Whether its sender had no role, so that its words are no evidence."""
    passage: str | None = None
    """In a search, the part of it that matched best."""
    taken_back: tuple[str, ...] = ()
    """In a search, its sentences that no longer hold: those of a retired item, and the answer."""


def messages(
    topic: str, before: int | None, limit: int, with_refused: bool
) -> Flow[list[MessageView]]:
    """The newest messages before a `seq`, oldest first."""

    def view(machine: Topic, now: float) -> list[MessageView]:
        record = machine.history
        rows = record.before(before, page=limit + 4) if record.retention.seconds else ()
        kept = islice((entry for entry in rows if record.is_kept(entry, now)), limit)
        return [message_view(entry, with_refused) for entry in kept][::-1]

    return (yield from flow.read(Topic, topic, view, queued=True))


def search_messages(topic: str, query: str, limit: int) -> Flow[list[MessageView]]:
    """The messages that bear most on a query, best first. None of them was refused."""

    def with_answered(machine: Topic, _: float) -> list[MarkedMessage]:
        machine.history.fetch(each.entry.answers or each.entry.seq - 1 for each in found)
        return [unmarked(topic, machine.history, each.entry) for each in found]

    found = yield from history.search(topic, query, limit)
    said = (yield from flow.read(Topic, topic, with_answered, queued=True)) if found else []
    yield from mark_what_holds(said, query_terms(query))
    views = []
    for each, one in zip(found, said, strict=True):
        text = each.entry.text
        spans = (span for part in passages(text) for span in one.taken_back(*part))
        stale = tuple(text[start:end] for start, end in spans)
        passage = text[each.start : each.end]
        views.append(replace(message_view(each.entry, False), passage=passage, taken_back=stale))
    return views


def message_view(entry: Entry, with_refused: bool) -> MessageView:
    verdict = entry.verdict
    return MessageView(
        entry.seq,
        entry.id,
        entry.author,
        entry.text if with_refused or not entry.is_refused else None,
        iso(entry.at),
        entry.sender,
        entry.name,
        verdict.deliver,
        verdict.reason,
        verdict.is_stranger,
    )


# Searching across topics.


Kind = Literal["person", "topic", "item", "message"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_GROUPS: dict[Kind, tuple[int, int]] = {
    "person": (2 * SENDERS, SENDERS),
    "topic": (0, 0),
    "item": (SENDERS + 1, -1),
    "message": (1, -SENDERS),
}
_CANDIDATES = 1000
_MOST_MISSES = 300
_MISSES_OF_A_CODE = 3
"""A code that has failed so often, and never matched, is another word with the same beginning."""

_Candidate = tuple[str, int, int]
"""A topic, a group of its documents, and the code that was found there."""


class Hit(Struct, frozen=True):
    """Something that has every word of a query. `spans` says where in `text` they are."""

    topic: str
    title: str
    id: str
    """The person's, the topic's or the item's, or the message's `seq`."""
    text: str
    spans: list[Span]
    at: float
    by: str = ""
    is_retired: bool = False


class Hits(Struct):
    """The search results of one kind."""

    found: list[Hit] = []
    has_more: bool = False
    is_cut: bool = False
    """Whether it gave up among too many candidates, so that there may be others."""
    unreadable: list[str] = []
    """The topics that may match, and are damaged."""


def search(text: str, kinds: Collection[Kind], limit: int) -> Flow[dict[Kind, Hits]]:
    """Find people, titles, items and messages across topics, up to `limit` of each kind.

    Whole words come before beginnings, and topics take turns. The index holds only codes, so it
    gives candidates, and each is checked against its text.
    """
    query, results = Query(text), {kind: Hits() for kind in kinds}
    if not (kinds and (words := query.codes())):
        return results
    ends = [end for kind in kinds for end in _documents(kind)]
    together = yield from flow.having(words, (min(ends), max(ends)), _CANDIDATES)
    for kind, hits in results.items():
        lists, (low, high) = together, _GROUPS[kind]
        if len(kinds) > 1 and _is_cut(lists):  # No kind may crowd out another.
            lists = yield from flow.having(words, _documents(kind), _CANDIDATES)
        hits.is_cut = _is_cut(lists)
        own = [_in_turn([row for row in rows if low <= row[1] <= high]) for rows in lists]
        yield from _check(query, kind, own, limit, hits)
    return results


def _documents(kind: Kind) -> tuple[int, int]:
    return _GROUPS[kind][0] * PASSAGES, (_GROUPS[kind][1] + 1) * PASSAGES - 1


def _is_cut(lists: list[list[_Candidate]]) -> bool:
    return max(map(len, lists)) == _CANDIDATES


def _in_turn(candidates: list[_Candidate]) -> list[_Candidate]:
    """Interleave the topics' candidates, so that a long topic hides no other."""
    places = Counter[str]()

    def place(candidate: _Candidate) -> int:
        places[candidate[0]] += 1
        return places[candidate[0]]

    return sorted(candidates, key=place)


def _check(
    query: Query, kind: Kind, lists: list[list[_Candidate]], limit: int, hits: Hits
) -> Flow[None]:
    seen: set[tuple[str, int]] = set()
    misses = Counter[int]()
    # With several words a miss may be another word's, and so says nothing of this one's code.
    is_one_word, trusted = len(query.words) == 1, {code for _, _, code in lists[0]}
    for topic, group, code in (candidate for each in lists for candidate in each):
        is_other_word = is_one_word and code not in trusted and misses[code] >= _MISSES_OF_A_CODE
        if is_other_word or (topic, group) in seen or topic in hits.unreadable:
            continue
        if len(seen) - len(hits.found) == _MOST_MISSES:
            hits.is_cut = True
            return
        seen.add((topic, group))
        try:
            view = partial(_hit, query, kind, group)
            hit = yield from flow.read(Topic, topic, view, queued=True)
        except StoreError:
            hits.unreadable.append(topic)
            continue
        if hit and not hit.spans:
            misses[code] += 1
        elif hit and not (kind == "person" and any(hit.id == each.id for each in hits.found)):
            if len(hits.found) == limit:
                hits.has_more = True
                return
            trusted.add(code)
            hits.found.append(hit)


def _hit(query: Query, kind: Kind, group: int, topic: Topic, now: float) -> Hit | None:
    """Check a candidate against its text. None if it is hidden; no spans if it does not match."""
    head, record = topic.state.head, topic.history

    def hit(id: str, text: str, at: float, by: str = "", is_retired: bool = False) -> Hit:
        text = unicodedata.normalize("NFC", text)
        return Hit(topic.name, head.title, id, text, query.matches(text), at, by, is_retired)

    if kind == "topic":
        label = f"{head.title} ({topic.name})" if head.title else topic.name
        return hit(topic.name, label, head.active_at or 0)
    if kind == "item":
        ref = next((ref for ref in topic.beliefs.refs.values() if ref.seq == -group), None)
        if ref is None or ref.ended_as == "forgotten":
            return None
        return hit(ref.id, ref.text, ref.stated_at or 0, "", not topic.beliefs.holds(ref, now))
    if (entry := record.get(group if kind == "message" else SENDERS - group)) is None:
        return None
    who = f"{entry.name} ({entry.sender})" if entry.name and entry.sender else entry.sender
    if kind == "person":
        return hit(entry.sender, who, entry.at) if entry.sender and who else None
    is_shown = record.is_kept(entry, now) and not entry.is_refused
    return hit(str(entry.seq), entry.text, entry.at, who or entry.author) if is_shown else None
