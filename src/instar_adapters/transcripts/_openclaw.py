"""An OpenClaw session. Its gateway wraps each chat message in notes of its own."""

import re
from collections.abc import Iterator
from typing import Any

from instar_adapters.transcripts._json import Document, fields, string, word
from instar_adapters.transcripts._transcript import (
    ROLES,
    Chat,
    Format,
    Reading,
    Transcript,
    rewound,
    spoken_text,
)
from instar_proto.message import Author

_WRAPPING = re.compile(
    r"""
      ^(?:[^\n]{1,80}\(untrusted[^\n()]{0,80}\)|Conversation\ info|Sender):
        \n```json\n(?:(?!```)[^\n]*+\n)*+```
    | ^[^\n]{1,120}⟦openclaw:ctx⟧(?:\n```json\n(?:(?!```)[^\n]*+\n)*+```|(?:\n[^\n]++)*+)
    | ^[^\n]{1,80}\((?:untrusted,\ (?:for\ context|nearest)|(?:untrusted,\ )?chronological)
        [^\n()]{0,80}\):(?:\n\#[^\n]*+(?:(?:\n[^\n#][^\n]*+)++(?=\n\#))?)*+
    | ^Untrusted\ context\ \(metadata,[^\n]*+(?:\n(?=<active_memory)|(?s:.*+))
    | ^<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>(?s:.*?)(?:<<<END_OPENCLAW_INTERNAL_CONTEXT>>>|\Z)
    | (?:\A|^(?=System[^\n:]{0,12}:\ \[))(?:System(?:\ \(untrusted\))?:[^\n]*+\n?)++
    | ^Note:\ The\ previous\ agent\ run\ was\ aborted[^\n]*+
    | ^\[Replying\ to\ [^\n]*+(?s:.*?)(?:\[/Replying\]|\Z)
    | ^\[Bootstrap\ truncation\ warning\](?:\n[^\n]++)*+
    | <media:[a-z]{1,20}>(?:\ \(\d++\ [a-z]{1,20}\))?
    | ^<file\ name="(?s:.*?)(?:</file>|\Z)
    | ^\[User\ sent\ media\ without\ caption\]
    | ^\[(?:Queued\ messages\ while\ agent\ was\ busy|message_id:[^\]\n]{0,100})\]
    | ^\[media\ attached[^\n]*+
    | ^To\ send\ an\ image\ back,\ prefer\ the\ message\ tool[^\n]*+
    | ^(?:---\n)?Queued\ \#\d++[^\n]*+
    | ^\[[^\[\]\n]{0,120}\d{4}-\d\d-\d\d[ T]\d\d:\d\d[^\[\]\n]{0,20}\]\ ?
    """,
    re.VERBOSE | re.MULTILINE,
)
# The gateway's own prompts, before which a plugin may have put anything. Its clock ends them.
_TIMED_PROMPT = re.compile(
    r"^(?:Read HEARTBEAT\.md if it exists|A scheduled reminder has been triggered"
    r"|Current time: \w++, \w++ \d[^\n]{0,100}\([\w/+-]++\)[^\n]*+(?:\nReference UTC: .*+)?\s*+\Z)",
    re.MULTILINE,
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
    chat, is_subagent = Chat(reading), False
    links = list(map(_link, document.objects(lambda _: None)))
    # The gateway also branches past a message that got no answer, which nobody took back.
    unanswered = {key for key, _, typed in links if typed} - {parent for _, parent, _ in links}
    undone = rewound(links) - unanswered
    for row in document.objects(reading.skip):
        kind, message = word(row.get("type")), fields(row.get("message"))
        author, parts = _speech(message)
        origin = word(fields(message.get("provenance")).get("kind"))
        if author == "user" and origin != "external_user":
            is_subagent |= any(string(part).lstrip().startswith("[Subagent ") for part in parts)
        if kind != "message":
            reading.skip(kind)
        elif is_subagent and origin != "external_user":
            reading.skip("subagent message")
        elif origin not in ("", "external_user"):
            reading.skip("injected text")
        elif word(message.get("role")) == "toolresult":
            reading.skip("tool result")
        elif string(row.get("id")) in undone:
            reading.skip("rewound turn")
        else:
            chat.say(author, parts, row.get("timestamp") or message.get("timestamp"))
    yield chat.transcript()


def _speech(message: dict[str, Any]) -> tuple[Author | None, list[object]]:
    author, content = ROLES.get(word(message.get("role"))), message.get("content")
    parts = content if isinstance(content, list) else [content]
    return author, [_unwrapped(part, is_users=author == "user") for part in parts]


def _link(row: dict[str, Any]) -> tuple[str, str, bool]:
    author, parts = _speech(fields(row.get("message")))
    is_prompt = author == "user" and bool(spoken_text(author, parts, lambda _: None))
    return string(row.get("id")), string(row.get("parentid")), is_prompt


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
    said = _WRAPPING.sub("", text.rpartition(_CURRENT)[2].lstrip()).strip()
    is_prompt = _TIMED_PROMPT.search(said) and not said.startswith("[Subagent ")
    return {"type": "injected text"} if is_prompt or not said else said


def _read_trace(document: Document, reading: Reading) -> Iterator[Transcript]:
    reading.skip("debugging trace of a session")
    yield from ()


OPENCLAW = Format("OpenClaw", _is_row, _read)
TRAJECTORY = Format(
    "OpenClaw trajectory",
    lambda row: word(row.get("traceschema")).startswith("openclaw-trajectory"),
    _read_trace,
)
