"""Cutting a note to the length that an agent takes, so that the least is lost."""

import json
import re
from itertools import groupby, takewhile

_ITEM = re.compile(r"\s|[-*] |\d+\. ")
_CUT = "  (more not shown)"


def fitted(text: str, room: int) -> str:
    """Cut a note to `room`, from the end of its longest list, so each section keeps its start."""
    runs = [list(run) for _, run in groupby(_fewer_quotes(text, room), key=_is_cuttable)]
    sizes = {n: sum(map(_size, run)) for n, run in enumerate(runs) if _is_cuttable(run[0])}
    excess = sum(_size(line) for run in runs for line in run) - room
    cut: set[int] = set()
    while excess > 0 and any(sizes.values()):
        longest = max(sizes, key=sizes.__getitem__)
        freed = _size(runs[longest].pop())
        sizes[longest] -= freed
        excess -= freed - (0 if longest in cut else _size(_CUT))
        cut.add(longest)
    lines = [line for n, run in enumerate(runs) for line in (*run, *[_CUT] * (n in cut))]
    return "\n".join(lines) if excess <= 0 else text[: room // 6]


def _fewer_quotes(text: str, room: int) -> list[str]:
    """A note's lines, less the oldest quotes if it is too long. They go before any rule or item."""
    lines = text.split("\n")
    excess = sum(map(_size, lines)) - room
    at = next((n for n, line in enumerate(lines) if line.startswith("EARLIER MESSAGES (")), None)
    if at is not None:
        quotes = list(takewhile(_ITEM.match, lines[at + 1 :]))
        end = at + 1 + len(quotes)
        while quotes and excess > 0:
            excess -= _size(quotes.pop(0))
        lines[at:end] = [lines[at], *quotes] if quotes else []
    return lines


def _is_cuttable(line: str) -> bool:
    return bool(_ITEM.match(line)) or len(line) > 200


def _size(line: str) -> int:
    """A line's length in JSON, in JavaScript's UTF-16 units. The quotes count as its break."""
    return len(json.dumps(line, ensure_ascii=False).encode("utf-16-le")) // 2
