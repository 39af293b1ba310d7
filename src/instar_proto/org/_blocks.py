"""Lines into headings, list items and paragraphs."""

import re
from typing import Literal, NamedTuple

from instar_proto.org._markdown import BULLET, IMPORT, Line
from instar_proto.text import one_line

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
