"""Carries out the steps that a flow yields."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import anyio

from instar_proto import flow as steps
from instar_proto.flow import Flow, Step
from instar_proto.machine import Task
from instar_proto.runtime import decode_rows

if TYPE_CHECKING:
    from instar_adapters.anyio._driver import Driver

T = TypeVar("T")

OwnHandlers = Mapping[type[Task[Any]], Callable[[Any], Awaitable[Any]]]


async def run_flow(driver: "Driver", flow: Flow[T], handlers: OwnHandlers) -> T:
    try:
        step = next(flow)
        while True:
            driver.activity += 1
            try:
                result = await _carry_out(driver, step, handlers)
            except Exception as error:
                step = flow.throw(error)
            else:
                step = flow.send(result)
    except StopIteration as stop:
        return cast("T", stop.value)
    finally:
        flow.close()


async def _carry_out(driver: "Driver", step: Step, handlers: OwnHandlers) -> Any:
    store = driver.store
    match step:
        case steps.Read(key, view, queued):
            if live := driver.live(key):
                return view(live.hosted.machine, driver.clock.now())
            return await driver.stored.read(key, view, queued=queued)
        case steps.Send(key, event, await_id):
            if await_id is not None and (live := driver.live(key)):
                return await live.request(event, await_id)
            return await driver.send(key, event)
        case steps.Tally(key, counts):
            return driver.tally(key, counts)
        case steps.Perform(task):
            return await handlers.get(type(task), driver.jobs.perform)(task)
        case steps.Now():
            return driver.clock.now()
        case steps.NewId():
            return driver.assembly.new_id()
        case steps.WaitUntil(key, test, seconds):
            if await _carry_out(driver, steps.Read(key, test, True), handlers):
                return True
            with driver.clock.move_on_after(seconds):
                live = driver.live(key)
                await (live.wait_until(test) if live else driver.stored.wait_until(key, test))
                return True
            return False
        case steps.Publish(effects):
            return await driver.stored.apply(
                driver.stepper.publish(effects, driver.clock.now())
            ).get()
        case steps.Gather(flows):
            return await _gather(driver, flows, handlers)
        case steps.InTurn(name, flow):
            async with driver.turns.take(name):
                return await run_flow(driver, flow, handlers)
        case steps.ListNames(kind):
            return [key.partition("/")[2] for key in await driver.calls.call(store.keys, kind)]
        case steps.ReadJournal(journal):
            query = driver.stepper.log_query(step, driver.clock.now())
            return decode_rows(journal, await driver.calls.call(store.log, query))
    raise TypeError(f"a flow yielded {type(step).__name__}, which is no step")


async def _gather(driver: "Driver", flows: Sequence[Flow[T]], handlers: OwnHandlers) -> list[T]:
    results: dict[int, T] = {}
    errors: dict[int, Exception] = {}

    async def run_one(index: int) -> None:
        try:
            results[index] = await run_flow(driver, flows[index], handlers)
        except Exception as error:
            errors[index] = error

    async with anyio.create_task_group() as group:
        for index in range(len(flows)):
            group.start_soon(run_one, index)
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(flows))]
