"""Carries one request's replies from the upstream to the client, live or held."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

import anyio
import httpx
from anyio.abc import TaskGroup
from msgspec.structs import replace

from instar_adapters.anyio import Clock
from instar_adapters.proxy._api import Api, Json, ProxyError, asides, decoded, encoded, object_at
from instar_adapters.proxy._upstream import Response
from instar_proto.conversation.proxy import Entry, Forward, Link

KEEP_ALIVE_SECONDS = 3.0
_QUIET_SECONDS = 60.0
"""After so long a quiet stream begins after all, or its client might give up."""
_PIECE_BYTES = 64 * 1024
_REPLY_FIELDS = ("choices", "content", "output")
_ERROR_FIELDS = ("type", "code", "param", "message", "request_id", "error")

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

    async def write(self, data: bytes, headers: Headers = _STREAM) -> None:
        async with self._lock:
            await self._begin(200, headers)
            await self._body(data, is_last=False)

    async def end(self, data: bytes, status: int = 200, headers: Headers = _JSON) -> None:
        await self._begin(status, [*headers, (b"content-length", b"%d" % len(data))])
        await self._body(data, is_last=True)

    async def _body(self, data: bytes, *, is_last: bool) -> None:
        """In pieces, so that a slow client is not taken for a stalled one."""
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


class Relay:
    def __init__(
        self, api: Api, request: Json, link: Link | None, post: Post, output: Output, clock: Clock
    ) -> None:
        self._api = api
        self._link = link
        self._draft: Entry | None = None
        self._request = request
        self._post = post
        self._output = output
        self._clock = clock
        self._is_holding, self._is_quiet = anyio.Event(), False
        self._unsent = b""
        """What the client has yet to get of the last reply."""
        self._headers = _JSON
        self._usage: Json = {}

    async def forward(self, task: Forward) -> Entry:
        api, events, last = self._api, None, b""
        request = api.for_upstream(api.changed(self._request, task), self._link)
        async with self._post(encoded(request)) as response:
            self._headers = response.headers
            if response.is_stream and response.status == 200:
                body, events, last = await self._read_stream(response, task)
            else:
                body = await self._read_whole(response, task)
        self._usage = object_at(body, "usage")
        try:
            reply = self._draft = api.reply(body)
        except ValueError:
            raise ProxyError(502, _FOREIGN) from None
        if not task.is_reviewed:
            return reply
        # The client gets only what we have parsed. Reasoning quotes rules and stopped drafts, so
        # it is left out, unless the provider will want it back with a tool's result.
        pieces = [body] if events is None else events
        pieces = pieces if reply.calls else api.without_reasoning(pieces)
        self._unsent = b"".join(map(encoded if events is None else api.event, pieces)) + last
        pieces = [api.without_echoes(piece, request) for piece in pieces]
        return replace(reply, asides=asides(pieces, reply))

    async def keep_alive(self) -> None:
        """Run it beside the turn. Until the upstream accepts, its status can still be passed on."""
        await self._is_holding.wait()
        if self._is_quiet:
            await self._clock.sleep(_QUIET_SECONDS)
        while True:
            await self._clock.sleep(KEEP_ALIVE_SECONDS)
            with anyio.CancelScope(shield=True):  # Or the turn's end could cut an event in two.
                await self._output.write(self._api.keep_alive)

    async def finish(
        self, line: str | None, reply_id: str, keep: Callable[[Link], Awaitable[None]]
    ) -> None:
        """Send the rest of the last reply, or in its place our own `line`."""
        api, request = self._api, self._request
        whole = api.whole(line or "", reply_id, request, self._usage, self._clock.now())
        sent = self._draft if self._draft and line is None else api.reply(whole)
        if link := api.link(request, self._link, sent.id, self._draft, sent):
            await keep(link)
        if line is None:
            await self._output.end(self._unsent, 200, self._headers)
            return
        if self._request.get("stream") or self._output.has_begun:
            await self._output.end(self._api.events(whole, self._request), 200, _STREAM)
        else:
            await self._output.end(encoded(whole))

    async def _read_whole(self, response: Response, task: Forward) -> Json:
        self._unsent = await response.read()
        body = decoded(self._unsent) if response.status == 200 else None
        is_error = body and body.get("error") and not any(map(body.get, _REPLY_FIELDS))
        if response.status >= 400 or is_error:
            told = _bare(decoded(self._unsent)) if task.is_reviewed else None
            raise UpstreamError(
                encoded(told) if told else self._unsent, response.status, response.headers
            )
        if body is None or self._output.has_begun:
            raise ProxyError(502, _FOREIGN)
        return body

    async def _read_stream(
        self, response: Response, task: Forward
    ) -> tuple[Json, list[Json], bytes]:
        """Gives the reply's body and, for a review, its events and what ends them."""
        is_live, parsed = task.live, []
        if not self._request.get("stream"):
            raise ProxyError(502, _FOREIGN)
        self._is_quiet = task.is_quiet and not is_live
        if not self._is_quiet:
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
                    parsed += [event] if event else []
                    reader.take(event or {})
                elif event is None:  # It cannot be checked, and no client could read it.
                    error = self._api.error_event(self._api.error(502, _FOREIGN))
                elif failure := self._api.failure_in(event):
                    error = self._api.error_event(_bare(failure) if task.is_reviewed else failure)
                else:
                    reader.take(event)
                    read += raw
                    parsed += [event] if event and task.is_reviewed else []
                    continue
                break
            if is_live and read:
                await self._output.write(bytes(read))
                read.clear()
        if error:
            raise UpstreamError(error, None, response.headers)
        if not (last or reader.is_whole):
            raise ProxyError(502, "the upstream broke off its stream")
        with suppress(httpx.HTTPError):
            await response.drain()
        self._unsent = bytes(read) + (last or b"")
        return reader.body(), parsed, self._api.done if last else b""


def _bare(error: Json | None) -> Json:
    """An error without the unreviewed draft that some servers put beside or in it."""
    kept = {key: value for key, value in (error or {}).items() if key in _ERROR_FIELDS}
    return {key: _bare(value) if isinstance(value, dict) else value for key, value in kept.items()}


def _data_of(event: bytes) -> bytes:
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip()
