"""Background work that the store hands out: due deadlines, stored tasks, retention and locks."""

import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from instar_adapters.anyio._concurrency import task_group
from instar_proto.errors import StoreError
from instar_proto.machine import Tick
from instar_proto.runtime import LEASE_SECONDS, Job
from instar_proto.runtime._steps import RENEW_SECONDS
from instar_proto.times import HOUR

if TYPE_CHECKING:
    from instar_adapters.anyio._driver import Driver

logger = logging.getLogger("instar.driver")

_MAX_RUNNING = 256
_LISTEN_SECONDS = 0.25
"""A thread cannot be cancelled, so this is what listening may add to a shutdown."""


class Worker:
    def __init__(self, driver: "Driver") -> None:
        self._driver = driver
        self._wake = anyio.Event()
        self._sleeps_until = math.inf
        self._prune_at = self._looked_at = 0.0

    def expect(self, due: float | None) -> None:
        """This process has stored something that is due then."""
        if due is not None and due < self._sleeps_until:
            self._wake.set()

    async def run(self) -> None:
        clock, store = self._driver.clock, self._driver.store
        while True:
            self._wake, self._sleeps_until = anyio.Event(), math.inf
            try:
                next_due = await self._work()
            except StoreError as error:
                logger.warning("background work waits for the store: %s", error)
                next_due = clock.now() + RENEW_SECONDS
            now = clock.now()
            self._sleeps_until = min(next_due, now + (store.poll_seconds or HOUR))
            await clock.wait(self._wake, self._sleeps_until - now)

    async def listen(self) -> None:
        driver = self._driver
        while True:
            try:
                if await driver.calls.call(driver.store.wait_for_others, _LISTEN_SECONDS):
                    self._wake.set()
                    driver.wake_followers()
            except StoreError:
                await driver.clock.sleep(RENEW_SECONDS)  # Polling goes on, and reports the outage.

    async def _work(self) -> float:
        driver = self._driver
        now, store, stepper = driver.clock.now(), driver.store, driver.stepper
        is_set_back, self._looked_at = now < self._looked_at - LEASE_SECONDS, now
        if is_set_back:
            # Deadlines that the wrong clock set would come late, so their machines may think again.
            for key in driver.stored.with_deadlines():
                await self._tick(key)
        if is_set_back or now >= self._prune_at:
            self._prune_at = now + HOUR
            await driver.calls.call(stepper.prune, store, now)
        claim = stepper.claim(now)
        is_full = len(driver.jobs) >= _MAX_RUNNING
        if is_full:
            claim = replace(claim, task_kinds=())
        work = await driver.calls.call(store.claim, claim)
        async with task_group() as group:
            for key in work.keys:
                group.start_soon(self._tick, key)
            for row in sorted(work.tasks, key=lambda row: row.created):
                if not driver.jobs.is_running(row):
                    recovered = stepper.recover(row, now)
                    if isinstance(recovered, Job):
                        driver.jobs.start(recovered)
                    else:
                        group.start_soon(driver.conclude, row.key, recovered)
        next_due = math.inf if work.next_due is None else work.next_due
        return min(next_due, now + 1) if is_full else next_due

    async def _tick(self, key: str) -> None:
        try:
            await self._driver.send(key, Tick())
        except Exception as error:
            self._driver.report(f"the timer of {key}", error)  # Its lease lapses into a retry.


async def run_as_owner(driver: "Driver", name: str, service: Callable[[], Awaitable[None]]) -> None:
    store, clock, owner = driver.store, driver.clock, driver.stepper.owner
    if store.poll_seconds is None:
        return await service()
    held_until = 0.0
    has_finished = False

    async def hold() -> bool:
        nonlocal held_until
        now = clock.now()
        with suppress(StoreError):
            is_ours = await driver.calls.call(store.lock, name, owner, now, now + LEASE_SECONDS)
            held_until = now + LEASE_SECONDS if is_ours else 0
        # Stop before the lease can lapse, or two owners would overlap.
        return clock.now() + RENEW_SECONDS < held_until

    async def keep_holding(scope: anyio.CancelScope) -> None:
        await clock.sleep(RENEW_SECONDS)
        while await hold():
            await clock.sleep(RENEW_SECONDS)
        scope.cancel()

    try:
        while not has_finished:
            while not await hold():
                await clock.sleep(RENEW_SECONDS)
            async with task_group() as group:
                group.start_soon(keep_holding, group.cancel_scope)
                await service()
                has_finished = True
                group.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True), suppress(StoreError):
            if held_until:
                await driver.calls.call(store.lock, name, owner, clock.now(), clock.now())
    return None
