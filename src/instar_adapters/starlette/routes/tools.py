"""Tool calls: the check before one runs, and those that wait for staff."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict

from instar_adapters.instar import Instar
from instar_adapters.starlette.api import Api, Id, TopicId
from instar_proto.conversation import ActionVerdict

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


@api.post("/topic-intent/{topicId}/check-action")
async def check_action(instar: Instar, topic_id: TopicId, body: ActionToCheck) -> ActionVerdict:
    """Check a tool call before it runs. Run it only if `allowed` is true."""
    return await instar.check_action(topic_id, **asdict(body))
