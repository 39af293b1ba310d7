"""Turning a text in any script into search terms, with no set-up.

English loses its stop words and endings. Other scripts are matched by short runs of characters,
which needs neither spaces nor a grammar. The store's index is made of terms, so a change here
needs a migration.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2s
from zlib import crc32

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces; Korean glues on particles.
_HAN = "\u3400-\u9fff"
_UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff{_HAN}\uac00-\ud7af"
WORD = re.compile(f"[{_UNSPACED}]+|[^ {_UNSPACED}]+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_HAN_CHARACTER = re.compile(f"[{_HAN}]")
_CONTRACTION = re.compile(r"(?<=\w)(?:n['’]t|['’](?:s|m|d|re|ve|ll))\b")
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
_NAME = re.compile(r"\b(?:Will|May|[A-Z]{2,3})\b")
"""Stop words in the forms in which they may be names."""
_LEVELS = ((2, 11), (3, 5), (4, 4), (5, 3), (6, 2))
"""How many bits of a term's code stand for its first so many characters."""

CodeRange = tuple[int, int]
"""The lowest and the highest code of a range."""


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
    return tuple({term: None for word in words_of(text) for term in _terms_of_run(word)})


def words_of(text: str) -> list[str]:
    """A text's words, without case and accents. In a script with no spaces, a word is a run."""
    text = _CONTRACTION.sub("", unicodedata.normalize("NFKD", text).casefold())
    return WORD.findall(unicodedata.normalize("NFC", text.translate(_LETTERS)))


def folded(text: str) -> str:
    """A text without case and accents, and with a space for all that is no part of a word."""
    letters = unicodedata.normalize("NFKD", text).casefold().translate(_LETTERS)
    return unicodedata.normalize("NFC", letters)


def is_latin(word: str) -> bool:
    return word < "\u0370"


def _terms_of_run(run: str) -> tuple[str, ...]:
    if is_latin(run):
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
    """An English word's stem, which is the same for "deploy", "deployed" and "deployment"."""
    # Its package loads every language, which a program that makes no terms need not wait for.
    from snowballstemmer.english_stemmer import EnglishStemmer

    return str(EnglishStemmer().stemWord(word))


@lru_cache(maxsize=20_000)
def term_code(term: str) -> int:
    """The 32 bits that stand for a term in the store's index."""
    low, high = codes_beginning(term)
    return low + int.from_bytes(blake2s(term.encode(), digest_size=4).digest()) % (high - low + 1)


def codes_beginning(start: str) -> CodeRange:
    """The codes of all terms with this start, and of a few others. It needs two characters."""
    code, free = 0, 32
    for length, bits in _LEVELS:
        # Ids share long beginnings, so they keep more bits in which to differ.
        if len(start) < length or (length > 3 and not start[:length].isalpha()):
            break
        free -= bits
        code |= crc32(start[:length].encode()) % 2**bits << free
    return code - 2**31, code - 2**31 + 2**free - 1


def codes_of(text: str) -> tuple[int, ...]:
    """What a message's passage or an item is indexed by."""
    names = _STOP_WORDS.intersection(map(str.lower, _NAME.findall(text)))
    return tuple(dict.fromkeys(map(term_code, (*terms_of(text), *sorted(names)))))


def codes_of_name(name: str) -> tuple[int, ...]:
    """What a title, an id or a person's name is indexed by: every word, however common."""
    return tuple(dict.fromkeys(map(term_code, (*terms_of(name), *filter(is_stop, words_of(name))))))


def is_stop(word: str) -> bool:
    return word in _STOP_WORDS
