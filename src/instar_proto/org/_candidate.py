"""A draft before the gate, and the bounds on what comes with it."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.errors import TooLarge, UsageError
from instar_proto.history import ForgetEchoes
from instar_proto.message import Message
from instar_proto.org._intent import Audience
from instar_proto.people import Person
from instar_proto.text import redact, well_formed

MAX_DRAFT_CHARACTERS = 100_000
EARLIER = "Earlier: "
"""Starts evidence from another turn, which may have been anyone's."""

_MAX_MESSAGE_CHARACTERS = 4000
_MAX_TURNS = 6
_MAX_TURN_CHARACTERS = 1000
_MAX_EVIDENCE = 20
_MAX_EVIDENCE_CHARACTERS = 4000
_MAX_METADATA_BYTES = 16 * 1024
_MAX_METADATA_BRACKETS = 200
"""So that no draft is nested too deeply to be read back, which would cost the whole queue."""
_CUT = " [cut]"
_LONGEST_SECRET = 1000


class Candidate(Struct, frozen=True):
    """A draft before the gate. If it is `final`, no revision can follow, so no retry is left."""

    text: str
    session: str
    audience: Audience = Audience()
    topic: str | None = None
    recipient_type: str | None = None
    revision: bool = False
    final: bool = False
    message: str = ""
    """What the draft answers."""
    message_id: str | None = None
    sender: str | None = None
    """Whom it answers. Reviewers are not told."""
    turns: tuple[Message, ...] = ()
    """Those before the message, oldest first."""
    evidence: tuple[Any, ...] = ()
    """What the agent's tools gave it, oldest first: text, or anything that JSON can hold."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """The host's own. It stays with a stored draft, and reviewers never see it."""
    is_overtaken: bool = False
    """Whether a user wrote again while the agent was drafting it."""
    is_forgotten: bool = False
    """It answers someone who has been forgotten, so nothing of its review is stored."""


def prepared(candidate: Candidate) -> Candidate:
    """As reviewers and the store may have it: its context redacted and cut to size.

    Raises `TooLarge` for a draft or metadata past its limit, and `UsageError` for what is not JSON.
    """
    check_length(candidate.text)
    return replace(
        candidate,
        message=_shown(candidate.message, _MAX_MESSAGE_CHARACTERS),
        turns=_shown_turns(candidate.turns[-_MAX_TURNS:]),
        evidence=tuple(map(_shown_evidence, candidate.evidence[-_MAX_EVIDENCE:])),
        metadata=checked_metadata(candidate.metadata),
    )


def check_length(draft: str) -> None:
    if len(draft) > MAX_DRAFT_CHARACTERS:
        raise TooLarge(f"the draft is over the gate's limit of {MAX_DRAFT_CHARACTERS:,} characters")


def with_revised(candidate: Candidate, message_id: str, text: str) -> Candidate:
    """With new text for one of the messages that it quotes."""
    if candidate.message_id == message_id:
        return replace(candidate, message=_shown(text, _MAX_MESSAGE_CHARACTERS))
    if all(turn.id != message_id for turn in candidate.turns):
        return candidate
    turns = (replace(t, text=text) if t.id == message_id else t for t in candidate.turns)
    return replace(candidate, turns=_shown_turns(turns))


def without_echoes(candidate: Candidate, words: ForgetEchoes) -> Candidate:
    of, echoes = candidate, words.echoes
    return replace(
        of,
        text=echoes.without(of.text),
        message=words.message_without(of.message_id, of.message),
        turns=tuple(replace(t, text=words.message_without(t.id, t.text)) for t in of.turns),
        evidence=tuple(piece for piece in of.evidence if not echoes.is_in_json(piece)),
        metadata={name: v for name, v in of.metadata.items() if not echoes.is_anywhere_in(v)},
    )


def answers(candidate: Candidate, person: Person) -> bool:
    """One that does not say whom it answers may answer anyone there."""
    messages = person.messages.get(candidate.topic or "")
    if candidate.sender is not None or messages is None:
        return candidate.sender == person.id
    return candidate.message_id is None or candidate.message_id in messages


def without_context(candidate: Candidate) -> Candidate:
    """With nothing from other turns than its own."""
    own = (piece for piece in candidate.evidence if not str(piece).startswith(EARLIER))
    return replace(candidate, turns=(), evidence=tuple(own))


def _shown_turns(turns: Iterable[Message]) -> tuple[Message, ...]:
    return tuple(replace(t, text=_shown(t.text, _MAX_TURN_CHARACTERS)) for t in turns if t.text)


def _shown_evidence(item: object) -> str:
    text = item if isinstance(item, str) else _json(item, "evidence").decode()
    return _shown(text, _MAX_EVIDENCE_CHARACTERS)


def _shown(text: str, limit: int) -> str:
    # Redacting comes before the cut, as half a secret is no longer known for one.
    hidden = redact(well_formed(text[: limit + _LONGEST_SECRET]))
    is_whole = max(len(text), len(hidden)) <= limit
    return hidden if is_whole else hidden[: limit - len(_CUT)] + _CUT


def checked_metadata(metadata: object) -> dict[str, Any]:
    """A copy, in the form that it will have when it comes back from the store."""
    if not isinstance(metadata, dict):
        raise UsageError("metadata must be a dict")
    encoded = _json(metadata, "metadata")
    if len(encoded) > _MAX_METADATA_BYTES:
        raise TooLarge(f"metadata is over the limit of {_MAX_METADATA_BYTES:,} bytes of JSON")
    if encoded.count(b"[") + encoded.count(b"{") > _MAX_METADATA_BRACKETS:
        raise TooLarge(f"metadata has over {_MAX_METADATA_BRACKETS} lists and objects")
    return msgspec.json.decode(encoded, type=dict[str, Any])


def _json(value: object, name: str) -> bytes:
    try:
        return msgspec.json.encode(value)
    except (TypeError, ValueError, RecursionError):
        raise UsageError(f"{name} must hold only what JSON can") from None
