"""The limit on reviews that a remote caller may ask for."""

from collections import Counter, deque
from typing import Any, Self

from instar_proto.machine import Effect, Event, Machine, Reply, Setup
from instar_proto.org.events import Admit
from instar_proto.org.settings import REVIEWS_A_MINUTE
from instar_proto.records import Records

_WINDOW_SECONDS = 60
_MAX_REMEMBERED = 100_000


class Throttle(Machine):
    kind = "org-throttle"
    stored = False

    def __init__(self) -> None:
        super().__init__()
        self._admitted: deque[tuple[float, str]] = deque()
        self._counts: Counter[str] = Counter()

    @classmethod
    def restore(cls, name: str, records: Records, setup: Setup) -> Self:
        return cls()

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
