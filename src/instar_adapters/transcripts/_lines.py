"""The lines of a text, one at a time, and whether each is inside a code fence.

A text is kept as UTF-8: as a string, one emoji would make all of it four bytes a letter.
"""

import re
from collections.abc import Iterator

_LINE = re.compile(rb"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_FENCE = re.compile(r"`{3,}+|^ {0,3}~{3,}+")


def lines(text: bytes) -> Iterator[str]:
    """`text` is valid UTF-8, but for a last letter that was cut in two."""
    for found in _LINE.finditer(text):
        yield _COLOUR.sub("", found[1].decode(errors="ignore")).lstrip("\ufeff")


def fenced_lines(
    text: bytes, no_fence: tuple[str, ...] = (), cut_off: tuple[str, ...] = ()
) -> Iterator[tuple[str, bool]]:
    """Each line, and whether a closed fence holds it: a pasted log's `User:` is no turn.

    A line that starts with one of `no_fence` opens and closes nothing. One that starts with one
    of `cut_off` shows that an open fence was never closed.
    """
    spans = _fences(text, no_fence, cut_off) if b"```" in text or b"~~~" in text else iter(())
    span = next(spans, None)
    for number, line in enumerate(lines(text)):
        if span and number > span[1]:
            span = next(spans, None)
        yield line, span is not None and number > span[0]


def _fences(
    text: bytes, no_fence: tuple[str, ...], cut_off: tuple[str, ...]
) -> Iterator[tuple[int, int]]:
    opener, opened_at = "", 0
    for number, line in enumerate(lines(text)):
        if line.startswith(cut_off):
            opener = ""
        marks = _FENCE.findall(line)
        if len(marks) % 2 == 0 or line.startswith(no_fence):
            continue
        mark = marks[-1].strip()
        if not opener:
            if len(line.rpartition(mark)[2].split()) <= 1:  # Else it is mentioned in a sentence.
                opener, opened_at = mark, number
        elif mark.startswith(opener) and line.rstrip().endswith(mark):
            yield opened_at, number
            opener = ""
