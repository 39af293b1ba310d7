"""The turns before a message, as a model needs them to understand it."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from instar_proto.history import History
from instar_proto.message import Message
from instar_proto.questions.extraction import Turn
from instar_proto.times import dated
from instar_proto.topics._backlog import excerpt

_TURNS = 6
_EARLIER_CHARACTERS = 400
_LOOKS_BACK = 80


def evidence_before(history: History, seq: int | None = None) -> Iterator[Message]:
    """What the agent and those whose words count have said lately, newest first."""
    for entry in islice(history.before(seq, page=2 * _TURNS), _LOOKS_BACK):
        # One that was never read may be what the model refuses.
        is_usable = entry.text and entry.fate == "taken" and entry.verdict.is_kept
        if is_usable and (message := entry.message).author != "system":
            yield message


def turns_before(history: History, seq: int) -> Iterator[Message]:
    """Newest first. That one is as the reader gets any message, and the others are short."""
    turns = islice(evidence_before(history, seq), _TURNS)
    yield from map(excerpt, islice(turns, 1))
    for turn in turns:
        yield replace(turn, text=shortened(turn.text, _EARLIER_CHARACTERS))


def as_turn(message: Message, at: float | None, most: int | None = None) -> Turn:
    text = message.text if most is None else shortened(message.text, most)
    earlier = message.replies_to
    quoted = as_turn(earlier, earlier.at, most) if earlier else None
    date = None if at is None else dated(at, message.time_zone)
    return Turn(message.author, text, date, message.sender, quoted)


def shortened(text: str, most: int) -> str:
    """Both ends, as a turn's point or question is seldom in its middle."""
    half = (most - 3) // 2
    return text if len(text) <= most else f"{text[:half]} … {text[-half:]}"
