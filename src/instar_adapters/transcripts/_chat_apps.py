"""The exports of ChatGPT, Claude, Open WebUI and AI Studio, in which a record is a whole chat."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from instar_adapters.transcripts._export import Transcript
from instar_adapters.transcripts._json import Document, Record, Skip, string
from instar_adapters.transcripts._reading import (
    ROLES,
    Chat,
    Format,
    Reading,
    place,
    without_elements,
)

# An entity is marked up like a citation, but its name, the group, is part of the sentence.
_CITATION = re.compile(
    '\ue200(?:entity\ue202\\["\\w*+", ?"([^"\ue200\ue201]*+))?[^\ue200\ue201]*+\ue201'
    "|[\ue200-\ue206]|【[\\d:]{1,12}†[^【】]{0,200}】"
)
_CLAUDE_PARENT = "parent_message_uuid"
_DETAILS = re.compile(
    r'<(details)\s[^<>]{0,200}?\btype="(?:reasoning|tool_calls|code_interpreter)"'
)


def _each(
    read_one: Callable[[Record, Reading], Transcript], document: Document, reading: Reading
) -> Iterator[Transcript]:
    """Read each record as one conversation."""
    for number, (_, record) in enumerate(document.values(), 1):
        with place(f"conversation {number}"):
            transcript = read_one(Record(record), reading)
        yield transcript


def _current_branch(
    nodes: Mapping[str, Any], leaf: object, parent_key: str, skip: Skip
) -> Iterator[Record]:
    """A tree's nodes from the root to `leaf`, or if that is unknown to the last leaf."""

    def parent(key: str) -> str:
        return Record(nodes[key]).string(parent_key)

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
    return (Record(nodes[key]) for key in reversed(path))


def _name(product: str, conversation_id: object) -> str | None:
    """A conversation's name, from its id: a title may repeat, or change before the next export."""
    return f"{product}-{conversation_id}" if string(conversation_id) else None


def _chatgpt(record: Record, reading: Reading) -> Transcript:
    chat, mapping = Chat(reading), record.get("mapping")
    nodes = mapping if isinstance(mapping, dict) else {}
    leaf = record.string("current_node")
    if leaf not in nodes:
        leaf = max(nodes, key=lambda key: _recency(Record(nodes[key])), default="")
    for node in _current_branch(nodes, leaf, "parent", reading.skip):
        if not (message := node.record("message")):
            continue
        content = message.record("content")
        kind = content.word("content_type")
        if message.record("metadata").flag("is_visually_hidden_from_conversation"):
            reading.skip("hidden message")
        elif message.word("recipient") not in ("", "all"):
            reading.skip("tool call")
        elif kind not in ("text", "multimodal_text"):
            reading.skip(kind)
        else:
            parts = [
                _CITATION.sub(r"\1", part) if isinstance(part, str) else part
                for part in content.elements("parts")
            ]
            author = ROLES.get(message.record("author").word("role"))
            time = message.get("create_time")
            chat.say(author, parts, time or (None if chat.messages else record.get("create_time")))
    name = _name("chatgpt", record.get("conversation_id") or record.get("id"))
    return chat.transcript(name, record.get("title"))


def _recency(node: Record) -> tuple[bool, float]:
    """A key by which the newest leaf is the greatest."""
    time = node.record("message").get("create_time")
    return not node.get("children"), time if isinstance(time, int | float) else 0


def _claude(record: Record, reading: Reading) -> Transcript:
    chat, listed = Chat(reading), record.elements("chat_messages")
    messages: Iterable[Record] = map(Record, listed)
    if any(Record(message).get(_CLAUDE_PARENT) for message in listed):
        leaf = record.get("current_leaf_message_uuid")
        messages = _current_branch(_linked(listed), leaf, _CLAUDE_PARENT, reading.skip)
    for message in messages:
        for _ in message.elements("attachments"):
            reading.skip("attachment")
        content = message.get("content") or message.get("text")
        chat.say(ROLES.get(message.word("sender")), content, message.get("created_at"))
    return chat.transcript(_name("claude", record.get("uuid")), record.get("name"))


def _linked(listed: Iterable[Any]) -> dict[str, Any]:
    """Messages by id. Those from before a chat had branches follow one another."""
    nodes: dict[str, Any] = {}
    previous = ""
    for message in map(Record, listed):
        is_answer = message.word("sender") == "assistant"
        if _CLAUDE_PARENT not in message or (is_answer and not message[_CLAUDE_PARENT]):
            message[_CLAUDE_PARENT] = previous
        previous = message.string("uuid")
        nodes[previous] = message
    return nodes


def _open_webui(record: Record, reading: Reading) -> Transcript:
    chat, body = Chat(reading), record.record("chat") or record
    history = body.record("history")
    messages: Iterable[Record] = body.records("messages")
    if isinstance(nodes := history.get("messages"), dict) and nodes:
        messages = _current_branch(nodes, history.get("currentid"), "parentid", reading.skip)
    for message in messages:
        author, content = ROLES.get(message.word("role")), message.get("content")
        if author == "agent" and isinstance(content, str) and _DETAILS.search(content):
            reading.skip("thinking or tool call")
            content = without_elements(content, _DETAILS)
        chat.say(author, content, message.get("timestamp"))
    name = _name("openwebui", record.get("id") or body.get("id"))
    return chat.transcript(name, record.get("title") or body.get("title"))


def _is_open_webui(record: Record) -> bool:
    body = record.record("chat")
    return "messages" in body or "messages" in (body or record).record("history")


def _ai_studio(document: Document, reading: Reading) -> Iterator[Transcript]:
    for record in document.records(reading.skip):
        chat = Chat(reading)
        for chunk in record.record("chunkedprompt").records("chunks"):
            content = chunk.get("text") or chunk.get("parts")
            if chunk.flag("isthought") or not content:
                reading.skip("thinking" if content else "attachment")
            else:
                chat.say(ROLES.get(chunk.word("role")), content, chunk.get("createtime"))
        yield chat.transcript()


CHATGPT = Format(
    "ChatGPT", lambda record: isinstance(record.get("mapping"), dict), partial(_each, _chatgpt)
)
CLAUDE = Format("Claude", lambda record: "chat_messages" in record, partial(_each, _claude))
OPEN_WEBUI = Format("Open WebUI", _is_open_webui, partial(_each, _open_webui))
AI_STUDIO = Format("Google AI Studio", lambda record: "chunkedprompt" in record, _ai_studio)
