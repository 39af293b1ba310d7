"""What a topic holds, in the TypeScript instar's shapes, and the host's own say in it."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import asdict
from starlette.responses import PlainTextResponse

from instar_adapters.instar import Instar
from instar_adapters.starlette._inputs import Scopes
from instar_adapters.starlette.api import Api, Id, TopicId
from instar_proto.conversation import Explanation
from instar_proto.internal.topics import (
    MAX_MESSAGES,
    AnswerResult,
    AskResult,
    BacklogReport,
    MessageView,
    unchecked,
)
from instar_proto.message import TOPIC_ID, public_topic_id
from instar_proto.questions.confirmation import Verdict
from instar_proto.topics import ArcVerdict, RefKind, Tier, views

api = Api("topics", require=lambda instar: instar.topics.require_on())

_TOPIC = "/topic-intent/{topicId}"
_UNCHECKED = unchecked("the store could not be used")

Text = Annotated[str, Meta(min_length=1)]


class TopicList(Struct, frozen=True):
    topics: list[str | int]


class TierFilter(Struct, frozen=True):
    tier: Tier = "observation"


class Focus(Struct, frozen=True):
    """`about` is the message in hand, `budget` the most characters, and `channel` picks rules."""

    about: str | None = None
    budget: Annotated[int, Meta(ge=1)] | None = None
    scopes: Scopes | None = None
    channel: Id | None = None


class Search(Struct, frozen=True):
    query: Annotated[str, Meta(min_length=1)]
    limit: Annotated[int, Meta(ge=1)] = 10


class MessageSearch(Struct, frozen=True):
    query: Text
    limit: Annotated[int, Meta(ge=1, le=MAX_MESSAGES)] = 10


class MessagePage(Struct, frozen=True):
    """`before` is a message's `seq`. `refused` adds what a gate refused, which is for no agent."""

    before: Annotated[int, Meta(ge=0)] | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_MESSAGES)] = 50
    refused: bool = False


class TurnChoice(Struct, frozen=True, rename="camel"):
    """`messageId` is a message's or its answer's: by default, the latest turn's."""

    message_id: Id | None = None
    refused: bool = False


class Messages(Struct, frozen=True):
    messages: list[MessageView]


class Telemetry(Struct, frozen=True, rename="camel"):
    topic_id: str | int
    telemetry: dict[str, Any]


class DraftToCheck(Struct, frozen=True, rename="camel"):
    """`forUserTurn` is accepted for the TypeScript instar's clients, and has no effect."""

    draft_text: Text
    for_user_turn: float | None = None
    scopes: Scopes | None = None


class Statement(Struct, frozen=True):
    text: Text
    kind: RefKind = "decision"
    settled: bool = False
    replaces: Id | None = None
    from_: Id | None = field(default=None, name="from")
    until: Id | None = None


class Vouching(Struct, frozen=True, rename="camel"):
    """`byOperator` records it as the operator's word, and not a user's."""

    by_operator: bool = False


class Question(Struct, frozen=True, rename="camel"):
    """`to` is the sender who was asked: by default, the item's author."""

    ref_id: Id
    to: Id | int | None = None


class DisputeFilter(Struct, frozen=True):
    topic: str | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class Disputes(Struct, frozen=True):
    disputes: list[views.DisputeView]


class Item(Struct, frozen=True, rename="camel"):
    ref_id: Id


class UserVerdict(Struct, frozen=True, rename="camel"):
    """With a `pendingId`, the verdict is dropped unless that question is the outstanding one."""

    verdict: Verdict
    pending_id: Id | None = None


class AskOutcome(Struct, frozen=True):
    result: AskResult


class AnswerOutcome(Struct, frozen=True):
    result: AnswerResult


class Summary(Struct, frozen=True):
    summary: str | None


class Title(Struct, frozen=True):
    title: str


class Retried(Struct, frozen=True):
    retried: int


class MessageToRetry(Struct, frozen=True, rename="camel"):
    """With no `messageId`, all of the topic's set-aside messages."""

    message_id: Id | None = None


class Ok(Struct, frozen=True):
    ok: bool = True


@api.get("/topic-intent")
async def names(instar: Instar) -> TopicList:
    """List the topics."""
    return TopicList([public_topic_id(name) for name in await instar.topics.names()])


@api.get("/capture/backlog")
async def backlog(instar: Instar) -> BacklogReport:
    """Show what waits to be read in all topics, and what was set aside."""
    return await instar.topics.backlog()


@api.get("/disputes")
async def disputes(instar: Instar, query: DisputeFilter) -> Disputes:
    """List the open disputes of one topic or of all, newest first."""
    return Disputes(await instar.topics.disputes(query.topic, limit=query.limit))


@api.post(f"{_TOPIC}/retry")
async def retry(instar: Instar, topic_id: TopicId, body: MessageToRetry) -> Retried:
    """Queue set-aside messages again."""
    return Retried(await instar.topics.retry(topic_id, body.message_id))


@api.get(f"{_TOPIC}/refs", wording={"tier": "invalid tier filter"})
async def refs(instar: Instar, topic_id: TopicId, query: TierFilter) -> views.RefList:
    """List the items of a tier or above, in creation order."""
    return await instar.topics.refs(topic_id, tier=query.tier)


@api.get(f"{_TOPIC}/diagnostics")
async def diagnostics(instar: Instar, topic_id: TopicId) -> views.Diagnostics:
    """Show the evidence behind each confidence."""
    return await instar.topics.diagnostics(topic_id)


@api.get(f"{_TOPIC}/pending")
async def pending(instar: Instar, topic_id: TopicId) -> views.PendingView:
    """Show the outstanding question and the queue behind it."""
    return await instar.topics.pending(topic_id)


@api.get(f"{_TOPIC}/telemetry")
async def telemetry(instar: Instar, topic_id: TopicId) -> Telemetry:
    """Show the topic's counters."""
    return Telemetry(public_topic_id(topic_id), await instar.topics.telemetry(topic_id))


@api.get(f"{_TOPIC}/capture-metrics")
async def capture_metrics(instar: Instar, topic_id: TopicId) -> views.CaptureMetrics:
    """Show what became of the topic's messages."""
    return await instar.topics.capture_metrics(topic_id)


@api.get(f"{_TOPIC}/briefing", media_type="text/plain", fails_open="")
async def briefing(instar: Instar, topic_id: str, query: Focus) -> PlainTextResponse:
    """Give the text to put before the agent's recent history.

    It may be empty. So is the 400 for a bad id, lest a client brief its agent with an error.
    """
    if not TOPIC_ID.fullmatch(topic_id):
        return PlainTextResponse("", 400)
    return await briefing_about(instar, topic_id, query)


@api.post(f"{_TOPIC}/briefing", media_type="text/plain", fails_open="")
async def briefing_about(instar: Instar, topic_id: TopicId, body: Focus) -> PlainTextResponse:
    """Give the briefing about a message that is too long or too private for a URL."""
    text = await instar.briefing(
        topic_id, body.about, body.budget, scopes=body.scopes, channel=body.channel
    )
    return PlainTextResponse(text)


@api.get(f"{_TOPIC}/search")
async def search(instar: Instar, topic_id: TopicId, query: Search) -> views.RefList:
    """List the items that bear on some text, best first."""
    return await instar.topics.search(topic_id, query.query, limit=query.limit)


@api.get(f"{_TOPIC}/messages")
async def messages(instar: Instar, topic_id: TopicId, query: MessagePage) -> Messages:
    """List the newest messages, redacted, oldest first."""
    return Messages(await instar.topics.messages(topic_id, **asdict(query)))


@api.get(f"{_TOPIC}/explain")
async def explain(instar: Instar, topic_id: TopicId, query: TurnChoice) -> Explanation:
    """Explain a turn: its briefing, drafts, checks, calls, capture, notices and cost."""
    return await instar.explain(topic_id, query.message_id, refused=query.refused)


@api.get(f"{_TOPIC}/search-messages")
async def search_messages(instar: Instar, topic_id: TopicId, query: MessageSearch) -> Messages:
    """List the messages that bear on some text, best first."""
    return Messages(await instar.topics.search_messages(topic_id, query.query, limit=query.limit))


@api.post(f"{_TOPIC}/arccheck", wording={"draftText": "draftText required"}, fails_open=_UNCHECKED)
async def arccheck(instar: Instar, topic_id: TopicId, body: DraftToCheck) -> ArcVerdict:
    """Check a draft against the topic. It is a signal, and never blocks."""
    return await instar.topics.check(topic_id, body.draft_text, scopes=body.scopes)


@api.post(f"{_TOPIC}/refs", status=201)
async def record(instar: Instar, topic_id: TopicId, query: Vouching, body: Statement) -> Item:
    """Vouch that the user stated something, or with `settled` confirmed it."""
    ref_id = await instar.topics.record(
        topic_id,
        body.text,
        kind=body.kind,
        settled=body.settled,
        replaces=body.replaces,
        by_operator=query.by_operator,
        from_=body.from_,
        until=body.until,
    )
    return Item(ref_id)


@api.post(_TOPIC + "/refs/{refId}/confirm")
async def confirm(instar: Instar, topic_id: TopicId, ref_id: Id, query: Vouching) -> Ok:
    """Vouch that the user confirmed an item, which settles it."""
    await instar.topics.confirm(topic_id, ref_id, by_operator=query.by_operator)
    return Ok()


@api.post(_TOPIC + "/refs/{refId}/retract")
async def retract(instar: Instar, topic_id: TopicId, ref_id: Id, query: Vouching) -> Ok:
    """Vouch that the user took an item back."""
    await instar.topics.retract(topic_id, ref_id, by_operator=query.by_operator)
    return Ok()


@api.post(_TOPIC + "/refs/{refId}/pin")
async def pin(instar: Instar, topic_id: TopicId, ref_id: Id) -> Ok:
    """Put an item first in line for every briefing, and keep it from fading."""
    await instar.topics.pin(topic_id, ref_id)
    return Ok()


@api.post(_TOPIC + "/refs/{refId}/unpin")
async def unpin(instar: Instar, topic_id: TopicId, ref_id: Id) -> Ok:
    """Let a pinned item fade, and compete for room, like any other."""
    await instar.topics.unpin(topic_id, ref_id)
    return Ok()


@api.delete(_TOPIC + "/refs/{refId}")
async def forget_item(instar: Instar, topic_id: TopicId, ref_id: Id) -> Ok:
    """Remove an item for good."""
    await instar.forget(topic_id, ref_id)
    return Ok()


@api.delete(_TOPIC)
async def forget(instar: Instar, topic_id: TopicId) -> Ok:
    """Remove all that any area holds about a topic, for good."""
    await instar.forget(topic_id)
    return Ok()


@api.post(f"{_TOPIC}/pending")
async def ask(instar: Instar, topic_id: TopicId, body: Question) -> AskOutcome:
    """Note that the user has been asked about an item, so that their next message can answer."""
    return AskOutcome(await instar.topics.ask(topic_id, body.ref_id, to=body.to))


@api.post(f"{_TOPIC}/pending/answer")
async def answer(instar: Instar, topic_id: TopicId, body: UserVerdict) -> AnswerOutcome:
    """Answer the outstanding question for the user, as a button would."""
    result = await instar.topics.answer(topic_id, body.verdict, question_id=body.pending_id)
    return AnswerOutcome(result)


@api.delete(f"{_TOPIC}/pending")
async def cancel_question(instar: Instar, topic_id: TopicId) -> AnswerOutcome:
    """Give up on the outstanding question."""
    return AnswerOutcome(await instar.topics.cancel_question(topic_id))


@api.put(f"{_TOPIC}/title")
async def set_title(instar: Instar, topic_id: TopicId, body: Title) -> Ok:
    """Give the topic a name for people, by which the page lists and finds it."""
    await instar.topics.set_title(topic_id, body.title)
    return Ok()


@api.put(f"{_TOPIC}/summary")
async def summarise(instar: Instar, topic_id: TopicId, body: Summary) -> Ok:
    """Give extraction the host's own summary of the topic as context, or with null remove it."""
    await instar.topics.summarise(topic_id, body.summary)
    return Ok()
