"""The lock that `instar_proto.tunnel.keeping` asks for, from the store."""

import logging
from contextlib import suppress
from functools import partial

import anyio

from instar_adapters.anyio import Driver
from instar_adapters.anyio._concurrency import task_group
from instar_proto import flow
from instar_proto.errors import StoreError
from instar_proto.tunnel import Tunnel, keeping

logger = logging.getLogger("instar.tunnel")


async def seek_lock(driver: Driver, task: keeping.SeekLock) -> None:
    driver.spawn(_seek, driver, task.name)


async def _seek(driver: Driver, name: str) -> None:
    lock = f"tunnel {name}".strip()
    # In turn, or the last holding would give up the lock under the next.
    async with driver.turns.take(lock):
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
