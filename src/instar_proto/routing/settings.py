"""The `[models]` section."""

import re
from functools import cached_property
from typing import Any, get_args

from msgspec import field
from msgspec.structs import asdict, replace

from instar_proto.errors import ConfigError
from instar_proto.machine import Settings
from instar_proto.questions import Question
from instar_proto.routing._doors import (
    CLAUDE_CODE,
    OFFLINE,
    ROUTES,
    Chain,
    DoorSettings,
    Policy,
    Route,
    Tier,
    background_slots,
    check_models,
    missing_tiers,
    resolve,
)

_DOOR_NAME = re.compile(r"[\w.-]{1,64}")
_UNLISTED = Route()


def _check_seconds(name: str, seconds: float | None, most: float = 600) -> None:
    if seconds is not None and not 0 < seconds <= most:
        raise ConfigError(f"{name} must be over 0 and at most {most:g} seconds")


class RouteSettings(Settings, frozen=True):
    """A `[models.components.NAME]` section: changes to that row of the routing table."""

    chain: Chain | None = None
    tier: Tier | None = None
    timeout: float | None = None
    budget: float | None = None

    def __post_init__(self) -> None:
        _check_seconds("timeout", self.timeout)
        _check_seconds("budget", self.budget)


class RoutingSettings(Settings, frozen=True, dict=True):
    """The `[models]` section: the doors, their order, and the limits on calls."""

    order: tuple[str, ...] = (OFFLINE,)
    """Names of doors, or SPECs."""
    chains: dict[Chain, tuple[str, ...]] = field(default_factory=dict)
    unavailable: tuple[str, ...] = ()
    doors: dict[str, DoorSettings] = field(default_factory=dict)
    components: dict[str, RouteSettings] = field(default_factory=dict)
    door_timeouts: dict[str, float] = field(default_factory=dict)
    swap_timeout: float = 5
    open_for: float = 900
    max_running: int = 256
    max_background: int | None = None
    """The most background attempts at once: by default 3/4 of `max_running`, up to 100."""
    max_waiting: int = 10_000
    max_wait: float = 60
    daily_calls: int | None = None
    daily_tokens: int | None = None
    background_share: float = 0.8
    """The part of a daily cap at which background work is shed."""
    shed_gates: bool = True
    """Whether gating calls, too, stop at a daily cap."""
    bench_refresh: bool = False
    embed: str | None = None
    """What finds items by meaning: `openai:MODEL`, `DOOR:MODEL`, `local` or `local:FOLDER`."""
    daily_probe: bool = False
    """Whether to check each day that the model still catches two known mistakes."""

    def __post_init__(self) -> None:
        self._check_names()
        self._check_embed()
        for door, seconds in self.door_timeouts.items():
            _check_seconds(f"door_timeouts.{door}", seconds)
        _check_seconds("swap_timeout", self.swap_timeout)
        _check_seconds("max_wait", self.max_wait)
        _check_seconds("open_for", self.open_for, most=7 * 86400)
        if not 1 <= self.max_running <= 1000:
            raise ConfigError("max_running must be 1 to 1000")
        if self.max_background is not None and not 1 <= self.max_background <= self.max_running:
            raise ConfigError("max_background must be from 1 to max_running")
        if not 0 <= self.max_waiting <= 100_000:
            raise ConfigError("max_waiting must be 0 to 100,000")
        if min(self.daily_calls or 0, self.daily_tokens or 0) < 0:
            raise ConfigError("daily_calls and daily_tokens must be 0 or more")
        if not 0 <= self.background_share <= 1:
            raise ConfigError("background_share must be 0 to 1")

    def _check_names(self) -> None:
        for name in self.doors:
            if not _DOOR_NAME.fullmatch(name):
                raise ConfigError(f"doors.{name}: a name is up to 64 letters, digits and _ . -")
        if not self.order or not all(self.chains.values()):
            raise ConfigError('order and each chain need a door; for no model, use ["offline"]')
        for name in (*self.doors, *self.unavailable, *self.door_timeouts):
            self.door(name)
        for name in self._listed():
            check_models(name, self.door(name))
        for name in self.components:
            if name not in ROUTES:
                valid = ", ".join(ROUTES)
                raise ConfigError(f"there is no component {name!r}; the valid ones are {valid}")

    def _check_embed(self) -> None:
        if self.embed in (None, "callable"):
            return
        name, _, model = (self.embed or "").partition(":")
        is_server = model and name in ("openai", *self.doors) and self.door(name).kind == "openai"
        if not (is_server or name == "local"):
            raise ConfigError('embed must be "openai:MODEL", "local" or "local:FOLDER"')
        if name != "local":
            self.door(f"{name}:{model}")

    def _listed(self) -> list[str]:
        chained = (door for doors in self.chains.values() for door in doors)
        return list(dict.fromkeys([*self.order, *chained]))

    def door(self, name: str) -> DoorSettings:
        """The settings that a name or SPEC stands for, with their defaults filled in."""
        return resolve(name, self.doors)

    @cached_property
    def chain_doors(self) -> dict[Chain, tuple[str, ...]]:
        """The doors that each chain tries, in order."""
        policy = self.policy()
        return {chain: policy.doors(chain) for chain in get_args(Chain)}

    @property
    def doors_in_use(self) -> list[str]:
        used = {door for doors in self.chain_doors.values() for door in doors}
        return [door for door in self._listed() if door in used]

    @cached_property
    def has_judge(self) -> bool:
        """Whether a door is in use that can judge a draft or a call."""
        return any(door != OFFLINE for door in self.doors_in_use)

    @property
    def candidates(self) -> list[str]:
        """The doors in use, and those that are only defined but lack nothing."""
        spare = [name for name in self.doors if not missing_tiers(self.door(name))]
        usable = [name for name in spare if name not in self.unavailable]
        return list(dict.fromkeys([*self.doors_in_use, *usable]))

    @property
    def has_cap(self) -> bool:
        return self.daily_calls is not None or self.daily_tokens is not None

    def policy(self, *unlisted: str) -> Policy:
        """The routing policy.

        It also knows the `unlisted` doors, though no call is routed to them.
        """
        doors = {name: self.door(name) for name in (*self._listed(), *unlisted)}
        # What is said of `openai` holds for `openai:MODEL` too.
        bases = {name: name.partition(":")[0] for name in doors}
        inherited = {n: self.door_timeouts[b] for n, b in bases.items() if b in self.door_timeouts}
        return Policy(
            self.order,
            self.chains,
            tuple(n for n, b in bases.items() if n in self.unavailable or b in self.unavailable),
            inherited | self.door_timeouts,
            self.swap_timeout,
            self.open_for,
            self.max_running,
            self.max_background or background_slots(self.max_running),
            self.max_waiting,
            self.max_wait,
            {name: door.min_timeout for name, door in doors.items() if door.min_timeout},
            tuple(name for name, door in doors.items() if door.kind == CLAUDE_CODE),
            {name: door.max_running for name, door in doors.items() if door.max_running},
        )

    def route(self, component: str, timeout: float | None = None) -> Route:
        """A component's row, under the asker's own timeout, under this section's changes."""
        route = ROUTES.get(component, _UNLISTED)
        if timeout is not None:
            route = _with_timeout(route, timeout)
        if changes := self.components.get(component):
            if changes.timeout is not None:
                route = _with_timeout(route, changes.timeout)
            route = replace(route, **{k: v for k, v in asdict(changes).items() if v is not None})
        return route

    def route_of(self, question: Question[Any]) -> Route:
        return self.route(question.component, question.time_limit())


def _with_timeout(route: Route, timeout: float) -> Route:
    """The route with another timeout. Its budget, if it has one, becomes that too."""
    return replace(route, timeout=timeout, budget=route.budget and timeout)
