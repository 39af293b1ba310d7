"""A Codex session, which records one message in up to three ways."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from instar_adapters.transcripts._json import Document, fields, string, word
from instar_adapters.transcripts._transcript import (
    ROLES,
    Chat,
    Format,
    Reading,
    Transcript,
    spoken_text,
)
from instar_proto.message import Author

_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_EVENTS: dict[str, Author] = {"user_message": "user", "agent_message": "agent"}
_ITEMS: dict[str, Author] = {"usermessage": "user", "agentmessage": "agent"}
# Each version has new names for the context that it sends, always as a part that is one element.
_CONTEXT = re.compile(r"\s*+<([a-z]++(?:[_ ][a-z]++)++|INSTRUCTIONS)>.*</\1>\s*+", re.DOTALL)


def _is_row(row: dict[str, Any]) -> bool:
    return "payload" in row and word(row.get("type")) in _TYPES


def _read(document: Document, reading: Reading) -> Iterator[Transcript]:
    chat = Chat(reading)
    # Events hold only what was typed; response items also hold what Codex sent in the user's name.
    has_user_events = any(
        author == "user" and source != "message"
        for source, author, _ in map(_speech, document.objects(lambda _: None))
    )
    is_subagent = False
    # Within a turn, a text was said as often as any one source has it.
    recorded: Counter[tuple[str, str]] = Counter()
    kept: Counter[str] = Counter()
    for row in document.objects(reading.skip):
        source, author, content = _speech(row)
        if source == "session_meta":
            is_subagent |= "subagent" in fields(fields(row.get("payload")).get("source"))
        if source == "thread_rolled_back":
            turns = fields(row.get("payload")).get("num_turns")
            while isinstance(turns, int) and turns > 0 and chat.messages:
                turns -= chat.messages.pop().author == "user"
                reading.skip("rewound turn")
            recorded.clear()
            kept.clear()
        elif author is None or author == "system":
            reading.skip("system or tool message" if author else source)
        elif is_subagent:
            reading.skip("subagent message")
        elif author == "user" and source == "message" and has_user_events:
            reading.skip("repeat or injected text")
        elif text := spoken_text(author, content, reading.skip):
            words = "".join([author, *text.split()])
            if recorded[source, words] < kept[words]:
                reading.skip("repeat")
            else:
                if chat.messages and chat.messages[-1].author != author:
                    recorded.clear()
                    kept.clear()
                kept[words] += 1
                chat.say(author, text, row.get("timestamp"))
            recorded[source, words] += 1
    yield chat.transcript()


def _speech(row: dict[str, Any]) -> tuple[str, Author | None, Any]:
    """The row's kind, with the author and content if it is a message."""
    outer, payload = word(row.get("type")), fields(row.get("payload"))
    kind = word(payload.get("type")) or outer
    if outer == "response_item" and kind == "message":
        author, content = ROLES.get(word(payload.get("role"))), payload.get("content")
        if author == "user" and isinstance(content, list):
            content = [{"type": "injected text"} if _is_context(p) else p for p in content]
        return kind, author, content
    if outer != "event_msg":
        return kind, None, None
    if kind == "item_completed":
        item = fields(payload.get("item"))
        return kind, _ITEMS.get(word(item.get("type"))), item.get("content")
    return kind, _EVENTS.get(kind), payload.get("message")


def _is_context(part: object) -> bool:
    text = string(fields(part).get("text"))
    return bool(_CONTEXT.fullmatch(text)) and not text.lstrip().startswith("<user_query>")


CODEX = Format("Codex", _is_row, _read)
