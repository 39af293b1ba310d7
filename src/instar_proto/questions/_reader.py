"""The one reader of model replies."""

import json
import re
from typing import Any

import msgspec

MAX_REPLY_CHARACTERS = 200_000

_TAG = "(?:think|thinking|thought)"
START_OF_THOUGHT = re.compile(rf"(?i:<{_TAG}>|\[THINK\])")
END_OF_THOUGHT = re.compile(rf"(?i:</{_TAG}>|\[/THINK\])")
_MARK = re.compile(END_OF_THOUGHT.pattern + r'|\{\s*+(?:\}|"(?:[^"\\]|\\.)*+"\s*+:)')
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}]', re.DOTALL)


def read_object(reply: str) -> dict[str, Any] | None:
    """The reply's only top-level JSON object, or None if it has none or several.

    Only what follows a `</think>` or its kin counts, even with no opening tag, which a chat
    template may have put in the prompt. Prose, fences and stray braces are ignored. An object
    inside a broken or cut-off one is not top-level, so it is never taken for the answer. One
    that gives a key two values is no answer either.
    """
    if len(reply) > MAX_REPLY_CHARACTERS:
        return None
    text = reply.lstrip("\ufeff \t\r\n")
    if START_OF_THOUGHT.match(text):
        text = "".join(END_OF_THOUGHT.split(text, maxsplit=1)[1:])
    found: list[dict[str, Any] | None] = []
    position = 0
    while mark := _MARK.search(text, position):
        start, position = mark.span()
        if not mark[0].startswith("{"):
            found.clear()
            continue
        end = _closing_brace(text, start)
        position = end or len(text)
        try:
            msgspec.json.decode(text[start:position])  # It is the stricter of the two.
            found.append(json.loads(text[start:position], object_pairs_hook=_with_one_value_each))
        except KeyError:
            found.append(None)
        except (msgspec.DecodeError, RecursionError, ValueError):
            # In a whole object the tag is quoted text. In a broken one it ends a draft.
            if tags := list(END_OF_THOUGHT.finditer(text, start, position)):
                position = tags[-1].start()
            elif end is None:
                return None
    return found[0] if len(found) == 1 else None


def _with_one_value_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs) and any(values[key] != value for key, value in pairs):
        raise KeyError
    return values


def _closing_brace(text: str, start: int) -> int | None:
    depth = 0
    for token in _STRING_OR_BRACE.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return token.end()
    return None
