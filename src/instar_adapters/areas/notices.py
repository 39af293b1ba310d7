"""`instar.notices`: what the areas have to tell users and the operator."""

from collections.abc import AsyncIterator, Callable
from inspect import isawaitable
from typing import TypeAlias

from instar_adapters._area import Area, Wiring
from instar_adapters.anyio import Driver
from instar_proto import flow
from instar_proto.errors import TaskFailed
from instar_proto.internal.runtime import NoticeFilter
from instar_proto.machine import NOTICES, Logged, Notice

NoticeHandler: TypeAlias = Callable[[Notice], object]
"""An async function, or a plain one that does not block."""

_PAGE = 100


class NoticesArea(Area):
    """This process's handlers of notices, and the log of all processes' notices."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._handlers: list[tuple[NoticeHandler, NoticeFilter]] = []

    def subscribe(self, handler: NoticeHandler, only: NoticeFilter | None = None) -> None:
        """Have a handler called with each notice, at least once and in order within a topic.

        Args:
            handler: If it raises, all handlers get that notice again later, with the same `id`
                and out of its turn.
            only: The notices that it wants. One that no handler here wants waits in the store,
                for 7 days, for a process that has one.
        """
        self._handlers.append((handler, only or NoticeFilter()))
        self._offer()

    def unsubscribe(self, handler: NoticeHandler) -> None:
        """Remove a handler. With no handler left, notices wait in the store."""
        self._handlers = [entry for entry in self._handlers if entry[0] != handler]
        self._offer()

    def _offer(self) -> None:
        if addresses := [address for _, only in self._handlers for address in only.addresses]:
            self._driver.handle(Notice, self._deliver, addresses)
        else:
            self._driver.host.decline(Notice)

    async def _deliver(self, notice: Notice) -> None:
        async with self._driver.locks.hold(f"notice {notice.topic}"):
            handlers = [handler for handler, only in self._handlers if only.wants(notice)]
            if not handlers:
                raise TaskFailed("declined")
            for handler in handlers:
                if isawaitable(handling := handler(notice)):
                    await handling

    async def recent(self, *, after: int | None = None, limit: int = 100) -> list[Logged[Notice]]:
        """The first notices past the cursor `after` (a `seq`), or else the newest."""
        return await self._driver.run(flow.entries(NOTICES, limit, after=after))

    def follow(self, *, after: int | None = None) -> AsyncIterator[Logged[Notice]]:
        """Every process's notices as they come: those past a cursor, or else from now on."""
        return _Follower(self._driver, after)


class _Follower:
    """An iterator over notices. It is no generator, so leaving its loop needs no clean-up."""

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
