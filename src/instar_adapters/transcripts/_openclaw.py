"""An OpenClaw session. Its gateway wraps each chat message in notes of its own."""

import re
from collections.abc import Iterator
from typing import Any

from instar_adapters.transcripts._json import Document, fields, word
from instar_adapters.transcripts._reading import Chat, Format, Reading
from instar_adapters.transcripts._transcript import ROLES, Transcript

_WRAPPING = re.compile(
    r"""
      ^[^\n]{1,80}\(untrusted[^\n()]{0,40}\):\n```json\n(?:(?!```)[^\n]*+\n)*+```
    | ^System(?:\ \(untrusted\))?:\ \[[^\n]*+
    | ^\[(?:Queued\ messages\ while\ agent\ was\ busy|message_id:[^\]\n]{0,100})\]
    | ^\[media\ attached[^\n]*+
    | ^To\ send\ an\ image\ back,\ prefer\ the\ message\ tool[^\n]*+
    | ^(?:---\n)?Queued\ \#\d++[^\n]*+
    | ^\[[^\[\]\n]{0,120}\d{4}-\d\d-\d\d[ T]\d\d:\d\d[^\[\]\n]{0,20}\]\ ?
    """,
    re.VERBOSE | re.MULTILINE,
)
_FORWARDED = re.compile(r"^Forwarded message context \(untrusted|\[Forwarded from ", re.MULTILINE)
_DIRECTIVE = re.compile(r"\[\[ ?reply_to[^\[\]]{0,100}\]\]|\A(?:NO_REPLY|HEARTBEAT_OK)\Z")
_CURRENT = "[Current message - respond to this]"


def _is_row(row: dict[str, Any]) -> bool:
    kind = word(row.get("type"))
    if kind == "session":
        return "id" in row and bool(row.keys() & {"cwd", "version"})
    return kind == "message" and "parentid" in row and "message" in row


def _read(document: Document, reading: Reading) -> Iterator[Transcript]:
    chat = Chat(reading)
    for row in document.objects(reading.skip):
        kind, message = word(row.get("type")), fields(row.get("message"))
        author, content = ROLES.get(word(message.get("role"))), message.get("content")
        origin = word(fields(message.get("provenance")).get("kind"))
        if kind != "message":
            reading.skip(kind)
        elif origin not in ("", "external_user"):
            reading.skip("injected text")
        elif word(message.get("role")) == "toolresult":
            reading.skip("tool result")
        else:
            parts = content if isinstance(content, list) else [content]
            content = [_unwrapped(part, is_users=author == "user") for part in parts]
            chat.say(author, content, row.get("timestamp") or message.get("timestamp"))
    yield chat.transcript()


def _unwrapped(part: object, *, is_users: bool) -> object:
    members = fields(part)
    text = members.get("text") if word(members.get("type")) == "text" else part
    if not isinstance(text, str):
        return part
    if not is_users:
        return _DIRECTIVE.sub("", text.strip())
    if _FORWARDED.search(text):
        return {"type": "forwarded"}
    # In a group, what others said since the last answer comes first.
    return _WRAPPING.sub("", text.rpartition(_CURRENT)[2].lstrip())


OPENCLAW = Format("OpenClaw", _is_row, _read)
