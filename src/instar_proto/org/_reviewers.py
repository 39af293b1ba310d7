"""Putting a draft to all reviewers at once."""

from typing import Any

from msgspec.structs import replace

from instar_proto import flow
from instar_proto.errors import TaskFailed
from instar_proto.flow import Flow
from instar_proto.machine import Effect, Event, Machine
from instar_proto.org import _sources as sources
from instar_proto.org._candidate import Candidate
from instar_proto.org._intent import OrgIntent
from instar_proto.org._matrix import Opinion
from instar_proto.org.events import Align, Consult, Enrol, Triage
from instar_proto.org.settings import VALUE_ALIGNMENT, OrgSettings
from instar_proto.questions.alignment import (
    ReviewerVerdict,
    Submission,
    ValueAlignment,
    read_reply,
    read_verdict,
)
from instar_proto.questions.context import Context
from instar_proto.text import digest, redact
from instar_proto.times import spelled

INTERNAL_ERROR = Opinion("gate", abstained="internal error", is_critical=True)
"""Stands for the whole panel. It is critical because the rules in scope are unknown."""
_LOOK_IT_UP = "Look it up with your tools, and then try again. If you cannot, tell the user so."


class Roster(Machine):
    """The live machine that knows which reviewers this process has registered."""

    kind = "org-roster"
    stored = False
    enrolled = Enrol((), False)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, Enrol):
            return self.other(event)
        self.enrolled = event
        return []


def consult_all(settings: OrgSettings, candidate: Candidate) -> Flow[tuple[Opinion, ...]]:
    """Get the reviewers' opinions. It never raises: whatever goes wrong is an abstention."""
    try:
        submission = yield from _submission(settings, candidate)
        enrolled = yield from flow.read(Roster, "", lambda roster, _: roster.enrolled)
        if enrolled.has_triage and not submission.constraints and (yield from _skips(submission)):
            return ()
        names = dict.fromkeys([VALUE_ALIGNMENT, *settings.reviewers, *enrolled.reviewers])
        asked = [_opinion(settings, n, submission) for n in names if settings.reviewer(n).enabled]
        return tuple((yield from flow.gather(asked)))
    except Exception as error:
        return (replace(INTERNAL_ERROR, abstained=type(error).__name__),)


def consult_on_call(settings: OrgSettings, candidate: Candidate) -> Flow[Opinion | None]:
    """The model's opinion alone, or None if no constraint or goal applies. It never raises."""
    own = settings.reviewer(VALUE_ALIGNMENT)
    if not own.enabled:
        return None
    try:
        submission = yield from _submission(settings, candidate)
        if not (submission.constraints or submission.goals):
            return None
        opinion = yield from _opinion(settings, VALUE_ALIGNMENT, submission, is_tool_call=True)
    except Exception as error:
        opinion = replace(INTERNAL_ERROR, abstained=type(error).__name__, mode=own.mode)
    return replace(opinion, mode="observe") if settings.observes else opinion


def _submission(settings: OrgSettings, candidate: Candidate) -> Flow[Submission]:
    paths = (settings.intent_file, settings.agent_file, settings.user_file)
    rules, agent, user = yield from flow.gather([sources.current(path) for path in paths])
    parsed, audience = rules.parsed, candidate.audience
    intent = (parsed.intent or OrgIntent()).for_audience(audience)
    now = yield from flow.now()
    zone = candidate.time_zone
    context = Context("", candidate.turns, candidate.replies_to, now=now, time_zone=zone)
    turns, replies_to = context.as_turns()
    return Submission(
        organization=intent.name if parsed.intent else None,
        constraints=tuple(rule.text for rule in intent.constraints),
        goals=intent.goals,
        values=intent.values,
        tradeoff_hierarchy=intent.tradeoff_hierarchy,
        org_values=parsed.flat_blob(audience) if parsed.intent else "",
        agent_intent=agent.agent_intent,
        user_values=user.text.strip(),
        channel=audience.channel,
        external=audience.external,
        recipient_type=candidate.recipient_type,
        draft=candidate.text,
        message=candidate.message,
        turns=turns,
        replies_to=replies_to,
        left_out=candidate.left_out or (),
        today=spelled(now, zone),
        tool=candidate.tool,
        evidence=candidate.evidence,
    )


def _skips(submission: Submission) -> Flow[bool]:
    try:
        return (yield from flow.perform(Triage(submission))) is False
    except TaskFailed:
        return False


def _opinion(
    settings: OrgSettings, name: str, submission: Submission, *, is_tool_call: bool = False
) -> Flow[Opinion]:
    own, is_built_in = settings.reviewer(name), name == VALUE_ALIGNMENT
    is_promoted = is_built_in and bool(submission.constraints)
    opinion = Opinion(
        name,
        category=own.category or ("ALIGNMENT ISSUE" if is_built_in else "QUALITY ISSUE"),
        mode=own.mode,
        is_critical=is_promoted if own.criticality is None else own.criticality != "standard",
        high_stakes=is_built_in if own.high_stakes is None else own.high_stakes,
    )
    try:
        if is_built_in:
            verdict = yield from _ask_model(submission, own.timeout, is_tool_call)
        else:
            reply = yield from flow.perform(Consult(name, submission, own.timeout))
            verdict = _read(reply, submission)
    except TaskFailed as failure:
        return replace(opinion, abstained=failure.reason or "error")
    if verdict is None:
        return replace(opinion, abstained="bad_output")
    if verdict.passed:
        return opinion
    issue, suggestion = redact(verdict.issue), redact(verdict.suggestion)
    if verdict.missing:
        issue = f"It cannot be judged without this fact: {redact(verdict.missing).rstrip('.')}."
        opinion, suggestion = replace(opinion, lacks_fact=True), _LOOK_IT_UP
    return replace(opinion, severity=verdict.severity, issue=issue, suggestion=suggestion)


def _ask_model(
    submission: Submission, seconds: float, is_tool_call: bool
) -> Flow[ReviewerVerdict | None]:
    # A marker that was new each time would leave a provider nothing to cache.
    marker = digest(repr((submission.constraints, submission.goals, submission.values)))
    if any(marker in text for text in (submission.draft, *submission.context())):
        marker = yield from flow.new_id()
    question = ValueAlignment(submission, marker, seconds, is_tool_call)
    answer = yield from flow.perform(Align(question))
    if answer.failure:
        raise TaskFailed(answer.failure)
    return question.read(answer)


def _read(reply: object, submission: Submission) -> ReviewerVerdict | None:
    if isinstance(reply, str):
        return read_reply(reply, submission.draft, *submission.context())
    if isinstance(reply, ReviewerVerdict):
        reply = {
            "pass": reply.passed,
            "severity": None if reply.passed is True else reply.severity,  # By default, "block".
            "issue": reply.issue,
            "suggestion": reply.suggestion,
            "missing": reply.missing,
        }
    return read_verdict(reply) if isinstance(reply, dict) else None
