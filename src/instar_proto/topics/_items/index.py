"""The indexes of a topic's items, which make choosing among many as cheap as among a few."""

from bisect import bisect_left, insort
from collections.abc import Mapping
from heapq import nlargest
from itertools import islice
from math import log
from typing import NamedTuple

from instar_proto._terms import terms_of
from instar_proto.questions.extraction import RefKind
from instar_proto.questions.instructions import instruction_cues
from instar_proto.records import Table
from instar_proto.topics._items.evidence import Ref

# Relevance by words.


MAX_QUERY_CHARACTERS = 32_000

# BM25's constants. A fixed usual length keeps an item's weights from changing with its neighbours.
_SATURATION, _LENGTH_EFFECT, _USUAL_TERMS = 1.2, 0.5, 10
_MAX_CANDIDATES = 400
_LEADS, _LEAD_TERMS, _LEAD_WEIGHT = 8, 16, 0.25


class WordIndex:
    """A BM25 index of texts by id. A search costs no more among many than among a few hundred."""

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
        """Score texts.

        The weightiest terms bring candidates; once there are enough, the rest rank.
        """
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


# Items by strength.


class Likeness(NamedTuple):
    """All that an item's confidence and strength depend on, but for its clock."""

    kind: RefKind
    score: int
    conflicted: bool
    pinned: bool
    is_users: bool
    cues: int | None
    """How much a verbatim item reads like an instruction."""


Filed = tuple[float, int, str]
"""An item's time, its sequence number and its id."""


class RefIndex:
    """A topic's items, grouped by strength and indexed by their words.

    It is derived from the items and never stored. Each part is built when it is first needed, and
    follows their changes from then on.
    """

    def __init__(self, refs: Table[Ref]) -> None:
        self._refs = refs
        self._groups: dict[Likeness, list[Filed]] = {}
        self._withdrawn: list[Filed] = []
        self._overridden: list[Filed] = []
        self._filed: dict[str, tuple[Likeness | None, list[Filed], Filed]] = {}
        self._dated: set[str] = set()
        self._words = WordIndex()
        self._unfiled: set[str] | None = None
        self._unworded: set[str] | None = None

    def groups(self) -> dict[Likeness, list[Filed]]:
        """The items that stand, by clock: so confidence never falls along a group."""
        self._file()
        return self._groups

    def withdrawn(self) -> list[Filed]:
        """The items that a user replaced or took back, in the order in which they did."""
        self._file()
        return self._withdrawn

    def overridden(self) -> list[Filed]:
        """The quotes that later ones override, in the order in which they did."""
        self._file()
        return self._overridden

    def dated(self) -> list[str]:
        """The items that stand, and that are in no group, as their place depends on the time."""
        self._file()
        return sorted(self._dated)

    def cues(self, ref_id: str) -> int | None:
        self._file()
        likeness = self._filed[ref_id][0] if ref_id in self._filed else None
        return likeness.cues if likeness else None

    def words(self) -> WordIndex:
        if self._unworded is None:
            self._unworded = self._refs.watch()
        rows, changed = self._refs.rows, self._unworded
        for ref_id in changed.difference(rows):
            self._words.remove(ref_id)
        for ref in sorted((rows[i] for i in changed if i in rows), key=lambda ref: ref.seq):
            if ref.id not in self._words:
                self._words.add(ref.id, ref.text)
        changed.clear()
        return self._words

    def _file(self) -> None:
        if self._unfiled is None:
            self._unfiled = self._refs.watch()
        while self._unfiled:
            ref_id = self._unfiled.pop()
            self._dated.discard(ref_id)
            if ref_id in self._filed:
                self._take_out(*self._filed.pop(ref_id))
            if (ref := self._refs.rows.get(ref_id)) is None:
                continue
            likeness = None
            if ref.is_overridden:
                entries, at = self._overridden, ref.overridden_at
            elif ref.is_dated and not (ref.retired or ref.is_rival):
                self._dated.add(ref_id)
                continue
            elif not (ref.retired or ref.is_rival):
                cues = instruction_cues(ref.text) if ref.verbatim else None
                is_users = ref.user_positives > 0 and not ref.doubted_in
                likeness = Likeness(ref.kind, ref.score, ref.conflicted, ref.pinned, is_users, cues)
                entries, at = self._groups.setdefault(likeness, []), ref.clock
            elif ref.withdrawn:
                entries, at = self._withdrawn, ref.retired_at
            else:
                continue
            self._filed[ref_id] = likeness, entries, (entry := (at or 0, ref.seq, ref_id))
            insort(entries, entry)

    def _take_out(self, likeness: Likeness | None, entries: list[Filed], entry: Filed) -> None:
        del entries[bisect_left(entries, entry)]
        if likeness and not entries:
            del self._groups[likeness]
