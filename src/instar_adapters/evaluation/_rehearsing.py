"""Hosts a rehearsal in memory. Its model calls go through the real driver, and count as usage."""

from collections.abc import Awaitable, Callable

from instar_adapters.anyio import Driver, SystemClock
from instar_adapters.stores import MemoryStore
from instar_proto import flow
from instar_proto.conversation import Config, ConversationScore
from instar_proto.conversation._rehearsal import PutToDoor, Rehearsal, Scripts, SkipTime
from instar_proto.routing import DoorResult
from instar_proto.routing._measuring import Measured, put_to_door
from instar_proto.topics.events import Embed


class _StoryClock(SystemClock):
    """Time limits are real, but the date moves only as the conversation says."""

    def __init__(self, now: float) -> None:
        self._now = now

    def now(self) -> float:
        return self._now

    async def skip(self, task: SkipTime) -> None:
        self._now += task.seconds


async def rehearse(
    real: Driver,
    config: Config,
    door: str,
    scripts: Scripts,
    on_turn: Callable[[Measured], Awaitable[None]],
) -> ConversationScore:
    async def ask(task: PutToDoor) -> DoorResult:
        result, _ = await real.run(put_to_door(config.models, door, task.question))
        return result

    rehearsal = Rehearsal(config, door, scripts, real.assembly.new_id)
    clock = _StoryClock(real.clock.now())
    driver = Driver(rehearsal.assembly, MemoryStore(), clock, worker=False)
    driver.grace_seconds = 0
    driver.handle(PutToDoor, ask)
    if config.models.embed:
        driver.handle(Embed, lambda task: real.run(flow.perform(task)))
    async with driver.running():
        return await driver.run(rehearsal.play(), {SkipTime: clock.skip, Measured: on_turn})
