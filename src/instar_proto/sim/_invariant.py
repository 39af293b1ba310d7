"""The base of every check."""

from collections.abc import Collection
from typing import Any, ClassVar

from instar_proto.conversation._tools.running import Invoke
from instar_proto.machine import NOTICES, Event, Notice
from instar_proto.records import decode
from instar_proto.runtime import Commit
from instar_proto.runtime._steps import Plan
from instar_proto.sim import steps
from instar_proto.sim._chat import Sent
from instar_proto.sim._world import World


class Invariant:
    """The base class of checks on a simulated run.

    Override any of the hooks, and `require` or `assert`. Each run makes its own.
    """

    kinds: ClassVar[Collection[str]] = ()
    """The kinds of machine whose steps `stepped` gets."""

    def __init__(self, world: World) -> None:
        self.world = world

    def stepped(self, machine: Any, event: Event[Any], plan: Plan) -> None:
        """Called when a machine has handled an event, and its step is committed."""

    def sent(self, sent: Sent) -> None:
        """Called when something has reached a chat."""

    def briefed(self, say: steps.Say, briefing: str) -> None:
        """Called with a message's briefing when its turn has ended."""

    def ran(self, call: Invoke) -> None:
        """Called when a tool has acted."""

    def ended(self) -> None:
        """The faults stopped some hours ago."""

    def require(self, holds: object, detail: str) -> None:
        if not holds:
            raise AssertionError(f"{type(self).__name__}: {detail}")


def notices_in(commit: Commit | None) -> list[Notice]:
    rows = commit.logs if commit else ()
    return [decode(row.body, Notice) for row in rows if row.journal == NOTICES.name]
