"""Edits to valid JSON text that leave every other character as it was."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

_DECODER = json.JSONDecoder()
_BETWEEN = re.compile(r"[\s,:]*")
_INDENT = re.compile(r"\n([ \t]+)\S")

Route = Sequence[str | int]
"""The keys and indexes that lead to a value."""


class _Child(NamedTuple):
    key: str | int
    start: int
    value_start: int
    end: int


def added(text: str, route: Route, value: object, key: str | None = None) -> str:
    """The text with a value added, in its own layout, to a list or, under `key`, to an object."""
    opening, children, closing = _container(text, route)
    newline = "\r\n" if "\r\n" in text else "\n"
    step = found[1] if (found := _INDENT.search(text)) else "  "
    margin = newline + step * len(route)
    entry = json.dumps(value, indent=step, ensure_ascii=False)
    entry = entry if key is None else f"{json.dumps(key)}: {entry}"
    entry = f"\n{entry}".replace("\n", margin + step)
    if children:
        return f"{text[: children[-1].end]},{entry}{text[children[-1].end :]}"
    return text[: opening + 1] + entry + margin + text[closing:]


def removed(text: str, route: Route) -> str:
    opening, children, closing = _container(text, route[:-1])
    index = _index(children, route[-1])
    if index:
        start, end = children[index - 1].end, children[index].end
    elif len(children) > 1:
        start, end = children[0].start, children[1].start
    else:
        start, end = opening + 1, closing
    return text[:start] + text[end:]


def _container(text: str, route: Route) -> tuple[int, list[_Child], int]:
    """Where a list or an object opens, what it holds, and where it closes."""
    opening = _skip(text, 0)
    children, closing = _children(text, opening)
    for key in route:
        opening = children[_index(children, key)].value_start
        children, closing = _children(text, opening)
    return opening, children, closing


def _children(text: str, opening: int) -> tuple[list[_Child], int]:
    children: list[_Child] = []
    start = _skip(text, opening + 1)
    while text[start] not in "]}":
        key, value_start = len(children), start
        if text[opening] == "{":
            key, key_end = _DECODER.raw_decode(text, start)
            value_start = _skip(text, key_end)
        end = _DECODER.raw_decode(text, value_start)[1]
        children.append(_Child(key, start, value_start, end))
        start = _skip(text, end)
    return children, start


def _index(children: list[_Child], key: str | int) -> int:
    """The place of the child with this key. If the key is repeated, the last counts."""
    return max(index for index, child in enumerate(children) if child.key == key)


def _skip(text: str, position: int) -> int:
    between = _BETWEEN.match(text, position)
    return between.end() if between else position
