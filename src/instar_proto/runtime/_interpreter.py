"""The synchronous host's way to carry out the steps that a flow yields."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from instar_proto import flow as steps
from instar_proto.flow import Flow, Step
from instar_proto.machine import Abandoned, Event, Tallied, Task
from instar_proto.runtime._machines import Machines
from instar_proto.runtime._scheduler import Process, Run, Scheduler
from instar_proto.runtime._steps import RENEW_SECONDS, WATCH_SECONDS, Plan, Stepper, look_in_store
from instar_proto.runtime._store import Store

T = TypeVar("T")


class Interpreter:
    def __init__(
        self,
        stepper: Stepper,
        machines: Machines,
        store: Store,
        scheduler: Scheduler,
        clock: Callable[[], float],
        perform: Callable[[Task[Any]], Process[Any]],
        send_quietly: Callable[[str, Event[Any] | None], None],
    ) -> None:
        self._stepper = stepper
        self._machines = machines
        self._store = store
        self._scheduler = scheduler
        self._clock = clock
        self._perform = perform
        self._send_quietly = send_quietly
        self._requests: dict[tuple[str, str], Run[Any]] = {}
        self._watched: dict[str, Run[None]] = {}
        self._turns: dict[str, Run[None]] = {}

    def stepped(self, key: str, plan: Plan) -> None:
        """Wake the flows that wait on a machine."""
        for resolve in plan.resolves:
            if request := self._requests.pop((key, resolve.id), None):
                request.finish(resolve.value)
        if watched := self._watched.pop(key, None):
            watched.finish()

    def run(self, flow: Flow[T]) -> Process[T]:
        try:
            step = next(flow)
            while True:
                try:
                    result = yield from self._carry_out(step)
                except AssertionError:
                    raise
                except Exception as error:
                    step = flow.throw(error)
                else:
                    step = flow.send(result)
        except StopIteration as stop:
            return cast("T", stop.value)
        finally:
            flow.close()

    def _carry_out(self, step: Step) -> Process[Any]:
        machines, result = self._machines, None
        match step:
            case steps.Read(key, view):
                return machines.read(key, view)
            case steps.Send(key, event, None):
                result = machines.send(key, event)
            case steps.Send(key, event, str(await_id)):
                return (yield from self._request(key, event, await_id))
            case steps.Post(key, event):
                return machines.post(key, event)
            case steps.Perform(task):
                return (yield from self._perform(task))
            case steps.Now():
                return self._clock()
            case steps.NewId():
                return self._stepper.assembly.new_id()
            case steps.Tally(key, counts):
                if counts:
                    self._scheduler.spawn(self.run(_post(key, Tallied(counts))))
                return {}
            case steps.WaitUntil():
                return (yield from self._wait_until(step))
            case steps.Publish(effects):
                machines.publish(effects)
            case steps.Erase(key):
                machines.erase(key)
            case steps.Gather(flows):
                return (yield from self._gather(flows))
            case steps.InTurn(name, flow):
                return (yield from self._in_turn(name, flow))
            case steps.Holding():
                return (yield from self._holding(step))
            case _:
                for key in list(machines.unsaved):
                    self._send_quietly(key, None)
                return look_in_store(self._store, step, self._clock())
        yield from self._scheduler.give_way()  # Others, or a crash, can come between two commits.
        return result

    def _request(self, key: str, event: Event[Any], await_id: str) -> Process[Any]:
        request = self._requests[key, await_id] = Run[Any]()
        try:
            self._machines.send(key, event)
            yield request
            return request.result()
        finally:
            if self._requests.pop((key, await_id), None):
                self._scheduler.soon(lambda: self._send_quietly(key, Abandoned(await_id)))

    def _wait_until(self, step: steps.WaitUntil) -> Process[bool]:
        is_shared = self._store.poll_seconds and self._stepper.is_stored(step.key)
        end = self._scheduler.alarm(step.seconds)
        try:
            while not self._machines.read(step.key, step.test):
                if end.done:
                    return False
                either = self._scheduler.alarm(WATCH_SECONDS if is_shared else None)
                self._watched.setdefault(step.key, Run()).then(either.finish)
                end.then(either.finish)
                yield either
            return True
        finally:
            end.finish()

    def _gather(self, flows: Sequence[Flow[T]]) -> Process[list[T]]:
        runs = [self._scheduler.spawn(self.run(flow)) for flow in flows]
        try:
            yield from runs
        finally:
            for run in runs:
                run.cancel()
        return [run.result() for run in runs]

    def _in_turn(self, name: str, flow: Flow[T]) -> Process[T]:
        turns, mine = self._turns, Run[None]()
        before, turns[name] = turns.get(name), mine
        try:
            if before:
                yield before
            return (yield from self.run(flow))
        finally:
            if before:
                before.then(mine.finish)
            else:
                mine.finish()
            if turns.get(name) is mine and mine.done:
                del turns[name]

    def _holding(self, step: steps.Holding) -> Process[Any]:
        run = self._scheduler.spawn(self.run(step.flow))
        try:
            while not (yield from self._scheduler.wait(run, RENEW_SECONDS)):
                self._send_quietly(step.key, step.renew)
            return run.result()
        except BaseException:
            run.cancel()
            self._scheduler.soon(lambda: self._send_quietly(step.key, step.release))
            raise


def _post(key: str, event: Event[Any]) -> Flow[None]:
    yield steps.Post(key, event)
