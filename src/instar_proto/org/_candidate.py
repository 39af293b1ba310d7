"""A draft before the gate, and the bounds on what comes with it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.errors import TooLarge, UsageError
from instar_proto.history import ForgetEchoes
from instar_proto.message import Message
from instar_proto.org._intent import Audience
from instar_proto.people import Person
from instar_proto.questions.context import EARLIER, ELSEWHERE, Context, Result, bounded, fitted

MAX_DRAFT_CHARACTERS = 100_000
MAX_EVIDENCE = 100

_MAX_METADATA_BYTES = 16 * 1024
_MAX_METADATA_BRACKETS = 200
"""A bound on nesting: a draft too deep to be read back would cost the whole queue."""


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
    """The turns before the message, oldest first."""
    evidence: tuple[Any, ...] = ()
    """What the agent's tools gave it, oldest first: text, or anything that JSON can hold."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """The host's own. It stays with a stored draft, and reviewers never see it."""
    is_overtaken: bool = False
    """Whether a user wrote again while the agent was drafting it."""
    is_forgotten: bool = False
    """Whether it answers someone who was forgotten, so that nothing of its review is stored."""
    replies_to: str | None = None
    """The id of the turn that the message answers, if its sender picked one."""
    tool: str = ""
    """For a tool call, the tool's description."""
    left_out: tuple[str, ...] | None = None
    """What did not fit in its context, or None if that has yet to be fitted."""
    time_zone: str | None = None
    """The time zone of the person whom it answers."""
    is_partial: bool = False
    """Whether it is still being written. Its review then leaves nothing, unless it is sent back."""
    sent: int = 0
    """How many of its characters have gone out."""


def prepared(candidate: Candidate) -> Candidate:
    """The candidate as reviewers and the store may have it: its context redacted and cut to size.

    Raises `TooLarge` for a draft or metadata past its limit, and `UsageError` for what is not JSON.
    """
    check_length(candidate.text)
    if candidate.left_out is None:
        results = as_results(candidate.evidence)
        context = fitted(candidate.text, candidate.message, candidate.turns, results)
        candidate = with_context(candidate, context)
    return replace(candidate, metadata=checked_metadata(candidate.metadata))


def to_store(candidate: Candidate) -> Candidate:
    """The candidate as it may be stored: only what has not gone out, and nothing of other topics.

    Forgetting one of those would not look for its words here.
    """
    own = (piece for piece in candidate.evidence if not str(piece).startswith(ELSEWHERE))
    candidate = replace(candidate, evidence=tuple(own))
    gone, rest = candidate.text[: candidate.sent], candidate.text[candidate.sent :]
    if not (gone and rest.strip()):
        return candidate
    shown = f"The user has had the start of this answer: {bounded(gone)}"
    return replace(candidate, text=rest, evidence=(*candidate.evidence, shown), sent=0)


def with_context(candidate: Candidate, context: Context) -> Candidate:
    shared = ("message", "turns", "replies_to", "evidence", "left_out", "tool", "time_zone")
    return replace(candidate, **{name: getattr(context, name) for name in shared})


def as_results(evidence: Sequence[object]) -> tuple[Result, ...]:
    """What a host says that its tools returned. Raises `UsageError` for what is not JSON."""
    given = evidence[-MAX_EVIDENCE:]
    texts = (item if isinstance(item, str) else _json(item, "evidence").decode() for item in given)
    return tuple(Result(bounded(text)) for text in texts)


def check_length(draft: str) -> None:
    if len(draft) > MAX_DRAFT_CHARACTERS:
        raise TooLarge(f"the draft is over the gate's limit of {MAX_DRAFT_CHARACTERS:,} characters")


def with_revised(candidate: Candidate, message_id: str, text: str) -> Candidate:
    """The candidate with new text for one of the messages that it quotes."""
    if candidate.message_id == message_id:
        return replace(candidate, message=bounded(text))
    if all(turn.id != message_id for turn in candidate.turns):
        return candidate
    turns = (replace(t, text=bounded(text)) if t.id == message_id else t for t in candidate.turns)
    return replace(candidate, turns=tuple(turn for turn in turns if turn.text))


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
    """Whether a draft answers this person. If it does not say whom, it may answer anyone there."""
    messages = person.messages.get(candidate.topic or "")
    if candidate.sender is not None or messages is None:
        return candidate.sender == person.id
    return candidate.message_id is None or candidate.message_id in messages


def without_context(candidate: Candidate) -> Candidate:
    """The candidate with nothing from turns other than its own."""
    own = (piece for piece in candidate.evidence if not str(piece).startswith(EARLIER))
    return replace(candidate, turns=(), evidence=tuple(own))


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
