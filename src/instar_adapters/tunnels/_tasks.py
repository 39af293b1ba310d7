"""The I/O that the tunnel machine asks for: running and probing providers, and holding its lock."""

import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import anyio

from instar_adapters._http import is_caused_by
from instar_adapters.anyio import Driver
from instar_adapters.anyio._concurrency import Outcome, task_group
from instar_adapters.tunnels._provider import Provider
from instar_proto import flow
from instar_proto.errors import StoreError, TaskFailed
from instar_proto.tunnel import Tunnel, keeping
from instar_proto.tunnel.events import Dropped
from instar_proto.tunnel.tasks import UNRESOLVED, CloseTunnel, OpenTunnel, Probe

if TYPE_CHECKING:
    import httpx

logger = logging.getLogger("instar.tunnel")


class _Link:
    """One run of a provider."""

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
    """The providers that are running. `on_drop` hears of one that ends after it was ready."""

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
            if is_caused_by(error, socket.gaierror):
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


# The lock
#
# Of the processes that share a store, only the one that holds it keeps a tunnel.


async def seek_lock(driver: Driver, task: keeping.SeekLock) -> None:
    driver.spawn(_seek, driver, task.name)


async def _seek(driver: Driver, name: str) -> None:
    lock = f"tunnel {name}".strip()
    # One at a time, or an earlier hold, as it ends, would release the lock of the next.
    async with driver.locks.hold(lock):
        if not await _is_free(driver, lock):
            logger.warning("another process has the tunnel, or just had it; waiting for it")
            await driver.run(keeping.taken(name))
        await driver.run_as_owner(lock, partial(_hold, driver, name))


async def _is_free(driver: Driver, lock: str) -> bool:
    if driver.store.poll_seconds is None:
        return True
    with suppress(StoreError):
        return await driver.lock(lock)
    return False


async def _hold(driver: Driver, name: str) -> None:
    async with task_group() as group:
        group.start_soon(_log_failures, driver, name)
        try:
            await driver.run(keeping.hold(name))
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True):
                await driver.run(keeping.lost(name))
            raise
        group.cancel_scope.cancel()


async def _log_failures(driver: Driver, name: str) -> None:
    """Log why there is no URL, since retries are silent in chat."""

    def reason(tunnel: Tunnel, now: float) -> str | None:
        return None if tunnel.state == "idle" else tunnel.reason

    def has_news(tunnel: Tunnel, now: float) -> bool:
        return reason(tunnel, now) != logged

    while True:
        if logged := await driver.run(flow.read(Tunnel, name, reason)):
            logger.warning("a tunnel failed (%s); trying on. See `instar-proto doctor`", logged)
        await driver.run(flow.wait_until(Tunnel, name, has_news, None))
