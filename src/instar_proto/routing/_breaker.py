"""One door's circuit breaker. Only a rate limit opens it."""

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
