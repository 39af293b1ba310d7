"""One run: all seven areas on a `Host`, with everything around them scripted."""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import replace

from instar_proto import beacon, conversation, flow, hub, org, tunnel
from instar_proto.errors import ConfigError, InstarError
from instar_proto.flow import Flow
from instar_proto.machine import Done, Event, Failed
from instar_proto.routing import Attempt
from instar_proto.runtime import Hosted, Plan
from instar_proto.sim import tunnel as tunnel_sim
from instar_proto.sim._chat import Chat, Sent
from instar_proto.sim._faults import Luck, UnluckyStore
from instar_proto.sim._host import Host, Outcome
from instar_proto.sim._model import Model
from instar_proto.sim._narrator import Narrator
from instar_proto.sim.steps import Faults, Scenario

if TYPE_CHECKING:
    from instar_proto.sim._invariants import Invariant

T = TypeVar("T")

_LONGEST_CRASH_SECONDS = 60
_MOST_RANDOM_CRASHES = 30
"""Without a bound, crashes that come faster than a turn ends would never let time pass."""


class _Providers(tunnel_sim.World):
    """It never lets time pass by itself, so that a crash can come between any two steps."""

    @property
    def tunnel(self) -> tunnel.Tunnel:
        return self._host.machine(tunnel.Tunnel, "")

    def send(self, event: Event[T]) -> Any:
        self._host.start(flow.send(tunnel.Tunnel, "", event))


class World:
    """What an `Invariant` may look at. It must change none of it."""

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
        self.host = host = Host(
            lambda new_id: conversation.assemble(self.config, new_id),
            seed=scenario.seed,
            store=UnluckyStore(self.luck),
        )
        self.events = 0
        self.digest = blake2b(digest_size=16)
        self.narrator = Narrator(self) if narrate else None
        self.model = Model(self.luck)
        self.chat = Chat(self)
        self.providers = _Providers(host, [replace(provider) for provider in scenario.providers])
        self.wants_tunnel = False
        self.rules = [scenario.rules]
        """Each text that ORG-INTENT.md has had. None is no file."""
        self.rules_read: dict[str, None] = {}
        """Those that have been in force since the last start. An emptied file repeals nothing."""
        self.outputs: dict[str, str] = {}
        self.topic_names: dict[str, str] = {}
        self._rules_seen = 0
        self._crashes_left = _MOST_RANDOM_CRASHES
        self._crash_in = self._steps_to_next_crash()
        host.handle(Attempt, self.model.attempt)
        host.handle(org.CheckFile, self._check_rules)
        host.handle(org.ReadFile, self._read_rules)
        host.handle(beacon.events.TakeSnapshot, self._snapshot)
        host.handle(hub.ListTopics, lambda _: self.luck.outcome("list", dict(self.topic_names)))
        host.handle(hub.CreateTopic, self._create_topic)
        host.observers.append(self._stepped)
        self.invariants = [make(self) for make in invariants]
        self._watchers = [each for each in self.invariants if each.kinds]
        self.providers.boot()

    def note(self, area: str, text: str) -> None:
        if self.narrator:
            self.narrator.note(area, text)

    def start(self, work: Flow[object]) -> None:
        """Run a flow for a caller who takes our errors in their stride, and no others."""

        def guarded() -> Flow[None]:
            try:
                yield from work
            except InstarError as error:
                self.note("error", str(error))
            except Exception as error:
                raise AssertionError(f"no-crash: a call raised {error!r}") from error

        self.host.start(guarded())

    def sent(self, sent: Sent) -> None:
        reader = "the agent" if sent.kind == "promise-due" else sent.topic or "the operator"
        self.note("chat", f"to {reader}: {sent.text}")
        for invariant in self.invariants:
            invariant.sent(sent)

    def advance(self, seconds: float) -> None:
        host = self.host
        end = host.now + seconds
        while host.step(end):
            self._crash_in -= 1
            if self._crash_in == 0:
                self._crash_in = self._steps_to_next_crash()
                self.crash(round(self.luck.roll("down") * _LONGEST_CRASH_SECONDS, 3))
        host.advance(max(0, end - host.now))

    def crash(self, down: float) -> None:
        self.note("process", f"crashes, and is down for {down:g} s")
        self.host.crash(down)
        self.rules_read = {}
        self.providers.boot()
        if self.wants_tunnel:
            self.providers.start()
        self.chat.restarted()

    def heal(self) -> None:
        """End every fault."""
        self.luck.faults, self._crash_in = Faults(), -1
        self.model.doors.clear()
        self.model.scripts.clear()
        self.rules.append(next((text for text in reversed(self.rules) if text), None))
        for provider in self.providers.providers.values():
            provider.outcome = "ok"

    def _steps_to_next_crash(self) -> int:
        self._crashes_left -= 1
        chance = self.luck.faults.crash if self._crashes_left >= 0 else 0
        return 1 + int(self.luck.roll("crash") * 2 / chance) if chance else -1

    def _stepped(self, hosted: Hosted, event: Event[Any], plan: Plan) -> None:
        self.events += 1
        self.digest.update(f"{hosted.key} {type(event).__name__} {self.host.now}".encode())
        if commit := plan.commit:
            self.digest.update(b"".join(filter(None, commit.records.values())))
        if self.narrator:
            self.narrator.stepped(hosted.machine, event, plan)
        kind = hosted.machine.kind
        for invariant in self._watchers:
            if kind in invariant.kinds:
                invariant.stepped(hosted.machine, event, plan)
        luck = self.luck
        if type(event) in (Done, Failed) and luck.strikes(luck.faults.repeated, kind):
            self.host.repeat(hosted.key, event, round(luck.roll("repeat") * 60, 3))

    def _check_rules(self, task: org.CheckFile) -> Outcome:
        has_changed, self._rules_seen = self._rules_seen != len(self.rules), len(self.rules)
        return Outcome(has_changed)

    def _read_rules(self, task: org.ReadFile) -> Outcome:
        if task.path != self.config.org.intent_file:
            return Outcome("")
        if (text := self.rules[-1]) is None:
            return Outcome(failure="is missing")
        if text.strip() or not self.rules_read:
            self.rules_read[text] = None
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
