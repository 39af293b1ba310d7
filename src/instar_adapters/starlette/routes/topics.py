"""What a topic holds, in the TypeScript instar's shapes, and the host's own say in it."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict
from starlette.responses import PlainTextResponse

from instar_adapters._arguments import Count, Id, Scopes, Text, TopicId
from instar_adapters.areas.topics import TopicsArea
from instar_adapters.instar import Instar
from instar_adapters.starlette.api import Api
from instar_proto.internal.topics import (
    unchecked,
)
from instar_proto.message import TOPIC_ID, public_topic_id
from instar_proto.topics import ArcVerdict, RefKind

api = Api("topics", require=lambda instar: instar.topics.require_on())

_TOPIC = "/topic-intent/{topicId}"
_ITEM = _TOPIC + "/refs/{refId}"
_UNCHECKED = unchecked("the store could not be used")

api.expose("GET", "/capture/backlog", TopicsArea.backlog)
api.expose("GET", "/disputes", TopicsArea.disputes, rename={"topic": "topic"}, under="disputes")

api.expose("DELETE", _TOPIC, Instar.forget, without=["ref_id"])
api.expose("PUT", f"{_TOPIC}/title", TopicsArea.set_title)
api.expose("PUT", f"{_TOPIC}/summary", TopicsArea.summarise)
api.expose("GET", f"{_TOPIC}/messages", TopicsArea.messages, under="messages")
api.expose("GET", f"{_TOPIC}/search-messages", TopicsArea.search_messages, under="messages")
api.expose("POST", f"{_TOPIC}/retry", TopicsArea.retry, under="retried")
api.expose("GET", f"{_TOPIC}/explain", Instar.explain)
api.expose("GET", f"{_TOPIC}/diagnostics", TopicsArea.diagnostics)
api.expose("GET", f"{_TOPIC}/capture-metrics", TopicsArea.capture_metrics)

api.expose("GET", f"{_TOPIC}/search", TopicsArea.search)
api.expose(
    "GET",
    f"{_TOPIC}/refs",
    TopicsArea.refs,
    without=["at"],
    wording={"tier": "invalid tier filter"},
)
api.expose("POST", f"{_ITEM}/confirm", TopicsArea.confirm, in_query=True)
api.expose("POST", f"{_ITEM}/retract", TopicsArea.retract, in_query=True)
api.expose("POST", f"{_ITEM}/pin", TopicsArea.pin)
api.expose("POST", f"{_ITEM}/unpin", TopicsArea.unpin)
api.expose("DELETE", _ITEM, Instar.forget, name="forget_item")

api.expose("GET", f"{_TOPIC}/pending", TopicsArea.pending)
api.expose("POST", f"{_TOPIC}/pending", TopicsArea.ask, under="result")
api.expose("DELETE", f"{_TOPIC}/pending", TopicsArea.cancel_question, under="result")
api.expose(
    "POST",
    f"{_TOPIC}/pending/answer",
    TopicsArea.answer,
    rename={"question_id": "pending_id"},
    under="result",
)


class TopicList(Struct, frozen=True):
    topics: list[str | int]


class Focus(Struct, frozen=True):
    """What a briefing is for.

    `about` is the message in hand, `budget` the most characters, and `channel` picks rules.
    """

    about: str | None = None
    budget: Count | None = None
    scopes: Scopes | None = None
    channel: Id | None = None


class Telemetry(Struct, frozen=True, rename="camel"):
    topic_id: str | int
    telemetry: dict[str, Any]


class DraftToCheck(Struct, frozen=True, rename="camel"):
    """A draft. `forUserTurn` is accepted for the TypeScript instar's clients, and has no effect."""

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
    """Whose word an item is. `byOperator` records it as the operator's word, and not a user's."""

    by_operator: bool = False


class Item(Struct, frozen=True, rename="camel"):
    ref_id: Id


@api.get("/topic-intent")
async def names(instar: Instar) -> TopicList:
    """List the topics."""
    return TopicList([public_topic_id(name) for name in await instar.topics.names()])


@api.get(f"{_TOPIC}/telemetry")
async def telemetry(instar: Instar, topic_id: TopicId) -> Telemetry:
    """Show the topic's counters."""
    return Telemetry(public_topic_id(topic_id), await instar.topics.telemetry(topic_id))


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
    return PlainTextResponse(await instar.briefing(topic_id, **asdict(body)))


@api.post(f"{_TOPIC}/arccheck", wording={"draftText": "draftText required"}, fails_open=_UNCHECKED)
async def arccheck(instar: Instar, topic_id: TopicId, body: DraftToCheck) -> ArcVerdict:
    """Check a draft against the topic. It is a signal, and never blocks."""
    return await instar.topics.check(topic_id, body.draft_text, scopes=body.scopes)


@api.post(f"{_TOPIC}/refs", status=201)
async def record(instar: Instar, topic_id: TopicId, query: Vouching, body: Statement) -> Item:
    """Vouch that the user stated something, or with `settled` confirmed it."""
    return Item(await instar.topics.record(topic_id, **asdict(body), **asdict(query)))
