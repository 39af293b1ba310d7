"""Which doors a call may try, at what tier and for how long."""

from msgspec import Struct, field

from instar_proto.routing._doors import CLAUDE_CODE, Chain, Route, Tier

LONGEST_SWAP = 120.0
_PLAIN_SWAP = 15.0
_MOST_BACKGROUND = 100


def background_slots(slots: int) -> int:
    """How many of some slots background work may hold. The rest are kept for waiting people."""
    return max(1, min(slots * 3 // 4, _MOST_BACKGROUND))


class Policy(Struct, frozen=True):
    """What a router knows of its doors: names and numbers. `RoutingSettings.policy` makes one."""

    order: tuple[str, ...]
    chains: dict[Chain, tuple[str, ...]] = field(default_factory=dict)
    unavailable: tuple[str, ...] = ()
    door_timeouts: dict[str, float] = field(default_factory=dict)
    swap_timeout: float = 5
    open_for: float = 900
    max_running: int = 256
    max_background: int = 100
    max_waiting: int = 10_000
    max_wait: float = 60
    min_timeouts: dict[str, float] = field(default_factory=dict)
    """The least that a slow door is given, unless `door_timeouts` or a budget says less."""
    framed: tuple[str, ...] = (CLAUDE_CODE,)
    """The doors that are Claude Code, which wraps a question in a coding assistant's prompt."""
    door_slots: dict[str, int] = field(default_factory=dict)
    """The most attempts at once, for the doors that have a limit of their own."""

    def doors(self, chain: Chain) -> tuple[str, ...]:
        named = dict.fromkeys(self.chains.get(chain, self.order))
        return tuple(door for door in named if door not in self.unavailable)

    def tier(self, door: str, route: Route) -> Tier:
        """The clamp: that framing spoils the capable tier's verdicts, though not its prose."""
        is_prose = route.chain == "WRITE" and not route.gating
        if route.tier == "capable" and door in self.framed and not is_prose:
            return "balanced"
        return route.tier

    def limit(self, door: str, route: Route, *, is_swap: bool) -> float:
        """An attempt's seconds, before any budget."""
        least = self.min_timeouts.get(door, 0)
        if not is_swap:
            return max(route.timeout, least)
        usual = max(self.swap_timeout if route.gating else _PLAIN_SWAP, least)
        return min(self.door_timeouts.get(door, usual), LONGEST_SWAP)

    def first_limit(self, door: str, route: Route) -> float:
        """The seconds that a door has as a call's first, its budget applied."""
        limit = self.limit(door, route, is_swap=False)
        return min(limit, route.budget or limit)
