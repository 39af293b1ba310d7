"""Which messages of a topic the proxy has met, so that a resent one counts once.

It holds digests and our own wording: no user's text, sender or topic name. So it is its
own tombstone. After a topic or a person is forgotten, a client's copy of the history revives
nothing, and what was refused stays masked.
"""

from collections import defaultdict
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.machine import Effect, Event, Machine, Reply
from instar_proto.records import Records
from instar_proto.runtime import AreaSpec

MAX_REMEMBERED = 10_000
_REPLIES_KEPT = 4


class Said(Struct, frozen=True, omit_defaults=True):
    """A message in the user's role. `text`, `after` (what came before it) and `by` are digests."""

    id: str
    text: str
    after: str
    by: str
    refusal: str | None = None
    """What its sender was told, if it was not delivered."""
    seq: int = 0
    at: float = 0
    replies: tuple[str, ...] = ()
    """Digests of the first reply to it and the last few."""
    is_answered: bool = False
    """A reply to it called no tool."""
    is_resent: bool = False
    """It came again before a later message, so its client keeps a history."""


class Met(Event, frozen=True):
    """`said` takes the place of `replaces`, and the messages `resent` came before it.

    Of one that is known, only its place in the history is noted.
    """

    said: Said
    replaces: str | None = None
    resent: tuple[str, ...] = ()


class Replied(Event, frozen=True):
    """A reply went out."""

    message_id: str | None
    reply: str
    is_final: bool


class Claim(Event[bool], frozen=True):
    """Gives whether this key began the topic. It does so now if the topic `is_unused`."""

    key: str
    is_unused: bool


class _Head(Struct, omit_defaults=True):
    begun_by: str | None = None
    """The digest of a limited key's name."""


class History(Machine):
    """Its name is the digest of its topic."""

    kind = "proxy-history"

    def __init__(self, name: str, records: Records | None = None) -> None:
        super().__init__(name, records)
        self._head = self.records.head(_Head)
        self.said = self.records.table("said", Said)
        # From here on, the table keeps the order in which its rows were added.
        self.said.rows = dict(sorted(self.said.rows.items(), key=lambda row: row[1].seq))
        self._with_text: defaultdict[str, list[str]] = defaultdict(list)
        for said in self.said.rows.values():
            self._with_text[said.text].append(said.id)

    def with_text(self, text: str) -> list[Said]:
        """Oldest first."""
        return [self.said.rows[name] for name in self._with_text.get(text, ())]

    def latest(self, by: str) -> Said | None:
        return next((said for said in reversed(self.said.rows.values()) if said.by == by), None)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Met():
                self._met(event, now)
            case Replied():
                self._replied(event)
            case Claim(key, is_unused):
                if is_unused and not (self._head.begun_by or self.said):
                    self._head.begun_by = key
                return [Reply(self._head.begun_by == key)]
            case _:
                return self.other(event)
        return []

    def _met(self, event: Met, now: float) -> None:
        for name in event.resent:
            if name in self.said:
                self.said[name] = replace(self.said[name], is_resent=True)
        if (known := self.said.get(event.said.id)) and known.id != event.replaces:
            self.said[known.id] = replace(known, after=event.said.after)
            return
        newest = next(reversed(self.said.rows.values()), None)
        if event.replaces and event.replaces in self.said:
            self._drop(event.replaces)
        self.said[event.said.id] = replace(event.said, seq=newest.seq + 1 if newest else 1, at=now)
        self._with_text[event.said.text].append(event.said.id)
        if len(self.said) > MAX_REMEMBERED:
            self._drop(next(iter(self.said)))

    def _drop(self, name: str) -> None:
        text = self.said.pop(name).text
        self._with_text[text].remove(name)
        if not self._with_text[text]:
            del self._with_text[text]

    def _replied(self, event: Replied) -> None:
        if said := self.said.get(event.message_id or ""):
            kept = (*said.replies[:1], *said.replies[1:][2 - _REPLIES_KEPT :], event.reply)
            is_answered = said.is_answered or event.is_final
            self.said[said.id] = replace(said, replies=kept, is_answered=is_answered)


SPEC = AreaSpec[None](name="proxy history", machines=(History,))
