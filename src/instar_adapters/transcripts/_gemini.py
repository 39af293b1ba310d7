"""Google's AI Studio prompts and Gemini CLI sessions."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, takewhile
from typing import Any

from instar_adapters.transcripts._json import Document, fields, is_set, items, string, word
from instar_adapters.transcripts._transcript import ROLES, Chat, Format, Reading, Transcript
from instar_proto.message import Author

_AUTHORS: dict[str, Author] = {"user": "user", "gemini": "agent"}
_COMMAND = re.compile(
    r"/[a-z-]+|/(?:chat|memory|mcp|model|stats|tools|extensions|ide|directory|restore|resume)"
    r"(?: [\w-]+){1,2}"
)
_FILES = "--- Content from referenced files"


def _read_prompts(document: Document, reading: Reading) -> Iterator[Transcript]:
    for record in document.objects(reading.skip):
        chat = Chat(reading)
        for chunk in map(fields, items(fields(record.get("chunkedprompt")).get("chunks"))):
            content = chunk.get("text") or chunk.get("parts")
            if is_set(chunk.get("isthought")) or not content:
                reading.skip("thinking" if content else "attachment")
            else:
                chat.say(ROLES.get(word(chunk.get("role"))), content, chunk.get("createtime"))
        yield chat.transcript()


def _is_session(record: dict[str, Any]) -> bool:
    return record.keys() >= {"sessionid", "projecthash"} or any(
        word(fields(message).get("type")) == "gemini"
        for message in (items(record.get("messages")) if "sessionid" in record else [record])
    )


def _read_sessions(document: Document, reading: Reading) -> Iterator[Transcript]:
    """Read Gemini CLI sessions.

    Files may have been joined, and each session numbers its messages afresh.
    """
    session = ""

    def session_of(record: dict[str, Any]) -> str:
        nonlocal session
        session = string(record.get("sessionid")) or session
        return session

    for _, records in groupby(document.objects(reading.skip), session_of):
        yield _session(records, reading)


def _session(records: Iterable[dict[str, Any]], reading: Reading) -> Transcript:
    # A message is written again, under its id, each time that it changes.
    latest: dict[str, tuple[str, Any, Any]] = {}
    is_subagent = False
    for record in records:
        is_subagent |= word(record.get("kind")) == "subagent"
        while string(record.get("$rewindto")) in latest:
            latest.popitem()
            reading.skip("abandoned branch")
        for row in map(fields, [record] if "type" in record else items(record.get("messages"))):
            content = _before_files(row.get("displaycontent") or row.get("content"))
            key = string(row.get("id")) or f"row {len(latest)}"
            latest[key] = word(row.get("type")), content, row.get("timestamp")
    chat = Chat(reading)
    for key in list(latest):
        kind, content, time = latest.pop(key)
        if is_subagent or kind not in _AUTHORS:
            reading.skip("subagent message" if is_subagent else kind)
        elif kind == "user" and isinstance(content, str) and _COMMAND.fullmatch(content):
            reading.skip("command")
        else:
            chat.say(_AUTHORS[kind], content, time)
    return chat.transcript()


def _before_files(content: Any) -> Any:
    """The files that a prompt names with @ follow it, as parts of their own."""
    if not isinstance(content, list):
        return content
    parts = [part["text"] if _is_bare_text(part) else part for part in content]
    parts = list(takewhile(lambda part: not string(part).lstrip().startswith(_FILES), parts))
    return parts[0] if len(parts) == 1 else parts


def _is_bare_text(part: object) -> bool:
    return isinstance(part, dict) and part.keys() == {"text"}


AI_STUDIO = Format("Google AI Studio", lambda record: "chunkedprompt" in record, _read_prompts)
GEMINI_CLI = Format("Gemini CLI", _is_session, _read_sessions)
