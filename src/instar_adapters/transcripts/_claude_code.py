"""A Claude Code session: a line for each event, of which few are speech."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from instar_adapters.transcripts._json import Document, fields, is_set, string, word
from instar_adapters.transcripts._reading import Chat, Format, Reading
from instar_adapters.transcripts._transcript import Transcript

_OWN_TYPES = ("file-history-snapshot", "queue-operation", "permission-mode", "last-prompt")
_NOT_SPOKEN = {
    "issidechain": "subagent message",
    "ismeta": "injected text",
    "iscompactsummary": "compaction summary",
    "isvisibleintranscriptonly": "injected text",
    "isapierrormessage": "error text",
}


def _is_row(row: dict[str, Any]) -> bool:
    kind = word(row.get("type"))
    if kind in ("user", "assistant") and isinstance(row.get("message"), dict):
        return bool(row.keys() & {"uuid", "sessionid", *_NOT_SPOKEN})
    return kind in _OWN_TYPES or (bool(kind) and bool(row.keys() & {"parentuuid", "leafuuid"}))


def _read(document: Document, reading: Reading) -> Iterator[Transcript]:
    chat = Chat(reading)
    titles: dict[str, Any] = {}

    def speech() -> Iterator[tuple[str, Any, Any]]:
        """Each spoken row's answer id, which is "" for a person's, with its content and time."""
        seen: set[str] = set()
        for number, row in enumerate(document.objects(reading.skip)):
            titles.update({key: row[key] for key in ("customtitle", "aititle") if key in row})
            kind, message = word(row.get("type")), fields(row.get("message"))
            row.setdefault("issidechain", reading.name.startswith("agent-"))
            attachment = fields(row.get("attachment"))
            if word(attachment.get("type")) == "queued_command":
                row |= attachment
                kind, message = "user", {"content": attachment.get("prompt")}
            ids = {string(row.get("uuid")), string(row.get("source_uuid"))} - {""}
            if reason := "repeat" if ids & seen else _why_not_speech(kind, row, message):
                reading.skip(reason)
                continue
            seen |= ids
            answer = "" if kind == "user" else string(message.get("id")) or f"row {number}"
            yield answer, message.get("content"), row.get("timestamp")

    for answer, rows in groupby(speech(), key=lambda row: row[0]):
        parts, started = [], None
        for _, content, time in rows:
            if answer:
                parts += content if isinstance(content, list) else [content]
                started = started or time
            else:
                chat.say("user", content, time)
        if parts:
            chat.say("agent", parts, started)
    yield chat.transcript(title=titles.get("customtitle") or titles.get("aititle"))


def _why_not_speech(kind: str, row: dict[str, Any], message: dict[str, Any]) -> str | None:
    if kind not in ("user", "assistant"):
        return kind or "unknown record"
    if message.get("model") == "<synthetic>":
        return "error text"
    origin, mode = word(fields(row.get("origin")).get("kind")), word(row.get("commandmode"))
    if origin not in ("", "human") or mode not in ("", "prompt"):
        return "injected text"
    return next((reason for flag, reason in _NOT_SPOKEN.items() if is_set(row.get(flag))), None)


CLAUDE_CODE = Format("Claude Code", _is_row, _read)
