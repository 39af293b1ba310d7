"""Calls to a platform's HTTP API, within its rate limits and with its token kept out of errors."""

import json
import logging
import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from instar_adapters.anyio import Driver
from instar_adapters.chat._platform import ChatError
from instar_proto.errors import ConfigError
from instar_proto.text import REDACTED

if TYPE_CHECKING:
    import httpx


_ATTEMPTS = 4
_LONGEST_WAIT_SECONDS = 60.0
_TOKEN_IN_PATH = re.compile(r"(?<=/bot)\d+:[\w-]+")


def secret(variable: str, shape: str, wanted: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not re.fullmatch(shape, value, re.ASCII):
        problem = "is malformed" if value else "is not set"
        raise ConfigError(f"{variable} {problem}; it must hold {wanted}")
    return value


def mended(body: bytes) -> bytes:
    """JSON with its broken characters replaced: msgspec refuses a whole batch for half an emoji."""
    document = json.loads(body.decode(errors="replace"))
    return json.dumps(document, ensure_ascii=False).encode(errors="replace")


class Api:
    """`wait_hint` reads from a 429 how many seconds to wait."""

    def __init__(
        self,
        driver: Driver,
        platform: str,
        url: str,
        wait_hint: Callable[["httpx.Response"], float],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._driver = driver
        self._platform = platform
        self._url = url
        self._wait_hint = wait_hint
        self._headers = {"content-type": "application/json; charset=utf-8", **(headers or {})}
        self._client: httpx.AsyncClient | None = None

    async def post(
        self, method: str, arguments: Mapping[str, Any], seconds: float = 30
    ) -> "httpx.Response":
        """Call a method of the API, leaving out the arguments that are None."""
        body = msgspec.json.encode({k: v for k, v in arguments.items() if v is not None})
        for _ in range(_ATTEMPTS - 1):
            response = await self._post(method, body, seconds)
            if response.status_code != 429:
                return response
            try:
                wait = self._wait_hint(response)
            except ValueError:
                wait = 1
            if not wait <= _LONGEST_WAIT_SECONDS:
                return response
            await self._driver.clock.sleep(wait)
        return await self._post(method, body, seconds)

    async def _post(self, method: str, body: bytes, seconds: float) -> "httpx.Response":
        import httpx

        if self._client is None:
            logging.getLogger("httpx").addFilter(_hide_token)
            self._client = httpx.AsyncClient(headers=self._headers)
            self._driver.closers.push_async_callback(self._client.aclose)
        try:
            return await self._client.post(f"{self._url}/{method}", content=body, timeout=seconds)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = type(error).__name__
        # Raised out here so that httpx's error, which holds the URL, is not chained to it.
        raise ChatError(f"{self._platform} {method} got no answer: {cause}")


def _hide_token(record: logging.LogRecord) -> bool:
    """httpx logs each URL, and Telegram's have the token in them."""
    line, found = _TOKEN_IN_PATH.subn(REDACTED, record.getMessage())
    if found:
        record.msg, record.args = line, ()
    return True
