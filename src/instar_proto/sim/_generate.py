"""Random scenarios. The seed also picks the settings and the rate of each fault."""

import random
from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from instar_proto.message import Author
from instar_proto.permissions import FloorAction
from instar_proto.sim import steps
from instar_proto.sim.steps import Faults, Scenario, Step
from instar_proto.sim.tunnel import ScriptedProvider
from instar_proto.times import DAY, HOUR

T = TypeVar("T")

_RULES = '# Constraints\n- Never mention "pricing".\n- [only: external] Never write "guarantee".\n'
_SUBJECTS = ("Hosting", "Login", "Backups", "Launch", "Invoices")
_STATEMENTS = (
    *("Decision", "Decision", "Goal", "Fact", "Agreed", "Agreed", "Wrong", "Correction"),
    *("Firmly", "Rule", "Task", "Done"),
)
_TALK = (
    *("yes", "yes", "no", "hmm, perhaps", "thanks", "keep watching", "don't keep watching"),
    *("summarise this thread", "create a ticket for it", "restart the staging server"),
    *("refund order 4411", "deploy to production", "post a check-in note here in 5 minutes"),
)
_HUB_TALK = ("open this", "tie this to Offer 1", "should I open this?", "the link is down", "hello")
_DRAFTS = (
    "{} is under way",
    "{} is done",
    "Is {} still right?",
    "{} will go elsewhere instead",
    "{}: our pricing",
)
_PROMISES = ("I'll report in 20 minutes", "I'll look into it", "The work is done")
_SCOPES = (
    *((), (), ("team",)),
    *(("customer:a",), ("customer:a", "team"), ("customer:b", "team"), ("launch", "team")),
)
_AUTHORS: tuple[Author, ...] = ("user",) * 8 + ("agent", "system")
_GAPS = (0, 0, 0.2, 1, 1, 5, 20, 20, 60, 300, 900, HOUR)
_SPARE = {"spare": {"kind": "callable"}}
_ROLES = {"owner": "owner", "operator": "operator", "member": "member", "guest": "guest"}


class _Writer:
    """It draws only from `random()`, the one method whose sequence Python promises to keep."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed).random
        self._said: list[steps.Say] = []
        self._promises = self._asks = 0

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self._random() * len(options))]

    def faults(self) -> Faults:
        usual, rare = (0, 0.02, 0.1, 0.3), (0, 0, 0.001, 0.003, 0.01)
        slow, failed, nonsense, repeated = (self.pick(usual) for _ in range(4))
        return Faults(
            slow, failed, nonsense, repeated, store=self.pick(rare) * 3, crash=self.pick(rare)
        )

    def config(self) -> dict[str, Any]:
        pick = self.pick
        quiet = pick([{}, {}, {"quiet_hours": ["22:00", "08:00"], "time_zone": "UTC"}])
        cap = pick([{}, {}, {}, {"daily_calls": 150}])
        return {
            "models": {
                "order": pick([["callable"], ["callable", "spare"]]),
                "doors": _SPARE,
                **cap,
            },
            "org": {"on_failure": pick(["queue", "queue", "block", "open"])},
            "permissions": {
                "mode": pick(["enforce", "enforce", "observe", "off"]),
                "users": _ROLES,
            },
            "hub": {"mode": pick(["live", "live", "dry-run"]), "topic": "hub"},
            "beacon": {"enabled": True, "detect": pick([True, False]), **quiet},
            "tunnel": {"enabled": True, "owner": "owner", "relay_providers": ["relay"]},
        }

    def step(self) -> Step:
        make = self.pick(
            [*[self._say] * 9, *[self._tunnel] * 3, *[self._beacon] * 2, *[self._other] * 2]
        )
        gap = self.pick([DAY, 8 * DAY]) if self._random() < 0.01 else self.pick(_GAPS)
        return replace(make(), after=gap)

    def _topic(self) -> str:
        return self.pick(["launch", "launch", "support"])

    def _statement(self) -> str:
        option = self.pick("ABC")
        return f"{self.pick(_STATEMENTS)}: {self.pick(_SUBJECTS)} follows plan {option}"

    def _say(self) -> Step:
        pick, number = self.pick, len(self._said) + 1
        topic = pick([self._topic(), self._topic(), self._topic(), "hub"])
        text = pick(_HUB_TALK) if topic == "hub" else pick([self._statement(), pick(_TALK)])
        subject = pick(_SUBJECTS)
        # Each draft is unique, so that no review can stand for another's.
        drafts = [
            f"{pick(_DRAFTS).format(subject)} ({number}.{n})" for n in range(pick([0, 1, 1, 2]))
        ]
        say = steps.Say(
            topic,
            text,
            sender=pick(["owner", "owner", "member", "member", "operator", "guest", "stranger"]),
            drafts=tuple(drafts),
            id=f"m{number}",
            author=pick(_AUTHORS),
            channel=pick(["chat", "chat", "internal"]),
            directed=self._random() < 0.9,
            scopes=pick(_SCOPES),
        )
        self._said.append(say)
        return say

    def _tunnel(self) -> Step:
        pick = self.pick
        if self._random() < 0.35:
            outcome = pick(["ok", "network", "network", "unreachable"])
            return steps.Provider(pick(["first", "first", "first", "relay"]), outcome)
        actions: Any = [
            "start",
            "start",
            "stop",
            "drop",
            "drop",
            *["grant"] * 4,
            "decline",
            "opt-in",
        ]
        return steps.Tunnel(pick(actions), pick(["owner"] * 5 + ["member"]), self._random() < 0.1)

    def _beacon(self) -> Step:
        pick, topic = self.pick, self._topic()
        self._promises += (is_promise := self._random() < 0.3)
        if is_promise:
            cadence, deadline = pick([None, 60, 1800]), pick([None, None, 3 * HOUR])
            return steps.Promise(topic, "I will report on the build", cadence, deadline)
        name = f"CMT-{pick(range(1, self._promises + 2)):03}"
        actions: Any = ["deliver", "withdraw", "resume", "resume"]
        output = pick(
            ["12:00:01 waiting", "12:07:45 waiting", f"step {pick(range(9))}", "error: 3"]
        )
        self._asks += 1
        text, ask = pick(["any news?", "any news?", "never mind"]), f"p{self._asks}"
        options: list[Step] = [
            steps.Output(topic, output),
            steps.Commitment(name, pick(actions)),
            steps.Say(topic, text, drafts=(f"{pick(_PROMISES)} ({ask})",), id=ask),
        ]
        return pick(options)

    def _other(self) -> Step:
        pick, number = self.pick, self.pick(range(1, 9))
        said = pick(self._said[-5:] or [steps.Say("launch", "", id="m0")])
        outcomes: Any = ["ok", "ok", "ok", "error", "timeout", "rate_limited"]
        actions: Any = ["release", "drop"]
        options: list[Step] = [
            steps.Edit(said.topic, said.id or "", pick([None, self._statement()])),
            steps.Door(pick(outcomes), pick([None, "callable"])),
            steps.Door("ok"),
            steps.Rules(pick([None, "", _RULES, _RULES + '- Never write "soon".\n'])),
            steps.Operator(pick(actions)),
            steps.Grant("member", FloorAction.MONEY_MOVEMENT),
            steps.Surface(f"thread-{number}", f"Offer {number}"),
            steps.Crash(pick([0, 30, 8 * HOUR])),
            steps.Clock(pick([-HOUR, -5, 5, HOUR])),
            steps.Forget(pick(["support", "customer:b"]))
            if number < 3
            else steps.Brief(self._topic()),
        ]
        return pick(options)


def generate(seed: int, length: int = 200) -> Scenario:
    """So many steps across all seven areas, over some weeks."""
    writer = _Writer(seed)
    providers = (
        ScriptedProvider("first", 1, writer.pick(["ok", "network"]), delay=writer.pick([0, 3, 25])),
        ScriptedProvider("relay", 2, delay=writer.pick([0, 2]), warmup=writer.pick([0, 5])),
    )
    config, faults = writer.config(), writer.faults()
    story = tuple(writer.step() for _ in range(length))
    return Scenario(story, config, _RULES, providers, faults, seed)
