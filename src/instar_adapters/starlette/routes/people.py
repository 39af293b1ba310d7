"""Exporting and forgetting a person. The id is in the body, so that no access log keeps it."""

from typing import Any

from msgspec import Struct

from instar_adapters.instar import Instar
from instar_adapters.starlette.api import Api, Id, TopicId
from instar_proto.conversation import ForgottenPerson

api = Api("people")


class PersonRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """`topics` are topics and scopes that are theirs alone, beside those known to be."""

    person: Id | int
    topics: tuple[TopicId | int, ...] = ()


@api.post("/people/export")
async def export(instar: Instar, body: PersonRequest) -> dict[str, Any]:
    """Give all that is stored of one person."""
    return await instar.export_person(body.person, topics=body.topics)


@api.post("/people/forget")
async def forget(instar: Instar, body: PersonRequest) -> ForgottenPerson:
    """Remove one person's words and id from every topic and area, for good."""
    return await instar.forget_person(body.person, topics=body.topics)
