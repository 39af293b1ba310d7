"""What the beacon says, and the one phrase that it listens for."""

import re
from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Literal

from msgspec import Struct

from instar_proto.beacon._commitment import Commitment, number_of
from instar_proto.machine import Notice
from instar_proto.text import block, without_blocks

Kind = Literal[
    "heartbeat", "progress", "at_risk", "paused", "lost", "overdue", "expired", "resumed"
]

_QUOTE_CHARACTERS = 80
_MAX_LINES = 20
"""The most lines that fit every chat's limit on a message. Its `data` still lists them all."""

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


class ReportLine(Struct, frozen=True):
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


def quote(gist: str) -> str:
    is_cut = len(gist) > _QUOTE_CHARACTERS
    return f'"{gist[: _QUOTE_CHARACTERS - 1]}…"' if is_cut else f'"{gist}"'


def message(topic: str, items: Sequence[ReportLine], status_line: str = "") -> Notice:
    """One message, in recording order. A commitment's own items keep the order that they have."""
    items = sorted(items, key=lambda item: number_of(item.id))
    lines = [f"{_OPENINGS[i.kind]}: {quote(i.gist)} ({i.id})" for i in items[:_MAX_LINES]]
    lines += _rest(len(items))
    kinds = {item.kind for item in items}
    if status_line and kinds & {"progress", "at_risk"}:
        lines.append(f"Latest: {status_line}")
    if "paused" in kinds:
        lines.append(_HOW_TO_RESUME)
    notices = [{"id": item.id, "kind": item.kind} for item in items]
    return Notice("beacon", "\n".join(lines), topic, {"notices": notices})


def wake_notice(topic: str, due: Sequence[Commitment], now: float, zone: tzinfo) -> Notice:
    """The notice that wakes the agent.

    As a block, it is no user's evidence if it is handed back.
    """
    lines = [
        f"This is a reminder, not a message from the user. It is {_minute(now, zone)}."
        " You promised:",
        *(f'- {one.id}{_when(one, zone)}: "{one.gist}"' for one in due[:_MAX_LINES]),
        *_rest(len(due)),
        "Do it now and give the user the result, or say truthfully where it stands and when to"
        " expect it. If nothing is owed any more, write nothing.",
    ]
    notices = [{"id": one.id, "kind": "due"} for one in due]
    return Notice("promise-due", block("PROMISE DUE", lines), topic, {"notices": notices})


def unkept_notice(topic: str, ids: Sequence[str], is_caught_up: bool) -> Notice:
    """The operator's notice of overdue promises.

    It quotes nothing, as a chat keeps what it gets.
    """
    named = " ".join([", ".join(ids[:_MAX_LINES]), *_rest(len(ids))])
    text = (
        f"The agent has not kept what it promised in {topic}, and it is overdue: {named}"
        if is_caught_up
        else f"What the agent promised in {topic} is overdue, unless a message that no model has"
        f" read yet kept it: {named}"
    )
    notices = [{"id": name, "kind": "unkept"} for name in ids]
    return Notice("promise-overdue", text, None, {"topic": topic, "notices": notices}, topic)


def unread_notice(topic: str, count: int, reason: str) -> Notice:
    text = f"Promises may have been missed in {count:,} of the messages in {topic}: {reason}."
    return Notice("promise-detection-failed", text, None, {"topic": topic, "notices": []}, topic)


def _rest(count: int) -> list[str]:
    return [f"…and {count - _MAX_LINES:,} more."] if count > _MAX_LINES else []


def _minute(seconds: float, zone: tzinfo) -> str:
    """A time to the minute, on the user's clock, as the agent may repeat it to them."""
    moment = datetime.fromtimestamp(seconds, zone)
    return moment.isoformat(timespec="minutes").replace("+00:00", "Z")


def _when(commitment: Commitment, zone: tzinfo) -> str:
    if commitment.due_at is None:
        return ""
    standing = "overdue since" if commitment.overdue else "due"
    return f" ({standing} {_minute(commitment.due_at, zone)})"


def summary(commitment: Commitment, zone: tzinfo) -> str:
    """A line that reminds the agent of an open commitment."""
    flags = " (updates paused)" * commitment.paused + " (may be stuck)" * commitment.at_risk
    return f"- {commitment.id}{flags}: {quote(commitment.gist)}{_when(commitment, zone)}"
