"""The sections of `instar.toml` that only adapters read. Secrets come from the environment."""

import re
from typing import Literal

from msgspec import field

from instar_proto.errors import ConfigError
from instar_proto.internal.proxy import KeyLimits
from instar_proto.internal.routing import DoorSettings
from instar_proto.machine import Settings
from instar_proto.message import check_id


class ServerSettings(Settings, frozen=True):
    """The `[server]` section."""

    host: str = "127.0.0.1"
    port: int = 4040
    backend: Literal["asyncio", "trio"] = "asyncio"
    auth: bool = True
    max_body_bytes: int = 4 * 1024 * 1024
    max_streams: int = 100

    def __post_init__(self) -> None:
        if not self.host.strip():
            raise ConfigError("host must not be blank")
        if not 0 <= self.port <= 65535:
            raise ConfigError("port must be 0 to 65535")
        if self.max_body_bytes < 1024:
            raise ConfigError("max_body_bytes must be at least 1024")
        if self.max_streams < 1:
            raise ConfigError("max_streams must be at least 1")

    def url(self, port: int) -> str:
        """Where a browser on this machine reaches the service."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


_URL = re.compile(r"https?://[^\s/?#]+[^\s?#]*")
_SLACK_ID = re.compile(r"[A-Z0-9]{2,40}")


class TelegramSettings(Settings, frozen=True):
    """The `[telegram]` section."""

    enabled: bool = False
    updates: Literal["polling", "webhook", "off"] = "polling"
    """How messages arrive. `off` is for a host that reads them with another library."""
    webhook_url: str | None = None
    operator_chat: int | None = None
    direct_chats: tuple[int, ...] = ()
    """Groups in which every message counts as addressed to the bot."""
    base_url: str = "https://api.telegram.org"

    def __post_init__(self) -> None:
        _check_url(self.base_url, "base_url")
        if self.webhook_url is not None:
            _check_url(self.webhook_url, "webhook_url")
            if self.updates != "webhook":
                raise ValueError('webhook_url needs updates = "webhook"')


class SlackSettings(Settings, frozen=True):
    """The `[slack]` section."""

    enabled: bool = False
    updates: Literal["webhook", "off"] = "webhook"
    operator_chat: str | None = None
    direct_chats: tuple[str, ...] = ()
    """Channels in which every message counts as addressed to the bot."""
    base_url: str = "https://slack.com/api"

    def __post_init__(self) -> None:
        _check_url(self.base_url, "base_url")
        if self.operator_chat is not None and not _SLACK_ID.fullmatch(self.operator_chat):
            raise ValueError("operator_chat must be an id such as C0123ABCD, not a name")
        if not all(map(_SLACK_ID.fullmatch, self.direct_chats)):
            raise ValueError("direct_chats must be ids such as C0123ABCD, not names")


def _check_url(url: str, key: str) -> None:
    if not _URL.fullmatch(url):
        raise ValueError(f"{key} must be an http:// or https:// URL with no query")


class AgentSettings(Settings, frozen=True):
    """The `[agent]` section."""

    model: str | None = None
    """A SPEC, or the name of a door."""
    system_prompt_file: str | None = None
    url: str | None = None
    """The address of your own program, which gets each turn as JSON."""
    api_key_env: str | None = None
    """The variable that holds a bearer token for `url`."""
    timeout: float = 120
    """Seconds for one draft."""

    def __post_init__(self) -> None:
        if self.model is not None and self.url is not None:
            raise ValueError("name either a `model` or a `url`, not both")
        if self.system_prompt_file is not None and self.model is None:
            raise ValueError('system_prompt_file needs a `model`, such as "openai:MODEL"')
        if self.api_key_env is not None and self.url is None:
            raise ValueError("api_key_env is for a `url`; a model's key is set on its door")
        if not 0 < self.timeout <= 3600:
            raise ValueError("timeout must be over 0 and at most 3,600 seconds")
        try:
            DoorSettings(base_url=self.url, api_key_env=self.api_key_env)
        except ValueError as error:
            raise ValueError(str(error).replace("base_url", "url")) from None

    @property
    def enabled(self) -> bool:
        return self.model is not None or self.url is not None


class UpstreamSettings(Settings, frozen=True):
    """The `[proxy.openai]` or `[proxy.anthropic]` section."""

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
    """The `[proxy]` section."""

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
