"""The earlier messages that bear on the one in hand, for a briefing to quote.

The index proposes passages by their words, and an embedder by their meaning. Each lends some of
its score to its neighbours, since an answer seldom repeats the words of its question.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from heapq import nlargest
from itertools import islice, takewhile

from msgspec import Struct

from instar_proto import flow
from instar_proto._terms import terms_of
from instar_proto.flow import Flow
from instar_proto.history import Entry
from instar_proto.history._history import RECENT
from instar_proto.history._passages import PASSAGES, Span, passages
from instar_proto.history._search import query_terms, rarity
from instar_proto.message import forwarder_of
from instar_proto.topics._quoting import Passage
from instar_proto.topics._stance import pasted_spans
from instar_proto.topics._taken_back import Said, judge, said_in
from instar_proto.topics._vectors import Meaning
from instar_proto.topics.machine import Topic

RECENT_SECONDS = 600.0
"""The agent has what was said in its conversation so lately."""

_POSTINGS, _TERMS = 200, 20
_RELATED, _RELATED_LOADED = 40, 4
_CANDIDATES = 90
_NEIGHBOURS = {1: 0.55, 2: 0.3, 3: 0.15}
_SAME_MESSAGE = 0.2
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
_MONTHS = "january february march april may june july august september october november december"
_TIMES = {name: {n} for n, name in enumerate(_MONTHS.split(), 1)} | {
    "spring": {3, 4, 5},
    "summer": {6, 7, 8},
    "autumn": {9, 10, 11},
    "winter": {12, 1, 2},
}
_TIME = re.compile(rf"\b(?:(?<!^)May|(?i:{'|'.join(_TIMES.keys() - {'may'})}))\b")

_Postings = Mapping[str, Sequence[int]]


class Outlook(Struct, frozen=True):
    """Where there may be something to recall for a conversation."""

    last: int
    """The `seq` of its last message that the agent may no longer have, or 0."""
    related_tag: str | None
    embed_wait: float | None = None

    @property
    def is_open(self) -> bool:
        return bool(self.last or self.related_tag)


def outlook(scopes: Sequence[str], machine: Topic, now: float) -> Outlook:
    history = machine.history
    if not history.retention.seconds:
        return Outlook(0, None)
    rows = islice(history.before(), RECENT)
    recent = list(takewhile(lambda entry: now - entry.at < RECENT_SECONDS, rows))
    last = recent[-1].seq - 1 if recent else history.cursors.last
    return Outlook(last, machine.state.related_tag(machine.name, scopes), machine.embed_wait)


def earlier(
    topic: str,
    seen: Outlook,
    about: str,
    scopes: Sequence[str],
    meaning: Meaning | None,
    message_id: str | None,
) -> Flow[list[Passage]]:
    """The passages to offer, best first. None holds a sentence that was taken back."""
    terms = [term for term in query_terms(about) if term not in _VAGUE][:_TERMS]
    if not (terms or meaning):
        return []
    tagged = (yield from flow.tagged(Topic, seen.related_tag, _RELATED)) if seen.related_tag else []
    found: dict[str, _Postings] = {}
    for name in (topic, *(name for _, name in tagged if name != topic)):
        found[name] = yield from flow.postings(Topic, name, terms, _POSTINGS)
    end = (seen.last + 1) * PASSAGES
    found[topic] = {term: [n for n in numbers if n < end] for term, numbers in found[topic].items()}
    scores = _by_words(found, terms, seen.last)
    related = [name for name in found if name != topic]
    best = nlargest(
        _RELATED_LOADED, related, key=lambda name: max(scores[name].values(), default=0)
    )
    picked: list[tuple[float, Said, Span]] = []
    for name in (topic, *best):
        if scores[name] or meaning:
            is_own = name == topic
            pick = partial(_pick, scores[name], about, meaning, end if is_own else None, message_id)
            picked += yield from flow.read(Topic, name, pick, queued=True)
    picked = nlargest(_CANDIDATES, picked, key=lambda each: (each[0], each[1].entry.at))
    picked = [each for each in picked if each[0] >= _OF_THE_BEST * picked[0][0]]
    yield from judge(list({id(said): said for _, said, _ in picked}.values()), terms, scopes)
    return [each for _, said, span in picked if (each := _passage(said, span, topic))]


def _by_words(
    found: Mapping[str, _Postings], terms: Sequence[str], last: int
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
    if max((score for its in scores.values() for score in its.values()), default=0) < _BEARS_ON:
        return {name: {} for name in found}
    return scores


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
) -> list[tuple[float, Said, Span]]:
    """`end` is set for the conversation in hand: the number that its passages stay below."""
    history, own = machine.history, dict(nlargest(2 * _CANDIDATES, by_words.items(), _by_score))
    near = machine.state.message_vectors.nearest(meaning) if meaning else {}
    if (closest := max(near.values(), default=0)) >= _SOMEWHAT_SIMILAR:
        scale = _MEANING * max([_PLAINLY_SIMILAR, *own.values()]) / max(closest, _PLAINLY_SIMILAR)
        for number, similarity in near.items():
            if similarity >= _SOMEWHAT_SIMILAR * 0.6:
                own[number] = by_words.get(number, 0) + scale * similarity
    own = {number: score for number, score in own.items() if end is None or number < end}
    scores = _with_neighbours(own, by_words)
    numbers = nlargest(_CANDIDATES * 3 // 2, scores.items(), _by_score)
    history.fetch(number // PASSAGES - back for number, _ in numbers for back in (0, 1))
    months = {month for word in _TIME.findall(about) for month in _TIMES[word.lower()]}
    rows: dict[int, tuple[Said, list[Span]]] = {}
    for seq in dict.fromkeys(number // PASSAGES for number, _ in numbers):
        entry = history.get(seq)
        if entry is None or not history.is_kept(entry, now) or machine.state.backlog.find(entry):
            continue
        is_in_hand = entry.id == message_id or entry.text == about
        is_at_hand = end is not None and (is_in_hand or now - entry.at < RECENT_SECONDS)
        if not is_at_hand and _may_quote(said := said_in(machine.name, history, entry)):
            rows[seq] = said, passages(entry.text)
    named = _named(about, (said.entry for said, _ in rows.values()))
    picked = []
    for number, score in numbers:
        seq, place = divmod(number, PASSAGES)
        if seq in rows and place < len(rows[seq][1]):
            said, span = rows[seq][0], rows[seq][1][place]
            entry = said.entry
            if entry.author == "agent":
                score *= _AGENT
            elif named and entry.sender not in named:
                score *= _OTHER_SPEAKER
            if months and datetime.fromtimestamp(entry.at, UTC).month in months:
                score *= _NAMED_TIME
            score /= 1 + _LENGTH_WEIGHT * ((span[1] - span[0]) / _USUAL_CHARACTERS - 1)
            picked.append((score, said, span))
    return picked


def _by_score(scored: tuple[int, float]) -> tuple[float, int]:
    return scored[1], scored[0]


def _with_neighbours(own: Mapping[int, float], by_words: Mapping[int, float]) -> dict[int, float]:
    scores, best = dict(own), dict[int, int]()
    for number, score in sorted(own.items(), key=_by_score):
        best[number // PASSAGES] = number
        for other in (number - 1, number + 1):
            if other // PASSAGES == number // PASSAGES and other in by_words:
                scores[other] = scores.get(other, by_words[other]) + _SAME_MESSAGE * score
    for seq, number in best.items():
        for distance, share in _NEIGHBOURS.items():
            for other in (seq - distance, seq + distance):
                target = best.get(other, other * PASSAGES)
                scores[target] = scores.get(target, by_words.get(target, 0)) + share * own[number]
    return scores


def _may_quote(said: Said) -> bool:
    """Not a refused message or a stranger's, a program's prompt, or an answer to what is gone."""
    entry, answered = said.entry, said.answered
    if entry.is_refused or entry.verdict.is_stranger:
        return False
    if entry.author == "agent":
        return not (answered and (answered.verdict.is_stranger or answered.fate == "gone"))
    return entry.message.author == "user" or forwarder_of(entry.sender) is not None


def _named(about: str, entries: Iterable[Entry]) -> set[str | None]:
    """The senders whom a message asks about by name."""
    words = set(re.findall(r"\w+", about[:4000].casefold()))
    people = {(entry.sender, entry.name or entry.sender) for entry in entries}
    return {sender for sender, name in people if name and name.casefold().split()[0] in words}


def _passage(said: Said, span: Span, topic: str) -> Passage | None:
    entry, (start, end) = said.entry, span
    forwarder = forwarder_of(entry.sender)
    pasted = pasted_spans(entry.text) if entry.author == "user" else []
    passage = Passage(
        entry.text,
        span,
        entry.at,
        entry.seq,
        "agent" if entry.author == "agent" else "user",
        forwarder or entry.sender,
        None if forwarder else entry.name,
        is_anothers=bool(forwarder) or any(a < end and start < b for a, b in pasted),
        elsewhere="" if said.topic == topic else said.topic,
        left_out=said.taken_back(start, end),
        rests={ref_id: said.spans([quote], start, end) for ref_id, quote in said.rests},
    )
    return passage if passage.text() else None
