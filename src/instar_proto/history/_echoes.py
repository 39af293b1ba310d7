"""What repeats an item that is being forgotten, in a message or in any other text."""

import re
from collections.abc import Iterable
from typing import Any, Self

import msgspec
from msgspec import Struct

from instar_proto._terms import terms_of
from instar_proto.history._passages import sentences
from instar_proto.machine import Event

FORGOTTEN = "[forgotten]"
_MOSTLY = 0.6
_RUN = 3
_IDENTIFIER = re.compile(r"(?=.*\d).{5,}").fullmatch


class Echoes(Struct, frozen=True):
    """The terms of an item and of the quotes that it rests on. It is never stored."""

    statements: tuple[tuple[str, ...], ...]
    telling: frozenset[str]
    """Those that set it apart from the items that stay."""

    @classmethod
    def of(cls, texts: Iterable[str], others: Iterable[str]) -> Self:
        statements = tuple(filter(None, map(terms_of, texts)))
        own = frozenset(term for terms in statements for term in terms)
        return cls(statements, own.difference(*map(terms_of, others)) or own)

    def is_in(self, text: str, *, loosely: bool = True) -> bool:
        """Whether a text says it again. Loosely, a part will do, as an agent may put it."""
        said = terms_of(text)
        if not (shared := self.telling.intersection(said)):
            return False
        if any(map(_IDENTIFIER, shared)):
            return True
        for terms in self.statements:
            if len(set(terms).intersection(said)) >= len(terms) * (_MOSTLY if loosely else 1):
                return True
            if loosely and any(shared.intersection(run) for run in _runs(terms) & _runs(said)):
                return True
        return False

    def is_anywhere_in(self, value: Any) -> bool:
        """Whether any text in some JSON repeats it, or a field holds nothing but a part of it."""
        if isinstance(value, dict | list | tuple):
            values = list(value.values() if isinstance(value, dict) else value)
            fields = " ".join(str(each) for each in values if isinstance(each, str | int))
            return any(map(self.is_anywhere_in, values)) or self.is_in(fields)
        text = str(value) if isinstance(value, str | int) else ""
        terms = set(terms_of(text))
        is_a_part = bool(terms & self.telling) and any(terms <= set(s) for s in self.statements)
        return is_a_part or self.without(text) != text

    def is_in_json(self, text: str) -> bool:
        """Like `is_anywhere_in`, for JSON that may have been cut, or for plain text."""
        try:
            return self.is_anywhere_in(msgspec.json.decode(text))
        except (msgspec.DecodeError, RecursionError):
            return self.without(text) != text

    def without(self, text: str, *, loosely: bool = True, quotes: Iterable[str] = ()) -> str:
        """A text with a mark in place of each sentence that repeats it, or that holds a quote."""
        quoted = [span for quote in quotes for span in spans_of(quote, text)]
        kept, position = [], 0
        for start, end in sentences(text):
            is_quoted = any(first < end and start < last for first, last in quoted)
            if is_quoted or self.is_in(text[start:end], loosely=loosely):
                kept += [text[position:start], FORGOTTEN]
                position = end
        return "".join([*kept, text[position:]])


class ForgetEchoes(Event, frozen=True):
    """For each `TopicMachine`: remove what repeats a forgotten item. A repeat changes nothing."""

    echoes: Echoes


def spans_of(quote: str, text: str) -> list[tuple[int, int]]:
    """Where a text has a quote's words, whatever their case and whatever stands between them."""
    words = re.findall(r"\w+", quote)
    pattern = r"\W*+".join(map(re.escape, words))
    return [found.span() for found in re.finditer(pattern, text, re.IGNORECASE)] if words else []


def _runs(terms: tuple[str, ...]) -> set[tuple[str, ...]]:
    return {terms[start : start + _RUN] for start in range(len(terms) - _RUN + 1)}
