"""The `[server]` section."""

from typing import Literal

from instar_proto.errors import ConfigError
from instar_proto.machine import Settings


class ServerSettings(Settings, frozen=True):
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
