"""The account exports of ChatGPT, Claude and Open WebUI: many conversations, each a tree."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from instar_adapters.transcripts._json import Document, fields, is_set, items, string, word
from instar_adapters.transcripts._transcript import (
    ROLES,
    Chat,
    Format,
    Reading,
    Transcript,
    current_branch,
    place,
    without_elements,
)

# An entity is marked up like a citation, but its name, the group, is part of the sentence.
_CITATION = re.compile(
    '\ue200(?:entity\ue202\\["\\w*+", ?"([^"\ue200\ue201]*+))?[^\ue200\ue201]*+\ue201'
    "|[\ue200-\ue206]|【[\\d:]{1,12}†[^【】]{0,200}】"
)
_DETAILS = re.compile(
    r'<(details)\s[^<>]{0,200}?\btype="(?:reasoning|tool_calls|code_interpreter)"'
)


def _each(
    read_one: Callable[[dict[str, Any], Reading], Transcript], document: Document, reading: Reading
) -> Iterator[Transcript]:
    for number, (_, record) in enumerate(document.records(), 1):
        with place(f"conversation {number}"):
            transcript = read_one(fields(record), reading)
        yield transcript


def _name(product: str, conversation_id: object) -> str | None:
    """A conversation's name, from its id: a title may repeat, or change before the next export."""
    return f"{product}-{conversation_id}" if string(conversation_id) else None


def _chatgpt(record: dict[str, Any], reading: Reading) -> Transcript:
    chat, mapping = Chat(reading), record.get("mapping")
    nodes = mapping if isinstance(mapping, dict) else {}
    leaf = string(record.get("current_node"))
    if leaf not in nodes:
        leaf = max(nodes, key=lambda key: _recency(fields(nodes[key])), default="")
    for node in current_branch(nodes, leaf, "parent", reading.skip):
        if not (message := fields(node.get("message"))):
            continue
        content = fields(message.get("content"))
        kind = word(content.get("content_type"))
        if is_set(fields(message.get("metadata")).get("is_visually_hidden_from_conversation")):
            reading.skip("hidden message")
        elif word(message.get("recipient")) not in ("", "all"):
            reading.skip("tool call")
        elif kind not in ("text", "multimodal_text"):
            reading.skip(kind)
        else:
            parts = [
                _CITATION.sub(r"\1", part) if isinstance(part, str) else part
                for part in items(content.get("parts"))
            ]
            author = ROLES.get(word(fields(message.get("author")).get("role")))
            time = message.get("create_time")
            chat.say(author, parts, time or (None if chat.messages else record.get("create_time")))
    name = _name("chatgpt", record.get("conversation_id") or record.get("id"))
    return chat.transcript(name, record.get("title"))


def _recency(node: dict[str, Any]) -> tuple[bool, float]:
    time = fields(node.get("message")).get("create_time")
    return not node.get("children"), time if isinstance(time, int | float) else 0


def _claude(record: dict[str, Any], reading: Reading) -> Transcript:
    chat, listed = Chat(reading), items(record.get("chat_messages"))
    messages: Iterable[dict[str, Any]] = map(fields, listed)
    if any(fields(message).get("parent_message_uuid") for message in listed):
        leaf = record.get("current_leaf_message_uuid")
        messages = current_branch(_linked(listed), leaf, "parent_message_uuid", reading.skip)
    for message in messages:
        for _ in items(message.get("attachments")):
            reading.skip("attachment")
        content = message.get("content") or message.get("text")
        chat.say(ROLES.get(word(message.get("sender"))), content, message.get("created_at"))
    return chat.transcript(_name("claude", record.get("uuid")), record.get("name"))


def _linked(listed: Iterable[Any]) -> dict[str, Any]:
    """Messages by id. Those from before a chat had branches follow one another."""
    nodes: dict[str, Any] = {}
    previous = ""
    for message in map(fields, listed):
        is_answer = word(message.get("sender")) == "assistant"
        if "parent_message_uuid" not in message or (
            is_answer and not message["parent_message_uuid"]
        ):
            message["parent_message_uuid"] = previous
        previous = string(message.get("uuid"))
        nodes[previous] = message
    return nodes


def _open_webui(record: dict[str, Any], reading: Reading) -> Transcript:
    chat, body = Chat(reading), fields(record.get("chat")) or record
    history = fields(body.get("history"))
    messages: Iterable[dict[str, Any]] = map(fields, items(body.get("messages")))
    if isinstance(nodes := history.get("messages"), dict) and nodes:
        messages = current_branch(nodes, history.get("currentid"), "parentid", reading.skip)
    for message in messages:
        author, content = ROLES.get(word(message.get("role"))), message.get("content")
        if author == "agent" and isinstance(content, str) and _DETAILS.search(content):
            reading.skip("thinking or tool call")
            content = without_elements(content, _DETAILS)
        chat.say(author, content, message.get("timestamp"))
    name = _name("openwebui", record.get("id") or body.get("id"))
    return chat.transcript(name, record.get("title") or body.get("title"))


def _is_open_webui(record: dict[str, Any]) -> bool:
    body = fields(record.get("chat"))
    return "messages" in body or "messages" in fields((body or record).get("history"))


CHATGPT = Format(
    "ChatGPT", lambda record: isinstance(record.get("mapping"), dict), partial(_each, _chatgpt)
)
CLAUDE = Format("Claude", lambda record: "chat_messages" in record, partial(_each, _claude))
OPEN_WEBUI = Format("Open WebUI", _is_open_webui, partial(_each, _open_webui))
