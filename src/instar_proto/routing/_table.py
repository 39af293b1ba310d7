"""The routing table: how each component's questions travel."""

from typing import Literal

from msgspec import Struct

Tier = Literal["fast", "balanced", "capable"]
Chain = Literal["FAST", "SORT", "JUDGE", "WRITE"]
"""Someone waits; background; care first; free prose."""
Nature = Literal["A", "B", "D", "E"]
"""A short verdict or extraction; a critical judgement; a background digest; deep reasoning."""

OFFLINE = "offline"
CLAUDE_CODE = "claude-code"


class Route(Struct, frozen=True):
    """A `gating` call is one that a safety decision waits on. Times are seconds."""

    nature: Nature = "A"
    chain: Chain = "FAST"
    tier: Tier = "fast"
    gating: bool = False
    timeout: float = 30
    """For the first attempt."""
    budget: float | None = None
    """For the whole call, swaps included."""

    @property
    def is_background(self) -> bool:
        return self.chain in ("SORT", "WRITE")


ROUTES = {
    "topic-extraction": Route("A", "SORT", timeout=60),
    "topic-extraction-batch": Route("A", "SORT", timeout=120),
    "promise-detection": Route("A", "SORT", timeout=60),
    "confirmation-answer": Route("A", "FAST"),
    "arccheck": Route("A", "FAST"),
    "permission-intent": Route("B", "JUDGE", gating=True, timeout=8),
    "hub-intent": Route("A", "FAST", timeout=4, budget=4),
    "value-alignment": Route("B", "JUDGE", "balanced", gating=True, timeout=10),
    "beacon-status": Route("D", "WRITE"),
}
