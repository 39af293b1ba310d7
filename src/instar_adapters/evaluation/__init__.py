"""The labelled data of `instar-proto eval`, and the playing of its conversations.

Both are JSON lines: `cases/` has a file for each question, and `conversations/` a line a turn.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from importlib import import_module
from itertools import count
from os import PathLike
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from instar_adapters.anyio import Driver
from instar_adapters.anyio._clock import SystemClock
from instar_adapters.stores import MemoryStore
from instar_proto import flow, questions
from instar_proto.conversation import Config
from instar_proto.errors import TooLarge, UsageError
from instar_proto.internal.conversation import (
    ConversationScore,
    Label,
    PutToDoor,
    Rehearsal,
    ScriptedTurn,
    Scripts,
    SkipTime,
    add_labels,
)
from instar_proto.internal.routing import Case, Measured, put_to_door
from instar_proto.questions import Question
from instar_proto.routing import DoorResult
from instar_proto.topics.events import Embed

__all__: list[str] = []


L = TypeVar("L")
T = TypeVar("T")

_CASES = Path(__file__).parent / "cases"
_CONVERSATIONS = Path(__file__).parent / "conversations"
_MAX_FILE_BYTES = 10 * 1024 * 1024


def _files_at(path: Path) -> list[Path]:
    """A file, or those of JSON lines in a folder."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.glob("*") if file.suffix.lower() == ".jsonl")


def _read_lines(file: Path, shape: type[L], convert: Callable[[L], T]) -> Iterator[T]:
    """Read a file of JSON lines. A `ValueError` from `convert` is reported with its line."""
    try:
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise TooLarge(f"{file} is over the limit of 10 MB")
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    for number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            if not text.lstrip().startswith("{"):
                raise ValueError("each line must be one JSON object, with no array around them")
            value = convert(msgspec.json.decode(text, type=shape))
        except (msgspec.DecodeError, ValueError, RecursionError, TooLarge) as error:
            raise UsageError(f"{file}, line {number}: {error}") from None
        yield value


# Cases


class _CaseLine(Struct):
    id: str | int
    question: dict[str, Any]
    expect: Any
    component: str | None = None
    """By default the file's name."""


def question_classes() -> list[type[Question[Any]]]:
    """Every question that the core can ask."""
    modules = (f"{questions.__name__}.{module.name}" for module in iter_modules(questions.__path__))
    return [
        value
        for module in modules
        for value in vars(import_module(module)).values()
        if isinstance(value, type)
        and issubclass(value, Question)
        and value.__module__ == module
        and hasattr(value, "component")
    ]


def load_cases(
    source: str | PathLike[str] | None = None,
    components: Sequence[str] = (),
    limit: int | None = None,
) -> dict[str, list[Case]]:
    """The cases in a file or folder, or else ours. `limit` picks so many, evenly, of each."""
    if limit is not None and limit < 1:
        raise UsageError("limit must be at least 1")
    path = _CASES if source is None else Path(source)
    classes = {question.component: question for question in question_classes()}
    found: dict[str, list[Case]] = {}
    for file in _files_at(path):
        for case in _read_cases(file, classes):
            found.setdefault(case.question.component, []).append(case)
    if source is not None and not found:
        raise UsageError(f"{path} holds no cases")
    if unknown := [name for name in components if name not in found]:
        raise UsageError(f"there are no cases for {unknown[0]!r}, only for {', '.join(found)}")
    return {name: _spread(found[name], limit) for name in components or found}


def _spread(cases: list[Case], limit: int | None) -> list[Case]:
    count = min(len(cases), limit or len(cases))
    return [cases[index * len(cases) // count] for index in range(count)]


def _read_cases(file: Path, classes: dict[str, type[Question[Any]]]) -> Iterator[Case]:
    def case(line: _CaseLine) -> Case:
        component = (line.component or file.stem).lower()
        if component not in classes:
            raise ValueError(f"`component`, or the file's name, must be {' or '.join(classes)}")
        return Case(str(line.id), msgspec.convert(line.question, classes[component]), line.expect)

    return _read_lines(file, _CaseLine, case)


# Conversations


def load_conversations(source: str | PathLike[str] | None, limit: int | None) -> Scripts:
    """Load the conversations in a file or folder, or else ours, up to `limit` turns of each."""
    if limit is not None and limit < 1:
        raise UsageError("limit must be at least 1")
    path = _CONVERSATIONS if source is None else Path(source)
    found = {file.stem: turns[:limit] for file in _files_at(path) if (turns := _turns(file))}
    if not found:
        raise UsageError(f"{path} holds no conversation: a .jsonl file with a line for each turn")
    return found


def _turns(file: Path) -> list[ScriptedTurn]:
    labels: dict[str, Label] = {}
    numbers = count(1)

    def checked(turn: ScriptedTurn) -> ScriptedTurn:
        add_labels(labels, next(numbers), turn)
        return turn

    return list(_read_lines(file, ScriptedTurn, checked))


class _StoryClock(SystemClock):
    """A clock whose date moves only as the conversation says. Time limits are real."""

    def __init__(self, now: float) -> None:
        self._now = now

    def now(self) -> float:
        return self._now

    async def skip(self, task: SkipTime) -> None:
        self._now += task.seconds


async def rehearse(
    real: Driver,
    config: Config,
    door: str,
    scripts: Scripts,
    on_turn: Callable[[Measured], Awaitable[None]],
) -> ConversationScore:
    """Play conversations in memory. Model calls go through the `real` driver, as its usage."""

    async def ask(task: PutToDoor) -> DoorResult:
        result, _ = await real.run(put_to_door(config.models, door, task.question))
        return result

    rehearsal = Rehearsal(config, door, scripts, real.assembly.new_id)
    clock = _StoryClock(real.clock.now())
    driver = Driver(rehearsal.assembly, MemoryStore(), clock, worker=False)
    driver.grace_seconds = 0
    driver.handle(PutToDoor, ask)
    if config.models.embed:
        driver.handle(Embed, lambda task: real.run(flow.perform(task)))
    async with driver.running():
        return await driver.run(rehearsal.play(), {SkipTime: clock.skip, Measured: on_turn})
