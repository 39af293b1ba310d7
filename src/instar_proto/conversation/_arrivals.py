"""What the gates decided about a topic's messages, and the line in which those wait for capture.

A message takes a place when it arrives, and is judged alongside the others. Its decision, its
ledger and audit rows and its command commit in one step, and the first decision stands. A
delivered message then stays in its place until all earlier ones have gone on, so its sender waits
for nobody else's model call and capture still sees the order of arrival.
"""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.errors import StateError
from instar_proto.machine import Effect, Event, Reply, Task, Tick
from instar_proto.message import Message
from instar_proto.people import ForgetPerson, Person, TopicMachine
from instar_proto.records import Records
from instar_proto.text import redact
from instar_proto.times import DAY

MAX_DECISIONS = 1000
MAX_PLACES = 10_000
KEPT_SECONDS = 7 * DAY
PLACE_SECONDS = 45.0
"""Longer than both gates can take. After it, the judging process has died or was cancelled."""

_RETRY_SECONDS = 20.0


class Decision(Struct, frozen=True, omit_defaults=True):
    """It holds nothing of the message's text: `reply` is our own wording."""

    deliver: bool = True
    reason: str | None = None
    reply: str | None = None
    is_evidence: bool = True
    sender: str | None = None
    directed: bool = True
    at: float = 0
    is_overheard: bool = False
    """It is not for the agent to answer, and yet it is evidence."""
    is_stranger: bool = False
    rank: int | None = None
    is_tracked: bool = False
    """Whether the process that took it has topics on. The one that hands it on may not."""

    @property
    def is_kept(self) -> bool:
        """Whether it goes on to its topic."""
        return self.deliver or self.is_overheard


class Place(Struct, omit_defaults=True):
    """It has its message once that is to be delivered."""

    seq: int = 0
    at: float = 0
    message: Message | None = None
    is_evidence: bool = True
    is_forgotten: bool = False
    scopes: tuple[str, ...] = ()
    is_tracked: bool = False


class Arrived(Event[Decision | None], frozen=True):
    """Gives the earlier decision, or else keeps a place."""

    message_id: str


class Decided(Event[Decision | None], frozen=True):
    """Gives the earlier decision if there is one; only otherwise do the `effects` happen."""

    message: Message
    decision: Decision
    effects: tuple[Effect, ...] = ()
    scopes: tuple[str, ...] = ()


class Revised(Event, frozen=True):
    """A message has new text, in case it is still in line."""

    message_id: str
    text: str


class Left(Event, frozen=True):
    """A message has reached its topic, or was deleted."""

    message_id: str


class Forget(Event, frozen=True):
    pass


class MoveLine(Task, frozen=True):
    """Pass on the messages that a crashed or cancelled caller left in line."""

    topic: str

    answered = False


class _Head(Struct, omit_defaults=True):
    arrivals: int = 0
    retry_at: float | None = None


class Arrivals(TopicMachine):
    kind = "arrivals"

    def __init__(self, name: str, records: Records | None = None) -> None:
        super().__init__(name, records)
        self._head = self.records.head(_Head)
        self._decisions = self.records.table("decision", Decision)
        self._places = self.records.table("place", Place)
        # From here on, both tables keep the order in which their rows were added.
        decisions, places = self._decisions.rows, self._places.rows
        self._decisions.rows = dict(sorted(decisions.items(), key=lambda row: row[1].at))
        self._places.rows = dict(sorted(places.items(), key=lambda row: row[1].seq))

    @property
    def deadline(self) -> float | None:
        if first := self._first:
            return self._head.retry_at if first.message else first.at + PLACE_SECONDS
        oldest = next(iter(self._decisions.values()), None)
        # The extra day lets one tick clear a day's decisions.
        return None if oldest is None else oldest.at + KEPT_SECONDS + DAY

    @property
    def arrivals(self) -> int:
        return self._head.arrivals

    @property
    def _first(self) -> Place | None:
        return next(iter(self._places.values()), None)

    def decision(self, message_id: str) -> Decision | None:
        return self._decisions.get(message_id)

    def last_delivered(self) -> Decision | None:
        return next((d for d in reversed(self._decisions.rows.values()) if d.deliver), None)

    def messages_of(self, sender: str | None) -> dict[str, str]:
        return {
            i: "" for i, decision in self._decisions.items() if sender in (None, decision.sender)
        }

    def exported(self, person: Person, now: float) -> dict[str, Any]:
        in_line = (place.message for place in self._places.values() if place.message)
        return {"atTheGates": [message for message in in_line if message.sender == person.id]}

    def next_up(self) -> Place | None:
        """The place of the message whose turn has come."""
        first = self._first
        return replace(first) if first and first.message else None

    def has_passed(self, arrivals: int) -> bool:
        """Whether no delivered message among the first so many is still in line."""
        return not any(place.message and place.seq <= arrivals for place in self._places.values())

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        effects = self._dispatch(event, now)
        self._expire(now)
        head = self._head
        if self.next_up() is None:
            head.retry_at = None
        elif isinstance(event, Tick) and now >= (head.retry_at or now):
            head.retry_at = now + _RETRY_SECONDS
            effects.append(MoveLine(self.name))
        elif head.retry_at is None:
            head.retry_at = now + _RETRY_SECONDS
        return effects

    def _dispatch(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Arrived(message_id):
                if message_id not in self._decisions:
                    self._place(message_id, now)
                return [Reply(self.decision(message_id))]
            case Decided():
                return self._decided(event, now)
            case Revised(message_id, text):
                if (place := self._places.get(message_id)) and place.message:
                    place.message = replace(place.message, text=redact(text))
                    self._places[message_id] = place
            case Left(message_id):
                self._places.pop(message_id, None)
            case Forget():
                self._forget()
            case ForgetPerson(person):
                for message_id in {*self.messages_of(person.id), *person.messages[self.name]}:
                    self._decisions.pop(message_id, None)
                    self._places.pop(message_id, None)
                self.people.remove(person.id)
            case Tick():
                pass
            case _:
                return self.other(event)
        return []

    def _place(self, message_id: str, now: float) -> Place:
        if message_id not in self._places:
            if len(self._places) >= MAX_PLACES:
                raise StateError(f"{MAX_PLACES:,} of this topic's messages wait at the gates")
            self._head.arrivals += 1
            self._places[message_id] = Place(self._head.arrivals, now)
        return self._places[message_id]

    def _decided(self, event: Decided, now: float) -> list[Effect]:
        message, decision = event.message, event.decision
        if earlier := self.decision(message.id):
            return [Reply(earlier)]
        self._decisions[message.id] = replace(decision, at=now)
        if message.author == "user" or (message.author == "system" and message.sender):
            self.people.add(message.sender)
        place = self._place(message.id, now)
        if decision.is_kept and not place.is_forgotten:
            message = replace(message, text=redact(message.text))
            place.message = replace(message, rank=decision.rank, directed=decision.directed)
            place.is_evidence, place.scopes = decision.is_evidence, event.scopes
            place.is_tracked = decision.is_tracked
            self._places[message.id] = place
        else:
            del self._places[message.id]
        return [] if place.is_forgotten else list(event.effects)

    def _forget(self) -> None:
        """The decisions stay, without their senders, so that a redelivery revives nothing."""
        for message_id, place in list(self._places.items()):
            if place.message:
                del self._places[message_id]
            else:
                self._places[message_id] = replace(place, is_forgotten=True)
        for message_id, decision in list(self._decisions.items()):
            self._decisions[message_id] = replace(decision, sender=None, is_evidence=False)

    def _expire(self, now: float) -> None:
        for message_id, place in list(self._places.items()):
            if now < place.at + (KEPT_SECONDS if place.message else PLACE_SECONDS):
                break
            del self._places[message_id]
        while self._decisions:
            message_id, oldest = next(iter(self._decisions.items()))
            if len(self._decisions) <= MAX_DECISIONS and now < oldest.at + KEPT_SECONDS:
                break
            del self._decisions[message_id]
