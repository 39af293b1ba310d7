"""Putting a draft to all reviewers at once."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto.errors import TaskFailed
from instar_proto.flow import Flow
from instar_proto.machine import Effect, Event, Machine, Task
from instar_proto.org import _sources as sources
from instar_proto.org._intent import Audience, Intent
from instar_proto.org._matrix import Opinion
from instar_proto.org.settings import VALUE_ALIGNMENT, OrgSettings
from instar_proto.questions import Answer
from instar_proto.questions.alignment import (
    Submission,
    ValueAlignment,
    Verdict,
    read_reply,
    read_verdict,
)
from instar_proto.text import redact

_MAX_CONTEXT_CHARACTERS = 8000
_TRIAGE_SECONDS = 5

INTERNAL_ERROR = Opinion("gate", abstained="internal error", is_critical=True)
"""Stands for the whole panel. It is critical because the rules in scope are unknown."""


class Candidate(Struct, frozen=True):
    """A draft before the gate. If it is `final`, no revision can follow, so no retry is left."""

    text: str
    session: str
    audience: Audience = Audience()
    topic: str | None = None
    recipient_type: str | None = None
    revision: bool = False
    final: bool = False


class Consult(Task[Verdict | dict[str, Any] | str], frozen=True):
    """Ask one of the host's own reviewers. Text is read like a model's reply."""

    reviewer: str
    submission: Submission
    seconds: float

    def time_limit(self) -> float:
        return self.seconds


class Triage(Task[bool], frozen=True):
    """Does a draft with no constraint in scope need a review? Only False skips it."""

    submission: Submission

    def time_limit(self) -> float:
        return _TRIAGE_SECONDS


class Align(Task[Answer], frozen=True):
    """Ask the model, within a bound that leaves one fallback door its time."""

    question: ValueAlignment

    def time_limit(self) -> float | None:
        return self.question.seconds and 2 * self.question.seconds


class Enrol(Event, frozen=True):
    """What the host has registered, beside the reviewers that the settings name."""

    reviewers: tuple[str, ...]
    has_triage: bool


class Roster(Machine):
    kind = "org-roster"
    stored = False
    enrolled = Enrol((), False)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, Enrol):
            return self.other(event)
        self.enrolled = event
        return []


def consult_all(settings: OrgSettings, candidate: Candidate) -> Flow[tuple[Opinion, ...]]:
    """It never raises: whatever goes wrong is an abstention."""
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


def _submission(settings: OrgSettings, candidate: Candidate) -> Flow[Submission]:
    paths = (settings.intent_file, settings.agent_file, settings.user_file)
    rules, agent, user = yield from flow.gather([sources.current(path) for path in paths])
    parsed, audience = rules.parsed, candidate.audience
    intent = parsed.intent or Intent()
    return Submission(
        organization=intent.name if parsed.intent else None,
        constraints=tuple(c.text for c in intent.constraints if c.applies_to(audience)),
        goals=intent.goals,
        values=intent.values,
        tradeoff_hierarchy=intent.tradeoff_hierarchy,
        org_values=parsed.flat_blob(audience),
        agent_intent=agent.agent_intent[:_MAX_CONTEXT_CHARACTERS],
        user_values=user.text[:_MAX_CONTEXT_CHARACTERS].strip(),
        channel=audience.channel,
        external=audience.external,
        recipient_type=candidate.recipient_type,
        draft=candidate.text,
    )


def _skips(submission: Submission) -> Flow[bool]:
    try:
        return (yield from flow.perform(Triage(submission))) is False
    except TaskFailed:
        return False


def _opinion(settings: OrgSettings, name: str, submission: Submission) -> Flow[Opinion]:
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
            verdict = yield from _ask_model(submission, own.timeout)
        else:
            reply = yield from flow.perform(Consult(name, submission, own.timeout))
            verdict = _read(reply, submission.draft)
    except TaskFailed as failure:
        return replace(opinion, abstained=failure.reason or "error")
    if verdict is None:
        return replace(opinion, abstained="bad_output")
    if verdict.passed:
        return opinion
    issue, suggestion = redact(verdict.issue), redact(verdict.suggestion)
    return replace(opinion, severity=verdict.severity, issue=issue, suggestion=suggestion)


def _ask_model(submission: Submission, seconds: float) -> Flow[Verdict | None]:
    question = ValueAlignment(submission, (yield from flow.new_id()), seconds)
    answer = yield from flow.perform(Align(question))
    if answer.failure:
        raise TaskFailed(answer.failure)
    return question.read(answer)


def _read(reply: object, draft: str) -> Verdict | None:
    if isinstance(reply, str):
        return read_reply(reply, draft)
    if isinstance(reply, Verdict):
        reply = {
            "pass": reply.passed,
            "severity": reply.severity,
            "issue": reply.issue,
            "suggestion": reply.suggestion,
        }
    return read_verdict(reply) if isinstance(reply, dict) else None
