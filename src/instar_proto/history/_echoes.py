"""Finding and removing echoes: text that repeats words which are being forgotten."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from instar_proto._terms import terms_of
from instar_proto.history._passages import sentences
from instar_proto.machine import Event
from instar_proto.message import Message

FORGOTTEN = "[forgotten]"
DELETED = Message("", "system", "[deleted]")
"""Stands in for a quoted message that was deleted.

The reply must stay a reply, or its yes would pass to the latest offer.
"""
_MOSTLY = 0.6
_RUN = 3
_IDENTIFIER = re.compile(r"(?=.*\d).{5,}").fullmatch
_CAPITALISED = re.compile(r"(?<=[\w,] )[A-ZÀ-Þ]\w+")
_CALENDAR = """monday tuesday wednesday thursday friday saturday sunday january february march april
    june july august september october november december today tomorrow day week month year"""


class Echoes(Struct, frozen=True):
    """A matcher for text that repeats what is being forgotten. It is never stored."""

    statements: Mapping[str, list[tuple[str, ...]]]
    """The terms of each forgotten statement, under each term that sets it apart from what stays."""
    keys: frozenset[str]
    """The terms in `statements` that carry the point: proper names, and a statement's last."""
    giveaways: frozenset[str] = frozenset()
    """The keys that the agent can have had from nowhere else, so that one alone is an echo."""
    names: str = ""
    """A pattern for what a forgotten person is called."""
    is_everything: bool = False
    """Whether all that no user wrote counts, as the whole topic was about that person."""

    @classmethod
    def of(cls, texts: Iterable[str], others: Iterable[str]) -> Self:
        """Build a matcher for `texts`.

        Terms shared with `others`, which stay, count only if all are.
        """
        by_text = {text: terms for text in texts if (terms := terms_of(text))}
        own = frozenset(term for terms in by_text.values() for term in terms)
        telling = own.difference(*map(terms_of, others)) or own
        statements: dict[str, list[tuple[str, ...]]] = {}
        keys: set[str] = set()
        for text, terms in by_text.items():
            keys.update(terms[-1:], terms_of(" ".join(_CAPITALISED.findall(text))))
            for term in telling.intersection(terms):
                statements.setdefault(term, []).append(terms)
        # Other scripts' terms are runs of a few characters, which many words share.
        words = (key for key in keys & telling if key.isalpha() and key < "\u0370" and len(key) > 2)
        return cls(statements, frozenset(words).difference(terms_of(_CALENDAR)))

    def beside(self, staying: Iterable[str]) -> Self:
        """A copy whose `giveaways` are the keys that no text in `staying` has."""
        return replace(self, giveaways=self.keys.difference(*map(terms_of, staying)))

    def others_in(self, text: str) -> Iterator[str]:
        """The sentences of a user's text that repeat nothing forgotten."""
        parts = (text[start:end] for start, end in sentences(text))
        return (part for part in parts if not self.is_in(part, loosely=False))

    def is_in(self, text: str, *, loosely: bool = True) -> bool:
        """Whether a text repeats the forgotten words.

        With `loosely`, an agent's paraphrase counts.
        """
        if loosely and self.is_everything:
            return text not in ("", FORGOTTEN)
        if self.names and re.search(self.names, text):
            return True
        said = terms_of(text)
        if not (shared := self.statements.keys() & said):
            return False
        if any(map(_IDENTIFIER, shared)) or (loosely and shared & self.giveaways):
            return True
        runs = {run for run in _runs(said) if (shared if loosely else self.keys).intersection(run)}
        for terms in {terms for term in shared for terms in self.statements[term]}:
            common, keys = set(terms).intersection(said), self.keys.intersection(terms)
            is_mostly = loosely and len(common) >= len(terms) * _MOSTLY
            has_the_point = len(common) >= _RUN or not keys or bool(keys & common)
            if len(common) == len(terms) or (is_mostly and has_the_point) or runs & _runs(terms):
                return True
        return False

    def is_anywhere_in(self, value: Any) -> bool:
        """Whether JSON repeats the forgotten words, or has a field that is only part of them."""
        if isinstance(value, dict | list | tuple):
            values = list(value.values() if isinstance(value, dict) else value)
            fields = " ".join(str(each) for each in values if isinstance(each, str | int))
            return any(map(self.is_anywhere_in, values)) or self.is_in(fields)
        text = str(value) if isinstance(value, str | int) else ""
        terms = set(terms_of(text))
        # A small number alone is as likely to be a quantity.
        wholes = (s for term in terms for s in self.statements.get(term, ()) if len(text) > 2)
        return any(map(terms.issubset, wholes)) or self.without(text) != text

    def is_in_json(self, text: str) -> bool:
        """Whether the words are in JSON that may have been cut, or in plain text."""
        try:
            return self.is_anywhere_in(msgspec.json.decode(text))
        except (msgspec.DecodeError, RecursionError):
            return self.without(text) != text

    def without(self, text: str, *, loosely: bool = True, quotes: Iterable[str] = ()) -> str:
        """The text with `FORGOTTEN` in place of each sentence that is an echo or holds a quote."""
        quoted = [span for quote in quotes for span in spans_of(quote, text)]
        kept, position = [], 0
        for start, end in sentences(text):
            is_quoted = any(first < end and start < last for first, last in quoted)
            if is_quoted or self.is_in(text[start:end], loosely=loosely):
                kept += [text[position:start], FORGOTTEN]
                position = end
        return "".join([*kept, text[position:]])


class ForgetEchoes(Event, frozen=True):
    """The event that has a `TopicMachine` remove what repeats forgotten words. It may recur."""

    echoes: Echoes
    topic: str = ""
    quotes: Mapping[str, tuple[str, ...]] = {}
    """By message id, the words that a forgotten item rests on."""

    def message_without(self, message_id: str | None, text: str, *, loosely: bool = True) -> str:
        """What is left of a message, or of a copy of one."""
        if not text or (quotes := self.quotes.get(message_id or "")) is None:
            return self.echoes.without(text, loosely=loosely)
        left = self.echoes.without(text, loosely=loosely, quotes=quotes)
        # If nothing shows which of its sentences the item rests on, any of them may be.
        return left if FORGOTTEN in left else FORGOTTEN

    def quoted_without(self, quoted: Message | None) -> Message | None:
        return quoted and replace(quoted, text=self.message_without(quoted.id, quoted.text))


class ForgetMessage(Event, frozen=True):
    """The event that has a `TopicMachine` remove what it keeps of a deleted message."""

    message_id: str
    digest: str = ""
    """The digest of its text, if that is known."""


def spans_of(quote: str, text: str) -> list[tuple[int, int]]:
    """Where a text has a quote's words, whatever their case and whatever stands between them."""
    words = re.findall(r"\w+", quote)
    pattern = r"\W*+".join(map(re.escape, words))
    return [found.span() for found in re.finditer(pattern, text, re.IGNORECASE)] if words else []


def _runs(terms: tuple[str, ...]) -> set[tuple[str, ...]]:
    return {terms[start : start + _RUN] for start in range(len(terms) - _RUN + 1)}
