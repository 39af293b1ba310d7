"""A localtunnel client: it leases a URL, and keeps plain sockets open for the relay to use."""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import anyio
import httpx
import msgspec
from anyio.abc import SocketAttribute, SocketStream
from msgspec import Meta, Struct

from instar_adapters._http import new_client, read_body
from instar_adapters.anyio import Clock
from instar_adapters.tunnels._provider import Provider
from instar_proto.errors import TaskFailed
from instar_proto.internal.runtime import Backoff

_MAX_SOCKETS = 32
_MAX_LEASE_BYTES = 64 * 1024
_CONNECT_SECONDS = 10.0
_RECONNECTS = Backoff(0, *Backoff.doubling(0.1, 5).waits)
_HUNG_UP = (OSError, anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError)


class _Lease(Struct, frozen=True):
    url: Annotated[str, Meta(pattern=r"\Ahttps?://[!-~]{1,500}\Z")]
    port: Annotated[int, Meta(ge=1, le=65535)]
    max_conn_count: int | None = None
    ip: str | None = None


class Localtunnel(Provider):
    """The relay of a localtunnel server, spoken to directly."""

    name = "localtunnel"

    def __init__(self, url: str, clock: Clock) -> None:
        self._url = httpx.URL(url)
        self._clock = clock

    async def run(self, port: int, ready: Callable[[str], None]) -> None:
        lease = await self._lease()
        pool = _Pool(lease.ip or self._url.host, lease.port, port, self._clock)
        async with anyio.create_task_group() as group:
            for _ in range(min(max(lease.max_conn_count or 1, 1), _MAX_SOCKETS)):
                group.start_soon(pool.keep_socket, group.cancel_scope)
            await pool.connected.wait()
            ready(lease.url)
        raise TaskFailed("network")

    async def _lease(self) -> _Lease:
        try:
            async with (
                new_client(str(self._url)) as client,
                client.stream("GET", self._url.join("/?new")) as response,
            ):
                if response.status_code != 200:
                    raise TaskFailed("rate-limited" if response.status_code == 429 else "unknown")
                body = await read_body(response.aiter_bytes(), _MAX_LEASE_BYTES)
            if body is None:
                raise TaskFailed("unknown")
            return msgspec.json.decode(body, type=_Lease)
        except httpx.HTTPError:
            raise TaskFailed("network") from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise TaskFailed("unknown") from None


class _Pool:
    """The sockets that wait at the relay, each of which carries one visitor to the local port."""

    def __init__(self, host: str, port: int, local_port: int, clock: Clock) -> None:
        self.connected = anyio.Event()
        self._address = (host, port)
        self._local_port = local_port
        self._clock = clock
        self._open = 0

    async def keep_socket(self, lease: anyio.CancelScope) -> None:
        """Replace one socket for as long as the lease lives, which is while any socket is open."""
        failures = 0
        while True:
            since, was_used = self._clock.now(), False
            try:
                remote = await self._connect()
            except OSError as error:
                if not self._open or _is_refusal(error):
                    return lease.cancel()
            else:
                was_used = await self._serve(remote)
            if was_used or self._clock.now() - since > _CONNECT_SECONDS:
                failures = 0
            else:
                failures += 1
                await self._clock.sleep(_RECONNECTS.after(failures))

    async def _connect(self) -> SocketStream:
        with self._clock.move_on_after(_CONNECT_SECONDS):
            return await anyio.connect_tcp(*self._address)
        raise TimeoutError

    async def _serve(self, remote: SocketStream) -> bool:
        """Carry a socket's traffic until either end closes. False if there was none."""
        first = b""
        self._open += 1
        self.connected.set()
        with suppress(*_HUNG_UP):
            async with remote:
                raw = remote.extra(SocketAttribute.raw_socket)
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                first = await remote.receive()
                async with await anyio.connect_tcp("127.0.0.1", self._local_port) as local:
                    await local.send(first)
                    async with anyio.create_task_group() as group:
                        group.start_soon(_copy, remote, local, group.cancel_scope)
                        group.start_soon(_copy, local, remote, group.cancel_scope)
        self._open -= 1
        return bool(first)


async def _copy(source: SocketStream, target: SocketStream, both: anyio.CancelScope) -> None:
    with suppress(*_HUNG_UP):
        async for chunk in source:
            await target.send(chunk)
    both.cancel()


def _is_refusal(error: OSError) -> bool:
    cause = error.__cause__
    causes = cause.exceptions if isinstance(cause, ExceptionGroup) else (cause,)
    return all(isinstance(each, ConnectionRefusedError) for each in causes)
