"""Which items fill a limited room: a briefing's characters, or a prompt's list.

`choose` takes plain values, so its items may come from several topics.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Literal

from msgspec import Struct

from instar_proto.questions.extraction import RefKind
from instar_proto.topics._periods import Period

Place = Literal[
    "frame",
    "settled",
    "tentative",
    "observation",
    "withdrawn",
    "overridden",
    "rival",
    "upcoming",
    "paused",
    "ended",
]

_RELEVANT_SHARE = 0.2
_BEARS_ON = 0.25
_MISSES = 8
_QUOTE_RELEVANCE = 0.1
_PLAINLY_CUED = 0.5
_CUED = 0.45


class Rank(IntEnum):
    OTHER = 0
    RULE = 1
    FRAME = 2
    PINNED = 3


class Item(Struct, eq=False, gc=False):
    """A ref as it stands at one moment, and for one message."""

    id: str
    seq: int
    kind: RefKind
    text: str
    at: float | None
    """When it was said or, if it is withdrawn, taken back."""
    confidence: float
    place: Place
    rank: Rank
    strength: float
    """From 0 to 1: its claim to room, whatever the message."""
    verbatim: bool
    conflicted: bool
    relevance: float = 0
    """From 0 to 1, for the item that bears most on the message."""
    is_newest: bool = False
    faded: bool = False
    """It is here only because the message is plainly about it."""
    fixed: bool = False
    """It is from a scope that the conversation cannot change."""
    may_be_done: bool = False
    """It is a task, and the agent has since said something that no model compared with it."""
    sender: str | None = None
    sender_name: str | None = None
    period: Period | None = None
    is_overdue: bool = False
    is_aged: bool = False
    """It was settled, and has only faded."""
    doubt: str = ""
    """Why it may no longer hold."""
    is_pasted: bool = False
    offset: int = 0
    holder: str = ""
    """The scope that it is from, if any."""
    by: str = ""
    """What the briefing calls its author, if it names them."""
    line: str = ""
    """How a briefing shows it, once that has been worked out."""

    @property
    def is_chatter(self) -> bool:
        """Whether it is an unjudged quote with little sign of being an instruction."""
        return self.verbatim and self.place == "tentative" and self.strength < _CUED

    @property
    def is_plain_rule(self) -> bool:
        """Whether it is an unjudged quote with every sign of being a standing instruction."""
        return self.verbatim and self.kind == "rule" and self.strength >= _PLAINLY_CUED


Cost = Callable[[Item], int]


def choose(
    items: Sequence[Item],
    room: int,
    cost: Cost,
    *,
    newest_share: float,
    relevant_share: float = _RELEVANT_SHARE,
    most: int | None = None,
) -> list[Item]:
    """Pinned items, then the frame and rules, then the rest by relevance, strength and age.

    Shares of the room are kept for what bears on the message and for what was said last, and go
    back to the others if unused. `most` limits the items of each place.
    """
    chosen: dict[Item, None] = {}
    counts: Counter[Place] = Counter()
    left = room

    def take(wanted: Iterable[Item], share: float, at_least_one: bool = False) -> None:
        nonlocal left
        allowed, misses = share * room, 0
        for item in wanted:
            if item in chosen or (most and counts[item.place] >= most):
                continue
            size = cost(item)
            if size <= left and (size <= allowed or at_least_one):
                chosen[item] = None
                counts[item.place] += 1
                left, allowed, at_least_one = left - size, allowed - size, False
            elif (misses := misses + 1) == _MISSES:
                return

    ranked = sorted(items, key=_claim, reverse=True)
    take((item for item in ranked if item.rank is Rank.PINNED), 1 - relevant_share, True)
    relevant = [item for item in ranked if item.relevance >= _BEARS_ON]
    take(sorted(relevant, key=lambda item: -item.relevance), relevant_share, True)
    take((item for item in ranked if item.rank is Rank.PINNED), 1)
    if not most:
        take(sorted((i for i in items if i.is_newest), key=lambda i: -i.seq), newest_share)
    take(ranked, 1)
    return list(chosen)


def _claim(item: Item) -> tuple[Rank, float, int]:
    """Most unjudged quotes are chatter, which must not oust instructions by sharing a word."""
    weight = _QUOTE_RELEVANCE if item.verbatim and item.place == "tentative" else 1
    return item.rank, item.strength + weight * item.relevance, item.seq
