"""Doors: their settings, each question's route, and which a call may try and for how long."""

import re
from collections.abc import Mapping
from typing import Any, Literal, cast, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.errors import ConfigError
from instar_proto.machine import Settings

# Routes


Tier = Literal["fast", "balanced", "capable"]
Chain = Literal["FAST", "SORT", "JUDGE", "WRITE"]
"""Someone waits; background; care first; free prose."""
Nature = Literal["A", "B", "D", "E"]
"""A short verdict or extraction; a critical judgement; a background digest; deep reasoning."""

OFFLINE = "offline"
CLAUDE_CODE = "claude-code"


class Route(Struct, frozen=True):
    """How one component's questions are routed.

    A `gating` call is one that a safety decision waits on. Times are seconds.
    """

    nature: Nature = "A"
    chain: Chain = "FAST"
    tier: Tier = "fast"
    gating: bool = False
    timeout: float = 30
    """The limit on the first attempt."""
    budget: float | None = None
    """The limit on the whole call, swaps included."""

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


# Doors


DoorKind = Literal[
    "offline", "openai", "anthropic", "claude-code", "codex-cli", "program", "callable"
]

_TIERS: tuple[Tier, ...] = get_args(Tier)
_PROGRAMS = ("claude-code", "codex-cli", "program")
_PROGRAM_SECONDS = 30.0
_PROGRAMS_AT_ONCE = 8
# Full ids, because aliases move to newer models, on which the clamp is unmeasured.
# `codex` picks its own, because a ChatGPT login loses a model as soon as it is retired.
_DEFAULT_MODELS = {
    "anthropic": ("claude-haiku-5-5", "claude-sonnet-5-6", "claude-opus-5-6"),
    "claude-code": ("claude-haiku-4-5", "claude-sonnet-4-6", "claude-opus-4-8"),
}
_SPECS = ("offline", "openai:MODEL", "anthropic:MODEL", "claude-code", "codex-cli")
_MODEL_ID = re.compile(r"[^\s-]\S{0,199}")
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
_BASE_URL = re.compile(
    r"https?://(?:\[[0-9a-f:.]+\]|[^\s/@?#:\[\]]+)(?::([0-9]{1,5}))?(?:/[^\s?#]*)?", re.IGNORECASE
)

_API_ONLY = ("base_url", "api_key_env", "max_tokens", "temperature", "extra_body")
_APPLIES_TO = {
    **dict.fromkeys(_API_ONLY, ("openai", "anthropic")),
    "legacy": ("openai",),
    "command": _PROGRAMS,
    "pass_env": _PROGRAMS,
}


def is_base_url(url: str) -> bool:
    """HTTP libraries log URLs, so one must not hold a password or a query."""
    match = _BASE_URL.fullmatch(url)
    return match is not None and int(match[1] or 0) <= 65535


class DoorSettings(Settings, frozen=True):
    """A `[models.doors.NAME]` section."""

    kind: DoorKind | None = None
    """The door's kind, which by default is its name."""
    model: str | None = None
    """The model for each tier that `models` leaves out."""
    models: dict[Tier, str] = field(default_factory=dict)
    min_timeout: float | None = None
    structured: bool = True
    """Whether to ask for structured output."""
    base_url: str | None = None
    api_key_env: str | None = None
    max_tokens: int = 8192
    temperature: float | None = None
    extra_body: dict[str, Any] = field(default_factory=dict)
    legacy: bool = False
    """Send `max_tokens` and no `store` to OpenAI and Azure too, as to any other server."""
    command: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()
    max_running: int | None = None
    """Attempts at once through this door. By default 8 for a program, which is a process each."""

    def __post_init__(self) -> None:
        for model in (self.model, *self.models.values()):
            if model is not None and not _MODEL_ID.fullmatch(model):
                raise ConfigError("a model id is 1 to 200 characters, with no space or leading -")
        if self.min_timeout is not None and not 0 <= self.min_timeout <= 600:
            raise ConfigError("min_timeout must be 0 to 600 seconds")
        if self.base_url is not None and not is_base_url(self.base_url):
            raise ConfigError("base_url must be a valid http(s) URL, with no password or query")
        if self.api_key_env is not None and not _VARIABLE.fullmatch(self.api_key_env):
            raise ConfigError("api_key_env must be a variable's name, like MY_KEY, not the key")
        if self.max_running is not None and self.max_running < 1:
            raise ConfigError("max_running must be at least 1")
        if self.max_tokens < 1:
            raise ConfigError("max_tokens must be at least 1")
        if self.temperature is not None and not 0 <= self.temperature <= 2:
            raise ConfigError("temperature must be 0 to 2")


_BLANK = DoorSettings()


def resolve(name: str, defined: Mapping[str, DoorSettings]) -> DoorSettings:
    """The door for `NAME` or `NAME:MODEL`, with its kind, models and least time filled in."""
    base, colon, model = name.partition(":")
    is_built_in = base in get_args(DoorKind) and base != "program"
    if not (base in defined or is_built_in) or (colon and (base == OFFLINE or not model)):
        valid = ", ".join([*(door for door in defined if door not in _SPECS), *_SPECS])
        raise ConfigError(f"there is no door {name!r}; the valid ones are {valid}")
    door = defined.get(base, _BLANK)
    kind = door.kind or cast("DoorKind", base)
    _check(base, kind, door)
    if colon:
        door = replace(door, model=model, models={})
    defaults = dict(zip(_TIERS, _DEFAULT_MODELS.get(kind, ()), strict=False))
    if door.model:
        defaults = dict.fromkeys(_TIERS, door.model)
    least = door.min_timeout
    if least is None:
        least = _PROGRAM_SECONDS if kind in _PROGRAMS else 0
    slots = door.max_running or (_PROGRAMS_AT_ONCE if kind in _PROGRAMS else None)
    models = defaults | door.models
    return replace(door, kind=kind, models=models, min_timeout=least, max_running=slots)


def missing_tiers(door: DoorSettings) -> list[Tier]:
    needs_models = door.kind == "openai" or any("{model}" in word for word in door.command)
    return [tier for tier in _TIERS if needs_models and tier not in door.models]


def check_models(name: str, door: DoorSettings) -> None:
    if missing := missing_tiers(door):
        raise ConfigError(
            f"the door {name!r} has no model for {', '.join(missing)}: write {name}:MODEL or set"
            f" its `model`; the valid specs are {', '.join(_SPECS)}"
        )


def _check(name: str, kind: str, door: DoorSettings) -> None:
    kinds = [known for known in get_args(DoorKind) if known != OFFLINE]
    if name == OFFLINE and door is _BLANK:
        return
    if name == OFFLINE:
        raise ConfigError("doors.offline: the offline door takes no settings")
    if kind not in kinds:
        raise ConfigError(f"doors.{name} needs a `kind`: one of {', '.join(kinds)}")
    if kind == "program" and not door.command:
        raise ConfigError(f'doors.{name} needs a `command`, like ["gemini", "-m", "{{model}}"]')
    for setting, takers in _APPLIES_TO.items():
        if kind not in takers and getattr(door, setting) != getattr(_BLANK, setting):
            raise ConfigError(f"doors.{name}: `{setting}` is for {' and '.join(takers)} doors")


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
