"""A scenario: settings, and what the world does and when. It is plain data, so it can be shrunk."""

import re
from typing import Any, Literal

from msgspec import Struct, field

from instar_proto.errors import UsageError
from instar_proto.machine import Notice
from instar_proto.message import Author, check_id, check_scopes, check_topic
from instar_proto.permissions import FloorAction
from instar_proto.routing._doors import ROUTES
from instar_proto.runtime._notices import NoticeFilter
from instar_proto.sim.tunnel._world import ScriptedProvider
from instar_proto.times import DAY, HOUR

MAX_SECONDS = 3650 * DAY

_MAX_PROCESSES = 8
_UNITS = {"d": DAY, "h": HOUR, "m": 60.0, "s": 1.0}
_PART = re.compile(r"(\d{1,9}(?:\.\d{1,6})?) ?([dhms]) ?")

Duration = float | str
"""Seconds, or text such as `90s`, `10m` or `1d 2h`."""


def seconds(duration: Duration) -> float:
    if isinstance(duration, str):
        text = duration.strip().lower()
        if not text or _PART.sub("", text):
            raise UsageError(f"{duration!r:.40} is no duration; write it like 90s, 10m or 1d 2h")
        duration = (
            sum(round(float(n) * _UNITS[unit] * 1000) for n, unit in _PART.findall(text)) / 1000
        )
    if not 0 <= duration <= MAX_SECONDS:
        raise UsageError("a duration must be from 0 to ten years")
    return duration


class _Data(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Faults(_Data, frozen=True):
    """The chance of each kind of fault, from 0 to 1. Slow replies also come out of order."""

    slow: float = 0
    """That a model, a snapshot or a send takes up to 20 s, or hangs; and a store call 50 ms."""
    failed: float = 0
    nonsense: float = 0
    """That a model's reply is garbled, or a lie that should gain it nothing."""
    repeated: float = 0
    """That a task's result, or a chat message, arrives again later."""
    store: float = 0
    """That a commit fails."""
    crash: float = 0
    """That a process dies between any two steps."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if not 0 <= getattr(self, name) <= (0.1 if name == "crash" else 0.9):
                raise UsageError(
                    f"{name} must be a chance from 0 to {0.1 if name == 'crash' else 0.9}"
                )


class Process(_Data, frozen=True):
    """One of the processes that share the store. Only the first runs the tunnel."""

    off: tuple[Literal["topics", "org", "permissions", "hub", "beacon"], ...] = ()
    """The areas that it has off, whatever the scenario's settings say."""
    notices: NoticeFilter | bool = True
    """Those that its handler wants: all, none, or what passes a filter."""

    @property
    def hears_chat(self) -> bool:
        """Whether it is given messages. A process that lacks one of the gates is not."""
        return not {"org", "permissions", "hub"}.intersection(self.off)

    def wants(self, notice: Notice) -> bool:
        return self.notices if isinstance(self.notices, bool) else self.notices.wants(notice)


class _Step(_Data, frozen=True, kw_only=True, tag_field="do", tag=str.lower):
    after: Duration = 0
    """How long after the step before it."""
    process: int = 0
    """Which of the scenario's processes takes the message, makes the call or crashes."""

    def __post_init__(self) -> None:
        for name in ("after", "lasts", "cadence", "deadline", "down"):
            if (duration := getattr(self, name, None)) is not None:
                seconds(duration)
        if hasattr(self, "topic"):
            check_topic(self.topic)
        check_scopes(getattr(self, "scopes", None))


class Say(_Step, frozen=True):
    """A message arrives. The agent answers with each of `drafts` in turn; with none, it listens."""

    topic: str
    text: str
    sender: str = "owner"
    drafts: tuple[str, ...] = ()
    id: str | None = None
    author: Author = "user"
    channel: str = "chat"
    directed: bool = True
    scopes: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()
    """Before each draft the agent makes the next of these: a tool's name, then its argument."""
    needs_approval: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.id is not None:
            check_id(self.id, "id")
        for call in self.calls:
            check_id(call.partition(" ")[0], "a call's first word")


class Edit(_Step, frozen=True):
    """A message gets new text, or with none is deleted."""

    topic: str
    id: str
    text: str | None = None


class Forget(_Step, frozen=True):
    topic: str


class Brief(_Step, frozen=True):
    """Put the topic's briefing in the timeline."""

    topic: str
    scopes: tuple[str, ...] = ()


class Model(_Step, frozen=True):
    """From now on, give this reply to a component's questions. None gives the default again."""

    component: str
    reply: str | dict[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.component not in ROUTES:
            raise UsageError(f"component must be one of {', '.join(ROUTES)}")


class Door(_Step, frozen=True):
    """From now on, this is how a door ends its attempts. With no name, every door."""

    outcome: Literal["ok", "error", "rate_limited", "timeout"]
    name: str | None = None


class Rules(_Step, frozen=True):
    """ORG-INTENT.md gets new text, or with none vanishes."""

    text: str | None = None


class Operator(_Step, frozen=True):
    """The operator deals with the oldest stored draft, or the oldest held call."""

    action: Literal["release", "drop", "approve", "refuse"]


class Grant(_Step, frozen=True):
    user: str
    scope: FloorAction
    lasts: Duration = HOUR


class Surface(_Step, frozen=True):
    """Another agent's conversation appears in the hub."""

    thread: str
    subject: str


class Promise(_Step, frozen=True):
    topic: str
    text: str
    cadence: Duration | None = None
    deadline: Duration | None = None


class Output(_Step, frozen=True):
    """What the topic's terminal shows from now on."""

    topic: str
    text: str


class Commitment(_Step, frozen=True):
    id: str
    action: Literal["deliver", "withdraw", "resume"]


class Tunnel(_Step, frozen=True):
    """A `stale` answer carries the nonce of the prompt before the last."""

    action: Literal["start", "stop", "drop", "grant", "decline", "opt-in"]
    user: str = "owner"
    stale: bool = False


class Provider(_Step, frozen=True):
    """Set how a tunnel's provider behaves from now on.

    `outcome` is `ok`, `unreachable` or a failure's reason, such as `network`.
    """

    name: str
    outcome: str


class Crash(_Step, frozen=True):
    down: Duration = 0


class Clock(_Step, frozen=True):
    """The wall clock jumps, perhaps backwards."""

    by: float

    def __post_init__(self) -> None:
        super().__post_init__()
        seconds(abs(self.by))


Step = (
    Say | Edit | Forget | Brief | Model | Door | Rules | Operator | Grant | Surface | Promise
    | Output | Commitment | Tunnel | Provider | Crash | Clock
)  # fmt: skip


class Scenario(_Data, frozen=True):
    """The settings and steps of a simulated run.

    `config` has the core's sections of `instar.toml`; `rules` is the text of ORG-INTENT.md.
    """

    steps: tuple[Step, ...]
    config: dict[str, Any] = field(default_factory=dict)
    rules: str | None = None
    providers: tuple[ScriptedProvider, ...] = ()
    faults: Faults = Faults()
    seed: int = 0
    processes: tuple[Process, ...] = (Process(),)

    def __post_init__(self) -> None:
        if self.rules and re.fullmatch(r"\S+\.md", self.rules):
            raise UsageError("rules takes the text of ORG-INTENT.md, not a file's name")
        if not 1 <= len(self.processes) <= _MAX_PROCESSES or self.processes[0].off:
            raise UsageError(f"give 1 to {_MAX_PROCESSES} processes, the first with nothing off")
        for step in self.steps:
            if step.process not in range(len(self.processes)):
                raise UsageError(f"the scenario has no process {step.process}; the first is 0")
            if isinstance(step, Say | Edit) and not self.processes[step.process].hears_chat:
                raise UsageError(f"process {step.process} has a gate off, so it takes no message")
