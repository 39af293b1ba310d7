"""Markdown, read into the headings, list items and paragraphs that a reader sees."""

import posixpath
import re
from itertools import accumulate
from typing import Literal, NamedTuple

from instar_proto.text import one_line

# Visible lines
#
# This is not CommonMark, on purpose: there an unclosed fence or comment swallows the rest of the
# file, and an indented list is code. Either would drop rules without a word.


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
    """A visible line. `text` is stripped, and empty for a break between blocks."""

    number: int
    indent: int
    text: str


class Problem(NamedTuple):
    """Something in a file that its author should be warned of."""

    line: int
    text: str


def visible_lines(text: str, problems: list[Problem]) -> list[Line]:
    """The lines of a text, without front matter, comments, fenced code and blockquote markers."""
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


# Headings, list items and paragraphs


Section = Literal["constraints", "goals", "values", "hierarchy"]

_SECTION = re.compile(
    r"""
    [\W\d]*+ (?:(?:our|core|hard|mandatory)\s++)?
    (?: (?P<constraints>constraints?) | (?P<goals>goals) | (?P<values>values)
      | (?P<hierarchy>trade[-‐‑– ]?offs?(?:\s++hierarchy)?) )\b
    """,
    re.VERBOSE | re.IGNORECASE,
)
_BARE_ENDING = re.compile(r"\s*+:?\s*+(?:\([^()]*+\))?\s*+:?")
_EMPHASIS = str.maketrans("", "", "*_`")
_RULE = re.compile(r"([-*_])(?:\s*+\1){2,}+")
_UNDERLINE = re.compile(r"=++|-{2,}+")
_BOLD = re.compile(r"\*\*(?:[^*]|\*(?!\*))++\*\*|__(?:[^_]|_(?!_))++__")
_ITEM_OPENING = re.compile(r"(?:>\s++)*+(?:\[[ xX]?\](?:\s++|$))?")
_NESTING = 2
_LOWEST_LEVEL = 6


class Block(NamedTuple):
    """An item holds all that is nested in it. `level` is a heading's."""

    kind: Literal["heading", "item", "paragraph"]
    first: int
    last: int
    text: str
    level: int = 0


def section_of(title: str, *, bare: bool = False) -> Section | None:
    """The section that a title starts with or, if `bare`, that it is no more than."""
    plain = title.translate(_EMPHASIS)
    found = _SECTION.match(plain)
    if found is None or (bare and not _BARE_ENDING.fullmatch(plain, found.end())):
        return None
    sections: tuple[Section, ...] = ("constraints", "goals", "values", "hierarchy")
    return next(section for section in sections if found[section])


def is_bold(text: str) -> bool:
    return _BOLD.fullmatch(text) is not None


def ends_in_colon(text: str) -> bool:
    return text.rstrip("*_").endswith((":", "："))


def read_blocks(lines: list[Line]) -> list[Block]:
    reader = _Reader()
    end = Line(0, 0, "")
    index = 0
    while index < len(lines):
        index += reader.take(lines[index], lines[index + 1] if index + 1 < len(lines) else end)
    reader.close()
    return reader.blocks


class _Reader:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._parts: list[str] = []
        self._opening: Line | None = None
        self._is_item = False
        self._last = 0
        self._after_gap = True

    def take(self, line: Line, following: Line) -> int:
        """Gives the number of lines used."""
        if not line.text or _RULE.fullmatch(line.text):
            self._after_gap = True
            return 1
        if bullet := BULLET.match(line.text):
            self._item(line, line.text[bullet.end() :])
        elif (heading := self._heading(line, following)) is not None:
            self.close()
            self.blocks.append(heading)
            return heading.last - heading.first + 1
        elif self._continues(line, following):
            self._parts.append(line.text)
        else:
            self._open(line, line.text, is_item=False)
        self._last, self._after_gap = line.number, False
        return 1

    def close(self) -> None:
        if self._opening and (text := one_line(" ".join(self._parts))):
            first = self._opening.number
            self.blocks.append(
                Block("item" if self._is_item else "paragraph", first, self._last, text)
            )
        self._opening, self._is_item = None, False

    def _open(self, line: Line, text: str, *, is_item: bool) -> None:
        self.close()
        self._opening, self._is_item, self._parts = line, is_item, [text]

    def _is_inside_item(self, line: Line, depth: int = 1) -> bool:
        opening = self._opening
        return self._is_item and opening is not None and line.indent >= opening.indent + depth

    def _item(self, line: Line, text: str) -> None:
        text = _ITEM_OPENING.sub("", text, count=1)
        if not self._is_inside_item(line, _NESTING):
            self._open(line, text, is_item=True)
        elif text:
            if self._parts[-1] and not ends_in_colon(self._parts[-1]):
                self._parts[-1] += ";"
            self._parts.append(text)

    def _continues(self, line: Line, following: Line) -> bool:
        if self._is_inside_item(line):
            return True
        if self._opening is None or self._after_gap:
            return False
        if any(text[:1] == "@" and IMPORT.fullmatch(text) for text in (self._parts[0], line.text)):
            return False  # An import must not take the scope of the rule above it.
        # A label set tight between two lists belongs to the second, not to the item above it.
        return not (
            self._is_item
            and (ends_in_colon(line.text) or is_bold(line.text))
            and BULLET.match(following.text)
            and not self._is_inside_item(following, _NESTING)
        )

    def _heading(self, line: Line, following: Line) -> Block | None:
        text, number = line.text, line.number
        is_wrapped = self._is_item and not self._after_gap
        if text.startswith("#"):
            title = text.lstrip("#")
            # "#1 rule" and a wrapped "#general" are words, and must not end a section.
            is_word = title[:1].isdigit() or (title[:1].strip() and self._is_inside_item(line))
            if is_word and not section_of(title, bare=True):
                return None
            closed = title.rstrip("#")
            level = len(text) - len(title)
            return Block(
                "heading", number, number, one_line(closed if closed[-1:] == " " else title), level
            )
        if is_wrapped and self._is_inside_item(line):
            return None
        if _UNDERLINE.fullmatch(following.text):
            level = 1 if following.text[0] == "=" else 2
            is_in_item = is_wrapped or self._is_inside_item(line)
            if level == 1 or not is_in_item or section_of(text, bare=True):
                return Block("heading", number, number + 1, one_line(text), level)
        is_label = ends_in_colon(text) or text.endswith(("**", "__")) or text[:2] in ("**", "__")
        if is_label and section_of(text, bare=True):
            return Block("heading", number, number, one_line(text), _LOWEST_LEVEL)
        return None
