"""Markdown down to the lines that a reader sees, each with its number, in one pass.

This is not CommonMark, on purpose: there an unclosed fence or comment swallows the rest of the
file, and an indented list is code. Either would drop rules without a word.
"""

import posixpath
import re
from itertools import accumulate
from typing import NamedTuple

BULLET = re.compile(r"(?:[-*+]|\d{1,9}[.)])(?:\s++|$)|•\s*+")

IMPORT = re.compile(
    r"`[^`]*+`|(?<![^\s(*])@((?:[^\s@`*()\\]|\\ ){0,200}?"
    r"\.(?:md|markdown|mdc|txt|[a-z]{1,20}rules))(?![\w/-]|\.\w)",
    re.IGNORECASE,
)
"""`@AGENTS.md`, or a code span, which imports nothing. Files of other kinds are not rules."""

_LINE_END = re.compile(r"\r\n|[\r\n\x85\u2028\u2029]")
_QUOTE_MARKERS = re.compile(r"\A(\s*+)(?:>\ ?(?:\ {1,3}(?=>))?)++")
_FENCE_OPENING = re.compile(r"\s*+(?:[-*+]\s++)?(?:(`{3,}+)[^`]*+$|(~{3,}+))")
_CODE_OR_COMMENT = re.compile(r"`[^`]*+`|<!--")
_FRONT_MATTER_ENDS = {"---": ("---", "..."), "+++": ("+++",)}
_SECTION_IN_FRONT_MATTER = re.compile(r"#++\s*+constraints?\s*+$", re.IGNORECASE)


class Line(NamedTuple):
    """`text` is stripped, and empty for a break between blocks."""

    number: int
    indent: int
    text: str


class Problem(NamedTuple):
    line: int
    text: str


def visible_lines(text: str, problems: list[Problem]) -> list[Line]:
    """Without front matter, comments, fenced code and blockquote markers."""
    raw = _LINE_END.split(text.removeprefix("\ufeff"))
    start = _after_front_matter(raw, problems)
    scanner = _Scanner([_QUOTE_MARKERS.sub(r"\1", line) if ">" in line else line for line in raw])
    lines = []
    while start < len(raw):
        kept, end = scanner.read(start, problems)
        kept = kept.expandtabs(4)
        lines.append(Line(start + 1, len(kept) - len(kept.lstrip()), kept.strip()))
        start = end + 1
    return lines


def imported_paths(line: str, importer: str) -> list[str]:
    """The files that a line of `importer` imports. All paths start at the first file's folder."""
    names = (
        [name.replace("\\ ", " ") for name in IMPORT.findall(line) if name] if "@" in line else []
    )
    folder = posixpath.dirname(importer)
    return [posixpath.normpath(n if n[0] == "~" else posixpath.join(folder, n)) for n in names]


def _after_front_matter(raw: list[str], problems: list[Problem]) -> int:
    ends = _FRONT_MATTER_ENDS.get(raw[0].rstrip(), ())
    end = next((i for i in range(1, len(raw)) if raw[i].rstrip() in ends), -1) if ends else -1
    if end > 0 and any(map(_SECTION_IN_FRONT_MATTER.match, raw[:end])):
        problems.append(Problem(1, f"lines 1 to {end + 1} are front matter, so are not enforced"))
    return end + 1


class _Scanner:
    """Knows beforehand whether a fence or comment closes, so that no search is in vain."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._last_comment_end = max((i for i, s in enumerate(lines) if "-->" in s), default=-1)
        self._longest_fence_from = {
            mark: [*accumulate((_fence_width(s, mark) for s in lines[::-1]), max, initial=0)][::-1]
            for mark in "`~"
        }

    def read(self, index: int, problems: list[Problem]) -> tuple[str, int]:
        """What is left of the line here, and the index of the last line that this used up."""
        line = self._lines[index]
        if opening := _FENCE_OPENING.match(line):
            return "", self._fence_end(index, opening[1] or opening[2], problems)
        return self._uncommented(index, problems) if "<!--" in line else (line, index)

    def _fence_end(self, index: int, fence: str, problems: list[Problem]) -> int:
        if self._longest_fence_from[fence[0]][index + 1] < len(fence):
            problems.append(Problem(index + 1, "this code fence is never closed"))
            return index
        index += 1
        while _fence_width(self._lines[index], fence[0]) < len(fence):
            index += 1
        return index

    def _uncommented(self, index: int, problems: list[Problem]) -> tuple[str, int]:
        line, position = self._lines[index], 0
        kept: list[str] = []
        while found := _CODE_OR_COMMENT.search(line, position):
            if found[0] != "<!--":
                kept.append(line[position : found.end()])
                position = found.end()
                continue
            kept.append(line[position : found.start()])
            end = line.find("-->", found.start() + 2)
            if end < 0 and index >= self._last_comment_end:
                problems.append(Problem(index + 1, "this comment is never closed"))
                position = len(line)
                break
            opened = index + 1
            while end < 0:
                index += 1
                line = self._lines[index]
                end = line.find("-->")
                if "<!--" in (line if end < 0 else line[:end]):
                    problems.append(Problem(opened, f"this comment runs on into line {index + 1}"))
            position = end + 3
        first, rest = kept[0], "".join([*kept[1:], line[position:]])
        # A comment before an item is no indentation.
        return first + (rest if first.strip() else rest.lstrip()), index


def _fence_width(line: str, mark: str) -> int:
    fence = line.strip()
    return 0 if fence.strip(mark) else len(fence)
