"""The hub's flows, which screen a message or bind a conversation to a topic."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto.errors import FeatureOff, StoreError, TaskFailed, UsageError
from instar_proto.flow import Flow
from instar_proto.history._history import Recorded
from instar_proto.history._rows import Entry
from instar_proto.hub._gate import MAX_NAME_CHARACTERS, HubDecision, decide, skip_reason
from instar_proto.hub.events import (
    Bound,
    ClaimConversation,
    Conversation,
    CreateTopic,
    HubCommand,
    ListTopics,
    ReleaseConversation,
    Surface,
)
from instar_proto.hub.machine import Hub, name_for
from instar_proto.hub.settings import HubSettings
from instar_proto.hub.views import AUDIT, audit_record
from instar_proto.machine import Log, Notice
from instar_proto.message import check_topic, public_topic_id
from instar_proto.questions.hub import HubTurn, OfferedTopic
from instar_proto.text import comparable, one_line

_LAST_NUMBER = re.compile(r"(?:^|[:.@_])(-?[0-9]{1,15})$")

_LOOKS_BACK = 200


class Screened(Struct, frozen=True):
    """The hub's decision on a message."""

    decision: HubDecision
    effects: tuple[Log | HubCommand, ...] = ()
    """The audit row and any command, which the caller commits once for each message."""


def surface(
    settings: HubSettings,
    thread_id: str,
    peer: str,
    subject: str = "",
    *,
    topic_name: str | None = None,
    summary: str | None = None,
) -> Flow[Conversation]:
    """Put another agent's conversation in the hub, to wait there until it is bound to a topic."""
    settings.require_topic()
    surfaced = Surface(
        thread_id, peer, subject, topic_name, summary, (yield from _last_seq(settings))
    )
    return (yield from flow.send(Hub, "", surfaced))


def screen(
    settings: HubSettings, text: str, sender: str | None = None, message_id: str | None = None
) -> Flow[Screened]:
    """Judge a user's message in the hub. It fails open."""
    hub, context, waiting = str(settings.topic), list[HubTurn](), list[Conversation]()
    at = yield from flow.now()
    with suppress(StoreError):
        said: list[Entry] = []
        with suppress(FeatureOff):
            last_said = partial(_last_said, settings.max_turns)
            said = yield from flow.read(Recorded, hub, last_said, queued=True)
        context, waiting = yield from flow.read(
            Hub, "", lambda m, now: (m.context(said, now), m.waiting(now)), queued=True
        )
    names: dict[str, str] = {}
    if skip_reason(settings, text, context, waiting) is None:
        with suppress(TaskFailed):
            names = yield from _topics(settings)
    ids = _numbered(names)
    offered = (OfferedTopic(number, names[topic]) for number, topic in ids.items())
    decision = yield from decide(settings, text, context, offered, waiting)
    record = audit_record(settings, text, decision)
    if record is None:
        return Screened(decision)
    target = ids[decision.target.id] if decision.target else None
    record = replace(
        record, target_topic_id=target and public_topic_id(target), message_id=message_id
    )
    row = AUDIT.log(record, hub, sender)
    if not (decision.consume and decision.intent):
        return Screened(decision, (row,))
    return Screened(
        decision, (row, HubCommand(hub, decision.intent, at, target, decision.thread_id))
    )


def _last_seq(settings: HubSettings) -> Flow[int]:
    try:
        return (yield from flow.read(Recorded, str(settings.topic), _seq_of_last))
    except FeatureOff:  # An assembly with the hub alone has no record.
        return 0


def _seq_of_last(machine: Recorded, _: float) -> int:
    return machine.history.cursors.last


def _last_said(most: int, machine: Recorded, _: float) -> list[Entry]:
    latest = islice(machine.history.before(), _LOOKS_BACK)
    return list(islice((each for each in latest if each.text and each.verdict.is_kept), most))


def bind(
    settings: HubSettings,
    action: str,
    *,
    thread_id: str | None = None,
    topic: str | int | None = None,
    topic_name: str | None = None,
    auto_pick: bool = False,
) -> Flow[Conversation]:
    """Give a conversation a topic. `TaskFailed` means that the chat could not supply one."""
    claim = ClaimConversation((yield from flow.new_id()), thread_id, auto_pick)
    return (yield from _bind(settings, action, claim, topic, topic_name))


def obey(settings: HubSettings, command: HubCommand) -> Flow[None]:
    claim = ClaimConversation(command.id, command.thread_id, auto_pick=True, asked_at=command.at)
    try:
        yield from _bind(settings, command.action, claim, command.target, None)
    except (UsageError, TaskFailed) as error:
        why = str(error) if isinstance(error, UsageError) else "the chat did not give me a topic"
        text = f"I couldn't {command.action} that: {why}."
        yield from flow.publish(Notice("hub-bind-failed", text, command.hub, id=command.id))


def _bind(
    settings: HubSettings,
    action: str,
    claim: ClaimConversation,
    topic: str | int | None,
    name: str | None,
) -> Flow[Conversation]:
    settings.require_topic()
    if action not in ("open", "tie"):
        raise UsageError("action must be open or tie")
    conversation, is_done = yield from flow.send(Hub, "", claim)
    if is_done:
        return conversation
    name = one_line(name or "", MAX_NAME_CHARACTERS)
    try:
        if action == "tie" and topic is not None:
            found = yield from _by_id(settings, topic)
        elif action == "tie" and not name:
            raise UsageError("a tie needs the id or the name of a topic")
        else:
            # In turn, or two binds to one new name would each make a topic.
            by_name = _by_name(settings, name or name_for(conversation))
            found = yield from flow.in_turn("hub topics", by_name)
    except (UsageError, TaskFailed):
        yield from flow.send(Hub, "", ReleaseConversation(conversation.thread_id))
        raise
    bound = Bound(conversation.thread_id, *found, (yield from _last_seq(settings)))
    return (yield from flow.send(Hub, "", bound))


def _by_id(settings: HubSettings, given: str | int) -> Flow[tuple[str, str | None]]:
    """A topic that is not listed is taken on trust: a chat may not know all of its own."""
    topic, names = check_topic(given), dict[str, str]()
    with suppress(TaskFailed):
        names = yield from _topics(settings)
    ending_so = [known for known in names if str(_last_number(known)) == topic]
    if topic not in names and len(ending_so) == 1:
        topic = ending_so[0]
    if topic == str(settings.topic):
        raise UsageError("a conversation cannot be tied to the hub itself")
    return topic, one_line(names.get(topic, ""), MAX_NAME_CHARACTERS) or None


def _by_name(settings: HubSettings, name: str) -> Flow[tuple[str, str | None]]:
    for topic, known in (yield from _topics(settings)).items():
        if comparable(known) == comparable(name):
            return topic, one_line(known, MAX_NAME_CHARACTERS)
    return (yield from flow.perform(CreateTopic(name))), name


def _topics(settings: HubSettings) -> Flow[dict[str, str]]:
    names = yield from flow.perform(ListTopics())
    return {topic: name for topic, name in names.items() if topic != str(settings.topic)}


def _numbered(topics: Iterable[str]) -> dict[int, str]:
    """A model picks a number. Where an id ends in one, people know the topic by it: keep it."""
    listed = list(topics)
    numbers = [number for topic in listed if (number := _last_number(topic)) is not None]
    is_usable = len(set(numbers)) == len(listed)
    return dict(zip(numbers if is_usable else range(1, len(listed) + 1), listed, strict=True))


def _last_number(topic: str) -> int | None:
    match = _LAST_NUMBER.search(topic)
    return int(match[1]) if match else None


# The area's spec
