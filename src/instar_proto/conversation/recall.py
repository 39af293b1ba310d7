"""What the agent is told about a topic, and the ways in which something leaves it."""

from typing import TYPE_CHECKING

from instar_proto import flow, topics
from instar_proto.flow import Flow
from instar_proto.machine import Purge
from instar_proto.message import Message
from instar_proto.runtime import Assembly
from instar_proto.topics import Topic, events

if TYPE_CHECKING:
    from instar_proto.conversation.config import Config


def briefing(
    assembly: Assembly, config: "Config", topic: str, *, queued: bool = False
) -> Flow[str]:
    """What other areas tell the agent, then the topic's own briefing."""
    parts = []
    for part in assembly.briefs:
        parts.append((yield from part(topic)))
    if config.topics.enabled:
        parts.append((yield from topics.flows.briefing(topic, queued=queued)))
    return "\n\n".join(part for part in parts if part)


def edited(assembly: Assembly, config: "Config", topic: str, message: Message) -> Flow[None]:
    if config.topics.enabled:
        yield from flow.send(Topic, topic, events.Edited(message))


def deleted(assembly: Assembly, config: "Config", topic: str, message_id: str) -> Flow[None]:
    if config.topics.enabled:
        yield from flow.send(Topic, topic, events.Deleted(message_id))


def forget(assembly: Assembly, config: "Config", topic: str) -> Flow[None]:
    """Remove a topic from every area. The purge comes last, to take all their bytes with it."""
    for remove in assembly.on_forget:
        yield from remove(topic)
    if config.topics.enabled:
        yield from flow.send(Topic, topic, events.Forget())
    else:
        yield from flow.publish(Purge(topic))
