"""Relevance by meaning: the stored vectors of a topic's refs.

Vectors of two embedders must never be compared, and a name does not tell them apart: a server or
a function can change behind it. So every call also embeds `PROBE`. Its vector identifies the
embedder, and shows how similar this embedder finds texts that have nothing in common.
"""

from collections.abc import Iterable, Sequence
from heapq import nsmallest
from math import dist, isfinite, sqrt

from msgspec import Struct

from instar_proto.records import Records

PROBE = "Lorem ipsum dolor sit amet."

_MAX_DIMENSION = 16_384
_NEAREST = 200
_SAME = 0.98
_ZERO = 128


class Vector(Struct, frozen=True, array_like=True, gc=False):
    """A byte a number, and a bit a number with which to find the nearest few quickly."""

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
    """An embedder's reply for `count` texts, or None if it cannot be one."""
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
        """Keep these, and drop any that another embedder made."""
        if not self.are_in(space):
            self._vectors.clear()
            self._space[""] = space
        self._vectors.update(vectors)

    def remove(self, ref_id: str) -> None:
        self._vectors.pop(ref_id, None)

    def similarity(self, meaning: Meaning) -> dict[str, float]:
        """For the nearest refs, from 0 for an unrelated text to 1 for the same."""
        query, rows = meaning.vector, self._vectors.rows
        unrelated = max(0, cosine(query, meaning.space.probe))
        if unrelated >= _SAME or not self.are_in(meaning.space):
            return {}
        signs = int.from_bytes(query.signs)
        apart = [((int.from_bytes(v.signs) ^ signs).bit_count(), i) for i, v in rows.items()]
        cosines = ((i, cosine(query, rows[i])) for _, i in nsmallest(_NEAREST, apart))
        return {i: (c - unrelated) / (1 - unrelated) for i, c in cosines if c > unrelated}
