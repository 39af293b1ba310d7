"""What the agent is told about a topic, and the ways in which something leaves it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from instar_proto import beacon, flow, hub, org, permissions, topics
from instar_proto.conversation import _arrivals as arrivals
from instar_proto.conversation._arrivals import Arrivals, Decision
from instar_proto.conversation._calls import overtake
from instar_proto.errors import DamagedData, StoreError
from instar_proto.flow import Flow
from instar_proto.machine import Purge
from instar_proto.message import Message, scopes_for
from instar_proto.people import TopicMachine
from instar_proto.runtime import Assembly
from instar_proto.text import digest
from instar_proto.topics import Topic, events
from instar_proto.topics._forgetting import forget_topic
from instar_proto.topics._reading import reach_scopes

if TYPE_CHECKING:
    from instar_proto.conversation._config import Config

T = TypeVar("T")


def is_gated(config: "Config", topic: str) -> bool:
    return config.permissions.enabled or config.hub.watches(topic)


def message_turn(topic: str, message_id: str, work: Flow[T]) -> Flow[T]:
    """A message's copies and edits wait for its verdict."""
    return flow.in_turn(f"message {topic} {message_id}", work)


def line_turn(topic: str, work: Flow[T]) -> Flow[T]:
    """Nothing changes a message while it is on its way from the line to its topic."""
    return flow.in_turn(f"line {topic}", work)


def briefing(
    assembly: Assembly,
    config: "Config",
    topic: str,
    *,
    queued: bool = False,
    about: str | None = None,
    budget: int | None = None,
    scopes: Sequence[str | int] | None = None,
    channel: str | None = None,
) -> Flow[str]:
    """The rules for the channel, what other areas tell the agent, then the topic's own briefing."""
    scopes = scopes_for(topic, scopes)
    parts = [(yield from org.flows.briefing(config.org, channel))]
    for part in assembly.briefs:
        parts.append((yield from part(topic)))
    if config.beacon.enabled and set(scopes_for(topic)) <= set(scopes):
        parts.append((yield from beacon.flows.brief_channel(topic, config.beacon)))
    if config.topics.enabled:
        own = topics.flows.briefing(topic, queued=queued, about=about, budget=budget, scopes=scopes)
        parts.append((yield from own))
    return "\n\n".join(part for part in parts if part)


def edited(assembly: Assembly, config: "Config", topic: str, message: Message) -> Flow[None]:
    """An edit passes the permission gate like a new message, and is never a hub command."""

    def is_unchanged(machine: Topic, _: float) -> bool:
        seen = machine.state.backlog.seen.get(message.id)
        return seen is not None and seen.digest == digest(message.text)

    if config.topics.enabled and (yield from flow.read(Topic, topic, is_unchanged, queued=True)):
        return
    yield from org.flows.revised(topic, message.id, message.text)
    yield from overtake(topic, message.id, edited=True)
    if is_gated(config, topic):
        yield from message_turn(topic, message.id, _edit_through_gates(config, topic, message))
    elif config.topics.enabled:
        yield from line_turn(topic, flow.send(Topic, topic, events.Edited(message)))


def _edit_through_gates(config: "Config", topic: str, message: Message) -> Flow[None]:
    known = yield from flow.read(Arrivals, topic, lambda m, _: m.decision(message.id), queued=True)
    first = known or Decision(sender=message.sender)
    if not (first.is_kept and first.is_evidence):
        return
    message = replace(message, sender=message.sender or first.sender)
    if config.permissions.enabled and message.author == "user":
        judged = yield from permissions.judge(
            config.permissions, message.sender, message.text, directed=first.directed
        )
        with suppress(StoreError):
            row = permissions.ledger_row(replace(judged.verdict, source="edit", topic=topic))
            yield from flow.publish(row)
        is_refused = judged.verdict.blocks and not judged.is_heard
        if not judged.is_trusted or (is_refused and message.sender != first.sender):
            return
        message = replace(message, rank=judged.rank, directed=first.directed)
        if is_refused:
            message = replace(message, text="")  # The old words are gone, and the new don't count.

    def revise() -> Flow[None]:
        if message.author != "system":
            yield from flow.send(Arrivals, topic, arrivals.Revised(message.id, message.text))
            yield from hub.note(config.hub, topic, message, is_edit=True)
        if config.topics.enabled:
            yield from flow.send(Topic, topic, events.Edited(message))

    yield from line_turn(topic, revise())


def deleted(assembly: Assembly, config: "Config", topic: str, message_id: str) -> Flow[None]:
    def delete() -> Flow[None]:
        yield from org.flows.revised(topic, message_id, "")
        yield from overtake(topic, message_id, edited=True)
        if is_gated(config, topic):
            yield from flow.send(Arrivals, topic, arrivals.Revised(message_id, ""))
            yield from hub.note(config.hub, topic, Message(message_id, "user", ""), is_edit=True)
        if config.topics.enabled:
            yield from flow.send(Topic, topic, events.Deleted(message_id))
            yield from reach_scopes(topic)

    return line_turn(topic, delete())


def topic_machines(assembly: Assembly) -> list[type[TopicMachine]]:
    """`Topic` comes last, as it knows most about whose the others' rows are."""
    classes = (machine for machine, _ in assembly.machines.values())
    chosen = [machine for machine in classes if issubclass(machine, TopicMachine)]
    return sorted(chosen, key=lambda machine: issubclass(machine, Topic))


def forget(assembly: Assembly, config: "Config", topic: str) -> Flow[None]:
    """Remove a topic from every area. A machine that is damaged goes with its tombstones."""
    try:
        yield from _forget(assembly, topic)
    except DamagedData:
        for machine in topic_machines(assembly):
            try:
                # To count a looked-up table's rows loads, and so checks, all of the records.
                yield from flow.read(machine, topic, lambda m, _: len(m.records.tags), queued=True)
            except DamagedData:
                yield from flow.erase(machine, topic)
        yield from _forget(assembly, topic)


def _forget(assembly: Assembly, topic: str) -> Flow[None]:
    """The purge comes last, to take all the areas' bytes with it."""
    yield from line_turn(topic, flow.send(Arrivals, topic, arrivals.Forget()))
    for remove in assembly.on_forget:
        yield from remove(topic)
    if (yield from flow.read(Topic, topic, lambda m, _: m.is_unknown, queued=True)):
        yield from flow.publish(Purge(topic))
    else:
        yield from forget_topic(topic)
