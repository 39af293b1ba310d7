"""Live machines: they stay in this process, step at once and never wait for a commit."""

from collections.abc import Callable
from typing import Any

import anyio

from instar_adapters.anyio._clock import Clock
from instar_adapters.anyio._concurrency import Outcome
from instar_proto.machine import Abandoned, Event, Tick
from instar_proto.runtime import Hosted, Plan, Snapshot, Stepper


class LiveMachine:
    def __init__(
        self, key: str, stepper: Stepper, clock: Clock, dispatch: Callable[[str, Plan], None]
    ) -> None:
        self.hosted: Hosted = stepper.restore(key, Snapshot())
        self._stepper = stepper
        self._clock = clock
        self._dispatch = dispatch
        self._requests: dict[str, Outcome[Any]] = {}
        self._stepped = Outcome[None]()
        self._rearm = anyio.Event()
        self._armed_for = self.hosted.machine.deadline

    def send(self, event: Event[Any]) -> Any:
        plan = self._stepper.step(self.hosted, event, self._clock.now(), None)
        self._dispatch(self.hosted.key, plan)
        for resolve in plan.resolves:
            if outcome := self._requests.pop(resolve.id, None):
                outcome.set(resolve.value)
        # A timer that is now too early does no harm, and costs less than to move it at each step.
        deadline = self.hosted.machine.deadline
        if deadline is not None and (self._armed_for is None or deadline < self._armed_for):
            self._armed_for = deadline
            self._rearm.set()
        self._stepped.set(None)
        return plan.reply

    async def request(self, event: Event[Any], await_id: str) -> Any:
        outcome = self._requests[await_id] = Outcome()
        try:
            self.send(event)
            return await outcome.get()
        finally:
            if self._requests.pop(await_id, None):
                self.send(Abandoned(await_id))

    async def wait_until(self, test: Callable[[Any, float], bool]) -> None:
        while not test(self.hosted.machine, self._clock.now()):
            if self._stepped.is_done:
                self._stepped = Outcome()
            await self._stepped.get()

    async def keep_time(self) -> None:
        while True:
            self._rearm = anyio.Event()
            if self._armed_for is None:
                await self._rearm.wait()
            elif (remaining := self._armed_for - self._clock.now()) > 0:
                await self._clock.wait(self._rearm, remaining)
            else:
                deadline = self._armed_for = self.hosted.machine.deadline
                if deadline is not None and deadline <= self._clock.now():
                    self.send(Tick())
                    await anyio.lowlevel.checkpoint()
