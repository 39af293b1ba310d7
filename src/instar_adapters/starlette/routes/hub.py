"""The hub's conversations, its binder and its audit log."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from instar_adapters._arguments import (
    Id,
    TopicId,
)
from instar_adapters.instar import Instar
from instar_adapters.starlette._inputs import Paging
from instar_adapters.starlette.api import Api, HttpError
from instar_proto.errors import FeatureOff, TaskFailed
from instar_proto.hub import views

api = Api("hub", require=lambda instar: instar.hub.require_on())

_HUB = "/threadline/hub"


class AuditQuery(Paging, frozen=True):
    commands: bool = False


class NewConversation(Struct, frozen=True, rename="camel"):
    thread_id: Id | int
    peer: str
    subject: str = ""
    topic_name: str | None = None
    summary: str | None = None


class BindRequest(Struct, frozen=True, rename="camel"):
    action: Literal["open", "tie"]
    thread_id: Id | int | None = None
    target_topic_id: TopicId | int | None = None
    target_topic_name: str | None = None
    auto_pick: bool = False


class Binding(Struct, frozen=True, rename="camel"):
    ok: bool
    action: str
    thread_id: str
    topic_id: int | str | None
    topic_name: str | None


@api.get(f"{_HUB}/audit")
async def audit(instar: Instar, query: AuditQuery) -> views.AuditPage:
    """Read the audit log, with a summary of what was or would have been consumed."""
    return await instar.hub.report(
        limit=query.limit, after=query.after, since=query.start, commands=query.commands
    )


@api.get(f"{_HUB}/conversations")
async def conversations(instar: Instar) -> views.ConversationList:
    """List the waiting and the bound conversations."""
    return views.conversation_list(await instar.hub.conversations())


@api.post(f"{_HUB}/conversations")
async def surface(instar: Instar, body: NewConversation) -> views.ConversationView:
    """Announce a conversation in the hub, unless it is known already."""
    return views.conversation_view(await instar.hub.surface(**asdict(body)))


@api.post(f"{_HUB}/bind", wording={"action": "action must be open or tie"})
async def bind(instar: Instar, body: BindRequest) -> Binding:
    """Open a conversation as a topic of its own, or tie it to an existing one."""
    try:
        bound = await instar.hub.bind(
            body.action,
            thread_id=body.thread_id,
            topic=body.target_topic_id,
            topic_name=body.target_topic_name,
            auto_pick=body.auto_pick,
        )
    except TaskFailed as failure:
        if failure.reason == "no_chat":
            raise FeatureOff("the hub's topic is in no configured chat") from None
        raise HttpError(500, f"the chat could not supply a topic ({failure.reason})") from None
    view = views.conversation_view(bound)
    return Binding(True, body.action, view.thread_id, view.topic_id, view.topic_name)
