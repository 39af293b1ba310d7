"""What the models were asked, and what that cost."""

from typing import Annotated

from msgspec import Meta, Struct

from instar_adapters.instar import Instar
from instar_adapters.starlette.api import Api
from instar_proto.internal.routing import KEEP_DAYS, UsageReport
from instar_proto.machine import Logged
from instar_proto.routing.events import AttemptRecord

api = Api("models")


class UsageQuery(Struct, frozen=True):
    days: Annotated[int, Meta(ge=1, le=KEEP_DAYS)] = 7


class AttemptQuery(Struct, frozen=True):
    after: Annotated[int, Meta(ge=0, le=2**53)] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class AttemptList(Struct, frozen=True):
    attempts: list[Logged[AttemptRecord]]


@api.get("/models/usage")
async def model_usage(instar: Instar, query: UsageQuery) -> UsageReport:
    """Count attempts and tokens by day, door and question, and today's against the cap."""
    return await instar.models.usage(query.days)


@api.get("/models/attempts")
async def model_attempts(instar: Instar, query: AttemptQuery) -> AttemptList:
    """List the first attempts past a cursor, or else the newest."""
    return AttemptList(await instar.models.attempts(after=query.after, limit=query.limit))
