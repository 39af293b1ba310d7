"""The `[tunnel]` section."""

import re
from typing import Literal

from instar_proto.errors import ConfigError
from instar_proto.machine import Settings
from instar_proto.times import DAY

_HOSTNAME = re.compile(r"(?=.{1,253}\Z)[a-z0-9-]{1,63}(?:\.[a-z0-9-]{1,63})+", re.I | re.A)
_HTTP_URL = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?/?", re.A)


class TunnelSettings(Settings, frozen=True):
    """The `[tunnel]` section: the providers, and who may consent to a relay."""

    enabled: bool = False
    port: int | None = None
    """The local port to expose, where the caller of `expose` names none."""
    hostname: str | None = None
    """A named Cloudflare tunnel's. It also needs `config_file`, or `TUNNEL_TOKEN` in the env."""
    config_file: str | None = None
    cloudflared: str = "cloudflared"
    """The program: a path, or a name on PATH."""
    owner: str | int | None = None
    """Who alone may consent to a relay. On Telegram, their numeric user id."""
    group: str | int | None = None
    """The Telegram chat that hears of outages, without any link or PIN."""
    relays_enabled: bool = True
    relay_providers: tuple[str, ...] = ()
    relay_consent: Literal["ask", "never"] = "ask"
    localtunnel_url: str = "https://localtunnel.me"
    consent_timeout: float = 900.0
    self_heal_interval: float = 100.0
    self_heal_successes: int = 3
    protocol: Literal["auto", "quic", "http2"] = "auto"
    """How `cloudflared` reaches Cloudflare. `auto` turns to http2 where UDP is blocked."""

    def __post_init__(self) -> None:
        if self.port is not None and not 1 <= self.port <= 65535:
            raise ConfigError("port must be 1 to 65535")
        if self.hostname is not None and not _HOSTNAME.fullmatch(self.hostname):
            raise ConfigError("hostname must be a bare name, like agent.example.com")
        for name in ("owner", "group", "config_file", "cloudflared"):
            if isinstance(value := getattr(self, name), str) and not value.strip():
                raise ConfigError(f"{name} must not be empty")
        relay = _HTTP_URL.fullmatch(self.localtunnel_url)
        if relay is None or int(relay[1] or 0) > 65535:
            raise ConfigError("localtunnel_url must be like https://localtunnel.me, with no path")
        for name in ("consent_timeout", "self_heal_interval"):
            if not 0 < getattr(self, name) <= DAY:
                raise ConfigError(f"{name} must be over 0 and at most 86400 seconds")
        if self.self_heal_successes < 1:
            raise ConfigError("self_heal_successes must be at least 1")

    @property
    def owner_id(self) -> str | None:
        return None if self.owner is None else str(self.owner).strip()

    @property
    def allowed_relays(self) -> tuple[str, ...]:
        """The relays that the owner may be asked about, in order."""
        may_ask = self.relays_enabled and self.relay_consent == "ask" and self.owner is not None
        return self.relay_providers if may_ask else ()
