"""The loop for a host in another language: messages in, drafts reviewed, and word of sending."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from instar_adapters._arguments import Anomaly, Id, Scopes, TopicId
from instar_adapters.instar import Instar
from instar_adapters.starlette._method_routes import Ok
from instar_adapters.starlette.api import Api
from instar_proto.conversation import ActionVerdict, Review
from instar_proto.errors import UsageError
from instar_proto.internal.conversation import sessions
from instar_proto.message import Author, Message, check_id, check_text, optional_id
from instar_proto.times import from_iso
from instar_proto.topics import ArcVerdict

api = Api("conversation", require=lambda instar: instar.topics.require_on())
hooks = Api("sessions")

_TOPIC = "/topic-intent/{topicId}"


class RepliedTo(Struct, frozen=True, rename="camel"):
    """The earlier message that a message answers. Its words are never its sender's evidence."""

    text: str
    author: Author = "agent"
    sender: Id | int | None = None
    message_id: Id | int | None = None

    def message(self) -> Message:
        sender = None if self.sender is None else str(self.sender)
        return Message(
            optional_id(self.message_id, "messageId") or "", self.author, self.text, sender
        )


class NewMessage(Struct, frozen=True, rename="camel"):
    """A message.

    Only a human is a `user`. Give the platform's `messageId`, so that a retry counts once.
    """

    author: Author
    text: str
    message_id: Id | int | None = None
    sender: Id | int | None = None
    channel: Id | None = None
    directed: bool = True
    sender_name: str | None = None
    time_zone: Id | None = None
    anomaly: Anomaly | None = None
    at: Annotated[str, Meta(extra_json_schema={"format": "date-time"})] | None = None
    scopes: Scopes | None = None
    replies_to: RepliedTo | None = None


class Waiting(Struct, frozen=True):
    wait: bool = False


class Received(Struct, frozen=True, rename="camel"):
    """What to do with a message.

    If `deliver` is false, keep the message from the agent and tell its sender `reply`.

    `captured` is null unless the request waited, and false if it waited in vain. With
    `overflow` the topic's backlog is full, and the message will not be read.
    """

    message_id: str
    deliver: bool
    duplicate: bool
    briefing: str
    reply: str | None
    reason: str | None
    captured: bool | None
    overflow: bool = False


class Edit(Struct, frozen=True, rename="camel"):
    author: Author
    text: str
    sender: Id | int | None = None
    replies_to: RepliedTo | None = None


class DraftToReview(Struct, frozen=True, rename="camel"):
    """A draft. With no `channel`, a draft counts as external."""

    draft_text: str
    channel: Id | None = None
    external: bool | None = None
    session: Id | None = None
    revision: bool = False
    recipient_type: Id | None = None
    final: bool = False
    evidence: tuple[Any, ...] = ()
    message: str | None = None
    message_id: Id | int | None = None
    sender: Id | int | None = None
    metadata: dict[str, Any] | None = None
    scopes: Scopes | None = None


class Reviewed(Struct, frozen=True, rename="camel"):
    """A draft's review. `receipt` is opaque, holds the draft, and is what `sent` takes."""

    send: bool
    outcome: str
    redraft: bool
    feedback: str
    holding_line: str | None
    arc: ArcVerdict
    receipt: bytes


class Sent(Struct, frozen=True, rename="camel"):
    """Word that a draft went out.

    `asked` is the item that the draft asks the user to confirm.

    True means the one that the review named, false none, and null goes by the review's reading.
    """

    receipt: bytes
    asked: Id | bool | None = None
    message_id: Id | int | None = None


@api.post(f"{_TOPIC}/messages", status=202)
async def receive(instar: Instar, topic_id: TopicId, query: Waiting, body: NewMessage) -> Received:
    """Pass a message through the gates and store it.

    Capture goes on in the background, unless `wait` holds the answer until it is done.
    """
    given = _arguments(body)
    given["at"] = None if body.at is None else from_iso(body.at, "at")
    inbound = await instar.receive(topic_id, **given)
    captured = None
    if query.wait and inbound.deliver:
        captured = await instar.topics.caught_up(topic_id, instar.config.topics.capture_wait)
    return Received(
        inbound.message_id,
        inbound.deliver,
        inbound.duplicate,
        inbound.briefing,
        inbound.reply,
        inbound.reason,
        captured,
        inbound.overflow,
    )


@api.put(_TOPIC + "/messages/{messageId}", status=202)
async def edited(instar: Instar, topic_id: TopicId, message_id: Id, body: Edit) -> Ok:
    """Give a message its new text, which is captured in place of the old."""
    await instar.edited(topic_id, check_id(message_id, "messageId"), **_arguments(body))
    return Ok()


@api.delete(_TOPIC + "/messages/{messageId}")
async def deleted(instar: Instar, topic_id: TopicId, message_id: Id) -> Ok:
    """Remove a message, and its evidence with it."""
    await instar.deleted(topic_id, check_id(message_id, "messageId"))
    return Ok()


@api.post(f"{_TOPIC}/review")
async def review(instar: Instar, topic_id: TopicId, body: DraftToReview) -> Reviewed:
    """Check a draft against the topic and the organisation's rules, before it is sent."""
    given = _arguments(body)
    given["draft"] = check_text(given.pop("draft_text"), "draftText")
    given["recipient_type"] = optional_id(body.recipient_type, "recipientType")
    made = await instar.review(topic_id, **given)
    # The client keeps the review for us, so an unsent draft is never stored.
    draft = replace(made.draft, message=None, evidence=(), metadata=None)
    receipt = msgspec.json.encode(replace(made, draft=draft))
    return Reviewed(
        made.send, made.outcome, made.redraft, made.feedback, made.holding_line, made.arc, receipt
    )


@api.post(f"{_TOPIC}/sent", status=202)
async def sent(instar: Instar, topic_id: TopicId, body: Sent) -> Ok:
    """Note that a reviewed draft went out. A repeat counts once."""
    try:
        made = msgspec.json.decode(body.receipt, type=Review)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise UsageError("invalid receipt: send the one that `review` gave") from None
    if made.draft.topic != topic_id:
        raise UsageError("invalid receipt: it is for another topic")
    await instar.sent(made, asked=body.asked, message_id=optional_id(body.message_id, "messageId"))
    return Ok()


def _arguments(body: NewMessage | Edit | DraftToReview) -> dict[str, Any]:
    """A body as its method's arguments. A bad id is named as the client spelt it."""
    given = asdict(body)
    if "message_id" in given:
        given["message_id"] = optional_id(given["message_id"], "messageId")
    if replied := given.get("replies_to"):
        given["replies_to"] = replied.message()
    return given


# An agent that runs by itself, and calls us at certain moments, as a hook does


class SessionNote(Struct, frozen=True):
    note: str


@hooks.post(f"{_TOPIC}/session/note")
async def session_note(instar: Instar, topic_id: TopicId, body: sessions.NoteWanted) -> SessionNote:
    """Give what a session has yet to be told: the whole briefing, or what has changed in it."""
    flow = sessions.note(instar.driver.assembly, instar.config, topic_id, body)
    return SessionNote(await instar.driver.run(flow))


@hooks.post(f"{_TOPIC}/session/call")
async def session_call(
    instar: Instar, topic_id: TopicId, body: sessions.SessionCall
) -> ActionVerdict:
    """Check a tool call. One that a model should have judged and did not is `unchecked`."""
    flow = sessions.check(instar.driver.assembly, instar.config, topic_id, body)
    return await instar.driver.run(flow)


@hooks.post(f"{_TOPIC}/session/result", status=202)
async def session_result(instar: Instar, topic_id: TopicId, body: sessions.SessionResult) -> Ok:
    """Keep what a tool returned, for later checks."""
    await instar.driver.run(sessions.record(instar.driver.assembly, instar.config, topic_id, body))
    return Ok()
