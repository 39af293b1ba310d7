"""Reading files of JSON lines, and the labelled conversations that are kept in them."""

from collections.abc import Callable, Iterator
from itertools import count
from os import PathLike
from pathlib import Path
from typing import TypeVar

import msgspec

from instar_proto.conversation._rehearsal import Scripts
from instar_proto.conversation._scripts import Label, ScriptedTurn, add_labels
from instar_proto.errors import TooLarge, UsageError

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
    """A `ValueError` from `convert` is reported with its line."""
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
    """Those in a file or folder, or else ours. `limit` keeps the first turns of each."""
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
