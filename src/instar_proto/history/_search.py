"""Finding a topic's passages by their terms. Only the topic's own words count in the ranking."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from math import log

from msgspec import Struct

from instar_proto import flow
from instar_proto._terms import terms_of
from instar_proto.flow import Flow
from instar_proto.history._history import Recorded
from instar_proto.history._passages import PASSAGES, passages
from instar_proto.history._rows import Entry

MAX_QUERY_CHARACTERS = 4000
_MAX_TERMS = 32
_POSTINGS = 1000
"""The most passages, newest first, that one term brings as candidates."""
_SPARE_CANDIDATES = 30
_USUAL_TERMS, _LENGTH_WEIGHT = 20, 0.3


class Found(Struct, frozen=True):
    """A message, with where its best passage starts and ends."""

    entry: Entry
    start: int
    end: int
    score: float


def query_terms(query: str) -> tuple[str, ...]:
    """The terms to search for: the longest, from both ends of a long query. It has no syntax."""
    half = MAX_QUERY_CHARACTERS // 2
    terms = terms_of(query if len(query) <= 2 * half else f"{query[:half]} {query[-half:]}")
    return tuple(sorted(terms, key=len, reverse=True)[:_MAX_TERMS])


def rarities(postings: Mapping[str, Sequence[int]], limit: int, last: int) -> dict[str, float]:
    """Each term's `rarity` among `last` messages. A list cut at `limit` is extrapolated."""
    weights = {}
    for term, numbers in postings.items():
        having = float(len({number // PASSAGES for number in numbers}))
        if len(numbers) >= limit:
            having *= last / max(1, last - numbers[-1] // PASSAGES + 1)
        weights[term] = rarity(having, last)
    return weights


def rarity(having: float, total: int) -> float:
    """The inverse document frequency of a term that is in `having` of `total` messages."""
    return log(1 + (max(0, total - having) + 0.5) / (having + 0.5))


def candidates(postings: Mapping[str, Sequence[int]], weights: Mapping[str, float]) -> Counter[int]:
    """Each passage's number, with the weight of the terms by which it was found."""
    scores: Counter[int] = Counter()
    for term, numbers in postings.items():
        weight = weights[term]
        for number in numbers:
            scores[number] = scores.get(number, 0) + weight  # type: ignore[assignment]
    return scores


def score(terms: Collection[str], weights: Mapping[str, float]) -> float:
    """A passage's BM25 score, with each term counted once."""
    shared = sum(weight for term, weight in weights.items() if term in terms)
    return shared / (1 + _LENGTH_WEIGHT * (len(terms) / _USUAL_TERMS - 1))


def search(topic: str, query: str, limit: int) -> Flow[list[Found]]:
    """The messages that bear most on a query, best first, and of equals the newest."""
    postings = yield from flow.postings(Recorded, topic, query_terms(query), _POSTINGS)

    def view(machine: Recorded, now: float) -> list[Found]:
        history = machine.history
        weights = rarities(postings, _POSTINGS, history.cursors.last)
        scores, best = candidates(postings, weights), dict[int, int]()
        for number in sorted(sorted(scores, reverse=True), key=scores.__getitem__, reverse=True):
            best.setdefault(number // PASSAGES, number % PASSAGES)
        found: list[Found] = []
        seqs, enough = list(best), limit + _SPARE_CANDIDATES
        for place, seq in enumerate(seqs):  # However many were refused, they crowd out none.
            if len(found) == enough:
                break
            if place % enough == 0:
                history.fetch(seqs[place : place + enough])
            if (entry := history.get(seq)) and history.is_kept(entry, now) and not entry.is_refused:
                for start, end in passages(entry.text)[best[entry.seq] :][:1]:
                    weight = score(terms_of(entry.text[start:end]), weights)
                    found.append(Found(entry, start, end, weight))
        found.sort(key=lambda each: (each.score, each.entry.seq), reverse=True)
        return [each for each in found if each.score][:limit]

    return (yield from flow.read(Recorded, topic, view, queued=True)) if postings else []
