"""Instar as a trio service. The driver is the same; under a `MockClock` it follows that clock."""

from os import PathLike
from typing import Any

import trio

from instar_adapters.instar import Instar
from instar_adapters.stores import Store
from instar_proto.machine import Notice

__all__ = ["open_notice_channel", "serve"]


async def serve(
    db: str | PathLike[str] | Store | None = None,
    *,
    task_status: trio.TaskStatus[Instar] = trio.TASK_STATUS_IGNORED,
    **options: Any,
) -> None:
    """Run an `Instar` until cancelled: `instar = await nursery.start(serve, "agent.db")`.

    `options` are those of `Instar.open`; pass them with `functools.partial`.
    """
    async with Instar.open(db, **options) as instar:
        task_status.started(instar)
        await trio.sleep_forever()


def open_notice_channel(instar: Instar) -> trio.MemoryReceiveChannel[Notice]:
    """Open a channel of notices, including those that have been waiting. It ends when Instar does.

    The channel has no buffer: a notice stays in the store until it has been received.
    """
    send, receive = trio.open_memory_channel[Notice](0)

    async def hand_over(notice: Notice) -> None:
        try:
            await send.send(notice)
        except trio.BrokenResourceError:
            instar.notices.unsubscribe(hand_over)
            raise

    instar.notices.subscribe(hand_over)
    instar.driver.closers.callback(send.close)
    return receive
