"""Decides when this process holds the tunnel's lock: while it runs one, or cleans up after one."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import anyio

from instar_adapters.anyio import Driver
from instar_adapters.anyio._concurrency import task_group
from instar_proto import flow
from instar_proto.errors import StoreError
from instar_proto.machine import Event
from instar_proto.runtime import LEASE_SECONDS
from instar_proto.tunnel import PendingConsent, Stored, Tunnel, events, forwarding, recall
from instar_proto.tunnel._saving import RETRY_SECONDS

T = TypeVar("T")

logger = logging.getLogger("instar.tunnel")

_SETTLE_SECONDS = 15.0


class Keeper:
    def __init__(self, driver: Driver) -> None:
        self.name = ""
        self.wanted: events.Start | None = None
        self._driver = driver
        self._is_owner = False
        self._wake: anyio.Event | None = None
        self._recovered = anyio.Event()
        self._recovered_at: float | None = None

    @property
    def machine(self) -> Tunnel:
        live = self._driver.live(flow.key_of(Tunnel, self.name))
        assert live is not None
        return cast("Tunnel", live.hosted.machine)

    @property
    def is_informed(self) -> bool:
        """Whether the machine, rather than the store, knows best."""
        return self._is_owner and self.machine.is_booted

    async def send(self, event: Event[T]) -> T:
        return await self._driver.run(flow.send(Tunnel, self.name, event))

    async def stored(self) -> Stored:
        return await self._driver.run(recall(self.name))

    async def clean_up(self) -> None:
        """Finish what an earlier run left undone. If the lock is taken, do not wait for that."""
        stored = await self.stored()
        if stored.rotation_pending or stored.prompt_message is not None:
            self._recovered_at = None
            self.recover()
            await self._driver.clock.wait(self._recovered, _SETTLE_SECONDS)

    def recover(self) -> None:
        now, last = self._driver.clock.now(), self._recovered_at
        if last is None or not 0 <= now - last < RETRY_SECONDS:
            self._recovered_at = now
            self.take_over()

    def take_over(self) -> None:
        if self._wake is None:
            self._wake = anyio.Event()
            self._driver.spawn(self._keep)
        if not self._is_owner:
            self._wake.set()

    async def start(self, start: events.Start) -> None:
        self.wanted = start
        if self._is_owner:
            await self.send(start)
        else:
            self.take_over()

    async def stop(self) -> None:
        self.wanted = None
        if self._is_owner:
            await self.send(events.Stop())
            await self._until(lambda tunnel: not tunnel.is_busy, _SETTLE_SECONDS)

    async def collect_presses(self, consent: PendingConsent) -> None:
        """While a question is open, take the answers that other processes forward."""

        async def collect() -> None:
            while self.machine.pending_consent == consent:
                await self._driver.run(forwarding.collect(self.name))

        async with task_group() as group:
            group.start_soon(collect)
            await self._until(lambda tunnel: tunnel.pending_consent != consent)
            # The press that closed it may have yet to get its verdict.
            await self._driver.clock.sleep(_SETTLE_SECONDS)
            group.cancel_scope.cancel()

    async def _until(self, test: Callable[[Tunnel], bool], seconds: float | None = None) -> None:
        waiting = flow.wait_until(Tunnel, self.name, lambda tunnel, _: test(tunnel), seconds)
        await self._driver.run(waiting)

    async def _keep(self) -> None:
        lock = f"tunnel {self.name}".strip()
        while self._wake is not None:
            await self._wake.wait()
            if not await self._is_free(lock):
                logger.warning("another process has the tunnel, or just had it; waiting for it")
                self._recovered.set()
            await self._driver.run_as_owner(lock, self._own)

    async def _is_free(self, lock: str) -> bool:
        driver = self._driver
        if driver.store.poll_seconds is None:
            return True
        now = driver.clock.now()
        lease = (lock, driver.stepper.owner, now, now + LEASE_SECONDS)
        with suppress(StoreError):
            return await driver.calls.call(driver.store.lock, *lease)
        return False

    async def _log_failures_until_idle(self) -> None:
        """Retries are silent in chat, so the log must say why there is no URL."""
        logged: str | None = None

        def has_news(tunnel: Tunnel) -> bool:
            return tunnel.reason != logged or is_over(tunnel)

        def is_over(tunnel: Tunnel) -> bool:
            return tunnel.state == "idle" and not tunnel.is_busy

        while not is_over(self.machine):
            logged = self.machine.reason
            if logged and self.machine.state != "idle":
                logger.warning("a tunnel failed (%s); trying on. See `instar-proto doctor`", logged)
            await self._until(has_news)

    async def _own(self) -> None:
        self._is_owner, self._wake = True, anyio.Event()
        try:
            await self.send(self.wanted or events.Boot())
            await self._until(lambda t: t.is_booted and not (t.is_rotation_owed and t.is_busy))
            self._recovered.set()
            await self._log_failures_until_idle()
        finally:
            self._recovered.set()
            self._is_owner, self._recovered = False, anyio.Event()
            with anyio.CancelScope(shield=True):
                await self.send(events.Release())
