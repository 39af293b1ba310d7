"""Tool calls: the check before one runs, and those that wait for staff."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict

from instar_adapters._arguments import Cursor, Id, PageSize, Scopes, TopicId
from instar_adapters.areas.tools import ToolsArea
from instar_adapters.instar import Instar
from instar_adapters.starlette.api import Api
from instar_proto.conversation import ActionVerdict
from instar_proto.internal.conversation import CallEntry
from instar_proto.times import iso

api = Api("tools")

_CALL = "/calls/{callId}"

api.expose("GET", "/calls", ToolsArea.waiting, name="waiting_calls", under="calls")
api.expose("POST", f"{_CALL}/refuse", ToolsArea.refuse, name="refuse_call", echoes="call_id")
# Strict, since whoever sends new arguments must not have the old ones run.
api.expose(
    "POST",
    f"{_CALL}/approve",
    ToolsArea.approve,
    name="approve_call",
    echoes="call_id",
    strict=True,
)


class ActionToCheck(Struct, frozen=True, rename="camel"):
    """A tool call.

    `action` is what the tool amounts to, if `[permissions.tools]` does not list it.

    `message` is what the agent is answering, and `evidence` what its earlier tools returned.
    """

    name: Id
    arguments: dict[str, Any] = field(default_factory=dict)
    sender: Id | int | None = None
    channel: Id | None = None
    external: bool | None = None
    action: Id | None = None
    message: str | None = None
    message_id: Id | int | None = None
    evidence: tuple[Any, ...] = ()
    scopes: Scopes | None = None
    description: str = ""


class CallPage(Struct, frozen=True, rename="camel"):
    topic_id: TopicId | None = None
    limit: PageSize = 100
    before: Cursor | None = None


class CallRow(CallEntry, frozen=True, kw_only=True):
    seq: int
    at: str


class CallHistory(Struct, frozen=True):
    history: list[CallRow]


@api.post("/topic-intent/{topicId}/check-action")
async def check_action(instar: Instar, topic_id: TopicId, body: ActionToCheck) -> ActionVerdict:
    """Check a tool call before it runs. Run it only if `allowed` is true."""
    return await instar.check_action(topic_id, **asdict(body))


@api.get("/calls/history")
async def call_history(instar: Instar, query: CallPage) -> CallHistory:
    """The newest checks that did not simply pass, and what became of calls; oldest first."""
    rows = await instar.tools.history(query.topic_id, limit=query.limit, before=query.before)
    return CallHistory([CallRow(seq=r.seq, at=iso(r.at), **asdict(r.entry)) for r in rows])
