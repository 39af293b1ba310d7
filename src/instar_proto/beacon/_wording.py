"""What the beacon says, and the one phrase that it listens for."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from instar_proto.beacon._commitment import Commitment, number_of
from instar_proto.machine import Notice
from instar_proto.text import one_line, redact, without_blocks

Kind = Literal[
    "heartbeat", "progress", "at_risk", "paused", "lost", "overdue", "expired", "resumed"
]

_GIST_CHARACTERS = 200
_QUOTE_CHARACTERS = 80
_MAX_LINES = 20
"""With this many, a message fits every chat's limit. Its `data` still lists them all."""

_OPENINGS: dict[Kind, str] = {
    "heartbeat": "Still on it, no new output",
    "progress": "Making progress",
    "at_risk": "This may be stuck",
    "paused": "Nothing has changed for a while, so updates are paused",
    "lost": "The session working on this has ended, so it will not be finished",
    "overdue": "The update that I promised is late",
    "expired": "The deadline has passed and this was not delivered",
    "resumed": "Watching again",
}
_HOW_TO_RESUME = 'Reply "keep watching" to resume updates.'

_PHRASE = r"\bkeep(?:\s++|-)?watching\b"
_HAS_PHRASE = re.compile(_PHRASE, re.IGNORECASE)
_CUES = re.compile(
    rf"(?P<phrase>{_PHRASE})|(?P<negation>\b(?:no|not|never|don['’]?t)\b)|[.,;!?\n]", re.IGNORECASE
)


class Item(Struct, frozen=True):
    """One commitment's line in a message."""

    id: str
    kind: Kind
    gist: str = ""


def asks_to_keep_watching(text: str) -> bool:
    if not _HAS_PHRASE.search(text):
        return False
    is_negated = False
    for cue in _CUES.finditer(without_blocks(text)):
        if not cue["phrase"]:
            is_negated = bool(cue["negation"])
        elif not is_negated:
            return True
    return False


def gist_of(commitment: Commitment) -> str:
    return one_line(redact(commitment.text), _GIST_CHARACTERS)


def quote(gist: str) -> str:
    is_cut = len(gist) > _QUOTE_CHARACTERS
    return f'"{gist[: _QUOTE_CHARACTERS - 1]}…"' if is_cut else f'"{gist}"'


def message(topic: str, items: Sequence[Item], status_line: str = "") -> Notice:
    """One message, in recording order. A commitment's own items keep the order that they have."""
    items = sorted(items, key=lambda item: number_of(item.id))
    lines = [f"{_OPENINGS[i.kind]}: {quote(i.gist)} ({i.id})" for i in items[:_MAX_LINES]]
    if len(items) > _MAX_LINES:
        lines.append(f"…and {len(items) - _MAX_LINES:,} more.")
    kinds = {item.kind for item in items}
    if status_line and kinds & {"progress", "at_risk"}:
        lines.append(f"Latest: {status_line}")
    if "paused" in kinds:
        lines.append(_HOW_TO_RESUME)
    notices = [{"id": item.id, "kind": item.kind} for item in items]
    return Notice("beacon", "\n".join(lines), topic, {"notices": notices})


def summary(commitment: Commitment) -> str:
    """A line that reminds the agent of an open commitment."""
    flags = " (updates paused)" * commitment.paused + " (may be stuck)" * commitment.at_risk
    return f"- {commitment.id}{flags}: {quote(gist_of(commitment))}"
