"""What watches a run: the hooks of every check, and the narrator who writes its timeline."""

from collections.abc import Collection
from typing import Any, ClassVar

from msgspec import Struct
from msgspec.structs import asdict

from instar_proto import permissions
from instar_proto._tools.running import Invoke
from instar_proto.errors import InstarError
from instar_proto.hub.views import AuditRecord
from instar_proto.machine import Event, Machine, Notice
from instar_proto.org._matrix import Reviewed
from instar_proto.records import decode
from instar_proto.routing.events import AttemptRecord
from instar_proto.runtime._stepper import Plan
from instar_proto.runtime._store import LogRow
from instar_proto.sim import steps
from instar_proto.sim._host import Host
from instar_proto.times import iso
from instar_proto.topics import Topic
from instar_proto.tunnel import Tunnel, tasks


class Sent(Struct, frozen=True):
    """What reached a topic, or with None the operator. `kind` is `draft`, `line` or a notice's."""

    topic: str | None
    text: str
    kind: str
    channel: str | None = None
    notice: Notice | None = None
    answers: str | None = None
    """The id of the message that a draft or a line answers."""


class Observer:
    """The hooks that a run calls. Each does nothing until it is overridden."""

    kinds: ClassVar[Collection[str]] = ()
    """The kinds of machine whose steps `stepped` gets."""

    def stepped(self, machine: Any, event: Event[Any], plan: Plan) -> None:
        """Called when a machine has handled an event, and its step is committed."""

    def sent(self, sent: Sent) -> None:
        """Called when something has reached a chat."""

    def briefed(self, say: steps.Say, briefing: str) -> None:
        """Called with a message's briefing when its turn has ended."""

    def ran(self, call: Invoke) -> None:
        """Called when a tool has acted."""

    def ended(self) -> None:
        """Called at the end of the run, a day after the faults have stopped."""


class Narrator:
    """The writer of a run's timeline. One that is not on writes nothing, which is faster."""

    def __init__(self, host: Host, *, is_on: bool) -> None:
        self.lines: list[str] = []
        self._host = host
        self._is_on = is_on
        self._told: dict[str, str] = {}

    def note(self, area: str, text: str) -> None:
        if self._is_on:
            prefix = f"{iso(self._host.now)[5:19].replace('T', ' ')}  {area:<12}"
            self.lines.append(prefix + f"\n{' ' * len(prefix)}".join(text.splitlines()))

    def failed(self, error: InstarError) -> None:
        self.note("error", str(error))

    def acted(self, step: steps.Step) -> None:
        through = f", through process {step.process}" if step.process else ""
        if isinstance(step, steps.Say):
            who = step.sender if step.author == "user" else step.author
            self.note("chat", f"{who} in {step.topic}{through}: {step.text}")
        elif not isinstance(step, steps.Crash | steps.Brief):
            given = [str(v) for k, v in asdict(step).items() if k not in ("after", "process") and v]
            self.note("scenario", f"{type(step).__name__.lower()}: {', '.join(given)}{through}")

    def stepped(self, machine: Machine, event: Event[Any], plan: Plan) -> None:
        if not self._is_on:
            return
        for row in plan.commit.logs if plan.commit else ():
            self._logged(row)
        if isinstance(machine, Topic) and plan.commit:
            for ref in machine.beliefs.refs.values():
                if f"ref/{ref.id}" in plan.commit.records:
                    seen = machine.beliefs.project(ref, self._host.now)
                    standing = "retired" if ref.retired else f"{seen.tier} ({seen.confidence:.2f})"
                    self._on_change(ref.id, "topics", f'"{ref.text}" is {standing}')
        elif isinstance(machine, Tunnel):
            if machine.moves:
                through = f" through {machine.provider}" if machine.provider else ""
                self._on_change("tunnel", "tunnel", f"is {machine.state}{through}")
            for job in plan.jobs:
                if isinstance(job.task, tasks.SendPrompt):
                    self.note("tunnel", f"asks the owner about {job.task.consent.provider}")
                elif isinstance(job.task, tasks.Rotate):
                    self.note("tunnel", "rotates the token and PIN")

    def _on_change(self, subject: str, area: str, text: str) -> None:
        if self._told.get(subject) != text:
            self._told[subject] = text
            self.note(area, text)

    def _logged(self, row: LogRow) -> None:
        journals = self._host.assembly.journals
        entry = decode(row.body, next(j.entry_type for j in journals if j.name == row.journal))
        match entry:
            case (
                permissions.PermissionVerdict(allowed=False)
                | permissions.PermissionVerdict(tier=2 | 3 | 4)
            ):
                self.note("permissions", f"{entry.decision} {entry.action} ({entry.basis})")
            case AuditRecord():
                self.note("hub", f"{entry.decision} ({entry.reason})")
            case Reviewed():
                self.note("org", f"review: {entry.outcome}")
            case AttemptRecord() if entry.swap or entry.outcome != "ok":
                how = "swaps to" if entry.swap else "tries"
                self.note("routing", f"{entry.component} {how} {entry.door}: {entry.outcome}")
