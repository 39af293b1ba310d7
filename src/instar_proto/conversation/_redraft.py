"""A whole turn: receive, brief, draft, review, redraft, send."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto.conversation._inbound import Inbound, Incoming, arrive
from instar_proto.conversation._once import Answering
from instar_proto.conversation._outbound import Draft, Review, review, sent
from instar_proto.conversation._recent import TurnContext, history
from instar_proto.errors import UsageError
from instar_proto.flow import Flow
from instar_proto.machine import Task
from instar_proto.org._candidate import checked_metadata
from instar_proto.runtime import Assembly
from instar_proto.text import block, one_line

if TYPE_CHECKING:
    from instar_proto.conversation._config import Config

MAX_REDRAFTS = 10
_QUOTED_DRAFT_CHARACTERS = 4000


class Write(Task[str], frozen=True):
    """Have the agent draft a reply. For a redraft, `context` ends with the feedback."""

    context: str
    turn: TurnContext | None = None
    draft: str | None = None
    """For a redraft, the one that was sent back."""


class Deliver(Task, frozen=True):
    text: str


class Turn(Struct, frozen=True):
    """`text` is what the user is told: the draft, a refusal or a holding line. None is silence."""

    text: str | None
    inbound: Inbound
    review: Review | None = None
    drafts: int = 0


class _Options(NamedTuple):
    max_redrafts: int
    evidence: Sequence[Any]
    metadata: dict[str, Any] | None
    with_turns: bool


def reply(
    assembly: Assembly,
    config: "Config",
    incoming: Incoming,
    max_redrafts: int = 2,
    *,
    evidence: Sequence[Any] = (),
    metadata: dict[str, Any] | None = None,
    with_turns: bool = True,
) -> Flow[Turn]:
    """Run a turn. The host answers `Write` with the agent's draft, and sends each `Deliver`.

    Args:
        assembly: The host's.
        config: The settings that it was made from.
        incoming: The message.
        max_redrafts: How often a draft may be sent back, from 0 to 10.
        evidence: For reviewers. It is read after each draft, so the agent's tools may add to it.
        metadata: The host's own, which stays with a stored draft.
        with_turns: False leaves the recent turns out of `Write.turn`, which saves a read.

    Returns:
        What the user was told, and how that came about.

    Raises:
        UsageError: `max_redrafts` is out of range, or evidence or metadata is not JSON.
    """
    if not 0 <= max_redrafts <= MAX_REDRAFTS:
        raise UsageError(f"max_redrafts must be 0 to {MAX_REDRAFTS}")
    if metadata is not None:
        metadata = checked_metadata(metadata)  # Before the agent acts, not after.
    answering = Answering(assembly.process_id, incoming.topic, incoming.message)
    options = _Options(max_redrafts, evidence, metadata, with_turns)

    def turn() -> Flow[Turn]:
        inbound = yield from arrive(assembly, config, incoming, answering)
        if not inbound.deliver:
            return (yield from _say(Turn(None if inbound.duplicate else inbound.reply, inbound)))
        if not (yield from answering.acquire()):
            return Turn(None, replace(inbound, duplicate=True))
        answer = _answer(assembly, config, incoming, inbound, answering, options)
        return (yield from answering.hold(answer))

    # A platform redelivers when the agent is slow, so the first turn may still be under way.
    return (yield from flow.in_turn(f"reply {incoming.topic} {incoming.message.id}", turn()))


def _answer(
    assembly: Assembly,
    config: "Config",
    incoming: Incoming,
    inbound: Inbound,
    answering: Answering,
    options: _Options,
) -> Flow[Turn]:
    topic, reply_id = incoming.topic, answering.reply_id
    max_redrafts, evidence, metadata, with_turns = options
    context, proposed, drafts = inbound.briefing, None, 0
    message, text = incoming.message, None
    given = TurnContext(topic, message.sender, message.id, incoming.channel, message.text)
    given = replace(given, scopes=incoming.scopes)
    if with_turns and not inbound.stranger:
        given = replace(given, turns=(yield from history(config, topic, message.id)))
    while True:
        given = replace(given, attempt=drafts + 1, attempt_id=(yield from flow.new_id()))
        text = yield from flow.perform(Write(context, given, text))
        if not text.strip():
            yield from answering.close()
            return Turn(None, inbound, None, drafts + 1)
        draft = Draft(
            topic,
            text,
            incoming.channel,
            session=f"{topic} {reply_id}",
            revision=drafts > 0,
            final=drafts == max_redrafts,
            answers=inbound.message_id,
            message=message.text,
            sender=message.sender,
            evidence=tuple(evidence),
            metadata=metadata,
            for_stranger=inbound.stranger,
            scopes=incoming.scopes,
        )
        reviewed = yield from review(config, draft)
        drafts += 1
        if not reviewed.redraft or draft.final:
            break
        if reviewed.arc.proposes_asking:
            proposed = reviewed.arc.ref_id
        context = "\n\n".join(filter(None, [inbound.briefing, feedback_block(reviewed)]))

    if not (yield from answering.is_ours()):
        return Turn(None, replace(inbound, duplicate=True), reviewed, drafts)
    if not reviewed.send:
        turn = yield from _say(Turn(reviewed.holding_line, inbound, reviewed, drafts))
        if reviewed.gate and reviewed.gate.draft_id:
            # The stored draft is the answer, so a redelivery must not bring a second.
            yield from answering.close(reviewed.generation)
        else:
            yield from answering.release()
        return turn
    turn = yield from _say(Turn(text, inbound, reviewed, drafts))
    # With no reading of the last draft, a question in it is taken for the one that we proposed.
    is_unread_question = not reviewed.arc.checked and ("?" in text or "？" in text)
    asked = proposed if is_unread_question else None
    yield from sent(config, reviewed, asked, reply_id, assembly=assembly)
    if not config.topics.enabled:
        yield from answering.close()
    return turn


def feedback_block(reviewed: Review) -> str:
    """Feedback for the agent, marked so that it is no evidence if it comes back as the user's."""
    draft = one_line(reviewed.draft.text[: 2 * _QUOTED_DRAFT_CHARACTERS], _QUOTED_DRAFT_CHARACTERS)
    lines = [
        "Your draft has not been sent. Write it again, and do not mention this review.",
        f"Draft: {draft}",
        *(f"- {line}" for line in reviewed.feedback.splitlines()),
    ]
    return block("REVIEW FEEDBACK", lines)


def _say(turn: Turn) -> Flow[Turn]:
    if turn.text:
        yield from flow.perform(Deliver(turn.text))
    return turn
