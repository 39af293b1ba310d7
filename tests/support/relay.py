"""A relay on loopback that speaks the localtunnel protocol, and carries real HTTP.

Each lease has a port for the client's sockets and, in place of a subdomain, a public port.
"""

from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import SocketAttribute
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from instar_adapters.anyio._concurrency import task_group
from tests.support.loopback import serving

_HUNG_UP = (OSError, anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError)
_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


async def until(test):
    """Wait for something in another process or behind a socket."""
    with anyio.fail_after(60):
        await _poll(test)


class Lease:
    url: str
    port: int

    def __init__(self, relay):
        self.sockets = 0
        self.accepted = 0
        self.is_dead = False
        self.traffic = b""
        """All that the relay's operator has seen."""
        self._relay = relay
        self._idle = []
        self._visitors = {}
        self._scope = anyio.CancelScope()

    def revoke(self):
        self._scope.cancel()

    async def run(self, task_status):
        public = await anyio.create_tcp_listener(local_host="127.0.0.1")
        private = await anyio.create_tcp_listener(local_host="127.0.0.1")
        self.url = f"http://127.0.0.1:{public.extra(SocketAttribute.local_port)}"
        self.port = private.extra(SocketAttribute.local_port)
        async with public, anyio.create_task_group() as group:
            group.start_soon(public.serve, self._visit)
            task_status.started()
            async with private, anyio.create_task_group() as sockets:
                self._scope = sockets.cancel_scope
                sockets.start_soon(private.serve, self._hold)
                sockets.start_soon(self._expire)
            self.is_dead = True

    async def _expire(self):
        while True:
            await _poll(lambda: not self.sockets)
            with anyio.move_on_after(self._relay.grace) as waited:
                await _poll(lambda: self.sockets)
            if waited.cancelled_caught:
                return self.revoke()

    async def _hold(self, socket):
        async with socket:
            if self.sockets >= self._relay.socket_limit:
                return
            self.sockets, self.accepted = self.sockets + 1, self.accepted + 1
            self._idle.append(socket)
            try:
                with suppress(*_HUNG_UP):
                    async for chunk in socket:
                        self.traffic += chunk
                        await self._visitors[socket].send(chunk)
            finally:
                self.sockets -= 1
                if socket in self._idle:
                    self._idle.remove(socket)
                if visitor := self._visitors.pop(socket, None):
                    await anyio.aclose_forcefully(visitor)

    async def _visit(self, visitor):
        with suppress(*_HUNG_UP):
            async with visitor:
                await _poll(lambda: self._idle or self.is_dead)
                if self.is_dead:
                    await visitor.receive()
                    await visitor.send(_NOT_FOUND)
                    return
                async with self._idle.pop(0) as socket:
                    self._visitors[socket] = visitor
                    async for chunk in visitor:
                        self.traffic += chunk
                        await socket.send(chunk)


async def _poll(test):
    while not test():  # noqa: ASYNC110
        await anyio.sleep(0.01)


class FakeRelay:
    url: str

    def __init__(self, group):
        self.leases = []
        self.max_conn_count = 4
        self.socket_limit = 4
        self.grace = 20
        """Seconds that a lease lives with no socket. The real 1 is too short on a busy machine."""
        self.answer = None
        """A response to give in place of a lease."""
        self._group = group

    async def new_lease(self, request):
        assert request.url.query == "new"
        if self.answer:
            return self.answer
        lease = Lease(self)
        await self._group.start(lease.run)
        self.leases.append(lease)
        body = {"id": "fake", "url": lease.url, "port": lease.port}
        count = {"max_conn_count": self.max_conn_count} if self.max_conn_count else {}
        return JSONResponse(body | count)


@asynccontextmanager
async def fake_relay():
    async with task_group() as group:
        relay = FakeRelay(group)
        async with serving(Starlette(routes=[Route("/", relay.new_lease)])) as relay.url:
            yield relay
        group.cancel_scope.cancel()
