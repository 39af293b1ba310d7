"""One run: the areas in one process or several, with everything around them scripted."""

from collections.abc import Callable, Sequence
from functools import partial
from hashlib import blake2b
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from instar_proto import beacon, conversation, flow, hub, org, tunnel
from instar_proto.errors import ConfigError, InstarError, NotFound, UsageError
from instar_proto.flow import Flow
from instar_proto.machine import Done, Event, Failed
from instar_proto.message import Message
from instar_proto.org.machine import ReviewQueue
from instar_proto.permissions.events import Issue
from instar_proto.permissions.machine import Grants
from instar_proto.routing import Attempt
from instar_proto.runtime._stepper import Hosted, Plan
from instar_proto.sim import steps
from instar_proto.sim import tunnel as tunnel_sim
from instar_proto.sim._chat import Chat
from instar_proto.sim._faults import Luck
from instar_proto.sim._host import Outcome
from instar_proto.sim._model import Model
from instar_proto.sim._observers import Narrator, Observer
from instar_proto.sim._processes import Process, Processes
from instar_proto.sim.steps import Faults, Scenario, Step, seconds
from instar_proto.times import HOUR

T = TypeVar("T")

_LONGEST_CRASH_SECONDS = 60
_MOST_RANDOM_CRASHES = 30
"""Without a bound, crashes that come faster than a turn ends would never let time pass."""


class _TunnelWorld(tunnel_sim.World):
    """A tunnel's world that never lets time pass, so a crash can come between any two steps."""

    @property
    def tunnel(self) -> tunnel.Tunnel:
        return self._host.machine(tunnel.Tunnel, "")

    def send(self, event: Event[T]) -> Any:
        self._host.start(flow.send(tunnel.Tunnel, "", event))


class World:
    """A simulated run's processes, chat and model. An `Invariant` may look, but change nothing."""

    def __init__(
        self,
        scenario: Scenario,
        invariants: Sequence[Callable[["World"], Observer]],
        *,
        narrate: bool = False,
    ) -> None:
        self.scenario = scenario
        self.config = _config(scenario)
        self.luck = Luck(scenario.seed, scenario.faults)
        self.processes = Processes(scenario, self.config, self.luck)
        self.host = host = self.processes.all[0]
        """The first process, which has every area of `config` on."""
        self.events = 0
        self.digest = blake2b(digest_size=16)
        self.narrator = Narrator(host, is_on=narrate)
        self.model = Model(self.luck)
        self.invariants: list[Observer] = []
        self.chat = Chat(self.processes, self.narrator, self.invariants)
        self.tunnel_world = _TunnelWorld(
            host, [replace(provider) for provider in scenario.providers]
        )
        self.wants_tunnel = False
        self.rules = [scenario.rules]
        """Each text that ORG-INTENT.md has had. None is no file."""
        self.acted: list[Step] = []
        self.calls: dict[int, Step] = {}
        """The steps whose calls have not ended, by their index in `acted`."""
        self.on_forget: list[Callable[[str], Callable[[], None]]] = []
        """Listeners, told before a topic is forgotten. Each gives what to call afterwards."""
        self._outputs: dict[str, str] = {}
        self._topic_names: dict[str, str] = {}
        self._crashes_left = _MOST_RANDOM_CRASHES
        self._crash_in = self._steps_to_next_crash()
        for process in self.processes.all:
            self._connect(process)
        self.invariants += [make(self) for make in invariants]
        self._watchers = [each for each in self.invariants if each.kinds]
        self.tunnel_world.boot()

    def _connect(self, process: Process) -> None:
        process.handle(Attempt, self.model.attempt)
        process.handle(org.CheckFile, partial(self._check_rules, process))
        process.handle(org.ReadFile, partial(self._read_rules, process))
        process.handle(beacon.events.TakeSnapshot, self._snapshot)
        process.handle(hub.ListTopics, lambda _: self.luck.outcome("list", dict(self._topic_names)))
        if "hub" not in process.spec.off:
            process.handle(hub.CreateTopic, self._create_topic)
        process.observers.append(partial(self._stepped, process))

    @property
    def rules_read(self) -> list[str]:
        """The texts of ORG-INTENT.md that have been in force since a process last started."""
        return [text for process in self.processes.all for text in process.rules_read]

    @property
    def has_a_model(self) -> bool:
        """Whether every question is answered once the faults stop, with no cap in its way."""
        models = self.config.models
        is_served = all("callable" in doors for doors in models.chain_doors.values())
        return is_served and not models.has_cap

    def act(self, step: Step) -> None:
        """Carry out one of the scenario's steps. One that calls the library is only started."""
        self.narrator.acted(step)
        self.acted.append(step)
        process = self.processes.all[step.process]
        match step:
            case steps.Say():
                self.chat.arrive(step)
            case steps.Model(component, None):
                self.model.scripts.pop(component, None)
            case steps.Model(component, reply) if reply is not None:
                self.model.scripts[component] = reply
            case steps.Door(outcome, name):
                if name is None:
                    self.model.doors.clear()
                elif name not in (doors := self.config.models.candidates):
                    raise UsageError(
                        f"the scenario has no door {name!r:.40}, only {', '.join(doors)}"
                    )
                self.model.doors[name] = outcome
            case steps.Rules(text):
                if not self.config.org.enabled:
                    raise UsageError('a rules step needs the gate on: give the scenario rules = ""')
                self.rules.append(text)
            case steps.Promise() if not process.config.beacon.enabled:
                raise UsageError("a promise step needs enabled = true under [config.beacon]")
            case steps.Output(topic, text):
                self._outputs[topic] = text
            case steps.Tunnel():
                self._operate_tunnel(step)
            case steps.Provider(name, outcome):
                if name not in self.tunnel_world.providers:
                    raise UsageError(f"the scenario has no provider {name!r:.40}")
                self.tunnel_world.providers[name].outcome = outcome
            case steps.Crash(down):
                self._stop(process, seconds(down))
                self.advance(0)  # The other processes run on until it is back.
            case steps.Clock(by):
                self.chat.put_in_doubt()
                for each in self.processes.all:
                    each.step_clock(by)
            case _:
                self.calls[len(self.acted) - 1] = step
                process.call(self._tracked_call(len(self.acted) - 1), self.narrator.failed)

    def _tracked_call(self, number: int) -> Flow[None]:
        # Not `finally`, which for a crashed process would run whenever Python collects it.
        try:
            yield from self._call(self.acted[number])
        except InstarError:
            del self.calls[number]
            raise
        del self.calls[number]

    def _call(self, step: Step) -> Flow[None]:
        process = self.processes.all[step.process]
        assembly, config, now = process.assembly, process.config, process.now
        match step:
            case steps.Edit(topic, message_id, None):
                yield from conversation.deleted(assembly, config, topic, message_id)
            case steps.Edit(topic, message_id, str(text)):
                said = self.chat.messages.get((topic, message_id))
                edit = Message(message_id, "user", text, said.sender if said else None)
                yield from conversation.edited(assembly, config, topic, edit)
            case steps.Forget(topic):
                afterwards = [listener(topic) for listener in self.on_forget]
                yield from conversation.forget(assembly, config, topic)
                for check in afterwards:
                    check()
            case steps.Brief(topic, scopes):
                briefing = yield from conversation.briefing(assembly, config, topic, scopes=scopes)
                self.narrator.note("topics", briefing or f"{topic} has an empty briefing")
            case steps.Operator("approve" | "refuse" as action):
                yield from self.chat.tools.decide(config, approve=action == "approve")
            case steps.Operator(action):
                waiting = yield from flow.read(ReviewQueue, "", ReviewQueue.waiting)
                if not waiting:
                    raise NotFound("no draft waits")
                yield from (org.release if action == "release" else org.drop)(waiting[0].id)
            case steps.Grant(user, scope, lasts):
                yield from flow.send(Grants, "", Issue(scope, user, "owner", seconds(lasts)))
            case steps.Surface(thread, subject):
                yield from hub.surface(config.hub, thread, "another agent", subject)
            case steps.Promise(topic, text, cadence, deadline):
                terms = beacon.Terms(
                    cadence=None if cadence is None else seconds(cadence),
                    hard_deadline=None if deadline is None else now + seconds(deadline),
                )
                made = yield from beacon.flows.record(beacon.Commitment(text, topic, terms=terms))
                self.narrator.note("beacon", f"records {made.id}")
            case steps.Commitment(name, "deliver"):
                yield from beacon.flows.deliver(name)
            case steps.Commitment(name, "withdraw"):
                yield from beacon.flows.withdraw(name, "The scenario withdrew it")
            case steps.Commitment(name, "resume"):
                yield from beacon.flows.resume(name)

    def _operate_tunnel(self, step: steps.Tunnel) -> None:
        world = self.tunnel_world
        match step.action:
            case "start":
                self.wants_tunnel = True
                world.start()
            case "stop":
                self.wants_tunnel = False
                world.send(tunnel.events.Stop())
            case "drop":
                world.drop()
            case "opt-in":
                world.send(tunnel.events.OptIn(step.user))
            case answer:
                back = 1 + step.stale
                nonce = world.prompts[-back].nonce if len(world.prompts) >= back else "0" * 32
                world.send(tunnel.events.Consent(answer, nonce, step.user))

    def advance(self, seconds: float) -> None:
        """Let so much time pass, and then more until every process is running."""
        end = self.host.now + seconds
        while process := self.processes.next_up(end):
            if process.back_at is not None:
                self._restart(process)
                continue
            process.step(process.now)
            self._crash_in -= 1
            if self._crash_in == 0:
                self._crash_in = self._steps_to_next_crash()
                self._stop(process, round(self.luck.roll("down") * _LONGEST_CRASH_SECONDS, 3))

    def _stop(self, process: Process, down: float) -> None:
        name = f"{process.index} " if len(self.processes.all) > 1 else ""
        self.narrator.note("process", f"{name}crashes, and is down for {down:g} s")
        process.back_at = process.now + down
        self.calls = {n: step for n, step in self.calls.items() if step.process != process.index}
        self.chat.stopped(process)

    def _restart(self, process: Process) -> None:
        process.restart()
        if process is self.host:
            self.tunnel_world.boot()
            if self.wants_tunnel:
                self.tunnel_world.start()
        self.chat.restarted(process)

    def recover(self, seconds: float) -> None:
        """End every fault, and let so much time pass."""
        self.luck.faults, self._crash_in = Faults(), -1
        self.model.doors.clear()
        self.model.scripts.clear()
        self.rules.append(next((text for text in reversed(self.rules) if text), None))
        for provider in self.tunnel_world.providers.values():
            provider.outcome = "ok"
        self.advance(HOUR)
        # A tunnel that is up has recovered, and its check each minute would be most of the run.
        if (
            self.tunnel_world.tunnel.state == "active"
            and not self.tunnel_world.tunnel.is_rotation_owed
        ):
            self.wants_tunnel = False
            self.tunnel_world.send(tunnel.events.Stop())
        self.advance(seconds - HOUR)

    def _steps_to_next_crash(self) -> int:
        self._crashes_left -= 1
        chance = self.luck.faults.crash if self._crashes_left >= 0 else 0
        return 1 + int(self.luck.roll("crash") * 2 / chance) if chance else -1

    def _stepped(self, process: Process, hosted: Hosted, event: Event[Any], plan: Plan) -> None:
        self.events += 1
        self.digest.update(f"{hosted.key} {type(event).__name__} {self.host.now}".encode())
        if commit := plan.commit:
            self.digest.update(b"".join(filter(None, commit.records.values())))
        self.narrator.stepped(hosted.machine, event, plan)
        kind = hosted.machine.kind
        self.processes.store.is_inspected = True
        for invariant in self._watchers:
            if kind in invariant.kinds:
                invariant.stepped(hosted.machine, event, plan)
        self.processes.store.is_inspected = False
        luck = self.luck
        if type(event) in (Done, Failed) and luck.strikes(luck.faults.repeated, kind):
            process.repeat(hosted.key, event, round(luck.roll("repeat") * 60, 3))

    def _check_rules(self, process: Process, task: org.CheckFile) -> Outcome:
        has_changed, process.rules_seen = process.rules_seen != len(self.rules), len(self.rules)
        return Outcome(has_changed)

    def _read_rules(self, process: Process, task: org.ReadFile) -> Outcome:
        if task.path != self.config.org.intent_file:
            return Outcome("")
        if (text := self.rules[-1]) is None:
            return Outcome(failure="is missing")
        if text.strip() or not process.rules_read:
            process.rules_read[text] = None
        return Outcome(text)

    def _snapshot(self, task: beacon.events.TakeSnapshot) -> Outcome:
        text = self._outputs.get(task.topic)
        return self.luck.outcome("snapshot", None if text is None else beacon.SourceSnapshot(text))

    def _create_topic(self, task: hub.CreateTopic) -> Outcome:
        topic = str(100 + len(self._topic_names))
        self._topic_names[topic] = task.name
        return self.luck.outcome("create", topic)


def _config(scenario: Scenario) -> conversation.Config:
    """The scenario's settings. By default one scripted door answers, and rules turn the gate on."""
    sections = {"models": {"order": ["callable"]}} | scenario.config
    if scenario.rules is not None and isinstance(given := sections.get("org", {}), dict):
        sections["org"] = {"intent_file": "ORG-INTENT.md"} | given
    try:
        return msgspec.convert(sections, conversation.Config)
    except msgspec.ValidationError as error:
        raise ConfigError(f"config: {error}") from None
