"""The tunnel's states, and the one table that moves it between them and draws its diagram."""

from typing import Literal, get_args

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
