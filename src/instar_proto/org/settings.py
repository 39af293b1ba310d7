"""The `[org]` section."""

from typing import Literal

from msgspec import field

from instar_proto.errors import ConfigError
from instar_proto.machine import Settings

VALUE_ALIGNMENT = "value-alignment"
MAX_FILE_SIZE = 1024 * 1024
REVIEWS_A_MINUTE = 10
"""The most reviews that each session of a remote caller may ask for."""

_UNAVAILABLE_LINE = "Review system unavailable"
_HELD_LINE = "A person needs to check my reply before it can be sent."

Mode = Literal["block", "warn", "observe"]
Policy = Literal["queue", "block", "open"]


class ReviewerSettings(Settings, frozen=True):
    """One reviewer's settings.

    A None takes the reviewer's own default, which is stricter for `value-alignment`.
    """

    enabled: bool = True
    mode: Mode = "block"
    criticality: Literal["standard", "high", "critical"] | None = None
    high_stakes: bool | None = None
    timeout: float = 10.0
    category: str | None = None
    """What feedback calls this reviewer's findings."""

    def __post_init__(self) -> None:
        if not 0 < self.timeout <= 300:
            raise ConfigError("timeout must be over 0 and at most 300 seconds")


class OrgSettings(Settings, frozen=True):
    """The `[org]` section: the organisation's rules, and how drafts are held to them."""

    intent_file: str | None = None
    """ORG-INTENT.md. Naming it turns the gate on."""
    agent_file: str | None = None
    """The agent's identity file, whose Intent section reviewers see."""
    user_file: str | None = None
    """What the user values, for reviewers to see."""
    settle_seconds: float = 0.5
    """How long an edited file must stay the same before it counts."""
    observe_only: bool = False
    """The same as `mode = "observe"`."""
    max_retries: int = 2
    warn_threshold: int = 3
    on_failure: Policy = "queue"
    on_failure_by_channel: dict[str, Policy] = field(default_factory=dict)
    holding_line: str = _UNAVAILABLE_LINE
    """What the user is told when a draft could not be reviewed."""
    keep_draft_hours: float = 24.0
    drift_every_days: float = 7.0
    """0 turns the scheduled analysis off."""
    reviewers: dict[str, ReviewerSettings] = field(default_factory=dict)
    mode: Literal["off", "observe", "enforce"] | None = None
    """Unset, the gate enforces once there is an `intent_file`, and is off until then."""
    held_line: str | None = None
    """What the user is told when a draft is held. Unset, a `holding_line` of your own serves."""
    channels: tuple[str, ...] = ()
    """Your own channels, so that a rule's scope can name them without a warning."""
    hold_contradictions: bool = False
    """Hold a last draft that still goes against a settled item. It needs no `intent_file`."""

    def __post_init__(self) -> None:
        for name in ("intent_file", "agent_file", "user_file", "holding_line", "held_line"):
            if (value := getattr(self, name)) is not None and not value.strip():
                raise ConfigError(f"{name} must not be blank")
        for name, least, most in (
            ("settle_seconds", 0, 10),
            ("max_retries", 0, 10),
            ("warn_threshold", 1, 100),
            ("keep_draft_hours", 0.01, 720),
        ):
            if not least <= getattr(self, name) <= most:
                raise ConfigError(f"{name} must be {least} to {most}")
        if self.drift_every_days != 0 and not 0.01 <= self.drift_every_days <= 30:
            raise ConfigError("drift_every_days must be 0.01 to 30, or 0 for never")
        if self.mode in ("observe", "enforce") and self.intent_file is None:
            raise ConfigError(f"mode {self.mode} needs intent_file, the file with the rules")
        if self.mode == "enforce" and self.observe_only:
            raise ConfigError("mode enforce and observe_only disagree; leave out observe_only")

    @property
    def enabled(self) -> bool:
        return self.intent_file is not None and self.mode != "off"

    @property
    def observes(self) -> bool:
        """Whether findings are only recorded."""
        return self.mode == "observe" or self.observe_only

    @property
    def holds_contradictions(self) -> bool:
        return self.hold_contradictions and self.mode != "off" and not self.observes

    @property
    def named_channels(self) -> tuple[str, ...]:
        """The channels that these settings name."""
        return (*self.channels, *self.on_failure_by_channel)

    @property
    def line_when_held(self) -> str:
        """What the user is told while a draft waits for a person."""
        is_own = self.holding_line != _UNAVAILABLE_LINE
        return self.held_line or (self.holding_line if is_own else _HELD_LINE)

    def reviewer(self, name: str) -> ReviewerSettings:
        return self.reviewers.get(name) or ReviewerSettings()

    def policy(self, channel: str | None) -> Policy:
        for name, policy in self.on_failure_by_channel.items():
            if name.lower() == channel:
                return policy
        return self.on_failure
