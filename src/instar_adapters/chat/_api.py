"""What Telegram and Slack share: secrets, calls to an HTTP API, and skipping a bad update."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import msgspec

from instar_adapters._http import new_client
from instar_adapters.anyio import Driver
from instar_adapters.chat._platform import ChatError, logger
from instar_proto.errors import ConfigError, StateError
from instar_proto.text import REDACTED

if TYPE_CHECKING:
    import httpx


_ATTEMPTS = 4
_LONGEST_WAIT_SECONDS = 60.0
_TOKEN_IN_PATH = re.compile(r"(?<=/bot)\d+:[\w-]+")


def secret(variable: str, shape: str, wanted: str) -> str:
    """An environment variable that must match `shape`. `wanted` says in words what it holds."""
    value = os.environ.get(variable, "").strip()
    if not re.fullmatch(shape, value, re.ASCII):
        problem = "is malformed" if value else "is not set"
        raise ConfigError(f"{variable} {problem}; it must hold {wanted}")
    return value


@contextmanager
def skipping_malformed(what: str) -> Iterator[None]:
    """Log and skip an update that can never be stored, or the platform would send it for ever."""
    try:
        yield
    except StateError:
        raise  # We are shutting down, and the update is not at fault.
    except (ValueError, RecursionError) as error:
        logger.warning("skipped a malformed %s: %s", what, type(error).__name__)


class Api:
    """A platform's HTTP API, called within its rate limits and with its token kept out of errors.

    `retry_after` reads from a 429 how many seconds to wait.
    """

    def __init__(
        self,
        driver: Driver,
        platform: str,
        url: str,
        retry_after: Callable[["httpx.Response"], float],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._driver = driver
        self._platform = platform
        self._url = url
        self._retry_after = retry_after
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
                wait = self._retry_after(response)
            except ValueError:
                wait = 1
            if not wait <= _LONGEST_WAIT_SECONDS:
                return response
            await self._driver.clock.sleep(wait)
        return await self._post(method, body, seconds)

    async def _post(self, method: str, body: bytes, seconds: float) -> "httpx.Response":
        import httpx

        try:
            if self._client is None:
                logging.getLogger("httpx").addFilter(_hide_token)
                self._client = new_client(self._url, self._headers)
                self._driver.closers.push_async_callback(self._client.aclose)
            return await self._client.post(f"{self._url}/{method}", content=body, timeout=seconds)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = type(error).__name__
        # Raised out here so that httpx's error, which holds the URL, is not chained to it.
        raise ChatError(f"{self._platform} {method} got no answer: {cause}")


def _hide_token(record: logging.LogRecord) -> bool:
    """A filter for httpx's log, which has each URL: Telegram's hold the token."""
    line, found = _TOKEN_IN_PATH.subn(REDACTED, record.getMessage())
    if found:
        record.msg, record.args = line, ()
    return True
