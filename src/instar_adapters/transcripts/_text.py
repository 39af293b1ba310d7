"""The lines of a text, and its code fences.

A text is kept as UTF-8: as a string, one emoji would make all of it four bytes a letter.
"""

import re
from collections.abc import Iterator

_LINE = re.compile(rb"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_FENCE = re.compile(r"`{3,}+|^ {0,3}~{3,}+")


def lines(text: bytes) -> Iterator[str]:
    """A text's lines, without colour codes. `text` is UTF-8, but its last letter may be cut."""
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


def _fences(text: bytes) -> Iterator[tuple[int, int]]:
    """The numbers of the lines that open and close each fence."""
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
