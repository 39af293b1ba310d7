"""`instar.notices`: what the areas have to tell users and the operator."""

from collections.abc import AsyncIterator, Callable
from inspect import isawaitable
from typing import TypeAlias

from instar_adapters.anyio import Driver
from instar_adapters.areas.base import Area, Wiring
from instar_proto import flow
from instar_proto.errors import TaskFailed
from instar_proto.machine import NOTICES, Logged, Notice

NoticeHandler: TypeAlias = Callable[[Notice], object]
"""An async function, or a plain one that does not block."""

_PAGE = 100


class NoticesArea(Area):
    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._handlers: list[NoticeHandler] = []

    def subscribe(self, handler: NoticeHandler) -> None:
        """Have a handler called with each notice, at least once and in order within a topic.

        If one raises, all get that notice again later, with the same `id` and out of its turn.
        """
        self._handlers.append(handler)
        self._driver.handle(Notice, self._deliver)

    def unsubscribe(self, handler: NoticeHandler) -> None:
        """With no handler left, notices wait in the store."""
        self._handlers = [other for other in self._handlers if other != handler]
        if not self._handlers:
            self._driver.stepper.cannot_run(Notice)

    async def _deliver(self, notice: Notice) -> None:
        async with self._driver.turns.take(f"notice {notice.topic}"):
            if not self._handlers:
                raise TaskFailed("no_handler")
            for handler in self._handlers:
                if isawaitable(handling := handler(notice)):
                    await handling

    async def recent(self, *, after: int | None = None, limit: int = 100) -> list[Logged[Notice]]:
        """The first notices past the cursor `after` (a `seq`), or else the newest."""
        return await self._driver.run(flow.entries(NOTICES, limit, after=after))

    def follow(self, *, after: int | None = None) -> AsyncIterator[Logged[Notice]]:
        """Every process's notices as they come: those past a cursor, or else from now on."""
        return _Follower(self._driver, after)


class _Follower:
    """Not a generator, so that leaving its loop early needs no clean-up."""

    def __init__(self, driver: Driver, after: int | None) -> None:
        self._driver = driver
        self._since = self._driver.clock.now() if after is None else None
        self._after = after or 0
        self._ready: list[Logged[Notice]] = []

    def __aiter__(self) -> "_Follower":
        return self

    async def __anext__(self) -> Logged[Notice]:
        driver = self._driver
        while not self._ready:
            logged = driver.logged
            page = flow.entries(NOTICES, _PAGE, after=self._after, since=self._since)
            self._ready = await driver.run(page)
            if not self._ready:
                await driver.clock.wait(logged, driver.store.poll_seconds)
        self._after = self._ready[0].seq
        return self._ready.pop(0)
