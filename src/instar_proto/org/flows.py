"""The review gate's flows. Whatever fails in them, an external draft stays in."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto._staff import forget_staff
from instar_proto.errors import InstarError, StoreError, UsageError
from instar_proto.flow import Flow
from instar_proto.message import check_text, optional_id
from instar_proto.org import _advice as advice
from instar_proto.org import _sources as sources
from instar_proto.org import views
from instar_proto.org._advice import Validation
from instar_proto.org._candidate import (
    Candidate,
    answers,
    check_length,
    prepared,
    to_store,
    without_context,
)
from instar_proto.org._drift import Drift, current_drift
from instar_proto.org._intent import Audience, session_text
from instar_proto.org._matrix import (
    HISTORY,
    UNREVIEWED,
    Opinion,
    Reviewed,
    ReviewOutcome,
    decide,
    goes_out,
)
from instar_proto.org._parser import Parsed
from instar_proto.org._reviewers import INTERNAL_ERROR, Roster, consult_all, consult_on_call
from instar_proto.org.events import (
    Admit,
    Begin,
    Conclude,
    DropDraft,
    Enrol,
    MovedOn,
    Recheck,
    Rechecked,
    ReleaseDraft,
    Revised,
    Ruling,
)
from instar_proto.org.machine import ReviewQueue, Throttle
from instar_proto.org.settings import OrgSettings
from instar_proto.people import ForgetPerson, Person

_INFRASTRUCTURE = "INFRASTRUCTURE"
_WHAT_NEXT: dict[ReviewOutcome, str] = {
    "hold": "The draft is held for an operator. Do not send it.",
    "queue": f"[{_INFRASTRUCTURE}] The draft is queued until it can be reviewed. Do not send it.",
    "block-failclosed": f"[{_INFRASTRUCTURE}] The draft could not be reviewed. Do not send it.",
}


class GateDecision(Struct, frozen=True, rename="camel", kw_only=True):
    """The review gate's decision on a draft. It names categories of issue, never reviewers."""

    send: bool
    outcome: ReviewOutcome
    feedback: str = ""
    """Why the draft may not go out."""
    issue_categories: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Findings that did not stop it."""
    retry_count: int = 0
    holding_line: str | None = None
    """What to tell the user, if no revision is called for and yet the draft stays in."""
    draft_id: str | None = None
    """Set if the draft is stored."""


def evaluate(
    settings: OrgSettings, candidate: Candidate, clashes: Flow[list[str]] | None = None
) -> Flow[GateDecision]:
    """Review a draft, and store it if it must wait.

    `clashes` runs beside the reviewers. If it gives the ids of settled items, a last draft is held.

    Raises `TooLarge` for a draft or metadata past its limit, and `UsageError` for evidence or
    metadata that is not JSON.
    """
    candidate = prepared(candidate)
    review_id = yield from flow.new_id()
    opinions: tuple[Opinion, ...] = (INTERNAL_ERROR,)

    def in_its_turn() -> Flow[Ruling]:
        nonlocal opinions
        opinions = yield from _opinions(settings, candidate, clashes)
        concluded = Conclude(review_id, to_store(candidate), opinions)
        return (yield from flow.send(ReviewQueue, "", concluded))

    try:
        if not candidate.is_forgotten:
            yield from flow.send(
                ReviewQueue, "", Begin(review_id, candidate.topic, candidate.sender)
            )
        ruling = yield from flow.in_turn(f"org review {candidate.session}", in_its_turn())
    except Exception:
        ruling = _unrecorded(settings, candidate, opinions)
    yield from flow.trace(Reviewed(ruling.outcome, opinions, review_id))
    return _worded(settings, ruling, opinions, review_id)


def preview(settings: OrgSettings, candidate: Candidate) -> Flow[GateDecision]:
    """What the gate would say of a first draft. Nothing is recorded, queued or held."""
    candidate = prepared(candidate)
    opinions = yield from consult_all(settings, candidate)
    outcome = decide(settings, candidate.audience, opinions, may_retry=True)
    ruling = Ruling("block-failclosed" if outcome == "queue" else outcome, 0)
    return _worded(settings, ruling, opinions, "")


def _opinions(
    settings: OrgSettings, candidate: Candidate, clashes: Flow[list[str]] | None
) -> Flow[tuple[Opinion, ...]]:
    if clashes is None:
        return (yield from consult_all(settings, candidate))
    opinions: tuple[Opinion, ...] = ()
    if settings.enabled:
        opinions, items = yield from flow.both(consult_all(settings, candidate), clashes)
    else:
        items = yield from clashes
    # Ids and not words, so that forgetting an item leaves no copy in the history.
    issue = f"The draft goes against what the user has settled: {', '.join(items)}."
    objection = Opinion("arccheck", "block", issue=issue, category="CONTRADICTION", holds=True)
    if not candidate.final:
        objection = replace(objection, mode="observe")
    return (*opinions, objection) if items else opinions


def judge_call(settings: OrgSettings, candidate: Candidate) -> Flow[Opinion | None]:
    """The model's opinion of a tool call, or None if no rule applies. Nothing is stored."""
    return consult_on_call(settings, prepared(candidate))


def recheck(settings: OrgSettings, task: Recheck) -> Flow[None]:
    draft = yield from flow.read(
        ReviewQueue, "", lambda queue, now: queue.find(task.id, now), queued=True
    )
    if draft is not None:
        opinions = yield from consult_all(settings, draft.candidate)
        yield from flow.send(ReviewQueue, "", Rechecked(task.id, opinions))


def release(draft_id: str, *, text: str | None = None, by: str | None = None) -> Flow[None]:
    """Let a stored draft out on a person's word, as a `draft-released` notice.

    `text` goes in its place, unreviewed, and `by` names the person for the history.
    """
    if text is not None:
        check_length(text := check_text(text, "text"))
        if not text.strip():
            raise UsageError("text must not be blank; to send nothing, drop the draft")
    return flow.send(ReviewQueue, "", ReleaseDraft(draft_id, text, optional_id(by, "by")))


def drop(draft_id: str, *, by: str | None = None) -> Flow[None]:
    """Discard a stored draft. `by` names the person for the history."""
    return flow.send(ReviewQueue, "", DropDraft(draft_id, optional_id(by, "by")))


def line_for_stored(settings: OrgSettings, session: str) -> Flow[str | None]:
    """The holding line for a session's stored draft: "" if that has left, None if it had none."""

    def view(queue: ReviewQueue, now: float) -> str | None:
        if (draft_id := queue.stored_for(session)) is None:
            return None
        draft = queue.find(draft_id, now)
        return _holding_line(settings, draft.state) if draft else ""

    try:
        return (yield from flow.read(ReviewQueue, "", view, queued=True))
    except StoreError:
        return None


def _holding_line(settings: OrgSettings, outcome: ReviewOutcome) -> str:
    return settings.line_when_held if outcome == "hold" else settings.holding_line


def revised(topic: str, message_id: str, text: str) -> Flow[None]:
    """A message was edited or, with blank text, deleted: stored drafts keep no older copy."""
    return flow.send(ReviewQueue, "", Revised(topic, message_id, text))


def moved_on(topic: str) -> Flow[None]:
    """Mark a topic's drafts as overtaken, since a user has written there."""
    if (
        yield from flow.read(
            ReviewQueue, "", lambda queue, _: queue.has_work_on(topic), queued=True
        )
    ):
        yield from flow.send(ReviewQueue, "", MovedOn(topic))


def enrol(reviewers: tuple[str, ...], *, has_triage: bool) -> Flow[None]:
    """Name the reviewers that this process answers `Consult` for, and say if it does `Triage`."""
    return flow.send(Roster, "", Enrol(reviewers, has_triage))


def admit(session: str) -> Flow[bool]:
    """Whether a remote caller's session may have another review now."""
    return flow.send(Throttle, "", Admit(session))


def rules(settings: OrgSettings) -> Flow[Parsed]:
    """The rules in force. Raises `ConfigError` if their file has never been read."""
    if not settings.enabled:
        return Parsed()
    return (yield from sources.current(settings.intent_file)).parsed


def briefing(settings: OrgSettings, channel: str | None = None) -> Flow[str]:
    """The rules in scope, as the agent is told them. It is "" if they cannot be read."""
    try:
        intent = (yield from rules(settings)).intent
    except InstarError:
        return ""
    return session_text(intent and intent.for_audience(Audience.of(channel)))


def constraints(
    settings: OrgSettings, channel: str | None, external: bool | None = None
) -> Flow[tuple[str, ...]]:
    """The constraints in scope, which outrank what users say, or none if they cannot be read."""
    try:
        intent = (yield from rules(settings)).intent
    except InstarError:
        return ()
    audience = Audience.of(channel, external)
    return tuple(r.text for r in intent.constraints if r.applies_to(audience)) if intent else ()


def file_trouble(path: str) -> Flow[str | None]:
    """Why a file's last good copy is in force, if it is. Raises `ConfigError` if it has none."""
    yield from sources.current(path)
    return (yield from flow.read(sources.Source, path, lambda source, _: source.trouble))


def validate(settings: OrgSettings) -> Flow[Validation]:
    """Where the agent's own Intent seems to go against a constraint."""
    agent = yield from sources.current(settings.agent_file if settings.enabled else None)
    return advice.validate((yield from rules(settings)), agent.agent_intent)


def drift(settings: OrgSettings, lookback_days: float = 7, limit: int = 500) -> Flow[Drift]:
    """How often recent drafts went against the rules."""
    return current_drift(settings, lookback_days, limit)


def history(
    *,
    session: str | None = None,
    reviewer: str | None = None,
    verdict: ReviewOutcome | None = None,
    since: float | None = None,
    limit: int = 50,
) -> Flow[views.History]:
    """Past reviews, newest first."""
    rows = yield from flow.entries(HISTORY, HISTORY.keep_entries, since=since)
    return views.history(rows, session, reviewer, verdict, limit)


def drafts() -> Flow[list[views.StoredDraft]]:
    """The queued and held drafts, oldest first."""
    return flow.read(ReviewQueue, "", views.stored_drafts)


def _unrecorded(
    settings: OrgSettings, candidate: Candidate, opinions: tuple[Opinion, ...]
) -> Ruling:
    """The ruling when the store has failed: no queue, no hold and no record of a pass."""
    outcome = decide(settings, candidate.audience, opinions, may_retry=not candidate.final)
    if outcome not in ("pass-observe", "block"):
        outcome = "block-failclosed" if candidate.audience.external else "pass-failopen"
    return Ruling(outcome, int(candidate.revision))


def _worded(
    settings: OrgSettings, ruling: Ruling, opinions: tuple[Opinion, ...], review_id: str
) -> GateDecision:
    outcome, send = ruling.outcome, goes_out(ruling.outcome)
    findings = [opinion for opinion in opinions if opinion.is_finding]
    categories = [finding.category for finding in findings]
    if outcome in UNREVIEWED:
        categories.append(_INFRASTRUCTURE)
    feedback = [] if send else [*map(_remark, findings), _WHAT_NEXT.get(outcome, "")]
    return GateDecision(
        send=send,
        outcome=outcome,
        feedback="\n".join(filter(None, feedback)),
        issue_categories=tuple(dict.fromkeys(categories)),
        warnings=tuple(_remark(f) for f in findings if send or not f.is_blocker),
        retry_count=ruling.retry_count,
        holding_line=_holding_line(settings, outcome) if outcome in _WHAT_NEXT else None,
        draft_id=review_id if ruling.is_stored else None,
    )


def _remark(finding: Opinion) -> str:
    issue = finding.issue or "The draft goes against the organisation's rules."
    return f"[{finding.category}] {issue} {finding.suggestion}".rstrip()


def export_person(person: Person) -> Flow[dict[str, Any]]:
    def view(queue: ReviewQueue, now: float) -> dict[str, Any]:
        drafts = []
        for draft, shown in zip(queue.waiting(now), views.stored_drafts(queue, now), strict=True):
            of = draft.candidate
            # One that is only guessed to answer them may be about someone else.
            is_sure = of.sender or of.message_id or of.topic in person.own_topics
            if is_sure and answers(of, person):
                drafts.append(replace(shown, evidence=without_context(of).evidence))
        return {"drafts": drafts}

    return flow.read(ReviewQueue, "", view, queued=True)


def forget_person(person: Person) -> Flow[None]:
    yield from forget_staff(ReviewQueue, HISTORY, person.id)
    yield from flow.send(ReviewQueue, "", ForgetPerson(person))
