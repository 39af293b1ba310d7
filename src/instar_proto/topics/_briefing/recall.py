"""The earlier messages that bear on the one in hand, for a briefing to quote.

The index proposes passages by their words, and an embedder by their meaning. Each lends some of
its score to its neighbours, since an answer seldom repeats the words of its question.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from heapq import nlargest
from itertools import islice, takewhile

from msgspec import Struct

from instar_proto import flow
from instar_proto._terms import terms_of
from instar_proto.flow import Flow
from instar_proto.history._history import RECENT
from instar_proto.history._passages import PASSAGES, Span, passages
from instar_proto.history._rows import Entry
from instar_proto.history._search import MAX_QUERY_CHARACTERS, query_terms, rarity
from instar_proto.message import forwarder_of
from instar_proto.times import HOUR, dated, local
from instar_proto.topics._briefing.passages import Passage
from instar_proto.topics._briefing.taken_back import MarkedMessage, mark_what_holds, unmarked
from instar_proto.topics._items.embedding import embedded
from instar_proto.topics._items.vectors import Meaning
from instar_proto.topics.machine import Topic

RECENT_SECONDS = 600.0
"""How long the agent is assumed to still have a message, which then needs no quoting."""

_POSTINGS, _TERMS = 200, 20
_RELATED, _RELATED_LOADED = 40, 4
_CANDIDATES = 90
_NEIGHBOURS = {1: 0.55, 2: 0.3, 3: 0.15}
_SAME_MESSAGE, _MOST_BORROWED = 0.2, 0.8
_AGENT, _OTHER_SPEAKER, _NAMED_TIME = 0.35, 0.55, 1.6
_USUAL_CHARACTERS, _LENGTH_WEIGHT = 150, 0.3
_BEARS_ON, _TELLING_TERMS, _OF_THE_BEST = 0.2, 4, 0.12
_SOMEWHAT_SIMILAR, _PLAINLY_SIMILAR, _MEANING = 0.25, 0.5, 1.0
_VAGUE = frozenset(
    terms_of(
        "like think know want need say said tell told mention talk ask remember remind give make"
        " go going come take see look thing way kind good great nice sure well right lot many"
        " help earlier today time"
    )
)
_EVERYDAY = frozenset(
    terms_of(
        "morning afternoon evening night tonight day week weekend year tomorrow yesterday later"
        " soon weather work lovely love happy glad hope sorry fine cool awesome amazing wonderful"
        " perfect excellent fun bye goodbye cheers welcome sounds sense done ready back new best"
        " better bad little bit long pretty feel try start wait still always never maybe"
        " everything everyone anyway alright wow haha lol appreciate question continue ahead"
    )
)
"""Words of small talk. They count in the ranking, but alone they call nothing up."""
_ADVICE = terms_of("recommend suggest advise advice propose")
_LOOKS_BACK = re.compile(
    r"\b(?:wh(?:at|en|ere|ich|o|y)\b[^.?!\n]{0,60}\b(?:did|was|were|said|told)"
    r"|did (?:i|we)|remember|remind me|recall)\b",
    re.IGNORECASE,
)
_OF_THE_AGENT = re.compile(
    r"\b(?:did you|you (?:said|told|gave|wrote|\w+ed)"
    r"|your (?:advice|answer|recommendation|suggestion)s?)\b",
    re.IGNORECASE,
)
_LAST_ANSWERS, _USUAL_COUNT = 6, 20
_MONTHS = "january february march april may june july august september october november december"
_TIMES = {name: {n} for n, name in enumerate(_MONTHS.split(), 1)} | {
    "spring": {3, 4, 5},
    "summer": {6, 7, 8},
    "autumn": {9, 10, 11},
    "winter": {12, 1, 2},
}
_TIME = re.compile(rf"\b(?:(?<!^)May|(?i:{'|'.join(_TIMES.keys() - {'may'})}))\b")

_Postings = Mapping[str, Sequence[int]]


class RecallRange(Struct, frozen=True):
    """Where a briefing can look for earlier messages: in this topic, or in related ones."""

    last: int
    """The `seq` of its last message that the agent may no longer have, or 0."""
    related_tag: str | None
    embed_wait: float | None = None
    at: float = 0

    @property
    def is_open(self) -> bool:
        return bool(self.last or self.related_tag)


def recall_range(
    scopes: Sequence[str], message_id: str | None, sender: str | None, machine: Topic, now: float
) -> RecallRange:
    """Work out a topic's `RecallRange`.

    `sender` is whom the briefing is for, where the record may not have their message.
    """
    history, state = machine.history, machine.state
    if not history.retention.seconds:
        return RecallRange(0, None)
    rows = islice(history.before(), RECENT)
    recent = list(takewhile(lambda entry: _is_at_hand(entry, message_id, now), rows))
    last = recent[-1].seq - 1 if recent else history.cursors.last
    is_shared = sender is not None and state.people.has_others(sender)
    tag = state.related_tag(machine.name, scopes, is_shared=is_shared)
    return RecallRange(last, tag, machine.embed_wait, now)


def _is_at_hand(entry: Entry, message_id: str | None, now: float) -> bool:
    return entry.id == message_id or now - entry.at < RECENT_SECONDS


def is_small_talk(about: str) -> bool:
    """Whether a message has no subject, and asks about nothing that was said."""
    return (_VAGUE | _EVERYDAY).issuperset(query_terms(about)) and not _asks(_LOOKS_BACK, about)


def _asks(pattern: re.Pattern[str], about: str) -> bool:
    return bool(pattern.search(about[-MAX_QUERY_CHARACTERS:]))


def earlier(
    topic: str,
    seen: RecallRange,
    about: str,
    scopes: Sequence[str],
    meaning: Meaning | None,
    message_id: str | None,
) -> Flow[list[Passage]]:
    """The earlier passages that bear on `about`, best first, less what was taken back."""
    terms = [term for term in query_terms(about) if term not in _VAGUE][:_TERMS]
    tagged = (yield from flow.tagged(Topic, seen.related_tag, _RELATED)) if seen.related_tag else []
    found: dict[str, _Postings] = {}
    for name in (topic, *(name for _, name in tagged if name != topic)):
        found[name] = yield from _postings(name, terms)
    end = (seen.last + 1) * PASSAGES
    found[topic] = {term: [n for n in numbers if n < end] for term, numbers in found[topic].items()}
    looks_back = _asks(_LOOKS_BACK, about)
    scores = _by_words(found, terms, seen.last, looks_back)
    if looks_back and not any(scores.values()) and set(terms) <= set(_ADVICE):
        # "What did you suggest?" names no subject, so it is about the last things said.
        latest = range(seen.last, max(0, seen.last - _LAST_ANSWERS), -1)
        scores[topic] = {seq * PASSAGES: _BEARS_ON for seq in latest}
    related = [name for name in found if name != topic]
    best = nlargest(
        _RELATED_LOADED, related, key=lambda name: max(scores[name].values(), default=0)
    )
    if meaning:  # A short conversation's messages never fill a batch.
        yield from embedded(dict.fromkeys(best), meaning.space, seen.at, seen.embed_wait or 0)
    picked: list[tuple[float, MarkedMessage, Span]] = []
    for name in (topic, *best):
        if scores[name] or meaning:
            is_own = name == topic
            pick = partial(_pick, scores[name], about, meaning, end if is_own else None, message_id)
            picked += yield from flow.read(Topic, name, pick, queued=True)
    picked = nlargest(_CANDIDATES, picked, key=lambda each: (each[0], each[1].entry.at))
    picked = [each for each in picked if each[0] >= _OF_THE_BEST * picked[0][0]]
    messages = list({id(said): said for _, said, _ in picked}.values())
    yield from mark_what_holds(messages, terms, scopes, looks_back)
    return [each for _, said, span in picked if (each := _passage(said, span, topic))]


def _postings(topic: str, terms: Sequence[str]) -> Flow[_Postings]:
    """The passages that have each term. The words for advice stand for one another."""
    advice = [term for term in terms if term in _ADVICE]
    asked = list(dict.fromkeys((*terms, *(_ADVICE if advice else ()))))
    found: dict[str, Sequence[int]] = {}
    with suppress(Exception):  # Whatever a store's index raises, the turn goes on without it.
        found |= yield from flow.postings(Topic, topic, asked, _POSTINGS)
    if advice:
        numbers = {number for term in _ADVICE for number in found.pop(term, ())}
        found[advice[0]] = nlargest(_POSTINGS, numbers)
    return found


def _by_words(
    found: Mapping[str, _Postings], terms: Sequence[str], last: int, looks_back: bool
) -> dict[str, dict[int, float]]:
    """By topic and passage, the share of the message's weight that it has. 1 is a full match."""
    having, total = Counter[str](), 0
    for postings in found.values():
        size = max([last, *(numbers[0] // PASSAGES for numbers in postings.values() if numbers)])
        total, last = total + size, 0
        for term, numbers in postings.items():
            having[term] += _messages_with(numbers, size)
    weights = {term: rarity(having[term], total) for term in terms}
    # A long message is about a few things, and a word that was never said is one of them.
    full = sum(nlargest(_TELLING_TERMS, (min(w, rarity(1, total)) for w in weights.values())))
    scores: dict[str, dict[int, float]] = {name: {} for name in found}
    for name, postings in found.items():
        its = scores[name]
        for term, numbers in postings.items():
            weight = weights[term] / full if numbers else 0
            for number in numbers:
                its[number] = its.get(number, 0) + weight
    usual = {t for t in terms if t in _EVERYDAY or having[t] > max(_USUAL_COUNT, total / 4)}
    telling = (
        scores[name][number]
        for name, postings in found.items()
        for term, numbers in postings.items()
        if looks_back or term not in usual
        for number in numbers
    )
    return scores if any(score >= _BEARS_ON for score in telling) else {name: {} for name in found}


def _messages_with(numbers: Sequence[int], size: int) -> int:
    count = len({number // PASSAGES for number in numbers})
    is_cut = len(numbers) >= _POSTINGS - RECENT
    return count * size // max(1, size - numbers[-1] // PASSAGES + 1) if is_cut else count


def _pick(
    by_words: Mapping[int, float],
    about: str,
    meaning: Meaning | None,
    end: int | None,
    message_id: str | None,
    machine: Topic,
    now: float,
) -> list[tuple[float, MarkedMessage, Span]]:
    """One topic's quotable passages, with their scores.

    `end` is set for the current conversation: the number that its passages stay below.
    """
    history, own = machine.history, dict(_ranked(by_words, 2 * _CANDIDATES))
    near = machine.state.message_vectors.nearest(meaning) if meaning else {}
    if (closest := max(near.values(), default=0)) >= _SOMEWHAT_SIMILAR:
        scale = _MEANING * max([_PLAINLY_SIMILAR, *own.values()]) / max(closest, _PLAINLY_SIMILAR)
        for number, similarity in near.items():
            if similarity >= _SOMEWHAT_SIMILAR * 0.6:
                own[number] = by_words.get(number, 0) + scale * similarity
    own = {number: score for number, score in own.items() if end is None or number < end}
    scores = _with_neighbours(own, by_words)
    numbers = _ranked(scores, _CANDIDATES * 3 // 2)
    history.fetch(seqs := dict.fromkeys(number // PASSAGES for number, _ in numbers))
    agents_own = (each for each in map(history.get, seqs) if each and each.author == "agent")
    history.fetch(each.answers or each.seq - 1 for each in agents_own)
    months = {month for word in _TIME.findall(about) for month in _TIMES[word.lower()]}
    rows: dict[int, tuple[MarkedMessage, list[Span]]] = {}
    matched, anchors, given = {number // PASSAGES for number in own}, {}, f"\n{about}\n"
    for seq in seqs:
        entry = history.get(seq)
        if entry is None or not history.is_kept(entry, now) or machine.state.backlog.find(entry):
            continue
        is_at_hand = end is not None and _is_at_hand(entry, message_id, now)
        if not is_at_hand and may_quote(said := unmarked(machine.name, history, entry)):
            if seq in matched:
                anchors[seq] = entry
            if f"\n{entry.text}\n" not in given:
                rows[seq] = said, passages(entry.text)
    rows = {seq: row for seq, row in rows.items() if seq in anchors or _goes_with(row[0], anchors)}
    agents = 1 if _asks(_OF_THE_AGENT, about) else _AGENT
    named = _named(about, (said.entry for said, _ in rows.values()))
    picked = []
    for number, score in numbers:
        seq, place = divmod(number, PASSAGES)
        if seq in rows and place < len(rows[seq][1]):
            said, span = rows[seq][0], rows[seq][1][place]
            entry = said.entry
            if entry.author == "agent":
                score *= agents
            elif named and entry.sender not in named:
                score *= _OTHER_SPEAKER
            if months and local(entry.at, entry.time_zone).month in months:
                score *= _NAMED_TIME
            score /= 1 + _LENGTH_WEIGHT * ((span[1] - span[0]) / _USUAL_CHARACTERS - 1)
            picked.append((score, said, span))
    return picked


def _ranked(scores: Mapping[int, float], most: int) -> list[tuple[int, float]]:
    """The `most` best scores, best first, and of equals the newest."""
    numbers = sorted(sorted(scores, reverse=True), key=scores.__getitem__, reverse=True)
    return [(number, scores[number]) for number in numbers[:most]]


def _with_neighbours(own: Mapping[int, float], by_words: Mapping[int, float]) -> dict[int, float]:
    scores, best = dict(own), dict[int, int]()
    for number, score in reversed(_ranked(own, len(own))):
        best[number // PASSAGES] = number
        for other in (number - 1, number + 1):
            if other // PASSAGES == number // PASSAGES and other in by_words:
                scores[other] = scores.get(other, by_words[other]) + _SAME_MESSAGE * score
    for seq, number in best.items():
        score = own[number]
        for distance, share in _NEIGHBOURS.items():
            for other in (seq - distance, seq + distance):
                target = best.get(other) or other * PASSAGES
                so_far = scores[target] if target in scores else by_words.get(target, 0)
                scores[target] = so_far + share * score
    # However many neighbours match, the best match itself comes before one that does not.
    most = _MOST_BORROWED * max(own.values(), default=0)
    return {n: score if score < most or n in own else most for n, score in scores.items()}


def _goes_with(said: MarkedMessage, matched: Mapping[int, Entry]) -> bool:
    """Whether a message is part of one exchange with a neighbour that matched."""
    entry, reach = said.entry, len(_NEIGHBOURS)
    near = filter(None, map(matched.get, range(entry.seq - reach, entry.seq + reach + 1)))
    return any(abs(entry.at - each.at) < HOUR or _is_answer(entry, each) for each in near)


def _is_answer(one: Entry, other: Entry) -> bool:
    """Whether either answers the other, however late."""
    first, second = (one, other) if one.seq < other.seq else (other, one)
    is_next = second.seq == first.seq + 1 and first.author != second.author
    return is_next and (second.author == "agent" or first.text.endswith(("?", "？")))


def may_quote(said: MarkedMessage) -> bool:
    """Whether a briefing may quote a message.

    It may not quote a refused message or a stranger's, a program's prompt, or an answer to what is
    gone.
    """
    entry, answered = said.entry, said.answered
    if entry.is_unquotable or (answered and answered.is_unquotable):
        return False
    if entry.is_refused or entry.verdict.is_stranger:
        return False
    if entry.author == "agent":
        return not answered or not (
            answered.is_refused or answered.verdict.is_stranger or answered.fate == "gone"
        )
    return entry.message.author == "user" or forwarder_of(entry.sender) is not None


def _named(about: str, entries: Iterable[Entry]) -> set[str | None]:
    """The senders whom a message asks about by name."""
    words = set(re.findall(r"\w+", about[:4000].casefold()))
    people = {(entry.sender, entry.name or entry.sender) for entry in entries}
    return {sender for sender, name in people if words & {*(name or "").casefold().split()[:1]}}


def _passage(said: MarkedMessage, span: Span, topic: str) -> Passage | None:
    entry, (start, end) = said.entry, span
    forwarder = forwarder_of(entry.sender)
    pasted = said.pasted if entry.author == "user" else []
    passage = Passage(
        entry.text,
        span,
        entry.at,
        dated(entry.at, entry.time_zone)[:10],
        entry.seq,
        "agent" if entry.author == "agent" else "user",
        None if entry.author == "agent" else forwarder or entry.sender,
        None if forwarder else entry.name,
        is_anothers=bool(forwarder) or any(a < end and start < b for a, b in pasted),
        elsewhere="" if said.topic == topic else said.topic,
        is_over=bool(said.spans(said.over, start, end)),
        left_out=said.taken_back(start, end),
        rests={ref_id: said.spans([quote], start, end) for ref_id, quote in said.rests},
    )
    return passage if passage.text() else None
