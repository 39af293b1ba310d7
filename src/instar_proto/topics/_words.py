"""Relevance by words: BM25 over a text's terms."""

from collections.abc import Mapping
from heapq import nlargest
from itertools import islice
from math import log

from instar_proto._terms import terms_of

MAX_QUERY_CHARACTERS = 32_000

# BM25's constants. A fixed usual length keeps an item's weights from changing with its neighbours.
_SATURATION, _LENGTH_EFFECT, _USUAL_TERMS = 1.2, 0.5, 10
_MAX_CANDIDATES = 400
_LEADS, _LEAD_TERMS, _LEAD_WEIGHT = 8, 16, 0.25


class WordIndex:
    """Texts by id. A search costs no more among many texts than among a few hundred."""

    def __init__(self) -> None:
        self._terms: dict[str, tuple[str, ...]] = {}
        self._postings: dict[str, dict[str, float]] = {}

    def __contains__(self, text_id: str) -> bool:
        return text_id in self._terms

    def add(self, text_id: str, text: str) -> None:
        terms = self._terms[text_id] = terms_of(text)
        length = 1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(terms) / _USUAL_TERMS
        weight = (_SATURATION + 1) / (1 + _SATURATION * length)
        for term in terms:
            self._postings.setdefault(term, {})[text_id] = weight

    def remove(self, text_id: str) -> None:
        for term in self._terms.pop(text_id, ()):
            del self._postings[term][text_id]
            if not self._postings[term]:
                del self._postings[term]

    def scores(self, query: tuple[str, ...]) -> dict[str, float]:
        """For each text that shares a term with the query, its score as a part of the best."""
        return _scaled(self._scores({term: self._rarity(term) for term in query}), 1)

    def widened(self, scores: dict[str, float], query: tuple[str, ...]) -> dict[str, float]:
        """Add texts that share terms with the best matches: they tend to be on the same subject."""
        terms: dict[str, float] = {}
        leads = nlargest(_LEADS, scores, key=scores.__getitem__)
        for text_id in leads:
            for term in self._terms[text_id]:
                if len(self._postings[term]) > 1:
                    terms[term] = terms.get(term, 0) + scores[text_id] * self._rarity(term)
        for term in query:
            terms.pop(term, None)
        best = {term: terms[term] for term in nlargest(_LEAD_TERMS, terms, key=terms.__getitem__)}
        widened = _scaled(self._scores(best), _LEAD_WEIGHT)
        # What was captured from this very message matches best, and must not dwarf the rest.
        said = set(query)
        top = next((scores[i] for i in leads if not said.issuperset(self._terms[i])), 1)
        for text_id, score in scores.items():
            blend = widened.get(text_id, 0) + score / top * (1 - _LEAD_WEIGHT)
            widened[text_id] = 1 if score > top else blend
        return widened

    def is_plainly_about(self, text_id: str, query: tuple[str, ...]) -> bool:
        """Whether the two share a good part of the shorter, and more than a word of long ones."""
        terms = self._terms[text_id]
        shared, shorter = len(set(terms).intersection(query)), min(len(terms), len(query))
        return shared > 0 and shorter <= (3 if shared == 1 else 5 * shared)

    def _rarity(self, term: str) -> float:
        count = len(self._postings.get(term, ()))
        return log(1 + (len(self._terms) - count + 0.5) / (count + 0.5))

    def _scores(self, weights: Mapping[str, float]) -> dict[str, float]:
        """The weightiest terms bring the candidates; once there are enough, the rest rank them."""
        scores: dict[str, float] = {}
        for term in sorted(weights, key=weights.__getitem__, reverse=True):
            if postings := self._postings.get(term):
                weight, room = weights[term], _MAX_CANDIDATES - len(scores)
                for text_id in scores.keys() & postings.keys():
                    scores[text_id] += weight * postings[text_id]
                for text_id in islice(reversed(postings), max(0, room)):
                    if text_id not in scores:
                        scores[text_id] = weight * postings[text_id]
        return scores


def _scaled(scores: dict[str, float], best: float) -> dict[str, float]:
    factor = best / max(scores.values(), default=1)
    return {text_id: score * factor for text_id, score in scores.items()}
