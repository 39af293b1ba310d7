"""Carries one request's replies from the upstream to the client, live or held."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

import anyio
import httpx

from instar_adapters.anyio import Clock
from instar_adapters.proxy._api import Api, Json, ProxyError, decoded, encoded, object_at
from instar_adapters.proxy._upstream import Response
from instar_proto.conversation.proxy import Entry, Forward

KEEP_ALIVE_SECONDS = 3.0

Headers = list[tuple[bytes, bytes]]
Send = Callable[[dict[str, Any]], Awaitable[None]]
Post = Callable[[bytes], AbstractAsyncContextManager[Response]]

_JSON: Headers = [(b"content-type", b"application/json")]
_STREAM: Headers = [(b"content-type", b"text/event-stream")]
_OURS: Headers = [
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # Or nginx would hold back a stream and its keep-alives.
]
_FOREIGN = "the upstream's reply is not this API's; check its base_url"


class UpstreamError(Exception):
    """The upstream's own error, which the client gets as it is. With no status, it is an event."""

    def __init__(self, body: bytes, status: int | None = None, headers: Headers = _JSON) -> None:
        self.body, self.status, self.headers = body, status, headers


class Output:
    """The response to the client. Once a stream has begun, a failure can only be an event in it."""

    def __init__(self, api: Api, send: Send) -> None:
        self._api = api
        self._send = send
        self._lock = anyio.Lock(fast_acquire=True)
        self.has_begun = False

    async def write(self, data: bytes, headers: Headers = _STREAM) -> None:
        async with self._lock:
            await self._begin(200, headers)
            await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def end(self, data: bytes, status: int = 200, headers: Headers = _JSON) -> None:
        await self._begin(status, [*headers, (b"content-length", b"%d" % len(data))])
        await self._send({"type": "http.response.body", "body": data})

    async def fail(self, error: ProxyError | UpstreamError) -> None:
        if isinstance(error, ProxyError):
            body = self._api.error(error.status, str(error))
            error = UpstreamError(encoded(body), error.status)
        if self.has_begun and error.status is not None:
            told = decoded(error.body) or {}
            if not object_at(told, "error"):
                told = self._api.error(502, f"the upstream answered HTTP {error.status}")
            await self.end(self._api.error_event(told))
        else:
            await self.end(error.body, error.status or 200, error.headers)

    async def _begin(self, status: int, headers: Headers) -> None:
        if not self.has_begun:
            self.has_begun = True
            start = {"type": "http.response.start", "status": status, "headers": headers + _OURS}
            await self._send(start)


class Relay:
    def __init__(self, api: Api, request: Json, post: Post, output: Output, clock: Clock) -> None:
        self._api = api
        self._request = request
        self._post = post
        self._output = output
        self._clock = clock
        self._is_holding = anyio.Event()
        self._unsent = b""
        """What the client has yet to get of the last reply."""
        self._headers = _JSON
        self._usage: Json = {}

    async def forward(self, task: Forward) -> Entry:
        async with self._post(encoded(self._api.changed(self._request, task))) as response:
            self._headers = response.headers
            if response.is_stream and response.status == 200:
                body = await self._read_stream(response, task.live)
            else:
                body = await self._read_whole(response)
        self._usage = object_at(body, "usage")
        try:
            return self._api.reply(body)
        except ValueError:
            raise ProxyError(502, _FOREIGN) from None

    async def keep_alive(self) -> None:
        """Run it beside the turn. Until the upstream accepts, its status can still be passed on."""
        await self._is_holding.wait()
        while True:
            await self._clock.sleep(KEEP_ALIVE_SECONDS)
            with anyio.CancelScope(shield=True):  # Or the turn's end could cut an event in two.
                await self._output.write(self._api.keep_alive)

    async def finish(self, line: str | None, reply_id: str) -> None:
        """Send the rest of the last reply, or in its place our own `line`."""
        if line is None:
            await self._output.end(self._unsent, 200, self._headers)
            return
        model = self._request.get("model")
        whole = self._api.whole(line, reply_id, model, self._usage, self._clock.now())
        if self._request.get("stream") or self._output.has_begun:
            await self._output.end(self._api.events(whole, self._request), 200, _STREAM)
        else:
            await self._output.end(encoded(whole))

    async def _read_whole(self, response: Response) -> Json:
        self._unsent = await response.read()
        body = decoded(self._unsent) if response.status == 200 else None
        is_error = body and body.get("error") and not (body.get("choices") or body.get("content"))
        if response.status >= 400 or is_error:
            raise UpstreamError(self._unsent, response.status, response.headers)
        if body is None or self._output.has_begun:
            raise ProxyError(502, _FOREIGN)
        return body

    async def _read_stream(self, response: Response, is_live: bool) -> Json:
        if not self._request.get("stream"):
            raise ProxyError(502, _FOREIGN)
        await self._output.write(b"" if is_live else self._api.keep_alive, response.headers)
        if not is_live:
            self._is_holding.set()
        reader, read = self._api.stream_reader(), bytearray()
        last, error = None, None
        while not (last or error) and (events := await response.events()):
            for raw in events:
                data = _data_of(raw)
                event = decoded(data) if data else {}
                if self._api.is_last(data, event):
                    last = raw
                elif event is None:  # It cannot be checked, and no client could read it.
                    error = self._api.error_event(self._api.error(502, _FOREIGN))
                elif event.get("error"):
                    error = raw
                else:
                    reader.take(event)
                    read += raw
                    continue
                break
            if is_live and read:
                await self._output.write(bytes(read))
                read.clear()
        if error:
            raise UpstreamError(error)
        if not (last or reader.is_whole):
            raise ProxyError(502, "the upstream broke off its stream")
        with suppress(httpx.HTTPError):
            await response.drain()
        self._unsent = bytes(read) + (last or b"")
        return reader.body()


def _data_of(event: bytes) -> bytes:
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip()
