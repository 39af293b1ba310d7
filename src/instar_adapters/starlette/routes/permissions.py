"""The permission gate's ledger, its grants, and its check on a tool call."""

from msgspec import Struct

from instar_adapters._arguments import Anomaly, Id, TopicId
from instar_adapters.instar import Instar
from instar_adapters.starlette._inputs import Paging
from instar_adapters.starlette.api import Api
from instar_proto.permissions import FloorAction, PermissionVerdict, views
from instar_proto.times import HOUR

api = Api("permissions", require=lambda instar: instar.permissions.require_on())


class LedgerQuery(Paging, frozen=True):
    stopped: bool = False


class ToolCall(Struct, frozen=True, rename="camel"):
    sender: Id | int
    action: Id
    topic_id: TopicId | int | None = None
    channel: Id | None = None
    anomaly: Anomaly | None = None


class Authorization(Struct, frozen=True):
    """A verdict on a tool call.

    `allowed` is what the rules say. `blocks` is false throughout in observe mode.
    """

    allowed: bool
    blocks: bool
    verdict: PermissionVerdict


class GrantFilter(Struct, frozen=True):
    ended: bool = False


class NewGrant(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    scope: FloorAction
    granted_to: Id | int
    authorized_by: Id | int
    seconds: float = HOUR


@api.get("/permissions/ledger")
async def ledger(instar: Instar, query: LedgerQuery) -> views.LedgerPage:
    """Read the ledger, with a summary of what was or would have been stopped."""
    return await instar.permissions.report(
        limit=query.limit, after=query.after, since=query.start, stopped=query.stopped
    )


@api.post("/permissions/authorize")
async def authorize(instar: Instar, body: ToolCall) -> Authorization:
    """Ask whether a user may have a tool called."""
    verdict = await instar.permissions.authorize(
        body.sender, body.action, topic=body.topic_id, channel=body.channel, anomaly=body.anomaly
    )
    return Authorization(verdict.allowed, verdict.blocks, verdict)


@api.get("/permissions/grants")
async def grants(instar: Instar, query: GrantFilter) -> views.GrantList:
    """List the active grants, or with `ended` all of them."""
    listed = await instar.permissions.grants(ended=query.ended)
    return views.grant_list(listed, instar.driver.clock.now())


@api.post("/permissions/grants", status=201)
async def grant(instar: Instar, body: NewGrant) -> views.GrantView:
    """Let a user ask for one floor action, for a while."""
    issued = await instar.permissions.grant(
        body.granted_to, body.scope, by=body.authorized_by, seconds=body.seconds
    )
    return views.grant_view(issued, instar.driver.clock.now())


@api.delete("/permissions/grants/{grantId}")
async def revoke(instar: Instar, grant_id: Id) -> views.GrantView:
    """Revoke a grant."""
    return views.grant_view(await instar.permissions.revoke(grant_id), instar.driver.clock.now())
