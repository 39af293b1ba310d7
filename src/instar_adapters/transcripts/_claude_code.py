"""A Claude Code session: a line for each event, of which few are speech."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from instar_adapters.transcripts._json import Document, fields, is_set, items, string, word
from instar_adapters.transcripts._transcript import (
    Chat,
    Format,
    Reading,
    Transcript,
    rewound,
    spoken_text,
)
from instar_proto.injected import PLAN_FEEDBACK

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
    undone = rewound(_links(document))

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
            if row.get("plancontent"):  # The agent's plan, to which the user may have added.
                said = spoken_text("agent", message.get("content"), reading.skip)
                message["content"] = said.partition(PLAN_FEEDBACK)[2] or {"type": "agent's plan"}
            ids = {string(row.get("uuid")), string(row.get("source_uuid"))} - {""}
            reason = "repeat" if ids & seen else _why_not_speech(kind, row, message)
            if reason := reason or ("rewound turn" if ids & undone else None):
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


def _links(document: Document) -> Iterator[tuple[str, str, bool]]:
    previous_parent = "none yet"
    for row in document.objects(lambda _: None):
        kind, message = word(row.get("type")), fields(row.get("message"))
        content = message.get("content")
        is_prompt = (
            kind == "user"
            and not _why_not_speech(kind, row, message)
            and all(fields(part).get("type") != "tool_result" for part in items(content))
            and bool(spoken_text("user", content, lambda _: None))
        )
        parent = string(row.get("parentuuid") or row.get("logicalparentuuid"))
        # A first prompt can be rewound too, unless the file has no chain to tell by.
        start = f"start of {row.get('sessionid')}" if is_prompt and previous_parent else ""
        yield string(row.get("uuid")), parent or start, is_prompt
        if kind in ("user", "assistant"):
            previous_parent = parent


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
