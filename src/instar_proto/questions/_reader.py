"""The one reader of model replies."""

import re
from typing import Any

import msgspec

MAX_REPLY_CHARACTERS = 200_000

_OBJECT_START = re.compile(r'\{\s*+(?:\}|"(?:[^"\\]|\\.)*+"\s*+:)')
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}]', re.DOTALL)


def read_object(reply: str) -> dict[str, Any] | None:
    """The reply's only top-level JSON object, or None if it has none or several.

    A leading `<think>` block is dropped. Prose, fences and stray braces are ignored. An object
    inside a broken or cut-off one is not top-level, so it is never taken for the answer.
    """
    if len(reply) > MAX_REPLY_CHARACTERS:
        return None
    text = reply.lstrip("\ufeff \t\r\n")
    if text.startswith("<think>"):
        text = text.partition("</think>")[2]
    found = None
    position = 0
    while opening := _OBJECT_START.search(text, position):
        end = _closing_brace(text, opening.start())
        if end is None:
            return None
        position = end
        try:
            value: dict[str, Any] = msgspec.json.decode(text[opening.start() : end])
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            continue
        if found is not None:
            return None
        found = value
    return found


def _closing_brace(text: str, start: int) -> int | None:
    depth = 0
    for token in _STRING_OR_BRACE.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return token.end()
    return None
