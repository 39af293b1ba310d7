"""Whether this process can take a message now, and how far behind capture is."""

from typing import Literal

from msgspec import Struct

from instar_adapters.anyio import Driver
from instar_adapters.anyio._concurrency import Outcome
from instar_adapters.areas.topics import TopicsArea
from instar_proto.errors import FeatureOff, StoreError

_SLOW_SECONDS = 2.0
_FRESH_SECONDS = 1.0


class BacklogSize(Struct, frozen=True, rename="camel"):
    """How far behind capture is.

    `age_seconds` is how long the oldest unread message has waited, or 0.
    """

    waiting: int
    age_seconds: float
    set_aside: int


class Readiness(Struct, frozen=True):
    """The result of a readiness check.

    `backlog` is None if topics are off or it could not be read.
    """

    ready: bool
    store: Literal["ok", "slow", "failing"]
    backlog: BacklogSize | None = None


class ReadinessProbe:
    """The readiness check.

    Anyone may ask over HTTP, so callers share one write, and a good result for a second.
    """

    def __init__(self, driver: Driver, topics: TopicsArea) -> None:
        self._driver = driver
        self._topics = topics
        self._running: Outcome[Readiness] | None = None
        self._last = Readiness(False, "slow")
        self._last_at = 0.0

    async def check(self) -> Readiness:
        clock = self._driver.clock
        if self._last.ready and 0 <= clock.now() - self._last_at < _FRESH_SECONDS:
            return self._last
        if (outcome := self._running) is None:
            outcome = self._running = Outcome()
            self._last = Readiness(False, "slow")
            if not self._driver.spawn(self._probe, outcome):
                return Readiness(False, "failing")
        with clock.move_on_after(_SLOW_SECONDS):
            return await outcome.get()
        return self._last

    async def _probe(self, outcome: Outcome[Readiness]) -> None:
        driver = self._driver
        try:
            await driver.calls.call(driver.store.check_health)
            self._last = Readiness(True, "ok")  # A long backlog is no fault of the store's.
            self._last = Readiness(True, "ok", await self._backlog())
        except StoreError as error:
            driver.report("the readiness check", error)
            self._last = Readiness(False, "failing")
        finally:
            self._running, self._last_at = None, driver.clock.now()
            outcome.set(self._last)

    async def _backlog(self) -> BacklogSize | None:
        try:
            report = await self._topics.backlog()
        except (FeatureOff, StoreError):
            return None
        return BacklogSize(report.waiting, round(report.age_seconds, 1), len(report.set_aside))
