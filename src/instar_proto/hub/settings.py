"""The `[hub]` section."""

from typing import Literal

from instar_proto.errors import ConfigError, FeatureOff
from instar_proto.machine import Settings
from instar_proto.message import TOPIC_ID

WHEN_OFF = "there is no hub; set topic in [hub]"

_LIMITS = {"max_turns": (0, 50), "max_turn_chars": (0, 4000), "max_topics": (0, 500)}


class HubSettings(Settings, frozen=True):
    """The `[hub]` section: which topic is the hub, and how its commands are recognised."""

    mode: Literal["off", "observe", "enforce", "dry-run", "live"] = "off"
    """`dry-run` is the same as `observe`, and `live` as `enforce`."""
    topic: str | int | None = None
    """The hub's own topic id. With it, surfacing and binding work even while the gate is off."""
    min_confidence: float = 0.85
    max_turns: int = 6
    max_turn_chars: int = 400
    max_topics: int = 40

    def __post_init__(self) -> None:
        if self.topic is None and self.mode != "off":
            raise ConfigError(f"mode {self.mode} needs topic, the id of the hub's own topic")
        if self.topic is not None and not TOPIC_ID.fullmatch(str(self.topic)):
            raise ConfigError("topic must be 1 to 200 of A-Z a-z 0-9 _ . : @ -")
        for name, (lowest, highest) in (_LIMITS | {"min_confidence": (0, 1)}).items():
            if not lowest <= getattr(self, name) <= highest:
                raise ConfigError(f"{name} must be {lowest} to {highest}")

    @property
    def enforces(self) -> bool:
        """Whether commands are consumed, and not only recorded."""
        return self.mode in ("enforce", "live")

    def watches(self, topic: str) -> bool:
        """Whether the gate reads this topic's messages."""
        return self.mode != "off" and topic == str(self.topic)

    def require_topic(self) -> None:
        if self.topic is None:
            raise FeatureOff(WHEN_OFF)
