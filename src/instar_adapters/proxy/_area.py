"""The proxy's upstreams and keys, for as long as an instance is open."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from hmac import compare_digest
from typing import TYPE_CHECKING

from instar_adapters._area import Area, Check, Wiring
from instar_adapters.proxy._anthropic import AnthropicApi
from instar_adapters.proxy._api import Api, ProxyError
from instar_adapters.proxy._openai import OpenAIApi
from instar_adapters.proxy._responses import ResponsesApi
from instar_adapters.settings import ProxyKey
from instar_proto.errors import ConfigError

if TYPE_CHECKING:
    from instar_adapters.proxy._upstream import Upstream

APIS = OPENAI, RESPONSES, ANTHROPIC = OpenAIApi(), ResponsesApi(), AnthropicApi()

_ANY = ("*",)
_UNLIMITED = ProxyKey(key_env="INSTAR_PROXY_KEY", senders=_ANY, scopes=_ANY, topics=_ANY)


class ProxyArea(Area):
    """The proxy's upstreams and keys. Only the HTTP service has any use for them."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        settings, clock = self._config.proxy, self._driver.clock
        self._upstreams: dict[str, Upstream] = {}
        for api, section in ((OPENAI, settings.openai), (ANTHROPIC, settings.anthropic)):
            if section is not None:
                from instar_adapters.proxy import _upstream  # It loads an HTTP client.

                upstream = _upstream.Upstream(api, section, clock, settings.timeout)
                self._upstreams[api.name] = upstream
        self._keys = [*settings.keys.values(), _UNLIMITED]
        self._open = 0

    @property
    def apis(self) -> list[Api]:
        """The APIs that have an upstream."""
        return [api for api in APIS if api.name in self._upstreams]

    def key(self, secret: str) -> ProxyKey | None:
        """The key that a client has shown."""
        shown = secret.encode(errors="replace")
        for key in self._keys:
            if secret and compare_digest(shown, _value(key.key_env).encode(errors="replace")):
                return key
        return None

    @contextmanager
    def using(self, api: Api) -> Iterator["Upstream"]:
        """Take one of the `max_open` places."""
        if problem := self._problem(self._upstreams[api.name]):
            raise ProxyError(503, f"the proxy is not set up: {problem}")
        if self._open >= self._config.proxy.max_open:
            raise ProxyError(503, f"the proxy has {self._open} requests open; try again shortly")
        self._open += 1
        try:
            yield self._upstreams[api.name]
        finally:
            self._open -= 1

    def require_usable(self) -> None:
        """Raise `ConfigError` if the proxy is on and could serve nobody."""
        for name, upstream in self._upstreams.items():
            if problem := self._problem(upstream):
                raise ConfigError(f"[proxy.{name}]: {problem}")

    def _problem(self, upstream: "Upstream") -> str | None:
        secrets = [secret for key in self._keys if (secret := _value(key.key_env))]
        if not secrets:
            return f"{self._keys[0].key_env} is not set; it is the key that clients will show"
        if len(set(secrets)) < len(secrets):
            return "two proxy keys are the same, so their limits would be unclear"
        if upstream.door.key() in secrets or _value("INSTAR_TOKEN") in secrets:
            return "a proxy key must differ from the upstream's key and from INSTAR_TOKEN"
        return upstream.door.lack(upstream.door.key())

    def _install(self) -> None:
        for upstream in self._upstreams.values():
            self._driver.closers.push_async_callback(upstream.door.aclose)

    async def _checks(self) -> list[Check]:
        checks = [
            Check(f"proxy {name}", "error", problem, "correct the environment of `serve`")
            if (problem := self._problem(upstream))
            else Check(f"proxy {name}", "ok", f"`serve` passes requests to {upstream.door.url()}")
            for name, upstream in self._upstreams.items()
        ]
        for name, key in self._config.proxy.keys.items():
            if not self._upstreams:
                fix = "add [proxy.openai] or [proxy.anthropic]"
                checks.append(Check(f"proxy key {name}", "warning", "the proxy is off", fix))
            elif not _value(key.key_env):
                detail = f"{key.key_env} is not set, so the key opens nothing"
                checks.append(Check(f"proxy key {name}", "warning", detail, "set it"))
        return checks


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip()
