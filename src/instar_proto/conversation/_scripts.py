"""Labelled conversations, and what their labels say of a briefing."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from instar_proto.message import check_text
from instar_proto.times import from_iso, zone_named

_MOST_DAYS = 3650
_THOUSANDS = re.compile(r"(?<=\d)[,.'’ ](?=\d{3}(?!\d))")


class ScriptedTurn(Struct, frozen=True, forbid_unknown_fields=True):
    user: str
    agent: str
    """A good draft, which is then taken as sent."""
    conflict: str | None = None
    """A draft that goes against what stands. It is checked, and never sent."""
    days: float = 0
    """Since the turn before."""
    states: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By name, the keywords of each item that the message establishes."""
    reverses: tuple[str, ...] = ()
    """The names of those that it reverses, or that have run out since the turn before."""
    at: str | None = None
    """In ISO 8601, in place of `days`, for a conversation that names dates."""
    time_zone: str | None = None

    def __post_init__(self) -> None:
        for name in ("user", "agent", "conflict"):
            if (text := getattr(self, name)) is not None and not check_text(text, name).strip():
                raise ValueError(f"`{name}` is empty")
        if not 0 <= self.days <= _MOST_DAYS:
            raise ValueError(f"`days` must be 0 to {_MOST_DAYS:,}")
        zone_named(self.time_zone)
        if self.at is not None:
            from_iso(self.at, "at")
        for name, keywords in self.states.items():
            choices = [choice.strip() for keyword in keywords for choice in keyword.split("|")]
            if not (choices and all(choices)):
                raise ValueError(f"{name!r} needs keywords, and none may be empty")


class Said(Struct, frozen=True):
    """An item or a message, and the turn that it came from."""

    turn: int
    text: str


class Label(Struct):
    keywords: tuple[str, ...]
    stated: int
    reversed: int | None = None

    def is_among(self, briefed: Iterable[Said]) -> bool:
        """What came with the reversal or later ("Oslo, not Dublin") is not the reversed item."""
        return any(
            all(_holds(said.text, keyword) for keyword in self.keywords)
            for said in briefed
            if self.stated <= said.turn and (self.reversed is None or said.turn < self.reversed)
        )


def add_labels(labels: dict[str, Label], number: int, turn: ScriptedTurn) -> None:
    """Raises `ValueError` if the turn does not fit those before it."""
    for name in turn.reverses:
        if name not in labels or labels[name].reversed is not None:
            raise ValueError(f"it reverses {name!r}, which no earlier turn leaves standing")
        labels[name].reversed = number
    for name, keywords in turn.states.items():
        if name in labels:
            raise ValueError(f"the name {name!r} is already taken by an earlier turn")
        labels[name] = Label(keywords, number)


def newest_that_fit(turns: Sequence[ScriptedTurn], budget: int) -> list[Said]:
    """The naive baseline: the user's newest messages, oldest first."""
    kept = []
    for number in range(len(turns), 0, -1):
        text = turns[number - 1].user
        if (budget := budget - len(text) - 1) < 0:
            break
        kept.append(Said(number, text))
    return kept[::-1]


def _holds(text: str, keyword: str) -> bool:
    """A keyword is the start of a word, or a whole number. `|` separates alternatives."""
    choices = (_folded(choice) for choice in keyword.split("|"))
    pattern = "|".join(re.escape(each) + r"(?!\d)" * each[-1].isdigit() for each in choices)
    return re.search(rf"(?<![a-z0-9])(?:{pattern})", _folded(text)) is not None


def _folded(text: str) -> str:
    return _THOUSANDS.sub("", " ".join(text.casefold().split()))
