"""Flows: sans-IO procedures that span machines and model calls.

A flow is a generator. It yields steps and is sent their results; a step's error is raised inside
it. The driver and the simulator run the same flows, so the order of steps and every fallback live
here in the core. Write one with `yield from` and the functions below:

    def check(topic: str, draft: str) -> Flow[Verdict]:
        question = yield from read(Topic, topic, lambda machine, now: ...)
        answer = yield from ask(question)

A flow is not stored. What must survive a crash is a durable task, whose handler may be a flow.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Generic, TypeAlias, TypeVar, cast

from msgspec import Struct

from instar_proto._terms import term_code
from instar_proto.errors import TaskFailed
from instar_proto.machine import Event, Journal, Log, Logged, Machine, Purge, Task
from instar_proto.questions import Answer, Ask, Question

__all__ = ["ask", "gather", "post", "read", "send"]

T = TypeVar("T")
U = TypeVar("U")
Result = TypeVar("Result", covariant=True)

_PARTS_AT_ONCE = 4
_TAGS_A_PAGE = 500
M = TypeVar("M", bound=Machine)
Entry = TypeVar("Entry", bound=Struct)


class Step(Struct, frozen=True):
    """What a flow yields. Only hosts of flows need the subclasses."""


Flow: TypeAlias = Generator[Step, Any, T]


class Send(Step, frozen=True):
    """The step of `send` and `request`."""

    key: str
    event: Event[Any]
    await_id: str | None = None


class Post(Step, frozen=True):
    """The step of `post`."""

    key: str
    event: Event[Any]


class Erase(Step, frozen=True):
    """The step of `erase`."""

    key: str


class Holding(Step, frozen=True):
    """The step of `holding`."""

    key: str
    renew: Event[Any]
    release: Event[Any]
    flow: Flow[Any]


class Read(Step, frozen=True):
    """The step of `read`."""

    key: str
    view: Callable[[Any, float], Any]
    queued: bool


class WaitUntil(Step, frozen=True):
    """The step of `wait_until`."""

    key: str
    test: Callable[[Any, float], bool]
    seconds: float | None


class Perform(Step, frozen=True):
    """The step of `perform`."""

    task: Task[Any]


class Publish(Step, frozen=True):
    """The step of `publish`."""

    effects: tuple[Log | Task[Any] | Purge, ...]


class Gather(Step, frozen=True):
    """The step of `gather` and `both`."""

    flows: Sequence[Flow[Any]]


class InTurn(Step, frozen=True):
    """The step of `in_turn`."""

    name: str
    flow: Flow[Any]


class Tally(Step, frozen=True):
    """The step of `tally`."""

    key: str
    counts: dict[str, int]


class ListNames(Step, frozen=True):
    """The step of `names`."""

    kind: str


class ReadJournal(Step, frozen=True):
    """The step of `entries`."""

    journal: Journal[Any]
    limit: int
    after: int | None
    since: float | None
    before: int | None = None
    topic: str | None = None
    person: str | None = None


class ListTagged(Step, frozen=True):
    """The step of `tagged`."""

    kind: str
    tag: str
    limit: int
    before: tuple[str, str] | None


class ListPostings(Step, frozen=True):
    """The step of `postings`."""

    key: str
    terms: tuple[int, ...]
    limit: int


class ListHaving(Step, frozen=True):
    """The step of `having`."""

    words: Sequence[Sequence[tuple[int, int]]]
    documents: tuple[int, int]
    limit: int


class Note(Step, frozen=True):
    """The step of `note`."""

    key: str
    event: Event[Any]


class SaveNotes(Step, frozen=True):
    """The step of `save_notes`."""


class Tracing(Step, frozen=True):
    """The step of `traced`."""

    flow: Flow[Any]


class Trace(Step, frozen=True):
    """The step of `trace`."""

    entry: object


class Traced(Struct, Generic[Result], frozen=True):
    """A flow's result, with how long it took and what happened inside it."""

    result: Result
    seconds: float
    asked: list[tuple[Question[Any], Answer]]
    entries: list[object]


class ListTasks(Step, frozen=True):
    """The step of `tasks_of`."""

    person: str


class Now(Step, frozen=True):
    """The step of `now`."""


class NewId(Step, frozen=True):
    """The step of `new_id`."""


def key_of(machine: type[Machine], name: str) -> str:
    """A machine's key in the store, such as `topic/launch`."""
    return f"{machine.kind}/{name}"


def send(machine: type[Machine], name: str, event: Event[T]) -> Flow[T]:
    """Have a machine handle an event, and give its `Reply` once the step is committed."""
    return cast("T", (yield Send(key_of(machine, name), event)))


def post(machine: type[Machine], name: str, event: Event[T]) -> Flow[T]:
    """Have a machine handle an event now, and commit it with its next or within half a second.

    This process sees it at once. A crash may lose it, and after another process's commit it is
    handled again, so its reply is only this process's view. `send` makes both certain.
    """
    return cast("T", (yield Post(key_of(machine, name), event)))


def erase(machine: type[Machine], name: str) -> Flow[None]:
    """Delete a stored machine, damaged or not, with its name and its tasks."""
    yield Erase(key_of(machine, name))


def holding(
    machine: type[Machine], name: str, renew: Event[Any], release: Event[Any], flow: Flow[T]
) -> Flow[T]:
    """Run a flow under a lease that a machine keeps.

    The machine hears `renew` every few seconds, and `release` if the flow raises or is cancelled.
    """
    return cast("T", (yield Holding(key_of(machine, name), renew, release, flow)))


def request(machine: type[Machine], name: str, event: Event[T], await_id: str) -> Flow[T]:
    """Send to a live machine and wait for its `Resolve(await_id)`, in this step or a later one.

    If the caller is cancelled first, the machine hears `Abandoned(await_id)`.
    """
    return cast("T", (yield Send(key_of(machine, name), event, await_id)))


def read(
    machine: type[M], name: str, view: Callable[[M, float], T], *, queued: bool = False
) -> Flow[T]:
    """Give `view(machine, now)` of the committed state. It must change and keep nothing.

    A read never waits for a commit: beside one, it restores a copy of the machine. A `queued`
    read takes its turn among the events instead, which is cheaper on a large, busy key.
    """
    return cast("T", (yield Read(key_of(machine, name), view, queued)))


def wait_until(
    machine: type[M], name: str, test: Callable[[M, float], bool], seconds: float | None
) -> Flow[bool]:
    """Wait until `test(machine, now)` holds after a step, in any process. False on timeout."""
    return cast("bool", (yield WaitUntil(key_of(machine, name), test, seconds)))


def perform(task: Task[T]) -> Flow[T]:
    """Run a task now, without storing it. Raises `TaskFailed`."""
    return cast("T", (yield Perform(task)))


def ask(question: Question[Any]) -> Flow[Answer]:
    """Ask a model, in parts if need be. A failure is in the answer and is never raised."""
    parts = question.parts()
    if len(parts) == 1:
        return question.joined([(yield from _ask_once(question))])
    answers: list[Answer] = []
    for start in range(0, len(parts), _PARTS_AT_ONCE):
        answers += yield from gather([*map(_ask_once, parts[start : start + _PARTS_AT_ONCE])])
        if any(answer.is_outage for answer in answers):
            break
    return question.joined(answers)


def _ask_once(question: Question[Any]) -> Flow[Answer]:
    try:
        return (yield from perform(Ask(question)))
    except TaskFailed as failure:
        return Answer(failure=failure.reason)


def publish(*effects: Log | Task[Any] | Purge) -> Flow[None]:
    """Commit log rows, notices or other durable tasks that belong to no machine."""
    yield Publish(effects)


def gather(flows: Sequence[Flow[T]]) -> Flow[list[T]]:
    """Run flows side by side. When all have ended, the first error among them is raised."""
    return cast("list[T]", (yield Gather(flows)))


def both(first: Flow[T], second: Flow[U]) -> Flow[tuple[T, U]]:
    """Run two flows side by side, as `gather` does."""
    one, other = yield Gather((first, second))
    return one, other


def in_turn(name: str, flow: Flow[T]) -> Flow[T]:
    """Run a flow after the earlier ones under this name, within this process."""
    return cast("T", (yield InTurn(name, flow)))


def tally(machine: type[Machine], name: str, counts: dict[str, int]) -> Flow[dict[str, int]]:
    """Count reads without a commit, and give the counts that the machine has yet to hear of."""
    return cast("dict[str, int]", (yield Tally(key_of(machine, name), counts)))


def note(machine: type[Machine], name: str, event: Event[None]) -> Flow[None]:
    """Leave an event for a stored machine's next commit, or at most 5 s. Nothing sees it sooner."""
    yield Note(key_of(machine, name), event)


def save_notes() -> Flow[None]:
    """Commit the notes that this process holds, so that a read sees them."""
    yield SaveNotes()


def traced(flow: Flow[T]) -> Flow[Traced[T]]:
    """Run a flow, and gather the questions and `trace` entries of it and of the flows it starts."""
    return cast("Traced[T]", (yield Tracing(flow)))


def trace(entry: object) -> Flow[None]:
    """Leave something for the nearest `traced` around this flow, if there is one."""
    yield Trace(entry)


def postings(
    machine: type[Machine], name: str, terms: Sequence[str], limit: int
) -> Flow[dict[str, list[int]]]:
    """The highest `limit` documents for each term that a machine has indexed, highest first."""
    codes = tuple(map(term_code, terms))
    found = (yield ListPostings(key_of(machine, name), codes, limit)) if codes else []
    return {term: documents for term, documents in zip(terms, found, strict=True) if documents}


def having(
    words: Sequence[Sequence[tuple[int, int]]], documents: tuple[int, int], limit: int
) -> Flow[list[list[tuple[str, int, int]]]]:
    """`Store.having`, with the machines' names in place of their keys."""
    return cast("list[list[tuple[str, int, int]]]", (yield ListHaving(words, documents, limit)))


def names(machine: type[Machine]) -> Flow[list[str]]:
    """The sorted names of the stored machines of a class."""
    return cast("list[str]", (yield ListNames(machine.kind)))


def tagged(
    machine: type[Machine], tag: str, limit: int, *, before: tuple[str, str] | None = None
) -> Flow[list[tuple[str, str]]]:
    """The tag's value and the name of each machine that has it in `Records.tags`, highest first.

    No machine is loaded. `before` is the last pair of the page before.
    """
    return cast("list[tuple[str, str]]", (yield ListTagged(machine.kind, tag, limit, before)))


def all_tagged(machine: type[Machine], tag: str, below: str | None = None) -> Flow[list[str]]:
    """The name of every machine that has a tag, or has it with a value `below` this one."""
    names: list[str] = []
    before = None if below is None else (below, "")
    while True:
        page = yield from tagged(machine, tag, _TAGS_A_PAGE, before=before)
        names += (name for _, name in page)
        if len(page) < _TAGS_A_PAGE:
            return names
        before = page[-1]


def entries(
    journal: Journal[Entry],
    limit: int,
    *,
    after: int | None = None,
    since: float | None = None,
    before: int | None = None,
    topic: str | None = None,
    person: str | None = None,
) -> Flow[list[Logged[Entry]]]:
    """A journal's rows, oldest first: the first ones past the cursor `after`, else the newest.

    `since` is a time and `before` a cursor. `topic` and `person` keep the rows logged for them.
    """
    step = ReadJournal(journal, limit, after, since, before, topic, person)
    return cast("list[Logged[Entry]]", (yield step))


def tasks_of(person: str) -> Flow[list[tuple[str | None, dict[str, Any]]]]:
    """The topic and the fields of each stored task whose `person_id` is this."""
    return cast("list[tuple[str | None, dict[str, Any]]]", (yield ListTasks(person)))


def now() -> Flow[float]:
    """The host's time, in Unix seconds."""
    return cast("float", (yield Now()))


def new_id() -> Flow[str]:
    """A fresh id from the host's source."""
    return cast("str", (yield NewId()))
