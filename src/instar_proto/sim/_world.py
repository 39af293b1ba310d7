"""One run: the areas in one process or several, with everything around them scripted."""

from collections.abc import Callable, Sequence
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import replace

from instar_proto import beacon, conversation, flow, hub, org, tunnel
from instar_proto.errors import ConfigError, InstarError
from instar_proto.flow import Flow
from instar_proto.machine import Done, Event, Failed
from instar_proto.routing import Attempt
from instar_proto.runtime._steps import Hosted, Plan
from instar_proto.sim import tunnel as tunnel_sim
from instar_proto.sim._chat import Chat, Sent
from instar_proto.sim._faults import Luck
from instar_proto.sim._host import Outcome
from instar_proto.sim._model import Model
from instar_proto.sim._narrator import Narrator
from instar_proto.sim._processes import Process, Processes
from instar_proto.sim._tools import Tools
from instar_proto.sim.steps import Faults, Scenario, Step
from instar_proto.times import HOUR

if TYPE_CHECKING:
    from instar_proto.sim._invariant import Invariant


T = TypeVar("T")

_LONGEST_CRASH_SECONDS = 60
_MOST_RANDOM_CRASHES = 30
"""Without a bound, crashes that come faster than a turn ends would never let time pass."""


class _Providers(tunnel_sim.World):
    """The tunnel's providers.

    They never let time pass, so a crash can come between any two steps.
    """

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
        invariants: Sequence[Callable[["World"], "Invariant"]],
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
        self.narrator = Narrator(self) if narrate else None
        self.model = Model(self.luck)
        self.chat = Chat(self)
        self.tools = Tools(self)
        self.providers = _Providers(host, [replace(provider) for provider in scenario.providers])
        self.wants_tunnel = False
        self.rules = [scenario.rules]
        """Each text that ORG-INTENT.md has had. None is no file."""
        self.acted: list[Step] = []
        self.calls: dict[int, Step] = {}
        """The steps whose calls have not ended, by their index in `acted`."""
        self.on_forget: list[Callable[[str], Callable[[], None]]] = []
        """Each is told of a topic that is about to be forgotten, and gives what to call after."""
        self.outputs: dict[str, str] = {}
        self.topic_names: dict[str, str] = {}
        self._crashes_left = _MOST_RANDOM_CRASHES
        self._crash_in = self._steps_to_next_crash()
        for process in self.processes.all:
            self._connect(process)
        self.invariants = [make(self) for make in invariants]
        self._watchers = [each for each in self.invariants if each.kinds]
        self.providers.boot()

    def _connect(self, process: Process) -> None:
        process.handle(Attempt, self.model.attempt)
        process.handle(org.CheckFile, partial(self._check_rules, process))
        process.handle(org.ReadFile, partial(self._read_rules, process))
        process.handle(beacon.events.TakeSnapshot, self._snapshot)
        process.handle(hub.ListTopics, lambda _: self.luck.outcome("list", dict(self.topic_names)))
        if "hub" not in process.role.off:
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

    def note(self, area: str, text: str) -> None:
        if self.narrator:
            self.narrator.note(area, text)

    def start(self, work: Flow[object], process: int = 0) -> None:
        """Run a flow for a caller who takes our errors in their stride, and no others."""

        def guarded() -> Flow[None]:
            try:
                yield from work
            except InstarError as error:
                self.note("error", str(error))
            except AssertionError:
                raise
            except Exception as error:
                raise AssertionError(f"no-crash: a call raised {error!r}") from error

        self.processes.all[process].start(guarded())

    def sent(self, sent: Sent) -> None:
        reader = "the agent" if sent.kind == "promise-due" else sent.topic or "the operator"
        self.note("chat", f"to {reader}: {sent.text}")
        for invariant in self.invariants:
            invariant.sent(sent)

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

    def crash(self, down: float, process: int = 0) -> None:
        """The other processes run on until it is back."""
        self._stop(self.processes.all[process], down)
        self.advance(0)

    def _stop(self, process: Process, down: float) -> None:
        name = f"{process.index} " if len(self.processes.all) > 1 else ""
        self.note("process", f"{name}crashes, and is down for {down:g} s")
        process.back_at = process.now + down
        self.calls = {n: step for n, step in self.calls.items() if step.process != process.index}
        self.chat.stopped(process)

    def _restart(self, process: Process) -> None:
        process.restart()
        if process is self.host:
            self.providers.boot()
            if self.wants_tunnel:
                self.providers.start()
        self.chat.restarted(process)

    def recover(self, seconds: float) -> None:
        """End every fault, and let so much time pass."""
        self.luck.faults, self._crash_in = Faults(), -1
        self.model.doors.clear()
        self.model.scripts.clear()
        self.rules.append(next((text for text in reversed(self.rules) if text), None))
        for provider in self.providers.providers.values():
            provider.outcome = "ok"
        self.advance(HOUR)
        # A tunnel that is up has recovered, and its check each minute would be most of the run.
        if self.providers.tunnel.state == "active" and not self.providers.tunnel.is_rotation_owed:
            self.wants_tunnel = False
            self.providers.send(tunnel.events.Stop())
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
        if self.narrator:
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
        text = self.outputs.get(task.topic)
        return self.luck.outcome("snapshot", None if text is None else beacon.SourceSnapshot(text))

    def _create_topic(self, task: hub.CreateTopic) -> Outcome:
        topic = str(100 + len(self.topic_names))
        self.topic_names[topic] = task.name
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
