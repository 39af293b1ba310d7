"""The parts that one process runs. Each area's `install` adds its own."""

from collections.abc import Callable
from typing import Any, TypeVar

from instar_proto.flow import Flow
from instar_proto.machine import NOTICES, IdSource, Journal, Machine, Task
from instar_proto.message import Message
from instar_proto.records import Records

M = TypeVar("M", bound=Machine)
K = TypeVar("K", bound=Task[Any])


class Assembly:
    def __init__(self, new_id: IdSource) -> None:
        self.new_id = new_id
        self.machines: dict[str, tuple[type[Machine], Callable[[str, Records], Machine]]] = {}
        self.timed_kinds: list[str] = []
        self.flows: dict[type[Task[Any]], Callable[[Any], Flow[Any]]] = {}
        self.journals: list[Journal[Any]] = [NOTICES]
        self.on_start: list[Callable[[], Flow[None]]] = []
        """Run when a worker starts, to arm scheduled jobs."""
        self.briefs: list[Callable[[str], Flow[str]]] = []
        """Each gives an area's part of a topic's briefing, or "". It must not raise."""
        self.on_user_message: list[Callable[[str, Message], Flow[None]]] = []
        """Run for each delivered user message, with its topic. A crash may repeat one."""
        self.on_forget: list[Callable[[str], Flow[None]]] = []
        """Run when a topic is forgotten, to remove what other areas hold about it."""

    def host(
        self, machine: type[M], make: Callable[[str, Records], M], *, ticks: bool = True
    ) -> None:
        """Host a class of machines; `make` gets an instance's name and its restored records.

        Without `ticks`, their stored deadlines wait for a process in which the area is on.
        """
        if machine.stored and ticks:
            self.timed_kinds.append(machine.kind)
        self.machines[machine.kind] = (machine, make)

    def handle(self, task: type[K], flow: Callable[[K], Flow[Any]]) -> None:
        """Run tasks of this class as a flow. The host supplies the handlers that do I/O."""
        self.flows[task] = flow
