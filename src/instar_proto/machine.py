"""The contract of every state machine: events in, effects out.

    effects = machine.handle(event, now)
    machine.deadline  # when to send it a Tick, or None

A machine is synchronous and reads no clock: `now` is Unix seconds and may step back. Timers are
deadlines in its state. Ids come from a source that is passed in. I/O leaves as a `Task` and comes
back as `Done` or `Failed` with the task's id; a late or repeated answer must be harmless.

A stored machine keeps all of its state in its `Records`, because its host may drop it and restore
it between any two events. A live one (`stored = False`) stays in one process until that ends.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, ClassVar, Generic, Self

import msgspec
from msgspec import Struct
from typing_extensions import TypeVar

from instar_proto.errors import UsageError
from instar_proto.records import Records

__all__ = [
    "ConfiguredMachine",
    "Done",
    "Event",
    "Failed",
    "Journal",
    "Log",
    "Machine",
    "Notice",
    "Settings",
    "Tick",
]

T = TypeVar("T", default=None)

IdSource = Callable[[], str]
"""Gives 32 fresh lower-case hex digits. Outside simulation they are unguessable."""


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """The base of each section of `instar.toml`. Check values in `__post_init__`."""


class Event(Struct, Generic[T], frozen=True, tag=True):
    """An input to a machine. `T` is the type of the `Reply` that its sender gets."""


class Tick(Event, frozen=True):
    """The event that says a machine's deadline may have come. An early one does nothing."""


class Done(Event, frozen=True):
    """The event that brings a task's result."""

    id: str
    value: Any = None


class Failed(Event, frozen=True):
    """The event of a task that failed for good: `timeout`, `error`, `parked` or its own code."""

    id: str
    reason: str


class Abandoned(Event, frozen=True):
    """The caller that waited for `Resolve(id)` has gone."""

    id: str


class Tallied(Event, frozen=True):
    """Counts of reads, gathered in memory and delivered late, or after a crash never."""

    counts: dict[str, int]


class Effect(Struct, frozen=True, tag=True):
    """An output of a machine. The host acts on it only once the step that made it is committed."""


class Reply(Effect, frozen=True):
    """What the sender of this event gets back."""

    value: Any


class Resolve(Effect, frozen=True):
    """A live machine's later answer to the caller of `flow.request`."""

    id: str
    value: Any


class Task(Effect, Generic[T], frozen=True, kw_only=True):
    """Work for the outside world, with a result of type `T`.

    A durable task is stored with its step and runs at least once, in any process that has a
    handler for it. Its class name and fields are therefore part of the store format.
    """

    id: str = ""

    durable: ClassVar[bool] = False
    answered: ClassVar[bool] = True
    """Whether the machine hears `Done` or `Failed`."""

    def time_limit(self) -> float | None:
        """Seconds after which the host cancels the task and calls it a `timeout`."""
        return None

    def topic_id(self) -> str | None:
        """The topic whose forgetting removes this task from the store."""
        return None

    def person_id(self) -> str | None:
        """The person whose forgetting removes this task from the store."""
        return None

    def address(self) -> str | None:
        """The word by which a process asks for this stored task, if only some can run it."""
        return None


class Cancel(Effect, frozen=True):
    """Stop the task with this id and remove it from the store. It gives no further answer."""

    id: str


class Purge(Effect, frozen=True):
    """Make deleted bytes unrecoverable. First drop the tasks and log rows of a topic or person."""

    topic: str | None = None
    person: str | None = None
    rows: tuple[int, ...] = ()
    """Single journal rows to drop, by `seq`. An undelivered notice goes with its row."""
    is_last: bool = False
    """Whether it ends a call that forgets, so the store may do what is too slow for every step."""


class Index(Effect, frozen=True):
    """Change the terms by which one of the machine's documents is found. With None, drop them all.

    `flow.postings` finds a machine's own documents above 0, and `flow.having` any across machines.
    """

    document: int | None
    added: tuple[int, ...] = ()
    removed: tuple[int, ...] = ()
    """Terms, as `term_code` gives them, so that the index holds no word."""


class Log(Effect, frozen=True):
    """Append a row to a `Journal`. Forgetting its topic or its person removes it."""

    journal: str
    entry: Struct
    topic: str | None = None
    person: str | None = None


class Notice(Task, frozen=True):
    """Something to tell the people in a topic or, with no topic, the operator.

    It goes to the notice journal and, at least once, to the host's notice handler.
    """

    kind: str
    text: str
    topic: str | None = None
    data: dict[str, Any] = msgspec.field(default_factory=dict)
    about: str | None = None
    """The topic that an operator's notice speaks of. Forgetting that topic removes the notice."""
    person: str | None = None
    """Forgetting this person removes the notice."""

    durable = True
    answered = False

    def time_limit(self) -> float:
        return 120

    def topic_id(self) -> str | None:
        return self.topic or self.about

    def person_id(self) -> str | None:
        return self.person


Entry = TypeVar("Entry", bound=Struct)


class Journal(Struct, Generic[Entry], frozen=True):
    """An append-only log in the store, such as a ledger, with its retention."""

    name: str
    entry_type: type[Entry]
    keep_entries: int
    keep_days: float

    def log(self, entry: Entry, topic: str | None = None, person: str | None = None) -> Log:
        """The effect that appends an entry, which forgetting its topic or person removes."""
        return Log(self.name, entry, topic, person)


class Logged(Struct, Generic[Entry], frozen=True):
    """A journal's row. `seq` grows in commit order, so it serves as a cursor."""

    seq: int
    at: float
    entry: Entry


NOTICES = Journal("notices", Notice, keep_entries=1_000_000, keep_days=7)
"""The journal of notices: large, as a polling client has no other copy of a released draft."""


class Setup(Struct, frozen=True):
    """What a process gives each machine of an area."""

    settings: Any
    new_id: IdSource
    hooks: Any = None


class Machine(ABC):
    """The base of every state machine. Each is found by its class's `kind` and its own `name`."""

    kind: ClassVar[str]
    stored: ClassVar[bool] = True
    looked_up: ClassVar[tuple[str, ...]] = ()
    """The tables that a host leaves out when it restores the machine; see `Records.lookup`."""

    def __init__(self, name: str = "", records: Records | None = None) -> None:
        self.name = name
        self.records = Records() if records is None else records

    @classmethod
    def restore(cls, name: str, records: Records, setup: Setup) -> Self:
        """Make a machine from its stored records, as a host does."""
        return cls(name, records)

    @abstractmethod
    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        """Take one event. A caller's mistake raises `UsageError` before anything changes.

        Every machine takes a `Tick`, `Done` or `Failed` at any time.
        """

    @property
    def deadline(self) -> float | None:
        """When to send a `Tick`. After a tick at `now`, it is later than `now` or None."""
        return None

    def looks_up(self, event: Event[Any]) -> Collection[str]:
        """The records that an event will look up. To name them only saves the host some trips."""
        return ()

    def other(self, event: Event[Any]) -> list[Effect]:
        """The default arm of `handle`'s match: no effects for an idle tick or a stray answer.

        Raises `UsageError` for any other event.
        """
        if isinstance(event, Tick | Done | Failed | Abandoned):
            return []
        raise self.unexpected(event)

    def unexpected(self, event: Event[Any]) -> UsageError:
        """The error for an event that this machine does not take."""
        return UsageError(f"{type(self).__name__} takes no {type(event).__name__} event")


class ConfiguredMachine(Machine):
    """A machine whose constructor also takes its area's settings and source of ids."""

    def __init__(self, name: str, records: Records, setup: Setup) -> None:
        super().__init__(name, records)
        self._new_id = setup.new_id

    @classmethod
    def restore(cls, name: str, records: Records, setup: Setup) -> Self:
        return cls(name, records, setup)
