"""Forgetting in a topic, and in the other topics that its items have reached."""

from collections.abc import Callable
from functools import partial

from instar_proto import flow
from instar_proto._topic_tags import in_scope
from instar_proto.flow import Flow
from instar_proto.history import ForgetEchoes
from instar_proto.history._echoes import Echoes
from instar_proto.history._passages import PASSAGES
from instar_proto.topics._items.evidence import STATES
from instar_proto.topics._scopes.flows import holder_of, reach_scopes
from instar_proto.topics._scopes.outbox import OriginalsGone, copies_tag
from instar_proto.topics._scopes.writes import origin
from instar_proto.topics.events import Deleted, Forget, ForgetWords
from instar_proto.topics.machine import Topic

_ALL = 10**9
_Quotes = dict[str, dict[str, tuple[str, ...]]]
"""By topic and message, the words that an item rests on."""


def forget_item(
    topic: str, ref_id: str, elsewhere: Callable[[ForgetEchoes], Flow[None]]
) -> Flow[None]:
    """Remove an item from the topic, or from a scope that it writes to, with all its words.

    `elsewhere` takes them out of a topic's other machines. The item goes last, so after a crash
    the same call finds what is left.
    """
    holder = yield from holder_of(topic, ref_id)
    # Its earlier forms say much the same. They go first, so that a rerun finds what is left.
    for name in (*(yield from flow.read(Topic, holder, partial(_refined, ref_id))), ref_id):
        yield from _forget_one(holder, name, elsewhere)


def _refined(ref_id: str, machine: Topic, now: float) -> list[str]:
    """The items that an item has revised, directly or not, the earliest first."""
    found = [ref_id]
    revisers = {i: machine.beliefs.reviser(ref, now) for i, ref in machine.beliefs.refs.items()}
    revised = {i: reviser.id for i, reviser in revisers.items() if reviser}
    for later in found:
        found += [i for i, reviser in revised.items() if reviser == later and i not in found]
    return found[:0:-1]


def _forget_one(
    holder: str, ref_id: str, elsewhere: Callable[[ForgetEchoes], Flow[None]]
) -> Flow[None]:
    briefed = yield from flow.all_tagged(Topic, in_scope(holder))
    for name in (*briefed, holder):
        yield from reach_scopes(name)  # A change queued for the scope has a copy of its message.
    echoes, quotes = yield from flow.read(Topic, holder, partial(_words, ref_id), queued=True)
    scopes = yield from flow.read(Topic, holder, lambda m, _: m.written_scopes)
    candidates: dict[str, tuple[int, ...]] = {}
    staying: list[str] = []
    for name in [*sorted({*quotes, *briefed, *scopes} - {holder}), holder]:
        postings = yield from flow.postings(Topic, name, sorted(echoes.statements), _ALL)
        seqs = {number // PASSAGES for numbers in postings.values() for number in numbers}
        view = partial(_around, ForgetEchoes(echoes, name, quotes.get(name, {})), seqs)
        candidates[name], others = yield from flow.read(Topic, name, view, queued=True)
        staying += others
    echoes = echoes.beside(staying)
    for name, found in candidates.items():
        words = ForgetEchoes(echoes, name, quotes.get(name, {}))
        yield from elsewhere(words)
        yield from flow.send(Topic, name, ForgetWords(words, found))
    yield from flow.send(Topic, holder, Forget(ref_id))
    yield from _drop_copies(holder)


def _around(
    words: ForgetEchoes, seqs: set[int], machine: Topic, _: float
) -> tuple[tuple[int, ...], list[str]]:
    """The messages that may repeat an item, and the sentences there that owe nothing to it."""
    history = machine.history
    history.fetch_named(words.quotes)
    history.fetch(seqs)
    entries = [*filter(None, map(history.get, sorted(seqs))), *history.unindexed()]
    stated = min((entry.seq for entry in map(history.find, words.quotes) if entry), default=0)
    staying = [
        words.message_without(entry.id, entry.text, loosely=entry.author != "user")
        for entry in entries
        if entry.author == "user" or entry.seq < stated
    ]
    return tuple(entry.seq for entry in entries), staying


def _words(ref_id: str, machine: Topic, _: float) -> tuple[Echoes, _Quotes]:
    beliefs = machine.beliefs
    texts, quotes = [beliefs.get(ref_id).text], _Quotes()
    for event in (kept.evidence for kept in beliefs.evidence(ref_id)):
        is_beside = event.kind in ("gives-way", "doubt", "override")
        # What took it back is mostly about what replaced it, and a "yes" says nothing of it.
        if event.ends_as == "forgotten" or not (event.retires or event.verdict or is_beside):
            topic, message_id = origin(event.message_id)
            said = (event.quote,) if event.quote else ()
            quotes.setdefault(topic or machine.name, {})[message_id] = said
            texts += said if event.kind in STATES else ()
    others = (ref.text for ref in beliefs.refs.values() if ref.id != ref_id)
    return Echoes.of(texts, others), quotes


def forget_topic(topic: str) -> Flow[None]:
    """Remove a topic's items and messages, and what they added to its scopes."""
    scopes = yield from flow.read(Topic, topic, lambda m, _: m.written_scopes, queued=True)
    yield from flow.send(Topic, topic, Forget())
    yield from reach_scopes(topic)
    for scope in (topic, *sorted(scopes)):
        yield from _drop_copies(scope)


def forget_message(topic: str, message_id: str) -> Flow[None]:
    """Remove a message's words and its evidence, here and in its scope."""
    entry = yield from flow.read(Topic, topic, lambda m, _: m.history.find(message_id), queued=True)
    yield from flow.send(Topic, topic, Deleted(message_id))
    yield from reach_scopes(topic)
    for scope in dict.fromkeys((topic, *(entry.scopes[:1] if entry else ()))):
        yield from _drop_copies(scope)


def _drop_copies(scope: str) -> Flow[None]:
    """Close other topics' questions about items that a scope has lost, and delete their copies."""

    def copied(machine: Topic, _: float) -> list[str]:
        return [i for i, copy in machine.state.askable.copies.items() if copy.scope == scope]

    def missing(ids: list[str], machine: Topic, _: float) -> tuple[str, ...]:
        return tuple(sorted(i for i in ids if i not in machine.beliefs.refs))

    for holder in (yield from flow.all_tagged(Topic, copies_tag(scope))):
        ids = yield from flow.read(Topic, holder, copied, queued=True)
        if gone := (yield from flow.read(Topic, scope, partial(missing, ids), queued=True)):
            yield from flow.send(Topic, holder, OriginalsGone(gone))
