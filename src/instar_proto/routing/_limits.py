"""What holds an attempt back: a door's circuit breaker, and the slots for running attempts."""

from collections import Counter, OrderedDict
from enum import IntEnum

from instar_proto.routing._doors import Policy, Route, background_slots

# The circuit breaker
#
# Each door has one. Only a rate limit opens it.


_SHORTEST_WINDOW = 30.0


class Breaker:
    """Closed, open until a time, or probing. Unless closed, it heeds only its probe's result."""

    def __init__(self, open_for: float) -> None:
        self._open_for = open_for
        self._probe: str | None = None
        self._opened_at = 0.0
        self.open_until: float | None = None

    def refuses(self, now: float) -> bool:
        # A window that was set by a clock far ahead means nothing once the clock is put right.
        if now < self._opened_at - _SHORTEST_WINDOW:
            self._probe = self.open_until = None
            self._opened_at = now
        return self.open_until is not None and (now < self.open_until or self._probe is not None)

    def started(self, attempt_id: str) -> None:
        if self.open_until is not None:
            self._probe = attempt_id

    def withdrawn(self, attempt_id: str) -> None:
        """An attempt ended with no word from the door. The next one takes over as the probe."""
        if self._probe == attempt_id:
            self._probe = None

    def ended(self, attempt_id: str, is_limited: bool, hint: float | None, now: float) -> None:
        if self.open_until is not None and self._probe != attempt_id:
            return
        self._probe = self.open_until = None
        if is_limited:
            window = self._open_for if hint is None else max(_SHORTEST_WINDOW, hint)
            self._opened_at, self.open_until = now, now + min(window, self._open_for)


# Slots for running attempts
#
# No operation's cost grows with the queue.


class Urgency(IntEnum):
    """The order in which waiting calls are served."""

    GATE = 0
    FOREGROUND = 1
    BACKGROUND = 2


def rank_of(route: Route) -> Urgency:
    if route.gating:
        return Urgency.GATE
    return Urgency.BACKGROUND if route.is_background else Urgency.FOREGROUND


class Slots:
    """Counts attempts in all and by door, and queues calls by rank and then by arrival."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._running: Counter[str] = Counter()
        self._background: Counter[str] = Counter()
        self._queues: dict[tuple[Urgency, str], OrderedDict[str, int]] = {}
        self._arrivals = 0

    def is_free(self, rank: Urgency, door: str) -> bool:
        policy = self._policy
        at_door = policy.door_slots.get(door)
        if self._running.total() >= policy.max_running or self._running[door] == at_door:
            return False
        if rank != Urgency.BACKGROUND:
            return True
        has_share = at_door is None or self._background[door] < background_slots(at_door)
        return has_share and self._background.total() < policy.max_background

    def take(self, rank: Urgency, door: str) -> None:
        self._running[door] += 1
        self._background[door] += rank == Urgency.BACKGROUND

    def release(self, rank: Urgency, door: str) -> None:
        self._running[door] -= 1
        self._background[door] -= rank == Urgency.BACKGROUND

    def join(self, rank: Urgency, door: str, stay: str) -> None:
        self._arrivals += 1
        self._queues.setdefault((rank, door), OrderedDict())[stay] = self._arrivals

    def leave(self, rank: Urgency, door: str, stay: str) -> None:
        del self._queues[rank, door][stay]

    def waiting_at(self, door: str) -> list[str]:
        return [stay for rank in Urgency for stay in self._queues.get((rank, door), ())]

    def next_to_run(self) -> str | None:
        heads = [
            (rank, arrival, stay)
            for (rank, door), queue in self._queues.items()
            if queue and self.is_free(rank, door)
            for stay, arrival in [next(iter(queue.items()))]
        ]
        return min(heads)[2] if heads else None

    def outranked_by(self, newcomer: Urgency) -> str | None:
        """The call to drop from a full queue for a newcomer: the latest of the lowest rank."""
        tails = [
            (rank, arrival, stay)
            for (rank, _), queue in self._queues.items()
            if queue and rank > newcomer
            for stay, arrival in [next(reversed(queue.items()))]
        ]
        return max(tails)[2] if tails else None
