"""A model's Markdown as runs of styled text, which a platform takes as data: nothing is escaped."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING

from msgspec.structs import replace

from instar_adapters.chat._platform import split
from instar_proto.inbox import Part, StyledText

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode as Node

_MOST_CHARACTERS = 40_000
_MOST_STYLES = 100
"""Telegram ignores any more in one message."""
_WIDEST_COLUMN = 40
_STYLES = {"strong": "bold", "heading": "bold", "em": "italic", "s": "strike"}
_WEB = re.compile(r"https?://[^\s/]\S*", re.IGNORECASE)
_LIKE_AN_ADDRESS = re.compile(r"\w\.[^\W\d]{2}|://")


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    # These would change or hide what is far more often meant as typed.
    return parser.disable(["entity", "lheading", "newline", "reference", "text_join"])


def parts_of(markdown: str, limit: int) -> list[Part]:
    """The messages to send, each of at most `limit` UTF-16 units."""
    from markdown_it.tree import SyntaxTreeNode

    runs = [StyledText(markdown)]
    if len(markdown) <= _MOST_CHARACTERS:
        tokens = _parser().parse(markdown)
        try:
            read = list(_runs(SyntaxTreeNode(tokens)))
        except RecursionError:
            read = []
        # The parser drops a row's extra cells and what is nested too deep. Words outrank looks.
        kept = plain(read) + "".join(token.info for token in tokens if token.type == "fence")
        if plain(read).strip() and sum(map(str.isalnum, kept)) >= sum(map(str.isalnum, markdown)):
            runs = [run for run in read if run.text]
    return list(_split(runs, limit))


def plain(runs: Iterable[StyledText]) -> str:
    """The runs as text with no styles, and with each link's address after its words."""
    links = groupby(runs, key=lambda run: run.url)
    return "".join(
        "".join(run.text for run in group) + (f" ({url})" if url else "") for url, group in links
    )


def _split(runs: list[StyledText], limit: int) -> Iterator[Part]:
    text, end = "".join(run.text for run in runs), 0
    for words in split(text, limit):
        start = text.index(words, end)
        end, at, part = start + len(words), 0, []
        for run in runs:
            if piece := run.text[max(0, start - at) : max(0, end - at)]:
                part.append(replace(run, text=piece))
            at += len(run.text)
        if sum(len(run.styles) + bool(run.url) for run in part) > _MOST_STYLES:
            yield from _split(part, limit // 2)
        else:
            yield tuple(part) if any(run.styles or run.url for run in part) else words


def _styled(runs: Iterator[StyledText], style: str) -> Iterator[StyledText]:
    return (replace(run, styles=tuple(sorted({*run.styles, style}))) for run in runs)


def _runs(node: "Node", indent: str = "") -> Iterator[StyledText]:
    kind, inner = node.type, _children(node, indent)
    if kind == "text":
        yield StyledText(node.content)
    elif kind == "text_special":  # Most backslashes belong to a path or a pattern.
        yield StyledText(node.content if node.content in "*_`~#" else node.markup)
    elif kind == "code_inline":
        yield StyledText(node.content, ("code",))
    elif kind in ("fence", "code_block"):
        yield StyledText(node.content.rstrip("\n"), ("pre",))
    elif kind == "table":
        yield StyledText(_table(node), ("pre",))
    elif kind in ("hardbreak", "hr"):
        yield StyledText("———" if kind == "hr" else "\n")
    elif kind in ("link", "image"):
        yield from _link(list(inner), str(node.attrs.get("href") or node.attrs.get("src") or ""))
    elif kind == "list_item":
        yield StyledText(f"{node.info}{node.markup} " if node.info else "• ")
        yield from _children(node, f"{indent}    ")
    elif kind in ("em", "strong") and _is_literal(node):
        yield from (StyledText(node.markup), *inner, StyledText(node.markup))
    elif kind in (*_STYLES, "blockquote"):
        yield from _styled(inner, _STYLES.get(kind, "quote"))
    else:
        yield from inner


def _children(node: "Node", indent: str) -> Iterator[StyledText]:
    is_list = node.type.endswith(("_list", "_item"))
    for n, child in enumerate(node.children):
        if n and child.block:
            yield StyledText(("\n" if is_list else "\n\n") + indent)
        yield from _runs(child, indent)


def _is_literal(emphasis: "Node") -> bool:
    """Whether emphasis marks are meant literally, as in `2*3*4` and `__init__.py`."""
    siblings = emphasis.parent.children if emphasis.parent else []
    place = siblings.index(emphasis)
    before = siblings[place - 1].content[-1:] if place else ""
    return emphasis.markup == "__" or bool(re.fullmatch(r"[A-Za-z0-9)/]", before))


def _link(words: list[StyledText], url: str) -> Iterator[StyledText]:
    """The runs for a link.

    Only a web address hides behind words, and not behind words that read as another address.
    """
    label = plain(words)
    if label.strip() in ("", url, url.removeprefix("mailto:")):
        yield StyledText(label.strip() or url)
    elif _WEB.fullmatch(url) and not _LIKE_AN_ADDRESS.search(label):
        yield from (replace(run, url=url) for run in words)
    else:
        yield from (*words, StyledText(f" ({url})" if url else ""))


def _table(table: "Node") -> str:
    rows = [
        [plain(list(_runs(cell))) for cell in row.children]
        for section in table.children
        for row in section.children
    ]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    rows.insert(1, ["─" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
