"""How an area is declared, and the parts that one process runs."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

from msgspec import Struct, field

from instar_proto.errors import FeatureOff, UsageError
from instar_proto.flow import Flow
from instar_proto.machine import NOTICES, IdSource, Journal, Machine, Notice, Setup, Task
from instar_proto.message import Message
from instar_proto.people import Person
from instar_proto.records import Records

M = TypeVar("M", bound=Machine)
K = TypeVar("K", bound=Task[Any])
S = TypeVar("S")


class AreaSpec(Struct, Generic[S], frozen=True, kw_only=True):
    """All that an area adds to a process. Each function takes the area's settings first.

    Its machines, journals and forgetting work in every process, even where it is off.
    Its timers, tasks and other hooks wait for one in which it is on, unless `while_off` names them.
    """

    name: str
    """Its section of the configuration, if it has one."""
    is_on: Callable[[S], bool] = lambda settings: True
    when_off: str = ""
    """What `FeatureOff` says."""
    machines: tuple[type[Machine], ...] = ()
    journals: tuple[Journal[Any], ...] = ()
    tasks: Mapping[type[Task[Any]], Callable[[S, Any], Flow[Any]]] = field(default_factory=dict)
    """The tasks that run as flows. The host supplies the handlers that do I/O."""
    host_tasks: tuple[type[Task[Any]], ...] = ()
    """The durable tasks that the host handles, listed so that nothing else can take their names."""
    while_off: tuple[type[Machine | Task[Any]], ...] = ()
    """The machines' timers and the tasks that run even when it is off, as they only tidy up."""
    on_start: Callable[[S], Flow[None]] | None = None
    """Runs when a worker starts, to arm scheduled jobs."""
    on_briefing: Callable[[S, str], Flow[str]] | None = None
    """Its part of a topic's briefing, or "". It must not raise."""
    on_user_message: Callable[[S, str, Message], Flow[None]] | None = None
    """Runs for each delivered user message, with its topic. A crash may repeat a call."""
    on_forget: Callable[[S, str], Flow[None]] | None = None
    """Removes what it holds about a topic."""
    parts: tuple["AreaSpec[S]", ...] = ()
    """Features that share its settings and have a switch of their own."""
    follows: Callable[[S, str, Message], Flow[Task[Any] | None]] | None = None
    """Gives a task to commit with a user's or the agent's message, if the area must read it."""
    on_export_person: Callable[[S, Person], Flow[Mapping[str, Any]]] | None = None
    """What its machines hold about a person, by name, as JSON can hold it. See `people`."""
    on_forget_person: Callable[[S, Person], Flow[None]] | None = None
    """Removes what it holds about a person, before any `TopicMachine` has forgotten them."""


class Assembly:
    """The machines, task handlers and hooks of one process. `new_id` is their source of ids."""

    def __init__(self, new_id: IdSource) -> None:
        self.new_id = new_id
        self.machines: dict[str, tuple[type[Machine], Callable[[str, Records], Machine]]] = {}
        self.areas: set[str] = set()
        self.timed_kinds: list[str] = []
        self.flows: dict[type[Task[Any]], Callable[[Any], Flow[Any]]] = {}
        self.journals: list[Journal[Any]] = [NOTICES]
        self.on_start: list[Callable[[], Flow[None]]] = []
        self.briefs: list[Callable[[str], Flow[str]]] = []
        self.on_user_message: list[Callable[[str, Message], Flow[None]]] = []
        self.followers: list[Callable[[str, Message], Flow[Task[Any] | None]]] = []
        self.on_forget: list[Callable[[str], Flow[None]]] = []
        self.on_export_person: list[Callable[[Person], Flow[Mapping[str, Any]]]] = []
        self.on_forget_person: list[Callable[[Person], Flow[None]]] = []
        self._task_names: dict[str, type[Task[Any]]] = {Notice.__name__: Notice}
        self._off: dict[str, str] = {}

    def add(self, area: AreaSpec[S], settings: S, hooks: object = None) -> None:
        """Add an area, on or off as its settings say. `hooks` reach its machines' `Setup`.

        Raises `UsageError` if another class has one of its machines' kinds or tasks' names.
        """
        self.areas.add(area.name)
        is_on = area.is_on(settings)
        setup = Setup(settings, self.new_id, hooks)
        for machine in area.machines:
            make = partial(machine.restore, setup=setup)
            self.host(machine, make, ticks=is_on or machine in area.while_off)
        for task in (*area.tasks, *area.host_tasks):
            self.reserve(task)
            if task in area.tasks and (is_on or task in area.while_off):
                self.handle(task, partial(area.tasks[task], settings))
        self.journals += area.journals
        hooked: list[tuple[list[Any], Callable[..., Any] | None]] = [
            (self.on_forget, area.on_forget),
            (self.on_export_person, area.on_export_person),
            (self.on_forget_person, area.on_forget_person),
        ]
        if is_on:
            hooked += [
                (self.on_start, area.on_start),
                (self.briefs, area.on_briefing),
                (self.on_user_message, area.on_user_message),
                (self.followers, area.follows),
            ]
        else:
            self._off[area.name] = area.when_off or f"{area.name} is off"
        for listeners, hook in hooked:
            if hook:
                listeners.append(partial(hook, settings))
        for part in area.parts:
            self.add(part, settings, hooks)

    @cached_property
    def process_id(self) -> str:
        """The id under which this process holds its leases."""
        return self.new_id()

    def require_on(self, area: str) -> None:
        """Raise `FeatureOff`, saying how to turn it on, if the area of this name is off."""
        if area in self._off:
            raise FeatureOff(self._off[area])

    def host(
        self, machine: type[M], make: Callable[[str, Records], M], *, ticks: bool = True
    ) -> None:
        """Host a class of machines; `make` gets an instance's name and its restored records.

        Without `ticks`, their stored deadlines wait for a process in which the area is on.
        Raises `UsageError` if an unrelated class has the same kind.
        """
        taken, _ = self.machines.get(machine.kind, (machine, make))
        if not issubclass(machine, taken):
            raise _clash("kind", machine.kind, taken, machine)
        if machine.stored and ticks and machine.kind not in self.timed_kinds:
            self.timed_kinds.append(machine.kind)
        self.machines[machine.kind] = (machine, make)

    def handle(self, task: type[K], flow: Callable[[K], Flow[Any]]) -> None:
        """Run tasks of this class as a flow. The host supplies the handlers that do I/O."""
        self.reserve(task)
        self.flows[task] = flow

    def reserve(self, task: type[Task[Any]]) -> None:
        """Reserve a durable task's class name. Raises `UsageError` if another class has it."""
        if task.durable and (taken := self._task_names.setdefault(task.__name__, task)) is not task:
            raise _clash("task name", task.__name__, taken, task)


def _clash(what: str, name: str, taken: type, new: type) -> UsageError:
    return UsageError(
        f"the {what} {name!r} of {new.__module__}.{new.__qualname__} is taken by"
        f" {taken.__module__}.{taken.__qualname__}; give yours another"
    )
