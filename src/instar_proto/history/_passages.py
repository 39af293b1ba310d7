"""How a message is cut into sentences and passages, and which of them the index holds.

The index is stored, so a change here needs a migration.
"""

import re
from collections.abc import Iterator
from itertools import islice

from instar_proto._terms import codes_of
from instar_proto.machine import Index

PASSAGES = 256
"""How many of a message's passages are indexed. A passage's number is `seq * PASSAGES + place`."""
SENDERS = -(2**32)
"""A sender's group in the index is this less the `seq` of a message that has their name."""
_PASSAGE_CHARACTERS = 400
_STOPS = r"[.!?…]++[\"'”’)\]]*+(?=\s)"
# A run of stops is tried only at its start, or a long one would take quadratic time.
_SENTENCE = re.compile(rf"\S(?:{_STOPS}|.*?(?:(?<![.!?…]){_STOPS}|[。！？]++|$))", re.MULTILINE)

Span = tuple[int, int]


def sentences(text: str) -> Iterator[Span]:
    """Where each sentence, or else line, starts and ends."""
    return (found.span() for found in _SENTENCE.finditer(text))


def passages(text: str) -> list[Span]:
    """Runs of whole sentences, of about a paragraph each. An overlong sentence is cut."""
    if len(text) <= _PASSAGE_CHARACTERS:
        return [(0, len(text))] if text else []
    return list(islice(_packed(text), PASSAGES))


def _packed(text: str) -> Iterator[Span]:
    start = end = 0
    for first, last in sentences(text):
        if last - start > _PASSAGE_CHARACTERS and end > start:
            yield start, end
            start = first
        while last - start > _PASSAGE_CHARACTERS:
            limit = start + _PASSAGE_CHARACTERS
            space = text.rfind(" ", limit - _PASSAGE_CHARACTERS // 4, limit)
            yield start, limit if space < 0 else space
            start = limit if space < 0 else space + 1
        end = last
    if end > start:
        yield start, end


def reindexed(seq: int, old: str, new: str) -> list[Index]:
    """The changes to the index when a message's text changes."""
    removed, added = _terms_by_passage(seq, old), _terms_by_passage(seq, new)
    return [Index(n, added.get(n, ()), removed.get(n, ())) for n in removed | added]


def _terms_by_passage(seq: int, text: str) -> dict[int, tuple[int, ...]]:
    spans = enumerate(passages(text), seq * PASSAGES)
    return {number: codes_of(text[start:end]) for number, (start, end) in spans}
