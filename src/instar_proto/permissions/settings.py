"""The `[permissions]` section."""

from typing import Literal, get_args

from msgspec import field

from instar_proto.errors import ConfigError, FeatureOff
from instar_proto.machine import Settings
from instar_proto.permissions._intent import FloorAction

Role = Literal["guest", "member", "contributor", "operator", "admin", "owner"]
ROLES: tuple[Role, ...] = get_args(Role)
"""The roles, from the least trusted to the most."""

ACTION_TIERS = {"read": 1, "low-write": 2, "operational": 3} | {f.value: 4 for f in FloorAction}
"""What a tool call can be."""

WHEN_OFF = "the permission gate is off; set mode or users in [permissions]"

_CEILINGS = dict(zip(ROLES, (0, 1, 2, 3, 4, 4), strict=True))


class PermissionSettings(Settings, frozen=True):
    """The `[permissions]` section: who has which role, and what each tool amounts to."""

    mode: Literal["off", "observe", "enforce"] | None = None
    """Unset, the gate observes once there are users or a default role, and is off until then."""
    users: dict[str, Role] = field(default_factory=dict)
    """Each user's role, by the platform's authenticated id."""
    default_role: Role | None = None
    """A stranger's role. Without one, a stranger is an unregistered guest."""
    evidence_role: Role = "member"
    """The lowest role that can state, settle or contradict an item, or answer a confirmation."""
    ceilings: dict[Role, int] = field(default_factory=dict)
    """Each role's highest tier, over the defaults."""
    floor_roles: tuple[Role, ...] = ("owner",)
    tools: dict[str, str] = field(default_factory=dict)
    """The action that each of the host's tools amounts to, for `authorize`."""
    clarify_threshold: float = 0.6
    step_up_threshold: float = 0.5
    max_message_chars: int = 40_000
    """A longer message is not read, so it counts as possibly sensitive. Slack allows this many."""
    ask_freely: bool = False
    """Anyone with a role may ask for anything, and only the agent's tool calls are judged."""
    sender_cap: int = 10
    """Model calls for a stranger in a day; for others, those that end in a no, in an hour."""

    def __post_init__(self) -> None:
        for role, tier in self.ceilings.items():
            if not 0 <= tier <= 4:
                raise ConfigError(f"ceilings.{role} must be a tier from 0 to 4")
        for name in ("clarify_threshold", "step_up_threshold"):
            if not 0 <= getattr(self, name) <= 1:
                raise ConfigError(f"{name} must be 0 to 1")
        for name in ("max_message_chars", "sender_cap"):
            if getattr(self, name) < 1:
                raise ConfigError(f"{name} must be at least 1")
        for tool, action in self.tools.items():
            if action not in ACTION_TIERS:
                raise ConfigError(f"tools.{tool} must be one of {', '.join(ACTION_TIERS)}")
        if self.default_role in self.floor_roles:
            raise ConfigError("default_role must not be in floor_roles: any stranger would hold it")

    @property
    def enabled(self) -> bool:
        return self.has_roles if self.mode is None else self.mode != "off"

    @property
    def enforces(self) -> bool:
        return self.mode == "enforce"

    @property
    def has_roles(self) -> bool:
        return bool(self.users or self.default_role)

    def require_on(self) -> None:
        if not self.enabled:
            raise FeatureOff(WHEN_OFF)

    def ceiling(self, role: Role) -> int:
        return self.ceilings.get(role, _CEILINGS[role])

    def rank_of(self, sender: str | None, rank: int | None) -> int | None:
        """The place of a sender's role now, given the one that their message had, if any."""
        if not self.enabled:
            return None
        if sender in self.users:
            return ROLES.index(self.users[sender])
        if rank is None and sender is not None and self.has_roles:
            return ROLES.index(self.default_role or "guest")
        return rank

    def trusts(self, role: Role) -> bool:
        """Whether what this role says is evidence."""
        return ROLES.index(role) >= ROLES.index(self.evidence_role)
