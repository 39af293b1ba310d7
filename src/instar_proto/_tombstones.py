"""Digests of forgotten people's messages and topics, so that nothing late revives them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from instar_proto import flow
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.machine import Effect, Event, Machine
from instar_proto.message import Message
from instar_proto.records import Records
from instar_proto.text import digest
from instar_proto.topics import Topic

_WHOLE_TOPIC = ""


class Add(Event, frozen=True):
    """Store more tombstones."""

    digests: tuple[str, ...]


class _Head(Struct):
    """The head of `Tombstones`."""

    is_used: bool = False


class Tombstones(Machine):
    """The one machine that holds all tombstones. It looks nothing up until it has some."""

    kind = "tombstones"
    looked_up = ("digest",)

    def __init__(self, name: str = "", records: Records | None = None) -> None:
        super().__init__(name, records)
        self._head = self.records.head(_Head)
        self._digests = self.records.lookup("digest", bool)

    def has(self, topic: str, message_id: str) -> bool:
        return self._head.is_used and _digest(topic, message_id) in self._digests

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, Add):
            return self.other(event)
        self._head.is_used |= bool(event.digests)
        self._digests.update(dict.fromkeys(event.digests, True))
        return []


def add(topic: str, message_ids: Iterable[str], *, is_whole: bool = False) -> Flow[None]:
    """Mark these messages as forgotten, and with `is_whole` their topic too."""
    ids = (*message_ids, _WHOLE_TOPIC) if is_whole else message_ids
    return flow.send(Tombstones, "", Add(tuple(_digest(topic, each) for each in ids)))


def is_forgotten(topic: str, message_id: str) -> Flow[bool]:
    """Whether a message went when its sender was forgotten. False if the store cannot say."""
    try:
        return (yield from flow.read(Tombstones, "", lambda m, _: m.has(topic, message_id)))
    except StoreError:
        return False


def answers_forgotten(topic: str, message_id: str | None, *, or_item: bool = False) -> Flow[bool]:
    """Whether a draft answers a forgotten message or, naming none, its topic went whole.

    With `or_item`, also whether an item has been forgotten since, which the draft may repeat.
    """

    def came_before(machine: Topic, _: float) -> bool:
        head = machine.state.head
        last = max(head.forgotten_to, head.words_forgotten_to * or_item)
        entry = machine.history.find(message_id) if last else None
        return entry is not None and entry.seq <= last

    if message_id is not None:
        with suppress(StoreError):
            if (yield from flow.read(Topic, topic, came_before, queued=True)):
                return True
        return (yield from is_forgotten(topic, message_id))
    return (yield from is_forgotten(topic, _WHOLE_TOPIC)) and (
        yield from flow.read(Topic, topic, lambda m, _: m.is_unknown, queued=True)
    )


def not_forgotten(topic: str, messages: Sequence[Message]) -> Flow[list[Message]]:
    """These messages, less those that went when their senders were forgotten."""
    return flow.read(
        Tombstones, "", lambda m, _: [each for each in messages if not m.has(topic, each.id)]
    )


def _digest(topic: str, message_id: str) -> str:
    return digest(f"{topic} {message_id}")
