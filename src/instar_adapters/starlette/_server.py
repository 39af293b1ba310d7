"""Running the service alone, under hypercorn, on asyncio or trio."""

import logging
import os
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from typing import Any

import anyio
import hypercorn.asyncio
import hypercorn.trio
import sniffio
from hypercorn.config import Config as HypercornConfig
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from instar_adapters.anyio._concurrency import task_group
from instar_adapters.instar import Instar
from instar_adapters.settings import ServerSettings
from instar_adapters.starlette._errors import HttpError, error_response
from instar_adapters.starlette._service import WEBHOOKS_PATH, Service
from instar_adapters.starlette.routes.notices import STREAM_PATH
from instar_proto import access, flow
from instar_proto.errors import ConfigError

_GRACE_SECONDS = 3
_LINGER_SECONDS = 5
_SPARE_DESCRIPTORS = 1024


def listen(settings: ServerSettings) -> socket.socket:
    host, port = settings.host, settings.port
    if not settings.auth and not _is_loopback(host):
        raise ConfigError(f"with `auth = false` in [server], the host must be loopback, not {host}")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise ConfigError(f"cannot listen on {host}:{port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve(instar: Instar, listener: socket.socket, on_ready: Callable[[], object]) -> None:
    """Serve until SIGTERM or SIGINT, and give the requests in flight a moment to finish."""
    _allow_descriptors(instar.config.server.max_streams + 2 * instar.config.proxy.max_open)
    app = _Standalone(instar)
    port = listener.getsockname()[1]
    config = hypercorn_config(listener)
    worker: Any = hypercorn.trio if sniffio.current_async_library() == "trio" else hypercorn.asyncio
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:

        async def until_signalled() -> None:
            await anext(signals)
            app.end_streams()

        if instar.config.tunnel.enabled:
            await instar.tunnel.expose(port)
        if instar.access.is_required:
            serving = access.Serving(instar.config.server.url(port))
            await instar.driver.run(flow.send(access.Access, access.NAME, serving))
        on_ready()
        await worker.serve(app, config, shutdown_trigger=until_signalled, mode="asgi")


def _allow_descriptors(long_lived: int) -> None:
    """Raise the limit on open files.

    A shell's usual limit, 256 or 1,024, would be reached before our own caps.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = long_lived + _SPARE_DESCRIPTORS
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def hypercorn_config(listener: socket.socket) -> HypercornConfig:
    """Hypercorn's settings for serving on a socket, which it takes over."""
    config = HypercornConfig()
    config.bind = [f"fd://{listener.detach()}"]
    config.errorlog = logging.getLogger("instar.server")
    config.graceful_timeout = _GRACE_SECONDS
    config.include_server_header = False
    return config


class _Standalone:
    """The service, with what it needs when there is no host app around it."""

    def __init__(self, instar: Instar) -> None:
        self._instar = instar
        self._service = Service.around(instar)
        self._streams: set[anyio.CancelScope] = set()

    def end_streams(self) -> None:
        for stream in self._streams:
            stream.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._service(scope, receive, send)
            return
        if any(name in (b"content-length", b"transfer-encoding") for name, _ in scope["headers"]):
            upload = _Upload(self._instar, receive)
            receive, send = upload.receive, partial(upload.send, send)
        is_open = not (self._instar.access.is_required or scope["path"].startswith(WEBHOOKS_PATH))
        if is_open and not _is_addressed_to_loopback(scope):
            # Or a web page could point its own name at this machine and read our answers.
            refusal = HttpError(403, "with auth off, the Host header must name loopback")
            await error_response(refusal)(scope, receive, send)
        elif scope["path"] == STREAM_PATH:
            with anyio.CancelScope() as stream:
                self._streams.add(stream)
                try:
                    await self._service(scope, receive, send)
                finally:
                    self._streams.discard(stream)
        else:
            await self._service(scope, receive, send)


class _Upload:
    """A request's body, whose rest is discarded for a while if it is answered early.

    Many clients read no answer until they have sent everything, and hypercorn stalls on a body
    that nobody takes.
    """

    def __init__(self, instar: Instar, receive: Receive) -> None:
        self._clock = instar.driver.clock
        self._receive = receive
        self._has_ended = False

    async def receive(self) -> Message:
        message = await self._receive()
        self._has_ended = not message.get("more_body")
        return message

    async def send(self, send: Send, message: Message) -> None:
        if self._has_ended or message["type"] != "http.response.body" or message.get("more_body"):
            await send(message)
            return
        await send({**message, "more_body": True})
        with self._clock.move_on_after(_LINGER_SECONDS):
            await self._discard()
        async with task_group() as group:
            group.start_soon(self._discard)
            await send({"type": "http.response.body"})
            group.cancel_scope.cancel()

    async def _discard(self) -> None:
        while not self._has_ended:
            await self.receive()


def _is_addressed_to_loopback(scope: Scope) -> bool:
    host = Request(scope).headers.get("host", "")
    return _is_loopback(host[1:].partition("]")[0] if "[" in host else host.partition(":")[0])


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
