"""Finding commitments, which are stored with their topics, by id and by Slack channel."""

from typing import Any

from msgspec import Struct

from instar_proto import flow
from instar_proto.beacon._commitment import commitment_id, number_of
from instar_proto.errors import NotFound
from instar_proto.flow import Flow
from instar_proto.machine import Effect, Event, Machine, Reply
from instar_proto.message import scopes_for
from instar_proto.records import Records
from instar_proto.text import digest

_IDS_PER_PAGE = 256


class NextId(Event[str], frozen=True):
    pass


class Enlist(Event, frozen=True):
    id: str
    topic: str


class Unlist(Event, frozen=True):
    ids: tuple[str, ...]


class _Issued(Struct):
    count: int = 0


class IdCounter(Machine):
    """The one machine that gives commitments their ids.

    An id is never given twice, even if its commitment is never recorded.
    """

    kind = "commitment-ids"

    def __init__(self, name: str, records: Records) -> None:
        super().__init__(name, records)
        self._issued = records.head(_Issued)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, NextId):
            return self.other(event)
        self._issued.count += 1
        return [Reply(commitment_id(self._issued.count))]


class DirectoryPage(Machine):
    """The topics of a run of ids. Pages keep a lookup's cost the same however many there are."""

    kind = "commitment-page"

    def __init__(self, name: str, records: Records) -> None:
        super().__init__(name, records)
        self._topics = records.table("topics", str)

    def topic_of(self, commitment_id: str) -> str:
        if commitment_id not in self._topics:
            raise NotFound(f"no commitment {commitment_id}")
        return self._topics[commitment_id]

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Enlist(name, topic):
                self._topics[name] = topic
            case Unlist(ids):
                for name in ids:
                    self._topics.pop(name, None)
            case _:
                return self.other(event)
        return []


def page_of(commitment_id: str) -> str:
    return str(number_of(commitment_id) // _IDS_PER_PAGE)


def channel_tag(topic: str) -> str | None:
    """The tag that a Slack channel's beacons share while they may owe something.

    Its value is when the beacon last gained a commitment.
    """
    if not topic.startswith("slack:"):
        return None
    return f"owing/{digest((scopes_for(topic) or (topic,))[0])}"


def issue_id(topic: str) -> Flow[str]:
    """A new id, which the directory has under this topic."""
    name = yield from flow.send(IdCounter, "", NextId())
    yield from flow.send(DirectoryPage, page_of(name), Enlist(name, topic))
    return name
