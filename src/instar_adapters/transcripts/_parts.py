"""A message's content, and a conversation's branches, as most JSON formats have them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from instar_adapters.transcripts._json import fields, is_set, string, word
from instar_proto.errors import UsageError
from instar_proto.injected import typed_parts
from instar_proto.message import Author

_TEXT_PARTS = ("", "text", "input_text", "output_text", "audio_transcription", "refusal")
_THINKING = re.compile(r"\A\s*+<(think|thinking)>")


def spoken_text(author: Author, content: object, skip: Callable[[str], None]) -> str:
    """Images, tool calls, thinking and a client's own additions are not what anybody said."""
    texts = list(_texts(content, skip))
    if author == "user":
        said = typed_parts(texts)
        for _ in range(sum(map(str.__ne__, said, map(str.strip, texts)))):
            skip("injected text")
    else:
        said = tuple(without_elements(text, _THINKING) for text in texts)
    return "\n".join(filter(str.strip, said)).strip()


def _texts(content: object, skip: Callable[[str], None]) -> Iterator[str]:
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            members = fields(part)
            kind = word(members.get("type") or members.get("content_type"))
            part = members.get("refusal" if kind == "refusal" else "text")
            if isinstance(part, dict):  # OpenAI's Assistants API
                part = part.get("value")
            if is_set(members.get("thought")):
                kind = "thinking"
            if kind not in _TEXT_PARTS or part is None:
                skip(kind or "tool call or attachment")
                continue
        if isinstance(part, str):
            yield part
        elif part is not None:
            raise UsageError('"content" must be a string or a list of parts')


def without_elements(text: str, opening: re.Pattern[str]) -> str:
    """Drop each element that `opening` finds; its group is the tag. Unclosed, it takes the rest."""
    kept, position = [], 0
    while found := opening.search(text, position):
        kept.append(text[position : found.start()])
        closing = f"</{found[1]}>"
        end = text.find(closing, found.end())
        position = len(text) if end < 0 else end + len(closing)
    return "".join([*kept, text[position:]])


def rewound(rows: Iterable[tuple[str, str, bool]]) -> set[str]:
    """The ids of a session's rows that its user went back on.

    A row is its id, its parent's and whether it is a typed prompt. Only prompts that follow the
    same turn are rivals: parallel tools and hooks fork a session too, and its chain may have gaps.
    """
    turn_of: dict[str, str] = {}
    before: dict[str, str] = {}
    for key, parent, is_prompt in rows:
        if key and key not in turn_of:
            turn = turn_of.get(parent, parent)
            turn_of[key] = key if is_prompt or not turn else turn
            if is_prompt and turn:
                before[key] = turn
    chosen: dict[str, str] = {}
    for prompt in reversed(before):
        while prompt in before and before[prompt] not in chosen:
            chosen[before[prompt]], prompt = prompt, before[prompt]
    left: set[str] = set()
    for prompt, turn in before.items():
        if turn in left or chosen[turn] != prompt:
            left.add(prompt)
    return {key for key, turn in turn_of.items() if turn in left}


def current_branch(
    nodes: Mapping[str, Any], leaf: object, parent_key: str, skip: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    """The `fields` of each node from the root to `leaf`, or to the last leaf if that is unknown."""

    def parent(key: str) -> str:
        return string(fields(nodes[key]).get(parent_key))

    key = string(leaf)
    if key not in nodes:
        parents = set(map(parent, nodes))
        key = next((key for key in reversed(list(nodes)) if key not in parents), "")
    path: dict[str, None] = {}
    while key in nodes and key not in path:
        path[key] = None
        key = parent(key)
    for _ in range(len(nodes) - len(path)):
        skip("abandoned branch")
    return (fields(nodes[key]) for key in reversed(path))
