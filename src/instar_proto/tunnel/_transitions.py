"""The tunnel's states, the table of moves between them with its diagram, and a step's effects."""

from typing import Any, Literal, get_args

from msgspec import Struct, field

from instar_proto.machine import Cancel, Effect, Task

State = Literal[
    "idle",
    "starting",
    "retrying",
    "active",
    "exhausted",
    "awaiting-consent",
    "relay-active",
    "self-healing",
]
STATES: tuple[State, ...] = get_args(State)

Cause = Literal[
    "start",
    "attempt fails",
    "Tier 1 passes",
    "round fails, may ask",
    "round fails",
    "wait ends",
    "drop",
    "relay passes",
    "refusal",
    "prompt undeliverable",
    "Tier 1 is steady",
    "rotated",
    "rotation fails",
    "stop",
]

TRANSITIONS: dict[tuple[State, Cause], State] = {
    ("idle", "start"): "starting",
    ("starting", "attempt fails"): "retrying",
    ("starting", "Tier 1 passes"): "active",
    ("starting", "round fails, may ask"): "awaiting-consent",
    ("starting", "round fails"): "exhausted",
    ("retrying", "Tier 1 passes"): "active",
    ("retrying", "round fails, may ask"): "awaiting-consent",
    ("retrying", "round fails"): "exhausted",
    ("retrying", "wait ends"): "starting",
    ("exhausted", "wait ends"): "starting",
    ("active", "drop"): "retrying",
    ("awaiting-consent", "Tier 1 passes"): "active",
    ("awaiting-consent", "relay passes"): "relay-active",
    ("awaiting-consent", "refusal"): "exhausted",
    ("awaiting-consent", "prompt undeliverable"): "exhausted",
    ("relay-active", "drop"): "exhausted",
    ("relay-active", "Tier 1 is steady"): "self-healing",
    ("self-healing", "rotated"): "active",
    ("self-healing", "rotation fails"): "exhausted",
    ("self-healing", "drop"): "exhausted",
    **{(state, "stop"): "idle" for state in STATES},
}


def diagram() -> str:
    """The table as a Mermaid state diagram. `stop` leads everywhere to `idle`, so it is a note."""
    names = {state: state.replace("-", "_") for state in STATES}
    lines = [f'state "{state}" as {name}' for state, name in names.items() if name != state]
    lines.append("[*] --> idle")
    lines += [
        f"{names[source]} --> {names[target]}: {cause}"
        for (source, cause), target in TRANSITIONS.items()
        if cause != "stop"
    ]
    lines.append("note left of idle: stop leads here from every state")
    return "\n    ".join(["stateDiagram-v2", *lines])


# A step's effects, the timers and the tasks' ids


Timer = Literal["prompt", "probe", "ladder", "heal", "watch", "chores"]


class StepState(Struct):
    """The tunnel's clock, its timers, and the effects of the step in hand."""

    now: float = 0.0
    effects: list[Effect] = field(default_factory=list)
    timers: dict[Timer, float] = field(default_factory=dict)
    issued: int = 0

    def run(self, task: type[Task[Any]], *fields: object) -> str:
        """Start a task and give its id, from which `is_id_of` can tell its class ever after."""
        self.issued += 1
        task_id = f"{task.__name__}#{self.issued}"
        self.effects.append(task(*fields, id=task_id))
        return task_id

    def cancel(self, task_id: str | None) -> None:
        if task_id is not None:
            self.effects.append(Cancel(task_id))

    def arm(self, timer: Timer, seconds: float) -> None:
        self.timers[timer] = self.now + seconds

    def disarm(self, timer: Timer) -> None:
        self.timers.pop(timer, None)


def is_id_of(task: type[Task[Any]], task_id: str) -> bool:
    return task_id.partition("#")[0] == task.__name__
