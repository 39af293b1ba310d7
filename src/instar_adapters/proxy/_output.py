"""The response to the client, and the two ways in which it fails besides `ProxyError`."""

from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from anyio.abc import TaskGroup

from instar_adapters.anyio import Clock
from instar_adapters.proxy._api import Api, ProxyError, decoded, encoded, object_at

_PIECE_BYTES = 64 * 1024

Headers = list[tuple[bytes, bytes]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

JSON: Headers = [(b"content-type", b"application/json")]
STREAM: Headers = [(b"content-type", b"text/event-stream")]
_OURS: Headers = [
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # Or nginx would hold back a stream and its keep-alives.
]


class UpstreamError(Exception):
    """The upstream's own error, which the client gets as it is. With no status, it is an event."""

    def __init__(self, body: bytes, status: int | None = None, headers: Headers = JSON) -> None:
        self.body, self.status, self.headers = body, status, headers


class ClientStalled(Exception):
    """The client has stopped reading, so it cannot even be told."""


class Output:
    """The response to the client. Once a stream has begun, a failure can only be an event in it."""

    def __init__(self, api: Api, send: Send) -> None:
        self._api = api
        self._send = send
        self._lock = anyio.Lock(fast_acquire=True)
        self.has_begun = False
        self.extra_headers: Headers = []

    def give_up_after(self, seconds: float, clock: Clock, senders: TaskGroup) -> None:
        """From now on, a client that takes nothing for so long is sent nothing more.

        Each send has a task of its own, since hypercorn on trio lets none be cancelled.
        """
        send, taken = self._send, anyio.Event()
        taken.set()

        async def deliver(message: dict[str, Any]) -> None:
            await send(message)
            taken.set()

        async def bounded(message: dict[str, Any]) -> None:
            nonlocal taken
            if taken.is_set():
                taken = anyio.Event()
                senders.start_soon(deliver, message)
                await clock.wait(taken, seconds)
            if not taken.is_set():
                raise ClientStalled

        self._send = bounded

    async def write(self, data: bytes, headers: Headers = STREAM) -> None:
        async with self._lock:
            await self._begin(200, headers)
            await self._body(data, is_last=False)

    async def end(self, data: bytes, status: int = 200, headers: Headers = JSON) -> None:
        await self._begin(status, [*headers, (b"content-length", b"%d" % len(data))])
        await self._body(data, is_last=True)

    async def _body(self, data: bytes, *, is_last: bool) -> None:
        """Send data in pieces, so that a slow client is not taken for a stalled one."""
        for start in range(0, len(data) or 1, _PIECE_BYTES):
            end = start + _PIECE_BYTES
            more = {"more_body": end < len(data) or not is_last}
            await self._send({"type": "http.response.body", "body": data[start:end], **more})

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
            headers = headers + _OURS + self.extra_headers
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
