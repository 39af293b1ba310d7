"""Carries out the steps that a flow yields."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

import anyio

from instar_proto import flow as steps
from instar_proto.flow import Flow, Step
from instar_proto.machine import Task
from instar_proto.runtime._steps import look_in_store

if TYPE_CHECKING:
    from instar_adapters.anyio._driver import Driver

T = TypeVar("T")

OwnHandlers = Mapping[type[Task[Any]], Callable[[Any], Awaitable[Any]]]

_STEPS_WITHOUT_A_PAUSE = 64


class FlowRunner:
    """One flow, with the flows inside it."""

    def __init__(self, driver: "Driver", handlers: OwnHandlers) -> None:
        self._driver = driver
        self._handlers = handlers
        self._checked: set[str] = set()
        """Keys whose versions it has seen since it last waited, and need not ask for again."""

    async def run(self, flow: Flow[T]) -> T:
        driver, count = self._driver, 0
        try:
            step = next(flow)
            while True:
                driver.activity += 1
                if (count := count + 1) % _STEPS_WITHOUT_A_PAUSE == 0:
                    await anyio.lowlevel.checkpoint()
                    self._checked.clear()
                try:
                    carry_out = self._CARRY_OUT.get(type(step))
                    result = await (carry_out(self, step) if carry_out else self._look(step))
                except Exception as error:
                    self._checked.clear()
                    step = flow.throw(error)
                else:
                    step = flow.send(result)
        except StopIteration as stop:
            return cast("T", stop.value)
        finally:
            flow.close()

    async def _read(self, step: steps.Read) -> Any:
        driver, key = self._driver, step.key
        if live := driver.live(key):
            return step.view(live.hosted.machine, driver.clock.now())
        is_checked = key in self._checked
        result = await driver.stored.read(key, step.view, queued=step.queued, is_checked=is_checked)
        if step.queued:  # Any other may have been of a second copy.
            self._checked.add(key)
        return result

    async def _send(self, step: steps.Send) -> Any:
        driver, key = self._driver, step.key
        if live := driver.live(key):
            if step.await_id is None:
                return live.send(step.event)
            return await self._slowly(live.request(step.event, step.await_id))
        await anyio.lowlevel.checkpoint_if_cancelled()
        reply = await driver.stored.send(key, step.event, None, key in self._checked).get()
        self._checked = {key}
        return reply

    async def _post(self, step: steps.Post) -> Any:
        driver, key = self._driver, step.key
        if live := driver.live(key):
            return live.send(step.event)
        reply = await driver.stored.post(key, step.event, key in self._checked)
        driver.save_later()
        self._checked.add(key)
        return reply

    async def _tally(self, step: steps.Tally) -> dict[str, int]:
        return self._driver.tally(step.key, step.counts)

    async def _perform(self, step: steps.Perform) -> Any:
        handler = self._handlers.get(type(step.task), self._driver.jobs.perform)
        return await self._slowly(handler(step.task))

    async def _now(self, step: steps.Now) -> float:
        return self._driver.clock.now()

    async def _new_id(self, step: steps.NewId) -> str:
        return self._driver.assembly.new_id()

    async def _wait_until(self, step: steps.WaitUntil) -> bool:
        driver, key, test = self._driver, step.key, step.test
        if await self._read(steps.Read(key, test, True)):
            return True
        self._checked.clear()
        with driver.clock.move_on_after(step.seconds):
            live = driver.live(key)
            await (live.wait_until(test) if live else driver.stored.wait_until(key, test))
            self._checked = {key}
            return True
        return False

    async def _publish(self, step: steps.Publish) -> None:
        driver = self._driver
        plan = driver.stepper.publish(step.effects, driver.clock.now())
        await self._slowly(driver.stored.apply(plan).get())

    async def _erase(self, step: steps.Erase) -> None:
        await self._slowly(self._driver.stored.erase(step.key).get())

    async def _in_turn(self, step: steps.InTurn) -> Any:
        async with self._driver.turns.take(step.name) as has_waited:
            if has_waited:
                self._checked.clear()
            return await self.run(step.flow)

    async def _holding(self, step: steps.Holding) -> Any:
        with self._driver.jobs.holding(step):
            return await self.run(step.flow)

    async def _gather(self, step: steps.Gather) -> list[Any]:
        return await self._slowly(self._side_by_side(step.flows))

    async def _side_by_side(self, flows: Sequence[Flow[T]]) -> list[T]:
        results: dict[int, T] = {}
        errors: dict[int, Exception] = {}

        async def run_one(index: int) -> None:
            try:
                results[index] = await FlowRunner(self._driver, self._handlers).run(flows[index])
            except Exception as error:
                errors[index] = error

        async with anyio.create_task_group() as group:
            for index in range(len(flows)):
                group.start_soon(run_one, index)
        if errors:
            raise errors[min(errors)]
        return [results[index] for index in range(len(flows))]

    async def _look(self, step: Step) -> Any:
        driver = self._driver
        await driver.save_now()
        look = driver.calls.call(look_in_store, driver.store, step, driver.clock.now())
        return await self._slowly(look)

    async def _slowly(self, waiting: Awaitable[T]) -> T:
        result = await waiting
        self._checked.clear()
        return result

    _CARRY_OUT: ClassVar[dict[type[Step], Callable[[Any, Any], Awaitable[Any]]]] = {
        steps.Read: _read,
        steps.Send: _send,
        steps.Post: _post,
        steps.Tally: _tally,
        steps.Perform: _perform,
        steps.Now: _now,
        steps.NewId: _new_id,
        steps.WaitUntil: _wait_until,
        steps.Publish: _publish,
        steps.Erase: _erase,
        steps.InTurn: _in_turn,
        steps.Holding: _holding,
        steps.Gather: _gather,
    }
