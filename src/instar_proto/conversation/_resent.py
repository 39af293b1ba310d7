"""What a host that is given a whole transcript for each turn must know of its earlier messages.

A message that a gate stopped is still in that transcript, and one that passed may have been
rewritten since. Only digests are kept: a topic's newest 2,000 that passed, and all that were
stopped. Those outlast `forget`, as the client's transcript does.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from instar_proto import flow
from instar_proto._tools.arguments import identity
from instar_proto.flow import Flow
from instar_proto.machine import Effect, Event, Machine, Reply
from instar_proto.records import Records
from instar_proto.runtime import AreaSpec
from instar_proto.text import well_formed

MAX_KEPT = 2000


class Judged(Event, frozen=True):
    """A gate has stopped or passed the text with this digest."""

    digest: str
    is_withheld: bool


class Shown(Event[list[bool]], frozen=True):
    """A transcript's ids and texts, as digests. Gives whether each text differs from its first."""

    messages: tuple[tuple[str, str], ...]


class ForgetResent(Event, frozen=True):
    """Drop the digests of first texts. Those of stopped texts stay."""


class _Head(Struct, omit_defaults=True):
    """The head of `Resent`."""

    seq: int = 0


class Resent(Machine):
    """The digests of a topic's stopped and passed messages. Its name is the topic's digest."""

    kind = "resent"
    looked_up = ("withheld",)

    def __init__(self, name: str, records: Records | None = None) -> None:
        super().__init__(name, records)
        self._head = self.records.head(_Head)
        self.withheld = self.records.lookup("withheld", tuple[int, str])
        self.first_texts = self.records.table("first", tuple[int, str])

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Judged(digest, True):
                self.withheld[digest] = (0, "")
            case Judged(digest, False):
                del self.withheld[digest]
            case Shown(messages):
                return [Reply([self._first_text(*pair) != pair[1] for pair in messages])]
            case ForgetResent():
                self.first_texts.clear()
            case _:
                return self.other(event)
        return []

    def _first_text(self, name: str, value: str) -> str:
        table = self.first_texts
        if name not in table:
            if len(table) >= MAX_KEPT:
                del table[min(table, key=table.rows.__getitem__)]
            self._head.seq += 1
            table[name] = (self._head.seq, value)
        return table[name][1]


def note_verdict(topic: str, text: str, *, deliver: bool) -> Flow[None]:
    """Note a gate's verdict. Stopped words are withheld from now on, until the same words pass."""
    if (yield from withheld(topic, [text])) and deliver:
        yield from flow.send(Resent, _digest(topic), Judged(_digest(text), False))
    elif not deliver:
        yield from flow.send(Resent, _digest(topic), Judged(_digest(text), True))


def withheld(topic: str, texts: Sequence[str]) -> Flow[set[str]]:
    """The texts among these that a gate stopped, and so no model may be shown."""

    def view(machine: Resent, _: float) -> set[str]:
        return {text for text in texts if _digest(text) in machine.withheld}

    return flow.read(Resent, _digest(topic), view, queued=True)


def rewritten(topic: str, messages: Sequence[tuple[str, str]]) -> Flow[dict[str, str]]:
    """New ids for the messages whose text has changed, by their old ids. They count as new."""
    recent = messages[-MAX_KEPT // 2 :]
    digests = tuple((_digest(message_id), _digest(text)) for message_id, text in recent)
    changes = yield from flow.send(Resent, _digest(topic), Shown(digests))
    return {
        message_id: "rewritten-" + identity(*pair)
        for (message_id, _), pair, has_changed in zip(recent, digests, changes, strict=True)
        if has_changed
    }


def _digest(text: str) -> str:
    return identity(well_formed(text).strip())


def _forget(_: object, topic: str) -> Flow[None]:
    if (yield from flow.read(Resent, _digest(topic), lambda m, _: bool(m.first_texts))):
        yield from flow.send(Resent, _digest(topic), ForgetResent())


RESENT = AreaSpec[Any](name="resent", machines=(Resent,), on_forget=_forget)
