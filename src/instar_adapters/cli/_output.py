"""What a command gives, and how that is printed. No user's text can drive the terminal."""

import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import msgspec
from msgspec import Struct

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Hint(Struct, frozen=True):
    """A line for stderr, such as why there is nothing to print."""

    text: str


class Table(Struct, frozen=True):
    """Rows under headings. With no rows, only `if_empty` is printed."""

    headings: Sequence[str]
    rows: Iterable[Sequence[object]]
    if_empty: "Text" = ()


Text: TypeAlias = str | Hint | Table | Iterable["Text"]
"""Lines for a person. Make a long one a generator, which `--json` then never runs."""


class Output(Struct, frozen=True):
    """A command's result: `data` for `--json`, or else `text`."""

    data: object
    text: Text | None
    """None prints the JSON either way."""
    warning: str | None = None
    """For stderr, after either."""
    failed: bool = False
    """Whether the exit status is 1."""


def show(text: Text) -> None:
    match text:
        case str():
            print(_CONTROL.sub(" ", text))
        case Hint():
            warn(text.text)
        case Table():
            rows = list(text.rows)
            show(_laid_out(text.headings, rows) if rows else text.if_empty)
        case _:
            for part in text:
                show(part)


def show_json(value: object) -> None:
    text = msgspec.json.format(msgspec.json.encode(value)).decode()
    print(_CONTROL.sub(lambda control: f"\\u{ord(control[0]):04x}", text))


def warn(text: str) -> None:
    print(f"instar-proto: {_CONTROL.sub(' ', text)}", file=sys.stderr)


def replace_file(path: Path, content: bytes) -> None:
    """Write a user's file atomically, so that a full disk costs nothing of what it held."""
    path = path.resolve()  # A link to the file stays a link.
    with TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def _laid_out(headings: Sequence[str], rows: list[Sequence[object]]) -> list[str]:
    from rich import box, console, table, text  # Slow to import, and most commands need none.

    grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        # Ids are there to be copied, so they are never broken across lines.
        grid.add_column(heading, overflow="fold", no_wrap=heading in ("id", "item"))
    for row in rows:
        grid.add_row(*(text.Text("" if c is None else _CONTROL.sub(" ", str(c))) for c in row))
    screen = console.Console(width=None if sys.stdout.isatty() else 2000)
    lines = screen.render_lines(grid, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
