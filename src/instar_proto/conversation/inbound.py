"""The one way in."""

from typing import TYPE_CHECKING

from msgspec import Struct

from instar_proto import flow
from instar_proto.conversation.recall import briefing
from instar_proto.flow import Flow
from instar_proto.message import Message
from instar_proto.runtime import Assembly
from instar_proto.topics import Topic, events

if TYPE_CHECKING:
    from instar_proto.conversation.config import Config


class Incoming(Struct, frozen=True):
    """A message and how it came.

    `directed` is false for group talk that does not address the agent. `anomaly` is the host's
    own score, from 0 to 1, of how unlike its sender the message is.
    """

    topic: str
    message: Message
    channel: str | None = None
    directed: bool = True
    anomaly: float | None = None


class Inbound(Struct, frozen=True):
    """What to do with a message. If it is not delivered, `reply` is what to tell its sender."""

    message_id: str
    deliver: bool
    briefing: str = ""
    duplicate: bool = False
    reply: str | None = None
    reason: str | None = None


def install(assembly: Assembly, config: "Config") -> None:
    pass


def receive(assembly: Assembly, config: "Config", incoming: Incoming) -> Flow[Inbound]:
    topic, message = incoming.topic, incoming.message
    duplicate = False
    if config.topics.enabled:
        duplicate = (yield from flow.send(Topic, topic, events.Heard(message))) == "duplicate"
    if message.author == "user" and not duplicate:
        for listener in assembly.on_user_message:
            yield from listener(topic, message)
    text = yield from briefing(assembly, config, topic, queued=True)
    return Inbound(message.id, True, text, duplicate)
