"""How each step that a flow yields is carried out."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from instar_proto import flow as steps
from instar_proto.errors import StateError
from instar_proto.flow import Flow, Step
from instar_proto.machine import Abandoned, Task
from instar_proto.questions import Ask
from instar_proto.runtime._scheduler import Process, Request, Run, result_of
from instar_proto.runtime._steps import look_in_store

if TYPE_CHECKING:
    from instar_proto.runtime._engine import Engine


T = TypeVar("T")

_STEPS_WITHOUT_A_PAUSE = 64
_MAX_NOTES = 1000
_WATCH_SECONDS = 0.1
"""How often a waiting flow looks for another process's step."""
_ENDED: Run[None] = Run()
_ENDED.finish()


class Interpreter:
    """One flow under way, with the flows inside it."""

    def __init__(
        self,
        engine: "Engine",
        own: Collection[type[Task[Any]]] = (),
        run: Run[Any] | None = None,
        trace: steps.Traced[None] | None = None,
    ) -> None:
        self._trace = trace
        self.caller = run
        self._engine = engine
        self._machines = engine.machines
        self._own = own
        self._checked: set[str] = set()
        """Keys whose versions the flow has seen since it last waited, and so need not check."""

    def run(self, flow: Flow[T]) -> Process[T]:
        count = 0
        try:
            step = next(flow)
            while True:
                if (count := count + 1) % _STEPS_WITHOUT_A_PAUSE == 0:
                    yield from self._slowly([_ENDED])
                try:
                    if at_once := self._AT_ONCE.get(type(step)):
                        result = at_once(self, step)
                    else:
                        wait = self._WAITING.get(type(step))
                        result = yield from (wait(self, step) if wait else self._look(step))
                except Exception as error:
                    self._checked.clear()
                    step = flow.throw(error)
                else:
                    step = flow.send(result)
        except StopIteration as stop:
            return cast("T", stop.value)
        finally:
            flow.close()

    def _now(self, step: steps.Now) -> float:
        return self._engine.clock()

    def _new_id(self, step: steps.NewId) -> str:
        return self._engine.assembly.new_id()

    def _tally(self, step: steps.Tally) -> dict[str, int]:
        if step.counts:
            self._machines.tallies.setdefault(step.key, Counter()).update(step.counts)
            self._engine.save_tallies_later()
        return dict(self._machines.tallies.get(step.key, ()))

    def _note(self, step: steps.Note) -> None:
        notes = self._machines.notes.setdefault(step.key, [])
        notes.append((step.event, self._engine.clock()))
        del notes[:-_MAX_NOTES]
        self._engine.save_tallies_later()

    def _save_notes(self, step: steps.SaveNotes) -> Process[None]:
        yield from self._slowly(self._engine.save(self._machines.notes))

    def _add_to_trace(self, step: steps.Trace) -> None:
        if self._trace:
            self._trace.entries.append(step.entry)

    def _tracing(self, step: steps.Tracing) -> Process[steps.Traced[Any]]:
        outer, began = self._trace, self._engine.clock()
        trace = self._trace = steps.Traced(None, 0, [], [])
        try:
            result = yield from self.run(step.flow)
        finally:
            self._trace = outer
        return steps.Traced(result, self._engine.clock() - began, trace.asked, trace.entries)

    def _read(self, step: steps.Read) -> Process[Any]:
        key = step.key
        if live := self._machines.find_live(key):
            return step.view(live.machine, self._engine.clock())
        result = yield from self._machines.read(key, step.view, step.queued, key in self._checked)
        if step.queued:  # An unqueued read may have been of a second copy.
            self._checked.add(key)
        return result

    def _send(self, step: steps.Send) -> Process[Any]:
        key = step.key
        if live := self._machines.find_live(key):
            if step.await_id is None:
                return self._machines.tell(live, step.event)
            return (yield from self._slowly(self._request(step, step.await_id)))
        sending = self._machines.send(key, step.event, None, key in self._checked)
        yield sending  # Even if it is done: others, or a crash, can come between two commits.
        self._checked = {key}
        return sending.result()

    def _request(self, step: steps.Send, await_id: str) -> Process[Any]:
        engine, name = self._engine, (step.key, await_id)
        resolved: Run[Any] = Run()
        engine.awaited[name] = resolved
        try:
            self._machines.tell(self._machines.live[step.key], step.event)
            return (yield from result_of(resolved))
        finally:
            if engine.awaited.pop(name, None):
                engine.send_later(step.key, Abandoned(await_id))

    def _post(self, step: steps.Post) -> Process[Any]:
        if live := self._machines.find_live(step.key):
            return self._machines.tell(live, step.event)
        reply = yield from self._machines.post(step.key, step.event, step.key in self._checked)
        self._checked.add(step.key)
        return reply

    def _perform(self, step: steps.Perform) -> Process[Any]:
        if type(step.task) not in self._own:
            task, trace = step.task, self._trace
            result = yield from self._slowly(self._engine.perform(task, trace))
            if trace and type(task) is Ask:
                trace.asked.append((task.question, result))
            return result
        self._engine.requests.append(request := Request(step.task, self.caller))
        return (yield from self._slowly(result_of(request.answer)))

    def _wait_until(self, step: steps.WaitUntil) -> Process[bool]:
        engine, key, read = self._engine, step.key, steps.Read(step.key, step.test, True)
        if (yield from self._read(read)):
            return True
        is_shared = engine.store.poll_seconds and engine.stepper.is_stored(key)
        end = engine.scheduler.alarm(step.seconds)
        wakes = engine.watchers.setdefault(key, {})
        wakes[self] = end
        end.then(lambda: wakes[self].finish())
        try:
            while not end.done:
                self._checked.clear()
                # Set before the look, so that a step during it is not missed.
                wake = wakes[self] = engine.scheduler.alarm(_WATCH_SECONDS if is_shared else None)
                if (yield from self._read(read)):
                    return True
                yield wake
            self._checked.clear()
            return False
        finally:
            end.finish()
            del wakes[self]
            if not wakes:
                del engine.watchers[key]

    def _publish(self, step: steps.Publish) -> Process[None]:
        plan = self._engine.stepper.publish(step.effects, self._engine.clock())
        return self._slowly(result_of(self._machines.apply(plan)))

    def _erase(self, step: steps.Erase) -> Process[None]:
        return self._slowly(result_of(self._machines.erase(step.key)))

    def _in_turn(self, step: steps.InTurn) -> Process[Any]:
        turns = self._engine.turns
        line = turns.setdefault(step.name, [])
        mine: Run[None] = Run()
        line.append(mine)
        try:
            if line[0] is not mine:
                yield from self._slowly(result_of(mine))
            return (yield from self.run(step.flow))
        finally:
            line.remove(mine)
            if line:
                line[0].finish()
            else:
                del turns[step.name]

    def _holding(self, step: steps.Holding) -> Process[Any]:
        self._engine.hold(step)
        try:
            return (yield from self.run(step.flow))
        except BaseException:
            self._engine.send_later(step.key, step.release)
            raise
        finally:
            del self._engine.held[id(step)]

    def _gather(self, step: steps.Gather) -> Process[list[Any]]:
        engine = self._engine
        shared = (engine, self._own, self.caller, self._trace)
        runs = [engine.scheduler.spawn(Interpreter(*shared).run(flow)) for flow in step.flows]
        try:
            yield from self._slowly(run for run in runs if not run.done)
        finally:
            for run in runs:
                run.cancel()
        return [run.result() for run in runs]

    def _postings(self, step: steps.ListPostings) -> Process[list[list[int]]]:
        query = (step.key, step.terms, step.limit)
        store = self._engine.store
        found = store.postings_now(*query)
        if found is None:
            found = yield from self._slowly(self._machines.call(store.postings, *query))
        return found

    def _look(self, step: Step) -> Process[Any]:
        engine = self._engine
        if self._machines.drained:
            raise StateError("the host is closed")
        yield from engine.save(self._machines.unsaved)
        look = self._machines.call(look_in_store, engine.store, step, engine.clock())
        return (yield from self._slowly(look))

    def _slowly(self, waiting: Any) -> Process[Any]:
        result = yield from waiting
        self._checked.clear()
        return result

    _AT_ONCE: ClassVar[dict[type[Step], Callable[[Any, Any], Any]]] = {
        steps.Now: _now,
        steps.NewId: _new_id,
        steps.Tally: _tally,
        steps.Note: _note,
        steps.Trace: _add_to_trace,
    }
    _WAITING: ClassVar[dict[type[Step], Callable[[Any, Any], Process[Any]]]] = {
        steps.Read: _read,
        steps.Send: _send,
        steps.Post: _post,
        steps.Perform: _perform,
        steps.WaitUntil: _wait_until,
        steps.Publish: _publish,
        steps.Erase: _erase,
        steps.InTurn: _in_turn,
        steps.Holding: _holding,
        steps.Gather: _gather,
        steps.Tracing: _tracing,
        steps.SaveNotes: _save_notes,
        steps.ListPostings: _postings,
    }
