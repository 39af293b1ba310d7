"""The organisation's rules and the review gate, in the TypeScript instar's shapes."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from instar_adapters._arguments import (
    Count,
    Id,
    Text,
    TopicId,
)
from instar_adapters.areas.org import OrgArea
from instar_adapters.instar import Instar
from instar_adapters.starlette._errors import Statuses
from instar_adapters.starlette.api import Api, HttpError
from instar_proto import org
from instar_proto.errors import FeatureOff
from instar_proto.internal.org import (
    Drift,
    OrgIntent,
    Parsed,
    ReviewOutcome,
    Tradeoff,
    Validation,
    analyse_drift,
)
from instar_proto.org import flows, views
from instar_proto.org.settings import REVIEWS_A_MINUTE
from instar_proto.questions.context import RecentTurn
from instar_proto.times import from_iso

_OFF: Statuses = {FeatureOff: 501}
_DRAFT = "/review/drafts/{draftId}"

api = Api("org")
gate = Api("org", require=lambda instar: instar.org.require_on(), errors=_OFF)
stored = Api(
    "org", require=lambda instar: instar.driver.assembly.require_on("stored drafts"), errors=_OFF
)

stored.expose("GET", "/review/drafts", OrgArea.drafts, under="drafts")
stored.expose("DELETE", _DRAFT, OrgArea.drop, name="drop_draft", echoes="draft_id")
# Strict, since with `text` misspelt the original would go out.
stored.expose(
    "POST",
    f"{_DRAFT}/release",
    OrgArea.release,
    name="release_draft",
    echoes="draft_id",
    strict=True,
)


class Values(Struct, frozen=True, rename="camel"):
    value_a: Text
    value_b: Text


class Place(Struct, frozen=True):
    channel: Id | None = None


class Window(Struct, frozen=True, rename="camel"):
    lookback_days: Annotated[float, Meta(gt=0, le=36_500)] = 7
    limit: Count = 500


class ReviewContext(Struct, frozen=True, rename="camel"):
    """Where a draft would go, and what it answers.

    `recipientId` is accepted for the TypeScript instar's clients, and has no effect.

    With no `channel`, a draft counts as external. `message` is what it answers, and `turns` were
    said before that.
    """

    channel: Id | None = None
    is_external_facing: bool | None = None
    recipient_type: Id | None = None
    recipient_id: str | int | None = None
    topic_id: TopicId | int | None = None
    message: str = ""
    message_id: Id | int | None = None
    sender: Id | int | None = None
    turns: tuple[RecentTurn, ...] = ()


class ReviewRequest(Struct, frozen=True, rename="camel"):
    """A draft to review. `stopHookActive` marks a revision of the session's last draft."""

    message: Text
    session_id: Id
    stop_hook_active: bool = False
    context: ReviewContext | None = None
    evidence: tuple[Any, ...] = ()
    metadata: dict[str, Any] | None = None


class Evaluation(Struct, frozen=True, rename="camel"):
    send: bool = field(name="pass")
    outcome: ReviewOutcome
    feedback: str
    issue_categories: tuple[str, ...]
    warnings: tuple[str, ...]
    retry_count: int
    holding_line: str | None
    draft_id: str | None


class HistoryFilter(Struct, frozen=True, rename="camel"):
    session_id: str | None = None
    reviewer: str | None = None
    verdict: ReviewOutcome | None = None
    since: str | None = None
    limit: Count = 50


@api.get("/intent/org")
async def org_intent(instar: Instar) -> views.IntentView | None:
    """The rules as they are enforced, or null if there are none."""
    return views.intent_view(await _rules(instar))


@api.get("/intent/org/session-context")
async def session_context(instar: Instar, query: Place) -> views.SessionContext:
    """The text that tells an agent its channel's rules at the start of a session."""
    return views.session_context((await _rules(instar)).intent, query.channel)


@api.post("/intent/tradeoff-resolve")
async def resolve_tradeoff(instar: Instar, body: Values) -> Tradeoff:
    """Which of two values the hierarchy puts first."""
    intent = (await _rules(instar)).intent or OrgIntent()
    return org.resolve_tradeoff(body.value_a, body.value_b, intent.tradeoff_hierarchy)


@api.get("/intent/org/drift")
async def drift(instar: Instar, query: Window) -> Drift:
    """How often recent drafts went against the rules."""
    if not instar.config.org.enabled:
        return analyse_drift((), 0, has_intent=False, lookback_days=query.lookback_days)
    return await instar.org.drift(lookback_days=query.lookback_days, limit=query.limit)


@api.get("/intent/validate")
async def validate_intent(instar: Instar) -> Validation:
    """Lines of the agent's Intent that seem to go against a constraint."""
    return await instar.driver.run(flows.validate(instar.config.org))


@gate.post("/review/evaluate")
async def evaluate(instar: Instar, body: ReviewRequest) -> Evaluation:
    """Review a draft. Send it only if `pass` is true."""
    if not await instar.driver.run(flows.admit(body.session_id)):
        refusal = f"a session may have {REVIEWS_A_MINUTE} reviews a minute"
        raise HttpError(429, refusal, {"Retry-After": "60"})
    context = body.context or ReviewContext()
    decision = await instar.org.evaluate(
        body.message,
        session=body.session_id,
        channel=context.channel,
        external=context.is_external_facing,
        revision=body.stop_hook_active,
        topic=context.topic_id,
        recipient_type=context.recipient_type,
        message=context.message,
        message_id=context.message_id,
        sender=context.sender,
        turns=[(turn.author, turn.text) for turn in context.turns],
        evidence=body.evidence,
        metadata=body.metadata,
    )
    return Evaluation(*(getattr(decision, name) for name in Evaluation.__struct_fields__))


@stored.get("/review/history")
async def history(instar: Instar, query: HistoryFilter) -> views.History:
    """Past reviews, newest first."""
    return await instar.org.history(
        session=query.session_id,
        reviewer=query.reviewer,
        verdict=query.verdict,
        since=None if query.since is None else from_iso(query.since, "since"),
        limit=query.limit,
    )


async def _rules(instar: Instar) -> Parsed:
    """The organisation's rules. With no file named there are none, which is not an error."""
    return await instar.org.rules() if instar.config.org.enabled else Parsed()
