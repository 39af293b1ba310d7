"""The `[topics]` section, and the hooks by which a host adjusts capture."""

from collections.abc import Callable
from math import inf
from typing import Literal

from msgspec import Struct, field

from instar_proto.errors import ConfigError
from instar_proto.flow import Flow
from instar_proto.history._history import Retention
from instar_proto.machine import Settings
from instar_proto.questions.extraction import RefKind
from instar_proto.times import DAY

EvidenceKind = Literal[
    "extract-user",
    "extract-agent",
    "user-reref",
    "agent-reref",
    "user-affirm",
    "pending-confirm-positive",
    "pending-confirm-negative",
    "contradiction",
    "conflict-mark",
    "sharpen-retry-issued",
    "extract-user-firm",
    "task-done",
    "objection",
    "override",
    "gives-way",
    "doubt",
]

BRIEFING_CHARS = 8000
_CONTEXT_TURNS, _CONTEXT_SECONDS = 6, 7 * DAY


class TopicSettings(Settings, frozen=True):
    """The `[topics]` section: how messages are captured, kept and briefed."""

    enabled: bool = True
    max_per_section: int | None = None
    capture_wait: float = 10.0
    """Seconds that a review waits for the topic's earlier messages to be captured."""
    weights: dict[EvidenceKind, int] = field(default_factory=dict)
    """Hundredths of confidence, over the defaults."""
    decay: dict[RefKind, tuple[float, float]] = field(default_factory=dict)
    """Days of grace and of half-life, over the defaults."""
    briefing_chars: int = BRIEFING_CHARS
    """The most characters in a topic's briefing."""
    recall_faded: bool = True
    """Whether a faded item of the user's is briefed when a message is plainly about it."""
    embed_wait: float = 1.0
    """Seconds that a turn waits for an embedder before it goes by words."""
    read_agent_messages: bool = False
    """Whether a model reads the agent's own messages too, at one more call a turn."""
    backlog_messages: int = 10_000
    """How many of a topic's messages may wait to be read."""
    backlog_days: float = 30
    """How long a message waits for a model, or once set aside for the operator."""
    history: int | None = None
    """How many messages an agent is given. With 0, none is kept beyond the last few turns."""
    history_days: float | None = None
    """How long messages are kept. By default, until they are forgotten."""
    keep_prompts: bool = False
    """Whether each turn keeps its briefing, and the prompts and replies of our model calls."""
    keep_decisions_in: tuple[str, ...] = ("slack:",)
    """A scope whose id starts with one of these keeps decisions, as well as rules and facts."""

    def __post_init__(self) -> None:
        if not 1 <= self.backlog_messages <= 1_000_000:
            raise ConfigError("backlog_messages must be 1 to 1,000,000")
        if not 0 < self.backlog_days <= 3650:
            raise ConfigError("backlog_days must be over 0 and at most 3,650")
        if not 0 <= (self.history or 0) <= 200:
            raise ConfigError("history must be 0 to 200 messages")
        if self.history_days is not None and not 0 < self.history_days <= 3650:
            raise ConfigError("history_days must be over 0 and at most 3,650")
        if self.briefing_chars < 1:
            raise ConfigError("briefing_chars must be at least 1")
        if not 0 < self.embed_wait <= 600:
            raise ConfigError("embed_wait must be over 0 and at most 600 seconds")
        if self.max_per_section is not None and self.max_per_section < 1:
            raise ConfigError("max_per_section must be at least 1")
        if not 0 <= self.capture_wait <= 600:
            raise ConfigError("capture_wait must be 0 to 600 seconds")
        for evidence, weight in self.weights.items():
            if not -100 <= weight <= 100:
                raise ConfigError(f"weights.{evidence} must be -100 to 100")
        for kind, (grace, half_life) in self.decay.items():
            if not (grace >= 0 and half_life > 0):
                raise ConfigError(f"decay.{kind} needs a grace of 0 or more and a half-life over 0")

    def retention(self, context_turns: int = 0) -> Retention:
        limit = inf if self.history_days is None else self.history_days * DAY
        seconds = 0 if self.history == 0 else limit
        as_context = min(limit, _CONTEXT_SECONDS if self.enabled else DAY)  # All the hub reads.
        return Retention(seconds, max(_CONTEXT_TURNS, context_turns), as_context)


class TopicHooks(Struct):
    """A host's optional callbacks and facts for its topics.

    Callbacks must be quick and synchronous. One that raises counts as not set.
    """

    is_status_line: Callable[[str], bool] | None = None
    """Whether an agent's message is a status line, not worth a model call."""
    under_pressure: Callable[[], bool] | None = None
    """Whether model quota is short, so that capture should wait."""
    still_relevant: Callable[[str], bool] | None = None
    """Whether a queued question, given its statement, is still worth asking."""
    has_embedder: bool = False
    """Whether the host performs `Embed` tasks. It is set for you if `[models] embed` is."""
    rank_of: Callable[[str | None, int | None], int | None] | None = None
    """A sender's rank now, given the one that their message had. `[permissions]` sets it."""
    context_turns: int = 0
    """How many of the last turns another area reads. `[hub]` sets it."""
    rules_for: Callable[[str | None, bool | None], Flow[tuple[str, ...]]] | None = None
    """The constraints for a channel, and whether it is external. `[org]` sets it."""
    time_zone: str | None = None
    """The time zone of users who have given none. The top-level setting sets it."""


def consult(hook: Callable[..., bool] | None, *args: str, default: bool) -> bool:
    """Call a host's hook, or give `default` if it is unset or raises: capture never raises."""
    try:
        return default if hook is None else bool(hook(*args))
    except Exception:
        return default
