"""Messages with a role and content, as the OpenAI and Anthropic APIs have them."""

from collections.abc import Iterator
from typing import Any

from instar_adapters.transcripts._transcript import (
    ROLES,
    Speakers,
    Transcript,
    Unnumbered,
    place,
    read_time,
)
from instar_proto.errors import UsageError
from instar_proto.text import one_line

_TIME_KEYS = (
    "timestamp",
    "created_at",
    "createdat",
    "create_time",
    "created",
    "time",
    "date",
    "ts",
)
_TEXT_PARTS = (None, "text", "input_text", "output_text")


def read(values: list[tuple[str, Any]], topic: str, speakers: Speakers) -> list[Transcript]:
    chat = Unnumbered()
    for where, entry in _entries(values):
        with place(where):
            _add(chat, entry, speakers)
    return [Transcript(topic, chat.messages)]


def _entries(values: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for where, value in values:
        listed = _lower_keys(value).get("messages", value) if isinstance(value, dict) else value
        if isinstance(listed, list):
            prefix = f"{where}, " if len(values) > 1 else ""
            yield from ((f"{prefix}message {n}", entry) for n, entry in enumerate(listed, 1))
        else:
            yield where, value


def _add(chat: Unnumbered, entry: Any, speakers: Speakers) -> None:
    if not isinstance(entry, dict):
        raise UsageError('expected an object with "role" and "content"')
    fields = _lower_keys(entry)
    if "role" not in fields and isinstance(fields.get("message"), dict):
        fields |= _lower_keys(fields["message"])
    role, name = fields.get("role"), fields.get("name")
    if not fields or (role is None and "type" in fields and "content" not in fields):
        return  # A tool call or some other item of a log that is not speech.
    if not isinstance(role, str):
        raise UsageError('expected a "role" and "content", or a list of such "messages"')
    known = ROLES.get(role.strip().lower())
    author = speakers.author([name, role], known or "system")
    if known is None and author != "agent":
        raise UsageError(f"unknown role {role!r:.40}; if that is the agent, say so with --agent")
    if author == "system":
        return
    if author == "user" and "content" not in fields:
        raise UsageError('it has no "content"')
    if (text := _text(fields.get("content"))).strip():
        at = read_time(next((fields[key] for key in _TIME_KEYS if key in fields), None))
        sender = one_line(name, 100) if isinstance(name, str) and name.isprintable() else None
        chat.add(author, text, sender or None, at)


def _text(content: Any) -> str:
    """Images, tool results and thinking are not what anybody said."""
    texts = []
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            fields = _lower_keys(part)
            part = fields.get("text") if fields.get("type") in _TEXT_PARTS else None
        if not isinstance(part, str | None):
            raise UsageError('"content" must be a string or a list of parts')
        texts.append(part)
    return "\n".join(filter(None, texts))


def _lower_keys(entry: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in entry.items()}
