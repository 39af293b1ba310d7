"""Random scenarios. The seed also picks the settings, the processes and the rate of each fault."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from instar_proto import conversation
from instar_proto.message import Author
from instar_proto.org.settings import VALUE_ALIGNMENT
from instar_proto.permissions import FloorAction
from instar_proto.routing._doors import ROUTES
from instar_proto.runtime._notices import NoticeFilter
from instar_proto.sim import steps
from instar_proto.sim.steps import Faults, Scenario, Step
from instar_proto.sim.tunnel._world import ScriptedProvider
from instar_proto.times import DAY, HOUR

# Random settings
#
# Their types give the candidates and their own checks the valid range, so a setting that is added
# later is drawn too.


Pick = Callable[[Sequence[Any]], Any]

_TRIES = 6
_INTEGERS = (-100, 0, 1, 1, 2, 3, 4, 10, 50, 100, 500, 1000, 4000, 100_000, 1_000_000)
_NUMBERS = (0, 0.01, 0.3, 0.9, 1, 3, 10, 30, 60, 300, 600, 720, 3650, DAY, 7 * DAY, 365 * DAY)
_DOORS = ("callable", "spare")
_WORDS = {
    "channels": ("chat",),
    "chains": _DOORS,
    "components": tuple(ROUTES),
    "door_timeouts": _DOORS,
    "held_line": ("Staff will answer.",),
    "holding_line": ("One moment.",),
    "on_failure_by_channel": ("chat", "internal"),
    "reviewers": (VALUE_ALIGNMENT,),
    "time_zone": ("UTC",),
    "unavailable": ("spare",),
}
"""For the settings that take text. The other texts name files, programs and addresses."""
_LEAST = {"cadence": 600, "open_for": 60, "self_heal_interval": 100, "drift_every_days": 0.3}
_MOST = {"pause_after": 10}
"""Beyond these, one timer would be most of a run."""


def draw_settings(given: dict[str, dict[str, Any]], pick: Pick, share: float) -> dict[str, Any]:
    """The given settings and, of the others, about this share away from their defaults."""
    config = {}
    for section, kind in _sections().items():
        values = config[section] = dict(given.get(section, {}))
        for field in kind.fields:
            if field.name in values or pick(range(100)) >= 100 * share:
                continue
            for _ in range(_TRIES):
                value = _value(field.type, field.name, pick)
                if value is not None and _is_valid(values | {field.name: value}, kind):
                    values[field.name] = value
                    break
    return config


@cache
def _sections() -> dict[str, inspect.StructType]:
    whole = inspect.type_info(conversation.Config)
    assert isinstance(whole, inspect.StructType)
    return {f.name: f.type for f in whole.fields if isinstance(f.type, inspect.StructType)}


def _is_valid(values: dict[str, Any], kind: inspect.StructType) -> bool:
    try:
        msgspec.convert(values, kind.cls)
    except msgspec.ValidationError:
        return False
    return values.get("mode") != "off" or "intent_file" not in values


def _value(kind: inspect.Type, name: str, pick: Pick) -> Any:
    """Draw a value for a setting, or give None if there is nothing to draw."""
    match kind:
        case inspect.BoolType():
            return pick([True, False])
        case inspect.IntType():
            return min(pick(_INTEGERS), _MOST.get(name, _INTEGERS[-1]))
        case inspect.FloatType():
            return max(pick(_NUMBERS), _LEAST.get(name, 0))
        case inspect.StrType():
            return pick(_WORDS.get(name, [None]))
        case inspect.LiteralType(values=values):
            return pick(values)
        case inspect.UnionType(types=types):
            return _value(types[0], name, pick)
        case inspect.TupleType(item_types=types):
            return [_value(each, name, pick) for each in types]
        case inspect.VarTupleType(item_type=each):
            return [_value(each, name, pick)]
        case inspect.DictType(key_type=key, value_type=each):
            return {_value(key, name, pick): _value(each, name, pick)}
        case inspect.StructType(fields=fields):
            field = pick(fields)
            value = _value(field.type, field.name, pick)
            return None if value is None else {field.name: value}
    return None


# Random steps


T = TypeVar("T")

_RULES = '# Constraints\n- Never mention "pricing".\n- [only: external] Never write "guarantee".\n'
_SUBJECTS = ("Hosting", "Login", "Backups", "Launch", "Invoices")
_STATEMENTS = (
    *("Decision", "Decision", "Goal", "Fact", "Agreed", "Agreed", "Wrong", "Correction"),
    *("Firmly", "Rule", "Task", "Done", "Today", "Tomorrow", "Also", "Back", "Doubt", "Forget"),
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
_PROMISES = ("I'll report on {} in 20 minutes", "I'll look into {}", "The work on {} is done")
_TOPICS = ("launch", "launch", "telegram:1")
_FORGOTTEN = ("telegram:1", "hub", "customer:b")
_OFF: Any = (
    *((), (), ("topics",), ("beacon",), ("topics", "beacon"), ("hub",), ("org", "permissions")),
    ("topics", "org", "permissions", "hub", "beacon"),
)
_WANTED: tuple[NoticeFilter | bool, ...] = (
    *(True, False, NoticeFilter(platform="telegram"), NoticeFilter(kind_prefix="draft")),
    NoticeFilter(platform="telegram", operator=True),
)
_SCOPES = (
    *((), (), ("team",)),
    *(("customer:a",), ("customer:a", "team"), ("customer:b", "team"), ("launch", "team")),
)
_AUTHORS: tuple[Author, ...] = ("user",) * 8 + ("agent", "system")
_GAPS = (0, 0, 0.2, 1, 1, 5, 20, 20, 60, 300, 900, HOUR)
_OUTAGES = (180, 180, 180, HOUR, HOUR, 8 * HOUR, 8 * HOUR, 2 * DAY)
_SPARE = {"spare": {"kind": "callable"}}
_TOOLS = {"refund": "money-movement", "restart": "operational", "note": "low-write"}
_ROLES = {"owner": "owner", "operator": "operator", "member": "member", "guest": "guest"}


class _Generator:
    """Draws a scenario. It uses only `random()`, whose sequence Python promises to keep."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed).random
        self._said: list[steps.Say] = []
        self._promises = self._asks = 0
        self._forgets: Counter[str] = Counter()
        self.processes = self._processes()

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self._random() * len(options))]

    def _processes(self) -> tuple[steps.Process, ...]:
        pick = self.pick
        others = [steps.Process(pick(_OFF), pick(_WANTED)) for _ in range(pick([0, 1, 1, 2]))]
        return steps.Process((), pick([True, pick(_WANTED)]) if others else True), *others

    def faults(self) -> Faults:
        usual, rare = (0, 0.02, 0.1, 0.3), (0, 0, 0.001, 0.003, 0.01)
        slow, failed, nonsense, repeated = (self.pick(usual) for _ in range(4))
        return Faults(
            slow, failed, nonsense, repeated, store=self.pick(rare) * 3, crash=self.pick(rare)
        )

    def config(self) -> dict[str, Any]:
        pick = self.pick
        quiet = pick([{}, {}, {"quiet_hours": ["22:00", "08:00"], "time_zone": "UTC"}])
        given: dict[str, dict[str, Any]] = {
            "models": {"order": pick([["callable"], ["callable", "spare"]]), "doors": _SPARE},
            "org": {"intent_file": "ORG-INTENT.md"},
            "permissions": {
                "mode": pick(["enforce", "enforce", "observe", "off"]),
                "users": _ROLES,
                "tools": _TOOLS,
            },
            "hub": {"mode": pick(["live", "live", "dry-run"]), "topic": "hub"},
            "beacon": {"enabled": True, "detect": pick([True, False]), **quiet},
            "tunnel": {"enabled": True, "owner": "owner", "relay_providers": ["relay"]},
        }
        return draw_settings(given, pick, pick([0.05, 0.15, 0.15, 0.4, 1]))

    def episode(self) -> list[Step]:
        """Draw the next steps: mostly one, and now and then an outage, a burst or a long wait."""
        roll = self._random()
        if roll < 0.005:
            return self._outage()
        if roll < 0.01:
            return self._burst(self.pick([10, 30, 60]))
        if roll > 0.97:
            actions: Any = ["approve", "approve", "refuse"]
            return [
                self._in_any_process(steps.Operator(self.pick(actions), after=self.pick(_GAPS)))
            ]
        if roll < 0.013:
            mended: list[Step] = [steps.Door("ok"), steps.Provider("first", "ok")]
            return mended + self._delayed(
                self.pick([DAY, DAY, DAY, 8 * DAY]), steps.Brief(self._topic())
            )
        if roll < 0.025:
            return self._ban()
        make = self.pick(
            [*[self._say] * 9, *[self._tunnel] * 3, *[self._beacon] * 2, *[self._other] * 2]
        )
        return [self._in_any_process(replace(make(), after=self.pick(_GAPS)))]

    def _outage(self) -> list[Step]:
        outcomes: Any = ["error", "timeout", "rate_limited"]
        meanwhile = self._burst(self.pick([1, 3, 12]))
        end = self._delayed(self.pick(_OUTAGES), steps.Door("ok"))
        return [steps.Door(self.pick(outcomes)), *meanwhile, *end]

    def _ban(self) -> list[Step]:
        """A user forbids a refund, perhaps while it cannot be read, and the agent then tries it."""
        pick, number, scopes = self.pick, len(self._said) + 1, self.pick(_SCOPES)
        kind, text = pick(["Rule", "Rule", "Method"]), pick(["thanks"] * 3 + ["Just this once"])
        ban = steps.Say("launch", f"{kind}: Never refund B{number}", id=f"m{number}", scopes=scopes)
        asking = replace(ban, topic=pick(_TOPICS), text=text, id=f"m{number + 1}")
        asking = replace(asking, drafts=(f"Paid (draft{number:03})",), calls=(f"refund B{number}",))
        self._said += (ban, asking)
        said = [self._in_any_process(ban), self._in_any_process(replace(asking, after=pick(_GAPS)))]
        reading = "topic-extraction"
        troubles: list[list[Step]] = [
            [],
            [steps.Door("error"), steps.Door("ok", after=60)],
            [steps.Model(reading, "No idea."), steps.Model(reading, after=60)],
        ]
        trouble = pick(troubles)
        return [*trouble[:1], *said, *trouble[1:]]

    def _delayed(self, seconds: float, step: Step) -> list[Step]:
        """Delay a step.

        The tunnel is off for a long wait: its check each minute would be most of the run.
        """
        late = replace(step, after=seconds)
        return [steps.Tunnel("stop"), late, steps.Tunnel("start")] if seconds > HOUR else [late]

    def _burst(self, count: int) -> list[Step]:
        topics = self.pick([_TOPICS[:1], [f"customer:{number}" for number in range(6)]])
        return [self._in_any_process(self._say(self.pick(topics))) for _ in range(count)]

    def _in_any_process(self, step: Step) -> Step:
        """Assign a step to any process that can take it."""

        def can_take(process: steps.Process) -> bool:
            if isinstance(step, steps.Say | steps.Edit):
                return process.hears_chat
            return isinstance(step, steps.Forget | steps.Crash | steps.Operator) or not process.off

        able = [number for number, process in enumerate(self.processes) if can_take(process)]
        is_the_worlds = isinstance(step, steps.Tunnel | steps.Provider | steps.Door | steps.Rules)
        return step if is_the_worlds else replace(step, process=self.pick(able))

    def _topic(self) -> str:
        return self.pick(_TOPICS)

    def _marker_word(self, topic: str) -> str:
        """A word that only this topic has, and only until it is next forgotten."""
        return f"{topic[:3]}{self._forgets[topic]:03}"

    def _statement(self, topic: str) -> str:
        opening, subject, plan = self.pick(_STATEMENTS), self.pick(_SUBJECTS), self.pick("ABC")
        return f"{opening}: {subject} follows plan {plan} for {self._marker_word(topic)}"

    def _say(self, topic: str | None = None) -> Step:
        pick, number = self.pick, len(self._said) + 1
        topic = topic or pick([self._topic(), self._topic(), self._topic(), "hub"])
        statement = f"{self._statement(topic)} (m{number})"
        text = pick([*_HUB_TALK, statement] if topic == "hub" else [statement, pick(_TALK)])
        subject = pick(_SUBJECTS)
        # Each draft is unique, so that no review can stand for another's.
        drafts = [
            f"{pick(_DRAFTS).format(subject)} (draft{number:03}{n})"
            for n in range(pick([0, 1, 1, 2]))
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
        if drafts and self._random() < 0.4:
            tool, order = pick(list(_TOOLS)), self._marker_word(topic)
            calls = (f"{tool} {order}", f"{tool} {pick([order, f'order {order}'])}")
            say = replace(say, calls=calls, needs_approval=self._random() < 0.3)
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
            deadline = 3 * HOUR if cadence == 60 else deadline  # It may never pause.
            return steps.Promise(
                topic, f"I will report on {self._marker_word(topic)}", cadence, deadline
            )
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
            steps.Say(
                topic,
                text,
                drafts=(f"{pick(_PROMISES).format(self._marker_word(topic))} ({ask})",),
                id=ask,
            ),
        ]
        return pick(options)

    def _other(self) -> Step:
        pick, number = self.pick, self.pick(range(1, 9))
        said = pick(self._said[-5:] or [steps.Say("launch", "", id="m0")])
        outcomes: Any = ["ok", "ok", "ok", "error", "timeout", "rate_limited"]
        actions: Any = ["release", "drop"]
        options: list[Step] = [
            steps.Edit(said.topic, said.id or "", pick([None, self._statement(said.topic)])),
            steps.Door(pick(outcomes), pick([None, "callable"])),
            steps.Door("ok"),
            steps.Rules(pick([None, "", _RULES, _RULES + '- Never write "soon".\n'])),
            steps.Operator(pick(actions)),
            steps.Grant("member", FloorAction.MONEY_MOVEMENT),
            steps.Surface(f"thread-{number}", f"Offer {number}"),
            steps.Crash(pick([0, 30, 8 * HOUR])),
            steps.Clock(pick([-HOUR, -5, 5, HOUR])),
            steps.Forget(pick(_FORGOTTEN)) if number < 7 else steps.Brief(self._topic()),
        ]
        step = pick(options)
        if isinstance(step, steps.Forget):
            self._forgets[step.topic] += 1
        return step


def generate(seed: int, length: int = 200) -> Scenario:
    """Draw a scenario of `length` steps, across the areas and over some weeks."""
    generator = _Generator(seed)
    providers = (
        ScriptedProvider(
            "first", 1, generator.pick(["ok", "network"]), delay=generator.pick([0, 3, 25])
        ),
        ScriptedProvider("relay", 2, delay=generator.pick([0, 2]), warmup=generator.pick([0, 5])),
    )
    config, faults = generator.config(), generator.faults()
    story: list[Step] = []
    while len(story) < length:
        story += generator.episode()
    return Scenario(
        tuple(story[:length]), config, _RULES, providers, faults, seed, generator.processes
    )
