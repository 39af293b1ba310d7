"""The `[proxy]` section."""

from msgspec import field

from instar_proto.errors import ConfigError
from instar_proto.internal.proxy import KeyLimits
from instar_proto.internal.routing import DoorSettings
from instar_proto.machine import Settings
from instar_proto.message import check_id


class UpstreamSettings(Settings, frozen=True):
    """`[proxy.openai]` or `[proxy.anthropic]`."""

    base_url: str | None = None
    api_key_env: str | None = None

    def __post_init__(self) -> None:
        self.as_door()

    def as_door(self) -> DoorSettings:
        return DoorSettings(base_url=self.base_url, api_key_env=self.api_key_env)


class ProxyKey(KeyLimits, frozen=True, kw_only=True):
    """A `[proxy.keys.NAME]` section."""

    key_env: str

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            DoorSettings(api_key_env=self.key_env)
        except ConfigError:
            raise ConfigError(
                "key_env must be a variable's name, like MY_KEY, not the key"
            ) from None


class ProxySettings(Settings, frozen=True):
    openai: UpstreamSettings | None = None
    anthropic: UpstreamSettings | None = None
    keys: dict[str, ProxyKey] = field(default_factory=dict)
    channel: str | None = None
    max_redrafts: int = 2
    live: bool = False
    """Whether a stream's text goes ahead of the check against items, unless its request says."""
    timeout: float = 300
    """Seconds for which the upstream may be silent, or a client may read nothing."""
    max_open: int = 400
    """Requests at once. Each takes two file descriptors, of which 1,024 is a usual limit."""
    max_body_bytes: int = 32 * 1024 * 1024

    def __post_init__(self) -> None:
        if self.channel is not None:
            check_id(self.channel, "channel")
        if not 0 <= self.max_redrafts <= 10:
            raise ConfigError("max_redrafts must be 0 to 10")
        if not 0 < self.timeout <= 3600:
            raise ConfigError("timeout must be over 0 and at most 3600 seconds")
        if self.max_open < 1:
            raise ConfigError("max_open must be at least 1")
        if self.max_body_bytes < 1024:
            raise ConfigError("max_body_bytes must be at least 1024")
