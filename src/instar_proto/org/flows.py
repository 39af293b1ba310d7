"""The review gate's flows. Whatever fails in them, an external draft stays in."""

from msgspec import Struct

from instar_proto import flow
from instar_proto.errors import TooLarge
from instar_proto.flow import Flow
from instar_proto.org._matrix import UNREVIEWED, Opinion, Outcome, decide, goes_out
from instar_proto.org._reviewers import INTERNAL_ERROR, Candidate, consult_all
from instar_proto.org.machine import (
    Begin,
    Conclude,
    Drop,
    MovedOn,
    Recheck,
    Rechecked,
    Release,
    ReviewQueue,
    Ruling,
)
from instar_proto.org.settings import OrgSettings

MAX_DRAFT_CHARACTERS = 100_000

_INFRASTRUCTURE = "INFRASTRUCTURE"
_WHAT_NEXT: dict[Outcome, str] = {
    "hold": "The draft is held for an operator. Do not send it.",
    "queue": f"[{_INFRASTRUCTURE}] The draft is queued until it can be reviewed. Do not send it.",
    "block-failclosed": f"[{_INFRASTRUCTURE}] The draft could not be reviewed. Do not send it.",
}


class Decision(Struct, frozen=True, rename="camel", kw_only=True):
    """The gate's word on a draft. It names categories of issue, never reviewers."""

    send: bool
    outcome: Outcome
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


def evaluate(settings: OrgSettings, candidate: Candidate) -> Flow[Decision]:
    if len(candidate.text) > MAX_DRAFT_CHARACTERS:
        raise TooLarge(f"the draft is over the gate's limit of {MAX_DRAFT_CHARACTERS:,} characters")
    review_id = yield from flow.new_id()
    opinions: tuple[Opinion, ...] = (INTERNAL_ERROR,)

    def in_its_turn() -> Flow[Ruling]:
        nonlocal opinions
        opinions = yield from consult_all(settings, candidate)
        return (yield from flow.send(ReviewQueue, "", Conclude(review_id, candidate, opinions)))

    try:
        yield from flow.send(ReviewQueue, "", Begin(review_id, candidate.topic))
        ruling = yield from flow.in_turn(f"org review {candidate.session}", in_its_turn())
    except Exception:
        ruling = _unrecorded(settings, candidate, opinions)
    return _worded(settings, ruling, opinions, review_id)


def recheck(settings: OrgSettings, task: Recheck) -> Flow[None]:
    draft = yield from flow.read(
        ReviewQueue, "", lambda queue, now: queue.find(task.id, now), queued=True
    )
    if draft is not None:
        opinions = yield from consult_all(settings, draft.candidate)
        yield from flow.send(ReviewQueue, "", Rechecked(task.id, opinions))


def release(draft_id: str) -> Flow[None]:
    """Let a stored draft out on the operator's word, as a `draft-released` notice."""
    return flow.send(ReviewQueue, "", Release(draft_id))


def drop(draft_id: str) -> Flow[None]:
    return flow.send(ReviewQueue, "", Drop(draft_id))


def moved_on(topic: str) -> Flow[None]:
    if (
        yield from flow.read(
            ReviewQueue, "", lambda queue, _: queue.has_work_on(topic), queued=True
        )
    ):
        yield from flow.send(ReviewQueue, "", MovedOn(topic))


def _unrecorded(
    settings: OrgSettings, candidate: Candidate, opinions: tuple[Opinion, ...]
) -> Ruling:
    """With no store there is no queue, no hold and no record of a pass."""
    outcome = decide(settings, candidate.audience, opinions, may_retry=not candidate.final)
    if outcome not in ("pass-observe", "block"):
        outcome = "block-failclosed" if candidate.audience.external else "pass-failopen"
    return Ruling(outcome, int(candidate.revision))


def _worded(
    settings: OrgSettings, ruling: Ruling, opinions: tuple[Opinion, ...], review_id: str
) -> Decision:
    outcome, send = ruling.outcome, goes_out(ruling.outcome)
    findings = [opinion for opinion in opinions if opinion.is_finding]
    categories = [finding.category for finding in findings]
    if outcome in UNREVIEWED:
        categories.append(_INFRASTRUCTURE)
    feedback = [] if send else [*map(_remark, findings), _WHAT_NEXT.get(outcome, "")]
    return Decision(
        send=send,
        outcome=outcome,
        feedback="\n".join(filter(None, feedback)),
        issue_categories=tuple(dict.fromkeys(categories)),
        warnings=tuple(_remark(f) for f in findings if send or not f.is_blocker),
        retry_count=ruling.retry_count,
        holding_line=settings.holding_line if outcome in _WHAT_NEXT else None,
        draft_id=review_id if ruling.is_stored else None,
    )


def _remark(finding: Opinion) -> str:
    issue = finding.issue or "The draft goes against the organisation's rules."
    return f"[{finding.category}] {issue} {finding.suggestion}".rstrip()
