"""Runs providers for the tunnel machine: it opens, probes and closes them, and reports drops."""

import logging
import socket
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import anyio

from instar_adapters.anyio import Driver
from instar_adapters.anyio._concurrency import Outcome
from instar_adapters.tunnels._provider import Provider
from instar_proto.errors import TaskFailed
from instar_proto.tunnel.events import Dropped
from instar_proto.tunnel.tasks import UNRESOLVED, CloseTunnel, OpenTunnel, Probe

if TYPE_CHECKING:
    import httpx

logger = logging.getLogger("instar.tunnel")


class _Link:
    def __init__(self) -> None:
        self.url = Outcome[str]()
        self.was_ready = False
        self.scope = anyio.CancelScope()
        self.ended = anyio.Event()

    def ready(self, url: str) -> None:
        if not self.was_ready:
            self.was_ready = True
            self.url.set(url.rstrip("/"))


class Links:
    def __init__(self, driver: Driver, on_drop: Callable[[Dropped], Awaitable[None]]) -> None:
        self.providers: dict[str, Provider] = {}
        self.port = 0
        self.probe_path = "/health"
        self.transport: httpx.AsyncBaseTransport | None = None
        self._driver = driver
        self._on_drop = on_drop
        self._links: dict[str, _Link] = {}
        self._client: httpx.AsyncClient | None = None
        self._unresolved: str | None = None

    async def open(self, task: OpenTunnel) -> str:
        await anyio.lowlevel.checkpoint_if_cancelled()
        link = self._links[task.id] = _Link()
        self._driver.spawn(self._keep, task, link)
        return await link.url.get()

    async def close(self, task: CloseTunnel) -> None:
        if link := self._links.get(task.attempt):
            link.scope.cancel()
            await link.ended.wait()

    async def probe(self, task: Probe) -> None:
        import httpx

        if self._client is None:
            # A kept connection would hold one of a relay's few sockets.
            self._client = httpx.AsyncClient(
                transport=self.transport,
                timeout=None,
                headers={"Bypass-Tunnel-Reminder": "1", "Connection": "close"},
            )
            self._driver.closers.push_async_callback(self._client.aclose)
        try:
            async with self._client.stream("GET", task.url + self.probe_path) as response:
                if response.is_success:
                    return
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if _is_failed_lookup(error):
                if task.url != self._unresolved:
                    self._unresolved = task.url
                    logger.warning("this machine's resolver does not know the tunnel's name yet")
                raise TaskFailed(UNRESOLVED) from None
        raise TaskFailed("reachability-failed")

    async def _keep(self, task: OpenTunnel, link: _Link) -> None:
        reason = "process-exit"
        try:
            with link.scope:
                await anyio.lowlevel.checkpoint_if_cancelled()
                await self.providers[task.provider].run(self.port, link.ready)
        except TaskFailed as failure:
            reason = failure.reason
        except Exception as error:
            reason = "unknown"
            self._driver.report(f"the tunnel {task.provider}", error)
        finally:
            del self._links[task.id]
            link.ended.set()
        if not link.was_ready:
            link.url.fail(TaskFailed(reason))
        elif not link.scope.cancel_called:
            await self._on_drop(Dropped(task.id, reason))


def _is_failed_lookup(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, socket.gaierror):
        error = error.__cause__ or error.__context__
    return error is not None
