"""One message's drafts: what the agent is given for each, and what follows from its review.

`reply` loops over this. So does a framework that calls its model itself.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from instar_proto import flow, org, permissions
from instar_proto._config import Config
from instar_proto._context import TurnContext
from instar_proto._turn.briefing import briefing
from instar_proto._turn.receiving import Inbound
from instar_proto._turn.review import (
    Draft,
    Review,
    can_be_stopped,
    check_late,
    note_draft,
    review,
    sent,
    unreviewed,
)
from instar_proto.flow import Flow
from instar_proto.message import REPLY_TO
from instar_proto.runtime import Assembly
from instar_proto.text import block, one_line
from instar_proto.topics._capture.batches import shortened

DEFAULT_REDRAFTS = 2
FEEDBACK_TITLE = "REVIEW FEEDBACK"
_QUOTED_DRAFT_CHARACTERS, _QUOTED_SENT_CHARACTERS = 4000, 24_000


class Drafts:
    """The drafts of the answer to one message, and their reviews.

    `evidence` is read at each review, so the agent's tools may add to it.
    """

    def __init__(
        self,
        assembly: Assembly,
        config: Config,
        turn: TurnContext,
        inbound: Inbound,
        evidence: Sequence[Any] = (),
        metadata: dict[str, Any] | None = None,
    ) -> None:
        self.turn = turn
        """The context of the draft being written."""
        self.context = inbound.briefing
        """What the agent is told: the briefing, and for a redraft the feedback after it."""
        self.count = turn.attempt - 1
        self._assembly, self._config, self.inbound = assembly, config, inbound
        self._evidence, self._metadata = evidence, metadata
        self.reply_id = REPLY_TO + inbound.message_id
        self._proposed: str | None = None
        self._passed: Review | None = None
        self.has_gate = config.org.enabled or config.org.holds_contradictions
        self.session = f"{turn.topic} {self.reply_id}"

    def judge(
        self,
        text: str,
        *,
        is_last: bool | None = None,
        is_partial: bool = False,
        sent: int = 0,
        live: bool = False,
    ) -> Flow[Review]:
        """Review a draft. If the result `wants_redraft`, `turn` and `context` move on.

        Unless the caller has a limit of its own, the last is the one after `DEFAULT_REDRAFTS`.
        A streamed one `is_partial` while it is being written, and its first `sent` characters
        have gone out.
        """
        is_last = self.count >= DEFAULT_REDRAFTS if is_last is None else is_last
        draft = replace(
            self.draft(text, live=live), final=is_last, is_partial=is_partial, sent=sent
        )
        reviewed, turn = (yield from review(self._assembly, self._config, draft)), self.turn
        self.count += wants_redraft(reviewed) or not is_partial
        if wants_redraft(reviewed):
            if reviewed.arc.proposes_asking:
                self._proposed = reviewed.arc.ref_id
            parts = [self.inbound.briefing, feedback_block(reviewed)]
            self.context = "\n\n".join(filter(None, parts))
            attempt_id = yield from flow.new_id()
            self.turn = replace(turn, attempt=self.count + 1, attempt_id=attempt_id)
        elif reviewed.send:
            self._passed = reviewed
        return reviewed

    def draft(self, text: str, *, live: bool = False) -> Draft:
        """Make a text the current `Draft`. `live` is ignored where contradictions are held."""
        turn = self.turn
        return Draft(
            turn.topic,
            text,
            turn.channel,
            session=self.session,
            revision=self.count > 0,
            answers=turn.message_id,
            message=turn.message,
            sender=turn.sender,
            evidence=tuple(self._evidence),
            metadata=self._metadata,
            for_stranger=self.inbound.stranger,
            scopes=turn.scopes,
            replies_to=turn.replies_to,
            is_live=live and not self._config.org.holds_contradictions,
        )

    def can_be_stopped(self, *, live: bool = False) -> Flow[bool]:
        """Whether any check could stop a draft."""
        return can_be_stopped(self._config, self.draft("", live=live))

    def accept(self, partial: Review, text: str) -> Flow[Review]:
        """Take the review of a part as the whole draft's, when only blank space followed it."""
        self.count += 1
        reviewed = replace(partial, draft=replace(partial.draft, text=text, is_partial=False))
        self._passed = reviewed
        yield from note_draft(self._config, reviewed)
        return reviewed

    def sent_in_part(
        self, text: str, line: str = "", *, live: bool = False, reply_id: str | None = None
    ) -> Flow[Review]:
        """Record the start of a stream as the answer. `line` is what Instar added after it."""
        reviewed, passed = (yield from unreviewed(self.draft(text + line, live=live))), self._passed
        if passed and passed.draft.text.startswith(text.rstrip()) and not reviewed.draft.is_live:
            is_noted = not passed.draft.is_partial and passed.draft.text == text + line
            if not is_noted:
                noted = replace(passed, draft=replace(passed.draft, text=text + line))
                yield from note_draft(self._config, noted, is_part=True)
        yield from sent(self._assembly, self._config, reviewed, False, reply_id or self.reply_id)
        return reviewed

    def check_late(self, reviewed: Review) -> Flow[Review]:
        """Add the check against items to a review, if the draft went out ahead of that check."""
        return (
            (yield from check_late(self._config, reviewed)) if reviewed.draft.is_live else reviewed
        )

    def resume(self, sent: str) -> None:
        """Have the agent finish an answer that broke off."""
        lines = ["Your answer broke off.", *rest_after(sent)]
        self.context = f"{self.context}\n\n{block(FEEDBACK_TITLE, lines)}".lstrip()

    def sent(self, reviewed: Review) -> Flow[None]:
        """Record that a draft went out."""
        text = reviewed.draft.text
        # With no reading of the last draft, a question in it is taken for the one that we proposed.
        is_read = reviewed.arc.checked or reviewed.arc.partly_checked
        is_unread_question = not is_read and ("?" in text or "？" in text)
        asked = self._proposed if is_unread_question else None
        return sent(self._assembly, self._config, reviewed, asked, self.reply_id)


def without_message(assembly: Assembly, config: Config, turn: TurnContext) -> Flow[Inbound]:
    """The `Inbound` of a run with no message, such as one that resumes after a client's tool."""
    is_stranger = turn.sender is not None and (
        yield from permissions.flows.is_stranger(config.permissions, turn.sender)
    )
    text = yield from (
        org.flows.briefing(config.org, turn.channel)
        if is_stranger
        else briefing(
            assembly,
            config,
            turn.topic,
            about=turn.message or "",
            scopes=turn.scopes,
            channel=turn.channel,
            sender=turn.sender,
        )
    )
    return Inbound(turn.message_id or turn.attempt_id, True, text, stranger=is_stranger)


def wants_redraft(reviewed: Review) -> bool:
    """Whether a review sends a draft back, and another is allowed."""
    return reviewed.redraft and not reviewed.draft.final


def feedback_block(reviewed: Review) -> str:
    """Feedback for the agent, marked so that it is no evidence if it comes back as the user's."""
    text, sent = reviewed.draft.text, reviewed.draft.sent
    stopped = one_line(text[sent : sent + 2 * _QUOTED_DRAFT_CHARACTERS], _QUOTED_DRAFT_CHARACTERS)
    if sent:
        lead = ["The next part of your answer was stopped.", *rest_after(text[:sent])]
    else:
        lead = ["Your draft has not been sent. Write it again, and do not mention this review."]
    findings = (f"- {line}" for line in reviewed.feedback.splitlines())
    return block(FEEDBACK_TITLE, [*lead, f"{'Stopped' if sent else 'Draft'}: {stopped}", *findings])


def rest_after(sent: str) -> list[str]:
    """The lines that ask the agent to go on from what has been sent."""
    return [
        "The user has already had its start. Write only the rest: go on from there, repeat none of"
        " it, and do not mention this.",
        f"Already sent: {one_line(shortened(sent, _QUOTED_SENT_CHARACTERS))}",
    ]
