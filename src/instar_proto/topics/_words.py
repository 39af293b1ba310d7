"""Relevance by words: BM25 over terms that need no set-up, in any script.

English loses its stop words and endings. Other scripts are matched by short runs of characters,
which needs neither spaces nor a grammar.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache
from heapq import nlargest
from itertools import islice
from math import log

MAX_QUERY_CHARACTERS = 32_000

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces; Korean glues on particles.
_HAN = "\u3400-\u9fff"
_UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff{_HAN}\uac00-\ud7af"
_RUN = re.compile(f"[{_UNSPACED}]+|[^ {_UNSPACED}]+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_HAN_CHARACTER = re.compile(f"[{_HAN}]")
_CONTRACTION = re.compile(r"(?<=\w)(?:n['’]t|['’](?:s|m|d|re|ve|ll))\b")
_VOWEL = re.compile("[aeiouy]")
_INFLECTION = re.compile(r"(?:ing|(?<!e)ed)$")
_DERIVATION = re.compile(
    r"(?<=\w{4})(?:(?:i[sz])?ation|i[sz]e|ment|ness|ful|ity|ive|ous|ance|ence|ant|ent|able|ate"
    r"|(?<=[st])ion|ical|ic|al|er|ly)$"
)
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about above after again all also am an and any anything are as at be because been
        before being below between both but by ca can could did do does doing down during each
        else even ever few for from further get got had has have having he hello her here hers hey
        hi him his how i if in into is it its itself just let may me might more most much must my
        myself no nor not now of off oh ok okay on once one only or other our ours out over own
        please really same shall she should so some something such than thank thanks that the their
        theirs them then there these they this those through to too under until up us very was we
        were what when where whether which while who whom why will with wo would yeah yes yet you
        your yours yourself""",
    )
)

# BM25's constants. A fixed usual length keeps an item's weights from changing with its neighbours.
_SATURATION, _LENGTH_EFFECT, _USUAL_TERMS = 1.2, 0.5, 10
_MAX_CANDIDATES = 400
_LEADS, _LEAD_TERMS, _LEAD_WEIGHT = 8, 16, 0.25


class _Letters(dict[int, int | None]):
    """A table for `str.translate` that drops accents and makes a space of all but words."""

    def __missing__(self, code: int) -> int | None:
        if 0x300 <= code <= 0x36F:
            return None
        letter = code if unicodedata.category(chr(code))[0] in "LMN" else ord(" ")
        if code < 0x10000:
            self[code] = letter
        return letter


_LETTERS = _Letters()


def terms_of(text: str) -> tuple[str, ...]:
    """A text's distinct terms, in order."""
    text = _CONTRACTION.sub("", unicodedata.normalize("NFKD", text).casefold())
    runs = _RUN.findall(unicodedata.normalize("NFC", text.translate(_LETTERS)))
    return tuple({term: None for run in runs for term in _terms_of_run(run)})


def _terms_of_run(run: str) -> tuple[str, ...]:
    if run < "\u0370":
        return _latin(run[:40])
    if _IS_UNSPACED(run):
        return (*_grams(run, 2), *_HAN_CHARACTER.findall(run))
    return tuple(_grams(run, 3)) if len(run) > 1 else ()


def _grams(run: str, size: int) -> Iterator[str]:
    return (run[start : start + size] for start in range(max(1, len(run) - size + 1)))


@lru_cache(maxsize=20_000)
def _latin(word: str) -> tuple[str, ...]:
    return () if word in _STOP_WORDS else (_stem(word) if word.isalpha() else word,)


def _stem(word: str) -> str:
    """Not always a word, but the same for "deploy", "deploys", "deployed" and "deployment"."""
    if len(word) > 4 and word.endswith(("ies", "ied")):
        word = word[:-3] + "y"
    elif len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us", "is")):
        word = word[:-1]
    if len(bare := _INFLECTION.sub("", word)) > 1 and _VOWEL.search(bare):
        # "stored" has lost the e of "store", which the endings below may need.
        word = bare + "e" if bare != word and bare.endswith(("at", "iz", "is", "us")) else bare
    word = _DERIVATION.sub("", _DERIVATION.sub("", word))
    if len(word) > 3 and (word[-1] in "ey" or word[-1] == word[-2]):
        word = word[:-1]
    return word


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
