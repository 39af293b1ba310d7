"""The four fields that outlive a process, in a stored machine of their own."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from instar_proto import flow
from instar_proto.errors import DamagedData
from instar_proto.flow import Flow
from instar_proto.machine import Effect, Event, Machine
from instar_proto.records import Records


class Stored(Struct, frozen=True):
    """What outlives a tunnel's process."""

    rotation_pending: bool = True
    """The marker. A row that has lost it has it set."""
    refusals: Annotated[int, Meta(ge=0)] = 0
    cooldown_until: float = 0.0
    prompt_message: str | None = None


CLEAN = Stored(rotation_pending=False)
UNREADABLE = Stored(rotation_pending=True)


class Remember(Event, frozen=True):
    """Store these fields."""

    stored: Stored


class TunnelMemory(Machine):
    """The machine that stores the tunnel's lasting fields.

    Its one row is in a table, not a head, so that any write replaces a damaged one.
    """

    kind = "tunnel-memory"

    def __init__(self, name: str = "", records: Records | None = None) -> None:
        super().__init__(name, records)
        try:
            self._rows = self.records.table("state", Stored)
            self.kept = self._rows.get("", CLEAN)
        except DamagedData:
            self._rows = self.records.table("state", Stored)
            self.kept = UNREADABLE

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, Remember):
            return self.other(event)
        self.kept = self._rows[""] = event.stored
        return []


def recall(name: str) -> Flow[Stored]:
    """What is stored; damage counts as marked. A store that is down raises `StoreError`."""
    try:
        return (yield from flow.read(TunnelMemory, name, lambda memory, _: memory.kept))
    except DamagedData:
        return UNREADABLE


def remember(name: str, stored: Stored) -> Flow[None]:
    yield from flow.send(TunnelMemory, name, Remember(stored))
