"""Where each reply left off, for clients that name the previous reply and resend no history.

It holds ids and tools' names, and no words.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from instar_proto import flow
from instar_proto._proxy.request import Link, digest
from instar_proto.flow import Flow
from instar_proto.machine import Effect, Event, Machine
from instar_proto.records import Records
from instar_proto.runtime import AreaSpec
from instar_proto.topics import Topic

MAX_LINKS = 10_000


class Linked(Event, frozen=True):
    """Remember where a reply left off."""

    link: Link


class _Head(Struct, omit_defaults=True):
    count: int = 0


class Links(Machine):
    """A topic's latest links. Its name is the digest of the topic."""

    kind = "proxy-links"
    looked_up = ("link", "slot")

    def __init__(self, name: str, records: Records | None = None) -> None:
        super().__init__(name, records)
        self._head = self.records.head(_Head)
        self.links = self.records.lookup("link", Link)
        self._ring = self.records.lookup("slot", str)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, Linked):
            return self.other(event)
        slot, name = str(self._head.count % MAX_LINKS), digest(event.link.id)
        if oldest := self._ring.get(slot):
            del self.links[oldest]
        self._ring[slot], self.links[name] = name, event.link
        self._head.count += 1
        return []


def link_of(topic: str, reply_id: str) -> Flow[Link]:
    """A reply that did not pass through us is the upstream's own."""
    name = digest(reply_id)
    found = yield from flow.read(Links, digest(topic), lambda m, _: m.links.get(name), queued=True)
    return found or Link(reply_id, reply_id)


def rewritten_items(topic: str, item_ids: Sequence[str]) -> Flow[dict[str, str]]:
    """What the user got in place of those of these items that were stopped part way.

    The upstream has only the stopped draft under such an id. A forgotten reply gives "".
    """

    def links(machine: Links, _: float) -> dict[str, str]:
        found = (machine.links.get(digest(item_id)) for item_id in item_ids)
        return {link.id: link.stands_for for link in found if link and link.stands_for}

    def texts(machine: Topic, _: float) -> dict[str, str]:
        entries = {item_id: machine.history.find(name) for item_id, name in names.items()}
        return {item_id: entry.text if entry else "" for item_id, entry in entries.items()}

    names = yield from flow.read(Links, digest(topic), links, queued=True)
    return (yield from flow.read(Topic, topic, texts, queued=True)) if names else {}


def keep_link(topic: str, link: Link) -> Flow[None]:
    """Run it before the reply ends, since the next request may reach another process."""
    return flow.send(Links, digest(topic), Linked(link))


SPEC = AreaSpec[None](name="proxy links", machines=(Links,))
