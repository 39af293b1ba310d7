"""What an operator searches for: words, each of which may be a whole word or its beginning."""

import re
import unicodedata
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate

from instar_proto._terms import (
    WORD,
    CodeRange,
    codes_beginning,
    folded,
    is_latin,
    is_stop,
    term_code,
    terms_of,
    words_of,
)

Span = tuple[int, int]

_MAX_WORDS = 8
_MAX_CHARACTERS = 200
_KANJI = "\u30a0-\u30ff\u3400-\u9fff"
_BREAK = re.compile(f"(?<=[{_KANJI}])[\u3040-\u309f\u7684]{{1,2}}(?=[{_KANJI}]{{2}})")
"""A particle between two Japanese or Chinese words, which the text may have put otherwise."""
_ENDINGS = re.findall(
    r"\w+", "ing ed ies ly ment ness ation ion ity ive ful able ance ence ism ize ous al or ility"
)

_folded_character = lru_cache(4096)(folded)


class Query:
    """An operator's search.

    A text matches if it has every word: whole, in another English form, or as a beginning.

    In a script other than Latin, three characters or more also match inside a word.
    """

    def __init__(self, text: str) -> None:
        words = dict.fromkeys(words_of(_BREAK.sub(" ", text[:_MAX_CHARACTERS])))
        self.words = sorted(words, key=len, reverse=True)[:_MAX_WORDS]

    def codes(self) -> list[list[CodeRange]]:
        """What to look for in the index: a match has a code in one range of each list."""
        words = [word for word in self.words if not is_stop(word) and terms_of(word)]
        return [each for word in words or self.words for each in _ranges(word)][: 2 * _MAX_WORDS]

    def matches(self, text: str) -> list[Span]:
        """Where the words are in a text that is in NFC, in order. Empty unless all are there."""
        pieces = list(map(_folded_character, text))
        ends = list(accumulate(map(len, pieces)))
        spans, missing = [], set(self.words)
        for found in WORD.finditer("".join(pieces)):
            for word in self.words:
                if place := _place(word, found[0]):
                    missing.discard(word)
                    first, last = found.start() + place[0], found.start() + place[1] - 1
                    spans.append((bisect_right(ends, first), bisect_right(ends, last) + 1))
        return [] if missing else sorted(spans)

    def is_in(self, text: str) -> bool:
        return bool(self.matches(unicodedata.normalize("NFC", text)))


def _place(asked: str, word: str) -> Span | None:
    if not is_latin(asked):
        at = word.find(asked)
        return (at, at + len(asked)) if at >= 0 else None
    if asked == word or (len(asked) > 1 and word.startswith(asked)):
        return 0, len(word)
    return (0, len(word)) if asked[0] == word[0] and _stem(asked) == _stem(word) else None


@lru_cache(4096)
def _stem(word: str) -> str:
    return next(iter(terms_of(word)), word)


def _ranges(word: str) -> list[list[CodeRange]]:
    if not is_latin(word):
        if len(word) == 2 and terms_of(word) == (word,):
            return [[_only(word), codes_beginning(word)]]
        return [[_only(term)] for term in terms_of(word) if len(term) > 1 or len(word) == 1]
    # The index holds stems, and "deploym" goes past the end of "deploy".
    longer = (word + e[n:] for e in _ENDINGS for n in range(len(e)) if word.endswith(e[:n]))
    stems = {_stem(each) for each in longer if not _stem(each).startswith(word)} - {_stem(word)}
    beginnings = [codes_beginning(word[:40])] if len(word) > 1 else []
    return [[_only(_stem(word)), *beginnings, *map(_only, sorted(stems))]]


def _only(term: str) -> CodeRange:
    return term_code(term), term_code(term)
