"""How many model calls each sender has cost in vain. Each process counts for itself, in memory."""

from typing import Any

from instar_proto.machine import ConfiguredMachine, Effect, Event, Reply, Setup
from instar_proto.permissions.events import Charge
from instar_proto.records import Records

_MAX_SENDERS = 100_000


class SenderCaps(ConfiguredMachine):
    kind = "permission-caps"
    stored = False

    def __init__(self, name: str, records: Records, setup: Setup) -> None:
        super().__init__(name, records, setup)
        self._cap: int = setup.settings.sender_cap
        self._charges: dict[str | None, list[tuple[float, float]]] = {}
        """When each was made and how long it counts. The sender charged last comes last."""

    def is_capped(self, sender: str | None, now: float) -> bool:
        return len(self._counting(sender, now)) >= self._cap

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, Charge):
            return self.other(event)
        if self.is_capped(event.sender, now):
            return [Reply(False)]
        charges = [*self._counting(event.sender, now), (now, event.seconds)]
        self._charges.pop(event.sender, None)
        self._charges[event.sender] = charges
        if len(self._charges) > _MAX_SENDERS:
            del self._charges[next(iter(self._charges))]
        return [Reply(True)]

    def _counting(self, sender: str | None, now: float) -> list[tuple[float, float]]:
        return [(at, span) for at, span in self._charges.get(sender, ()) if abs(now - at) < span]
