"""Labelled conversations: reading them, and playing them through the real doors."""

from collections.abc import Awaitable, Callable, Iterator
from itertools import count
from os import PathLike
from pathlib import Path
from typing import TypeVar

import msgspec

from instar_adapters.anyio import Driver
from instar_adapters.anyio._clock import SystemClock
from instar_adapters.stores import MemoryStore
from instar_proto import flow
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
from instar_proto.internal.routing import Measured, put_to_door
from instar_proto.routing import DoorResult
from instar_proto.topics.events import Embed

# Reading


L = TypeVar("L")
T = TypeVar("T")

_CONVERSATIONS = Path(__file__).parent / "conversations"
_MAX_FILE_BYTES = 10 * 1024 * 1024


def files_at(path: Path) -> list[Path]:
    """A file, or those of JSON lines in a folder."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.glob("*") if file.suffix.lower() == ".jsonl")


def read_lines(file: Path, shape: type[L], convert: Callable[[L], T]) -> Iterator[T]:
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


def load_conversations(source: str | PathLike[str] | None, limit: int | None) -> Scripts:
    """Load the conversations in a file or folder, or else ours, up to `limit` turns of each."""
    if limit is not None and limit < 1:
        raise UsageError("limit must be at least 1")
    path = _CONVERSATIONS if source is None else Path(source)
    found = {file.stem: turns[:limit] for file in files_at(path) if (turns := _turns(file))}
    if not found:
        raise UsageError(f"{path} holds no conversation: a .jsonl file with a line for each turn")
    return found


def _turns(file: Path) -> list[ScriptedTurn]:
    labels: dict[str, Label] = {}
    numbers = count(1)

    def checked(turn: ScriptedTurn) -> ScriptedTurn:
        add_labels(labels, next(numbers), turn)
        return turn

    return list(read_lines(file, ScriptedTurn, checked))


# Rehearsing
#
# A rehearsal is hosted in memory. Its model calls go through the real driver, and count as usage.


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
