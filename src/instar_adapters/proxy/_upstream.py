"""One call to the upstream, bounded in silence and in size."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from urllib.parse import unquote_plus

import anyio
import httpx

from instar_adapters.anyio import Clock
from instar_adapters.models._apis import BAD_PROXY, AnthropicDoor, OpenAIDoor
from instar_adapters.proxy._api import Api, ProxyError
from instar_adapters.settings import UpstreamSettings

MAX_REPLY_BYTES = 64 * 1024 * 1024

_CLOSE_SECONDS = 1
_SHORTEST_KEY, _LONGER_THAN_A_WORD = 4, 12
_PASSED_UP = (
    *("anthropic-", "openai-beta", "user-agent", "http-referer", "x-title", "traceparent"),
    *("x-openai-internal-codex-", "x-codex-", "session-id", "thread-id"),
)
_KEPT_BACK = re.compile(
    rb"connection|keep-alive|te|trailer|transfer-encoding|upgrade|proxy-.*|content-(?:length|encoding)"
    rb"|date|server|set-cookie|alt-svc|strict-transport-security|access-control-.*|cache-control"
)
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")


class Response:
    """An upstream's response, less its key and the headers that are not for the client."""

    def __init__(self, response: httpx.Response, clock: Clock, timeout: float, key: str) -> None:
        self.status = response.status_code
        self._key_length = len(key)
        # As it is, or escaped for JSON or for a URL.
        spellings = (rf"(?:\\?{re.escape(c)}|(?i:(?:%|\\u00){ord(c):02x}))" for c in key)
        self._key = re.compile("".join(spellings).encode())
        self.headers = [
            (name.lower(), self._redacted(value))
            for name, value in response.headers.raw
            if not _KEPT_BACK.fullmatch(name.lower())
        ]
        self.is_stream = "text/event-stream" in response.headers.get("content-type", "").lower()
        self._chunks = response.aiter_bytes()
        self._clock = clock
        self._timeout = timeout
        self._size = 0
        self._unread = bytearray()

    async def read(self) -> bytes:
        """The whole body."""
        while chunk := await self._chunk():
            self._unread += chunk
        return self._redacted(bytes(self._unread))

    async def events(self) -> list[bytes]:
        """The stream's next whole events, as they were sent. At its end there are none."""
        while chunk := await self._chunk():
            searched = max(0, len(self._unread) - 3)
            self._unread += chunk
            if ends := [end.end() for end in _EVENT_END.finditer(self._unread, searched)]:
                starts = [0, *ends[:-1]]
                events = [bytes(self._unread[a:b]) for a, b in zip(starts, ends, strict=True)]
                del self._unread[: ends[-1]]
                return [self._redacted(event) for event in events]
        rest, self._unread = bytes(self._unread).strip(), bytearray()
        return [self._redacted(rest) + b"\n\n"] if rest else []

    async def drain(self) -> None:
        """Reach the body's end if it is near, so that the connection can be used again."""
        with self._clock.move_on_after(0.05):
            await anext(self._chunks, None)

    def _redacted(self, data: bytes) -> bytes:
        """Data without the upstream's key. A short one may be a plain word, so stays in a reply."""
        is_error = self.status >= 400 or b'"error"' in data
        is_secret = self._key_length >= (_SHORTEST_KEY if is_error else _LONGER_THAN_A_WORD)
        return self._key.sub(b"[redacted]", data) if is_secret else data

    async def _chunk(self) -> bytes:
        with self._clock.move_on_after(self._timeout):
            chunk = await anext(self._chunks, b"")
            self._size += len(chunk)
            if self._size > MAX_REPLY_BYTES:
                raise ProxyError(502, f"the upstream's reply is over {MAX_REPLY_BYTES:,} bytes")
            return chunk
        raise _silence(self._timeout)


class Upstream:
    """A provider's server, with the same rules for its address and its key as a model's door."""

    def __init__(self, api: Api, settings: UpstreamSettings, clock: Clock, timeout: float) -> None:
        door = AnthropicDoor if api.name == "anthropic" else OpenAIDoor
        self.door = door(settings.as_door(), clock)
        self._root = self.door.url().removesuffix(api.path)
        self._clock = clock
        self._timeout = timeout

    @asynccontextmanager
    async def send(
        self, path: str, body: bytes | None, headers: Mapping[str, str], query: str, secret: str
    ) -> AsyncIterator[Response]:
        """POST the `body`, or with none GET.

        Only chosen `headers` of the client's go along, and nothing that holds its `secret`.
        """
        if (client := self.door.client()) is None:
            raise ProxyError(503, BAD_PROXY)
        key = self.door.key()
        passed = {
            name: value
            for name, value in headers.items()
            if name.startswith(_PASSED_UP) and secret not in value and value.isascii()
        }
        passed = self.door.headers(key) | passed | {"content-type": "application/json"}
        query = "&".join(pair for pair in query.split("&") if secret not in unquote_plus(pair))
        url = self._root + (f"{path}?{query}" if query else path)
        method = "GET" if body is None else "POST"
        response = None
        try:
            # Not built by the client, which would send one user's cookies with another's request.
            request = httpx.Request(method, url, content=body, headers=passed)
            with self._clock.move_on_after(self._timeout):
                response = await client.send(request, stream=True)
            if response is None:
                raise _silence(self._timeout)
            if 300 <= response.status_code < 400:  # The client would take our key there.
                raise ProxyError(502, "the upstream redirects; correct its base_url")
            yield Response(response, self._clock, self._timeout, key)
        except httpx.ConnectError:
            raise ProxyError(502, "the proxy cannot connect to its upstream") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = type(error).__name__
            raise ProxyError(502, f"the connection to the upstream failed ({cause})") from None
        finally:
            if response is not None:
                with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
                    await response.aclose()


def _silence(seconds: float) -> ProxyError:
    return ProxyError(504, f"the upstream sent nothing for {seconds:g} seconds")
