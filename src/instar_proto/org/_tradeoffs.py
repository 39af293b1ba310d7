"""Which of two values does the hierarchy put first?"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from msgspec import Struct

_WORD = re.compile(r"[^\W_]+")
_OUTRANKS = re.compile(r"\b(?:wins over|over|before|above|trumps|beats)\b")

Winner = Literal["A", "B"]
Basis = Literal["pair-pattern", "list-order", "tie", "no-match"]


class Tradeoff(Struct, frozen=True, rename="camel"):
    """An index is that of the value's first entry in the hierarchy, or -1."""

    winner: Winner | None
    basis: Basis
    explanation: str
    matched_index_a: int
    matched_index_b: int
    hierarchy: tuple[str, ...]


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def resolve_tradeoff(value_a: str, value_b: str, hierarchy: Sequence[str]) -> Tradeoff:
    a, b = _spaced(value_a), _spaced(value_b)
    entries = [_spaced(entry) for entry in hierarchy]
    index_a, index_b = (_first(value, entries) for value in (a, b))

    def result(winner: Winner | None, basis: Basis, explanation: str) -> Tradeoff:
        return Tradeoff(winner, basis, explanation, index_a, index_b, tuple(hierarchy))

    if not (a.strip() and b.strip()):
        return result(None, "no-match", "A value has no words to look for.")
    rankings = [[p for p in _OUTRANKS.split(entry) if p.strip()] for entry in entries]
    for number, phrases in enumerate(rankings, 1):
        if winner := _only(_is_above(a, b, phrases), _is_above(b, a, phrases)):
            return result(winner, "pair-pattern", f"Entry {number} ranks {winner} over the other.")
    if winner := _only(_reaches(a, b, rankings), _reaches(b, a, rankings)):
        return result(winner, "pair-pattern", f"A chain of entries ranks {winner} over the other.")
    if index_a == index_b == -1:
        return result(None, "no-match", "The hierarchy names neither value.")
    if index_a == index_b:
        return result(None, "tie", f"Entry {index_a + 1} names both, and ranks neither first.")
    if -1 in (index_a, index_b):
        winner = "A" if index_b == -1 else "B"
        return result(winner, "list-order", f"The hierarchy names only {winner}.")
    winner = "A" if index_a < index_b else "B"
    return result(winner, "list-order", f"{winner} comes earlier in the hierarchy.")


def _spaced(text: str) -> str:
    """Words with a space on either side of each, so that `in` matches only whole ones."""
    return f" {' '.join(words(text))} "


def _first(value: str, texts: list[str]) -> int:
    return next((i for i, text in enumerate(texts) if value.strip() and value in text), -1)


def _only(a: bool, b: bool) -> Winner | None:
    return None if a == b else "A" if a else "B"


def _is_above(higher: str, lower: str, phrases: list[str]) -> bool:
    place = _first(higher, phrases)
    return place >= 0 and any(lower in phrase for phrase in phrases[place + 1 :])


def _reaches(higher: str, lower: str, rankings: list[list[str]]) -> bool:
    below: dict[str, list[str]] = {}
    for phrases in rankings:
        for upper, under in pairwise(phrases):
            below.setdefault(upper, []).append(under)
    frontier = [phrase for phrase in below if higher in phrase]
    while frontier:
        reached = below.pop(frontier.pop(), [])
        if any(lower in phrase for phrase in reached):
            return True
        frontier += reached
    return False
