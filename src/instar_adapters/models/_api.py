"""What the HTTP doors share: one pooled client, keys, status codes and retry hints.

A service's error text may quote the prompt or the key, so none of it is passed on.
"""

import math
import os
import ssl
from abc import abstractmethod
from contextlib import suppress
from email.utils import parsedate_to_datetime
from ipaddress import ip_address
from typing import Any, ClassVar

import httpx
import msgspec
from msgspec import Struct

from instar_adapters.anyio import Clock
from instar_adapters.models._door import MAX_REPLY_BYTES, TOO_LONG, Door
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult, DoorSettings, Tier
from instar_proto.routing._doors import is_base_url

_USUAL_HINT = 30.0
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=60)
_BAD_PROXY = "the environment's proxy cannot be used; a SOCKS one needs httpx[socks] installed"
_EMPTY_ACCOUNT = {"insufficient_quota", "billing_error"}
_TOO_MUCH = {"exceed_context_size_error", "context_length_exceeded"}
_CAUSES = {
    **dict.fromkeys((301, 302, 303, 307, 308), "it redirects; check the base URL"),
    400: "the request was refused; check the model id, `max_tokens` and `structured`",
    401: "the key was refused",
    402: "the account has no credit",
    403: "the key may not use this model",
    404: "no such model or path; check the model id and the base URL",
    429: "rate limited",
}


class _Error(Struct):
    type: str | None = None
    code: str | int | None = None


class _ErrorBody(Struct):
    error: _Error


class ApiDoor(Door):
    variables: ClassVar[str]
    """The prefix of `…_BASE_URL` and `…_API_KEY`."""
    hosted_url: ClassVar[str]

    def __init__(self, settings: DoorSettings, clock: Clock) -> None:
        super().__init__(settings, clock)
        self._client: httpx.AsyncClient | None = None
        from_environment = os.environ.get(f"{self.variables}_BASE_URL", "").strip()
        self.base_url = (settings.base_url or from_environment or self.hosted_url).rstrip("/")
        self._is_hosted = self.base_url == self.hosted_url
        # The vendor's key goes to another address only if the vendor's own variable names it.
        is_vendors = settings.base_url is None or self._is_hosted
        self._key_name = settings.api_key_env or (f"{self.variables}_API_KEY" if is_vendors else "")

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def request(self, prompt: Prompt, model: str) -> dict[str, Any]: ...

    @abstractmethod
    def read(self, body: bytes) -> DoorResult:
        """A 200's body. May raise `msgspec.DecodeError`."""

    async def ask(self, prompt: Prompt, tier: Tier) -> DoorResult:
        key = os.environ.get(self._key_name, "").strip()
        if lack := self._lack(key):
            return DoorResult("unavailable", detail=lack)
        request = self.request(prompt, self.settings.models[tier])
        if self.settings.temperature is not None:
            request["temperature"] = self.settings.temperature
        try:
            return await self._post(_merged(request, self.settings.extra_body), key)
        except httpx.ConnectError as error:
            hint = "; TLS failed, so check the scheme and the certificate" if _is_tls(error) else ""
            return DoorResult("error", detail=f"cannot connect to {self.base_url}{hint}")
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            return DoorResult("error", detail=f"the connection failed ({type(error).__name__})")
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return DoorResult("error", detail="the reply is not this API's; check the base URL")

    def _lack(self, key: str) -> str | None:
        if not is_base_url(self.base_url):
            return (
                f"{self.variables}_BASE_URL must be a valid http(s) URL, with no password or query"
            )
        if not key and (self._is_hosted or self.settings.api_key_env):
            return f"{self._key_name} is not set"
        if not (key.isascii() and key.isprintable()):
            return f"{self._key_name} holds characters that no key has"
        return None

    async def _post(self, request: dict[str, Any], key: str) -> DoorResult:
        if self._client is None:
            # Text for a model on this machine must not leave it by the environment's proxy.
            direct = httpx.AsyncHTTPTransport(limits=_LIMITS) if _is_local(self.base_url) else None
            try:
                self._client = httpx.AsyncClient(timeout=None, limits=_LIMITS, transport=direct)
            except (ImportError, ValueError):
                return DoorResult("error", detail=_BAD_PROXY)
        headers = {"content-type": "application/json", **self.headers(key)}
        url, content = self.url(), msgspec.json.encode(request)
        body = bytearray()
        async with self._client.stream("POST", url, content=content, headers=headers) as response:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    return TOO_LONG
        if response.is_success:
            return self.read(bytes(body))
        return self._failure(response, bytes(body))

    def _failure(self, response: httpx.Response, body: bytes) -> DoorResult:
        status, error = response.status_code, _Error()
        with suppress(msgspec.DecodeError, UnicodeError):
            error = msgspec.json.decode(body, type=_ErrorBody).error
        codes = {error.type, error.code}
        is_empty = status == 402 or (status == 429 and bool(codes & _EMPTY_ACCOUNT))
        cause = _CAUSES.get(402 if is_empty else status, "the service failed")
        if codes & _TOO_MUCH:
            cause = "the prompt does not fit the model's context"
        elif status in (401, 403) and "authorization" not in response.request.headers:
            how = f"set {self._key_name}" if self._key_name else "set the door's `api_key_env`"
            cause = f"no key was sent; {how}"
        detail = f"HTTP {status}: {cause}"
        if status not in (402, 429):
            return DoorResult("error", detail=detail, rejected=bool(codes & _TOO_MUCH))
        hint = self._hint(response.headers)
        if hint is None and not is_empty:
            hint = _USUAL_HINT
        return DoorResult("rate_limited", retry_after=hint, detail=detail)

    def _hint(self, headers: httpx.Headers) -> float | None:
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            with suppress(ValueError):
                if math.isfinite(seconds := float(headers.get(name, "")) * unit):
                    return max(0, seconds)
        with suppress(ValueError, OverflowError):
            moment = parsedate_to_datetime(headers.get("retry-after", ""))
            return max(0, moment.timestamp() - self.clock.now())
        return None

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()


def _is_local(url: str) -> bool:
    host = httpx.URL(url).host
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _is_tls(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return error is not None


def _merged(base: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """Tables merge, so that `output_config.effort` does not cost the schema beside it."""
    merged = dict(base)
    for key, value in extra.items():
        are_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if are_tables else value
    return merged
