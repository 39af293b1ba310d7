"""JSON, read a record at a time: parsed whole, a chat takes many times its size in memory."""

import json
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias
from unicodedata import normalize

from instar_proto.errors import TooLarge, UsageError

# ijson does not serve here. Its errors name no line, and it refuses a whole file for what chats
# hold: half an emoji, NaN, a raw line break in a string, or a BOM where two files were joined.
_DECODER = json.JSONDecoder(strict=False)
_CUT_LINE = re.compile(r"[^\n]*+(?:(?<!\})(?<!\}\r)\s*+)?")
_SPACE = re.compile(r"[\s\ufeff]*+")
# One emoji would make Python hold the whole text in four bytes a letter, so they are escaped.
_WIDE = re.compile(rb"(?:[\xf0-\xf4]...)++")

# The members of a document that hold its bulk, and the objects on the way to them.
_LONG_LISTS = frozenset(
    ("messages", "chat_messages", "conversations", "contents", "input", "data", "list", "chunks")
)
_HOLDERS = frozenset(("chats", "chunkedPrompt"))


Skip: TypeAlias = Callable[[str], None]
"""Is told the kind of each thing that is left out."""


def ignore(kind: str) -> None:
    """The `Skip` of a first pass, whose second pass does the counting."""


class _UnfinishedLine(UsageError):
    """Raised if the last of several lines is no JSON, as when a program is still writing it."""


class Document:
    """A JSON text as a series of records: an array's elements, JSON Lines, or one object."""

    def __init__(self, utf8: bytes) -> None:
        text = _WIDE.sub(lambda wide: json.dumps(wide[0].decode())[1:-1].encode(), utf8).decode()
        parsed_bytes = 64 * (text.count("{") + text.count("[")) + 24 * text.count(",")
        if parsed_bytes > max(8 * len(text), 2**24):
            raise TooLarge("no chat in it: it is nearly all empty or tiny JSON values")
        self._text = text
        self._first: tuple[Any, int] | None = None

    def values(self, noun: str = "entry") -> Iterator[tuple[str, Any]]:
        """Each record as it was parsed, and where it is, such as "line 3" or "`noun` 3"."""
        text = self._text
        position = start = _past_space(text, 0)
        line, counted = 1, 0
        while position < len(text):
            line, counted = line + text.count("\n", counted, position), position
            with _explained(line, position if position > start else None):
                if text[position] == "[":
                    prefix = f"line {line}, " if position > start else ""
                    end = yield from _elements(text, position, f"{prefix}{noun}")
                elif position == start:
                    value, end = self._first = self._first or _outline(text, position)
                    yield f"line {line}", value
                else:
                    value, end = _DECODER.raw_decode(text, position)
                    yield f"line {line}", value
            position = _past_space(text, end)

    def records(self, skip: Skip = ignore) -> Iterator["Record"]:
        """Each record that is an object. `skip` is told of the others."""
        try:
            for _, value in self.values():
                if isinstance(value, dict):
                    yield Record(value)
                else:
                    skip("unknown record")
        except _UnfinishedLine:
            skip("unfinished last line")


class _LongList:
    """An array that has been checked, and is parsed again each time it is walked."""

    def __init__(self, text: str, start: int) -> None:
        self._text, self._start = text, start

    def __iter__(self) -> Iterator[Any]:
        with _explained(1):
            yield from (value for _, value in _elements(self._text, self._start, ""))


class Record(dict[str, Any]):
    """A JSON object, with its names in lower case, whose shape is not relied on.

    A member that is missing, or is not of the type asked for, reads as empty. So does the whole,
    if `value` is no object.
    """

    __slots__ = ()

    def __init__(self, value: object = None) -> None:
        if isinstance(value, dict):
            for name, member in value.items():
                self[name.strip().lower()] = member

    def record(self, name: str) -> "Record":
        return Record(self.get(name))

    def has_list(self, name: str) -> bool:
        return isinstance(self.get(name), (list, _LongList))

    def elements(self, name: str) -> Iterable[Any]:
        return self[name] if self.has_list(name) else ()

    def records(self, name: str) -> Iterator["Record"]:
        return map(Record, self.elements(name))

    def string(self, name: str) -> str:
        return string(self.get(name))

    def word(self, name: str) -> str:
        return word(self.get(name))

    def flag(self, name: str) -> bool:
        return bool(self.get(name)) and self.word(name) not in ("false", "no", "0")


def string(value: object) -> str:
    """An id or a name as text, or "" if it is neither."""
    return str(value) if type(value) in (str, int) else ""


def word(value: object) -> str:
    """A role or a type, in the one spelling in which they are compared."""
    return normalize("NFKC", value).strip().rstrip(".:").lower() if isinstance(value, str) else ""


def _outline(text: str, position: int, depth: int = 0) -> tuple[Any, int]:
    """The value at `position` and its end, with an object's long lists left unparsed."""
    if not text.startswith("{", position):
        return _DECODER.raw_decode(text, position)
    members: dict[str, Any] = {}
    position = _past_space(text, position + 1)
    while not text.startswith("}", position):
        if not text.startswith('"', position):
            raise json.JSONDecodeError("Expecting a name in double quotes", text, position)
        key, end = _DECODER.raw_decode(text, position)
        position = _past(":", text, _past_space(text, end))
        if key in _LONG_LISTS and text.startswith("[", position):
            members[key], end = _LongList(text, position), _end_of_array(text, position)
        elif key in _HOLDERS and not depth:
            members[key], end = _outline(text, position, depth + 1)
        else:
            members[key], end = _DECODER.raw_decode(text, position)
        position = _next_member(text, end, "}")
    return members, position + 1


def _elements(text: str, start: int, noun: str) -> Generator[tuple[str, Any], None, int]:
    position, number = _past_space(text, start + 1), 0
    while not text.startswith("]", position):
        value, end = _DECODER.raw_decode(text, position)
        number += 1
        yield f"{noun} {number}", value
        position = _next_member(text, end, "]")
    return position + 1


def _end_of_array(text: str, start: int) -> int:
    position = _past_space(text, start + 1)
    while not text.startswith("]", position):
        position = _next_member(text, _DECODER.raw_decode(text, position)[1], "]")
    return position + 1


def _next_member(text: str, end: int, closer: str) -> int:
    position = _past_space(text, end)
    return position if text.startswith(closer, position) else _past(",", text, position)


def _past(mark: str, text: str, position: int) -> int:
    if not text.startswith(mark, position):
        raise json.JSONDecodeError(f"Expecting '{mark}' delimiter", text, position)
    return _past_space(text, position + 1)


def _past_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


@contextmanager
def _explained(line: int, later_record: int | None = None) -> Iterator[None]:
    """Turn a JSON error into a `UsageError` that says where and why.

    `later_record` is where the record starts, unless it is the first.
    """
    try:
        yield
    except UsageError:
        raise
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        is_comment = error.doc.startswith(("//", "/*", "#"), error.pos)
        if is_comment:
            cause = "JSON has no comments; remove this one"
        is_last = later_record is not None and _CUT_LINE.fullmatch(error.doc, later_record)
        kind = _UnfinishedLine if is_last and not is_comment else UsageError
        if later_record is not None and error.lineno > line:
            cause += f", in the record that starts on line {line}"
        raise kind(f"line {error.lineno}, column {error.colno}: not valid JSON: {cause}") from None
    except (RecursionError, ValueError):
        raise UsageError(f"line {line}: the JSON is nested too deeply or too long") from None
