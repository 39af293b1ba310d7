"""Tool calls: the check before one runs, and those that wait for staff."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import asdict

from instar_adapters.instar import Instar
from instar_adapters.starlette._inputs import Scopes
from instar_adapters.starlette.api import Api, Id, TopicId
from instar_proto.conversation import ActionVerdict, WaitingCall
from instar_proto.internal.conversation import CallEntry
from instar_proto.times import iso

api = Api("tools")


class ActionToCheck(Struct, frozen=True, rename="camel"):
    """`action` is what the tool amounts to, if `[permissions.tools]` does not list it.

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


class OfTopic(Struct, frozen=True, rename="camel"):
    topic_id: TopicId | None = None


class CallPage(OfTopic, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    before: Annotated[int, Meta(ge=0, le=2**53)] | None = None


class WaitingCalls(Struct, frozen=True):
    calls: list[WaitingCall]


class CallRow(CallEntry, frozen=True, kw_only=True):
    seq: int
    at: str


class CallHistory(Struct, frozen=True):
    history: list[CallRow]


class CallApproval(Struct, frozen=True, forbid_unknown_fields=True):
    """Any other key is refused: whoever sends new arguments must not have the old ones run.

    `override` is the `warningId` of a call that is to run despite its warnings.
    """

    by: Id | None = None
    override: Id | None = None


class CallRefusal(Struct, frozen=True):
    by: Id | None = None
    reason: str = ""


class HandledCall(Struct, frozen=True, rename="camel"):
    call_id: str


@api.post("/topic-intent/{topicId}/check-action")
async def check_action(instar: Instar, topic_id: TopicId, body: ActionToCheck) -> ActionVerdict:
    """Check a tool call before it runs. Run it only if `allowed` is true."""
    return await instar.check_action(topic_id, **asdict(body))


@api.get("/calls")
async def waiting_calls(instar: Instar, query: OfTopic) -> WaitingCalls:
    """The calls that are held, approved but not yet run, or in doubt; oldest first."""
    return WaitingCalls(await instar.tools.waiting(query.topic_id))


@api.get("/calls/history")
async def call_history(instar: Instar, query: CallPage) -> CallHistory:
    """The newest checks that did not simply pass, and what became of calls; oldest first."""
    rows = await instar.tools.history(query.topic_id, limit=query.limit, before=query.before)
    return CallHistory([CallRow(seq=r.seq, at=iso(r.at), **asdict(r.entry)) for r in rows])


@api.post("/calls/{callId}/approve")
async def approve_call(instar: Instar, call_id: Id, body: CallApproval) -> HandledCall:
    """Have a held call run. Its result comes as a notice. With a warning, it gives 409."""
    await instar.tools.approve(call_id, by=body.by, override=body.override)
    return HandledCall(call_id)


@api.post("/calls/{callId}/refuse")
async def refuse_call(instar: Instar, call_id: Id, body: CallRefusal) -> HandledCall:
    """See that a waiting call never runs, or take one that is in doubt off the list."""
    await instar.tools.refuse(call_id, by=body.by, reason=body.reason)
    return HandledCall(call_id)
