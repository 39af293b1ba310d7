"""The lines of a text, one at a time, and whether each is inside a code fence.

A text is kept as UTF-8: as a string, one emoji would make all of it four bytes a letter.
"""

import re
from collections.abc import Callable, Iterator
from itertools import chain

_LINE = re.compile(rb"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_FENCE = re.compile(r"`{3,}+|^ {0,3}~{3,}+")


def lines(text: bytes) -> Iterator[str]:
    """`text` is valid UTF-8, but for a last letter that was cut in two."""
    for found in _LINE.finditer(text):
        yield _COLOUR.sub("", found[1].decode(errors="ignore")).lstrip("\ufeff")


def fenced_lines(text: bytes) -> Iterator[tuple[str, bool]]:
    """Each line, and whether a closed fence holds it: a pasted log's `User:` is no turn."""
    spans = _fences(text) if b"```" in text or b"~~~" in text else iter(())
    span = next(spans, None)
    for number, line in enumerate(lines(text)):
        if span and number > span[1]:
            span = next(spans, None)
        yield line, span is not None and number > span[0]


def quoted_labels(
    text: bytes, is_label: Callable[[str], object], *, after: str = "", stop: str = "\n"
) -> set[int]:
    """The numbers of the lines that look like a turn's label, but that a code fence holds.

    An answer that was stopped leaves its fence open, and then no later turn has a closing mark
    left over. A true label follows the line `after`, and `stop` opens a line of a stopped turn.
    """
    quoted: set[int] = set()
    if b"```" not in text and b"~~~" not in text:
        return quoted
    inside: list[int] | None = None
    marks, last, previous, is_stopped = 0, "", "", False
    for number, line in enumerate(chain(lines(text), [None])):
        if line is not None and not is_label(line):
            is_stopped |= line.startswith(stop)
            if (line.count("```") % 2 or line.startswith("~~~")) and not line.startswith("> "):
                marks, last = marks + 1, line
        elif line and marks % 2 and after and previous != after:
            quoted.add(number)
        else:
            if is_stopped:
                inside = None
            elif marks % 2 and inside and not last.strip("`~ \t"):
                quoted.update(inside)
                inside = None
            elif marks % 2:
                inside = []
            if inside is not None:
                inside.append(number)
            marks, is_stopped = 0, False
        previous = (line or "").strip() or previous
    return quoted


def _fences(text: bytes) -> Iterator[tuple[int, int]]:
    opener, opened_at = "", 0
    for number, line in enumerate(lines(text)):
        marks = _FENCE.findall(line)
        if len(marks) % 2 == 0:
            continue
        mark = marks[-1].strip()
        if not opener:
            if len(line.rpartition(mark)[2].split()) <= 1:  # Else it is mentioned in a sentence.
                opener, opened_at = mark, number
        elif mark.startswith(opener) and line.rstrip().endswith(mark):
            yield opened_at, number
            opener = ""
