"""Relevance by meaning: the stored vectors of a topic's items and messages.

Vectors of two embedders must never be compared, and a name does not tell them apart: a server or
a function can change behind it. So every call also embeds `PROBE`. Its vector identifies the
embedder, and shows how similar this embedder finds texts that have nothing in common.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from heapq import nsmallest
from itertools import groupby, takewhile
from math import dist, isfinite, sqrt
from typing import TypeVar

from msgspec import Raw, Struct
from msgspec.json import encode

from instar_proto.history._history import History
from instar_proto.history._passages import PASSAGES, passages
from instar_proto.records import Records, decode

K = TypeVar("K")

PROBE = "Lorem ipsum dolor sit amet."

_MAX_DIMENSION = 16_384
_NEAREST = 200
_NEWEST_MESSAGES, _ROWS_A_BATCH = 5000, 200
_SAME = 0.98
_ZERO = 128


class Vector(Struct, frozen=True, array_like=True, gc=False):
    """A quantised embedding: a byte per number, and a bit per number for a quick first search."""

    values: bytes
    square: int
    signs: bytes


class Space(Struct, frozen=True):
    """Which embedder made some vectors."""

    embedder: str
    probe: Vector

    def matches(self, other: "Space") -> bool:
        one, two = self.probe, other.probe
        if self.embedder != other.embedder or len(one.values) != len(two.values):
            return False
        return one == two or cosine(one, two) >= _SAME


class Meaning(Struct, frozen=True):
    """A text's vector."""

    space: Space
    vector: Vector


def compact(rows: Sequence[Sequence[float]], count: int) -> list[Vector] | None:
    """Quantise an embedder's reply for `count` texts. None if the reply is malformed."""
    sizes = {len(row) for row in rows}
    if len(rows) != count or len(sizes) != 1 or not 0 < sizes.pop() <= _MAX_DIMENSION:
        return None
    return [_compact(row) for row in rows] if all(isfinite(sum(row)) for row in rows) else None


def _compact(row: Sequence[float]) -> Vector:
    largest, mean = max(map(abs, row)) or 1, sum(row) / len(row)
    steps = [round(127 * (value / largest)) for value in row]
    signs = int("".join(["1" if value > mean else "0" for value in row]), 2)
    values = bytes([step + _ZERO for step in steps])
    return Vector(values, sum([step * step for step in steps]), signs.to_bytes(len(row) // 8 + 1))


def cosine(one: Vector, other: Vector) -> float:
    if not (one.square and other.square):
        return 0
    # By the law of cosines, since `dist` is the one loop over numbers that runs at C's speed.
    product = (one.square + other.square - dist(one.values, other.values) ** 2) / 2
    return product / sqrt(one.square * other.square)


class Vectors:
    """The stored vectors of a topic's items, all from one embedder."""

    def __init__(self, records: Records) -> None:
        self._vectors = records.table("vector", Vector)
        self._space = records.table("space", Space)

    def __len__(self) -> int:
        return len(self._vectors)

    def __contains__(self, ref_id: str) -> bool:
        return ref_id in self._vectors

    def are_in(self, space: Space) -> bool:
        return "" in self._space and self._space[""].matches(space)

    def add(self, space: Space, vectors: Iterable[tuple[str, Vector]]) -> None:
        """Keep these vectors, and drop any that another embedder made."""
        if not self.are_in(space):
            self._vectors.clear()
            self._space[""] = space
        self._vectors.update(vectors)

    def remove(self, ref_id: str) -> None:
        self._vectors.pop(ref_id, None)

    def similarity(self, meaning: Meaning) -> dict[str, float]:
        """The nearest items' similarity to a text, from 0 for unrelated to 1 for the same."""
        query, rows = meaning.vector, self._vectors.rows
        if not self.are_in(meaning.space):
            return {}
        signs = int.from_bytes(query.signs)
        apart = [((int.from_bytes(v.signs) ^ signs).bit_count(), i) for i, v in rows.items()]
        return _similarities(meaning, {i: rows[i] for _, i in nsmallest(_NEAREST, apart)})


class MessageVectors:
    """The vectors of the passages of a topic's newest messages. Older ones are found by words."""

    def __init__(self, history: History, items: Vectors) -> None:
        self._history = history
        self._items = items
        self._signs: dict[int, int] = {}
        self._signed_to = 0

    @property
    def lag(self) -> int:
        """How many messages wait to be embedded."""
        return self._history.decided_to - self._done_to if self._history.retention.seconds else 0

    @property
    def _done_to(self) -> int:
        cursors = self._history.cursors
        return max(cursors.embedded_to or 0, cursors.last - _NEWEST_MESSAGES)

    def lacking(self, most: int, now: float) -> tuple[int, dict[int, str]]:
        """How far the next batch goes, and the texts of its passages, by number."""
        history, texts = self._history, dict[int, str]()
        end = min(history.decided_to, self._done_to + _ROWS_A_BATCH)
        for entry in takewhile(lambda entry: entry.seq <= end, history.after(self._done_to)):
            if history.is_kept(entry, now) and not (entry.is_refused or entry.verdict.is_stranger):
                spans = passages(entry.text)[:most]
                if len(texts) + len(spans) > most:
                    return entry.seq - 1, texts
                numbered = enumerate(spans, entry.seq * PASSAGES)
                texts |= {number: entry.text[start:stop] for number, (start, stop) in numbered}
        return end, texts

    def restart(self) -> None:
        """Start again for a new embedder. The old rows are written over as it goes."""
        if self._history.cursors.embedded_to:
            self._history.cursors.embedded_to, self._signs, self._signed_to = 0, {}, 0

    def add(self, end: int, embedded: Iterable[tuple[int, str, Vector]]) -> None:
        """Keep each passage's vector, unless its text has changed meanwhile."""
        history = self._history
        for seq, group in groupby(embedded, key=lambda each: each[0] // PASSAGES):
            entry, rows = history.get(seq), list(group)
            if entry and all(text in entry.text for _, text, _ in rows):
                history.meanings[str(seq)] = Raw(encode([vector for _, _, vector in rows]))
        history.cursors.embedded_to = max(end, history.cursors.embedded_to or 0)

    def nearest(self, meaning: Meaning) -> dict[int, float]:
        """The nearest passages' similarity to a text, from 0 for unrelated to 1 for the same."""
        cursors = self._history.cursors
        if not (cursors.embedded_to and self._items.are_in(meaning.space)):
            return {}
        first = max(self._signed_to, cursors.last - _NEWEST_MESSAGES) + 1
        fresh = self._stored(range(first, cursors.embedded_to + 1))
        self._signs |= {number: int.from_bytes(vector.signs) for number, vector in fresh.items()}
        self._signed_to = cursors.embedded_to
        oldest = (cursors.last - _NEWEST_MESSAGES + 1) * PASSAGES
        for number in list(takewhile(lambda number: number < oldest, self._signs)):
            del self._signs[number]
        signs = int.from_bytes(meaning.vector.signs)
        apart = [((own ^ signs).bit_count(), -number) for number, own in self._signs.items()]
        numbers = [-number for _, number in nsmallest(_NEAREST, apart)]
        stored = self._stored({number // PASSAGES for number in numbers})
        return _similarities(meaning, {n: stored[n] for n in numbers if n in stored})

    def _stored(self, seqs: Collection[int]) -> dict[int, Vector]:
        self._history.fetch(seqs, "meaning")
        rows = ((seq, self._history.meanings.get(str(seq))) for seq in seqs)
        return {
            number: vector
            for seq, row in rows
            if row
            for number, vector in enumerate(decode(bytes(row), list[Vector]), seq * PASSAGES)
        }


def _similarities(meaning: Meaning, vectors: Mapping[K, Vector]) -> dict[K, float]:
    unrelated = max(0, cosine(meaning.vector, meaning.space.probe))
    if unrelated >= _SAME:
        return {}
    cosines = ((name, cosine(meaning.vector, vector)) for name, vector in vectors.items())
    return {name: (c - unrelated) / (1 - unrelated) for name, c in cosines if c > unrelated}
