"""A whole turn: receive, brief, draft, review, redraft, send."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow, org
from instar_proto._config import Config
from instar_proto._context import TurnContext, history
from instar_proto._turn.briefing import quoted_in
from instar_proto._turn.drafts import DEFAULT_REDRAFTS, Drafts, wants_redraft
from instar_proto._turn.lease import Answering
from instar_proto._turn.receiving import Inbound, Incoming, arrive, completed
from instar_proto._turn.review import Review
from instar_proto._turn.streaming import Emit, StreamedAnswer, sent_before
from instar_proto.errors import UsageError
from instar_proto.flow import Flow
from instar_proto.machine import Task
from instar_proto.message import check_text
from instar_proto.org._candidate import checked_metadata
from instar_proto.runtime import Assembly

MAX_REDRAFTS = 10


class Write(Task[str], frozen=True):
    """Have the agent draft a reply. For a redraft, `context` ends with the feedback."""

    context: str
    turn: TurnContext | None = None
    draft: str | None = None
    """For a redraft, the one that was sent back."""


class Deliver(Task, frozen=True):
    """Send the user the turn's whole text."""

    text: str


class Turn(Struct, frozen=True):
    """The result of a turn.

    `text` is what the user is told: the draft, a refusal or a holding line. None is silence.
    """

    text: str | None
    inbound: Inbound
    review: Review | None = None
    """The last draft's review. None if the agent wrote none, or a blank one."""
    drafts: int = 0
    """How many drafts the agent wrote."""
    first_answer: str | None = None
    """For a redelivered message, what the user was told the first time, redacted."""


class Streaming:
    """The state of a streamed turn. Pass one to `reply` to have the answer go out in pieces.

    The host then only starts the agent on a `Write`, and answers `More` and `Emit`. If the turn
    fails or is cancelled, it runs `cut_short`.
    """

    def __init__(self, *, live: bool = False) -> None:
        self.live = live
        self.drafts: Drafts | None = None
        self.earlier = ""
        """What had gone out before a process died."""

    def cut_short(self, taken: str) -> Flow[Review | None]:
        """Record the text that the client has taken, so that a redelivery does not repeat it."""
        if not (self.drafts and taken):
            return None
        return (yield from self.drafts.sent_in_part(self.earlier + taken, live=self.live))

    def broken_turn(self, incoming: Incoming, taken: str, reviewed: Review | None) -> Turn:
        """The turn of a client that went away."""
        if self.drafts is None:
            return Turn(taken or None, Inbound(incoming.message.id, deliver=False))
        return Turn(taken or None, self.drafts.inbound, reviewed, self.drafts.turn.attempt)


class _Options(NamedTuple):
    """The options that `reply` was given."""

    max_redrafts: int
    evidence: Sequence[Any]
    metadata: dict[str, Any] | None
    with_turns: bool
    streaming: Streaming | None


def reply(
    assembly: Assembly,
    config: Config,
    incoming: Incoming,
    max_redrafts: int = DEFAULT_REDRAFTS,
    *,
    evidence: Sequence[Any] = (),
    metadata: dict[str, Any] | None = None,
    with_turns: bool = True,
    streaming: Streaming | None = None,
) -> Flow[Turn]:
    """Run a turn. The host answers `Write` with the agent's draft, and sends each `Deliver`.

    Args:
        assembly: The areas that the host runs.
        config: The settings that it was made from.
        incoming: The message.
        max_redrafts: How often a draft may be sent back, from 0 to 10.
        evidence: For reviewers. It is read after each draft, so the agent's tools may add to it.
        metadata: The host's own, which stays with a stored draft.
        with_turns: False leaves the recent turns out of `Write.turn`, which saves a read.
        streaming: Has the answer go out in pieces, as they pass.

    Returns:
        What the user was told, and how that came about.

    Raises:
        UsageError: `max_redrafts` is out of range, evidence or metadata is not JSON, or a draft
            is not text.
        AnswerPending: Another process is still answering the message.
    """
    if not 0 <= max_redrafts <= MAX_REDRAFTS:
        raise UsageError(f"max_redrafts must be 0 to {MAX_REDRAFTS}")
    if metadata is not None:
        metadata = checked_metadata(metadata)  # Before the agent acts, not after.
    incoming = yield from completed(config, incoming)
    answering = Answering(assembly.process_id, incoming.topic, incoming.message)
    options = _Options(max_redrafts, evidence, metadata, with_turns, streaming)

    def turn() -> Flow[Turn]:
        inbound = yield from arrive(assembly, config, incoming, answering)
        if not inbound.deliver:
            if inbound.duplicate:
                return Turn(None, inbound, first_answer=inbound.reply)
            return (yield from _say(Turn(inbound.reply, inbound), streaming))
        ended = Turn(None, replace(inbound, duplicate=True))
        if answering.is_acquired:
            answer = _answer(assembly, config, incoming, inbound, answering, options)
            ended = yield from answering.hold(answer)
        if ended.inbound.duplicate and ended.text is None:
            return replace(ended, first_answer=(yield from answering.first_answer()))
        return ended

    # A platform redelivers when the agent is slow, so the first turn may still be under way.
    return (yield from flow.in_turn(f"reply {incoming.topic} {incoming.message.id}", turn()))


def _answer(
    assembly: Assembly,
    config: Config,
    incoming: Incoming,
    inbound: Inbound,
    answering: Answering,
    options: _Options,
) -> Flow[Turn]:
    topic, message = incoming.topic, incoming.message
    given = TurnContext(topic, message.sender, message.id, incoming.channel, message.text)
    given = replace(given, attempt_id=(yield from flow.new_id()), scopes=incoming.scopes)
    given = replace(given, replies_to=(yield from quoted_in(topic, message)))
    if options.with_turns and not inbound.stranger:
        given = replace(given, turns=(yield from history(config, topic, message.id)))
    drafts = Drafts(assembly, config, given, inbound, options.evidence, options.metadata)
    text, streaming = None, options.streaming
    # With topics off, nothing says whether a message has come before.
    if inbound.duplicate or not config.topics.enabled:
        line = yield from org.flows.line_for_stored(config.org, drafts.session)
        if line is not None:
            turn = yield from _say(Turn(line or None, replace(inbound, duplicate=True)), streaming)
            yield from answering.close(told=line or None)
            return turn
    if streaming:
        return (
            yield from _stream(config, drafts, inbound, answering, streaming, options.max_redrafts)
        )
    if inbound.duplicate and (earlier := (yield from sent_before(topic, message.id))):
        yield from drafts.sent_in_part(earlier)
        return Turn(None, inbound)
    while True:
        written: str = yield from flow.perform(Write(drafts.context, drafts.turn, text))
        text = check_text(written, "the agent's draft")
        if not text.strip():
            yield from answering.close()
            return Turn(None, inbound, None, drafts.count + 1)
        if not (yield from answering.is_ours()):  # Before a review can store a second draft.
            return Turn(None, replace(inbound, duplicate=True), None, drafts.count + 1)
        reviewed = yield from drafts.judge(text, is_last=drafts.count == options.max_redrafts)
        if not wants_redraft(reviewed):
            break

    if not (yield from answering.is_ours()):
        return Turn(None, replace(inbound, duplicate=True), reviewed, drafts.count)
    if not reviewed.send:
        turn = yield from _say(Turn(reviewed.holding_line, inbound, reviewed, drafts.count))
        if reviewed.gate and reviewed.gate.draft_id:
            # The stored draft is the answer, so a redelivery must not bring a second.
            yield from answering.close(reviewed.generation, reviewed.holding_line)
        else:
            yield from answering.release()
        return turn
    turn = yield from _say(Turn(text, inbound, reviewed, drafts.count))
    yield from drafts.sent(reviewed)
    if not config.topics.enabled:
        yield from answering.close()
    return turn


def _stream(
    config: Config,
    drafts: Drafts,
    inbound: Inbound,
    answering: Answering,
    streaming: Streaming,
    max_redrafts: int,
) -> Flow[Turn]:
    earlier = (
        (yield from sent_before(drafts.turn.topic, inbound.message_id)) if inbound.duplicate else ""
    )
    if earlier:
        drafts.resume(earlier)
    streaming.drafts, streaming.earlier = drafts, earlier
    streamed, stopped = StreamedAnswer(drafts, live=streaming.live, sent=earlier), None
    while True:
        yield from flow.perform(Write(drafts.context, drafts.turn, stopped))
        reviewed = yield from streamed.draft(is_last=drafts.count == max_redrafts)
        if reviewed is None:
            yield from answering.close()
            return Turn(None, inbound, None, drafts.count + 1)
        if not wants_redraft(reviewed):
            break
        stopped = streamed.stopped

    line = None if reviewed.send else reviewed.holding_line
    told = streamed.text + (ending := (yield from streamed.end_with(line)))
    turn = Turn(told[len(earlier) :] or None, inbound, reviewed, drafts.count, earlier or None)
    yield from _say(turn)
    if streamed.text and reviewed.send:
        yield from drafts.sent(reviewed)
    elif streamed.text:
        part = yield from drafts.sent_in_part(streamed.text, ending, live=streaming.live)
        yield from drafts.check_late(part)
    if not streamed.text and not (reviewed.gate and reviewed.gate.draft_id):
        yield from answering.release()
    elif not (streamed.text and config.topics.enabled):
        yield from answering.close(reviewed.generation, line)
    return turn


def _say(turn: Turn, streaming: Streaming | None = None) -> Flow[Turn]:
    if turn.text:
        if streaming:
            yield from flow.perform(Emit(turn.text))
        yield from flow.perform(Deliver(turn.text))
    return turn
