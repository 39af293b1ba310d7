"""The limit on reviews that a remote caller may ask for."""

from collections import Counter, deque
from typing import Any

from instar_proto.machine import Effect, Event, Machine, Reply
from instar_proto.org.events import Admit
from instar_proto.org.settings import REVIEWS_A_MINUTE
from instar_proto.records import Records

_WINDOW_SECONDS = 60
_MAX_REMEMBERED = 100_000


class Throttle(Machine):
    kind = "org-throttle"
    stored = False

    def __init__(self, name: str, records: Records) -> None:
        super().__init__(name, records)
        self._admitted: deque[tuple[float, str]] = deque()
        self._counts: Counter[str] = Counter()

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, Admit):
            return self.other(event)
        admitted, counts = self._admitted, self._counts
        while admitted and (
            abs(now - admitted[0][0]) >= _WINDOW_SECONDS or len(admitted) >= _MAX_REMEMBERED
        ):
            _, session = admitted.popleft()
            counts[session] -= 1
            if not counts[session]:
                del counts[session]
        if counts[event.session] >= REVIEWS_A_MINUTE:
            return [Reply(False)]
        admitted.append((now, event.session))
        counts[event.session] += 1
        return [Reply(True)]
