"""The session logs of Claude Code, Codex, Gemini CLI and OpenClaw.

Each has a row for every event, of which few are speech.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, takewhile
from typing import Any, TypeAlias

from instar_adapters.transcripts._export import Transcript
from instar_adapters.transcripts._json import Document, Record, string
from instar_adapters.transcripts._reading import ROLES, Chat, Format, Reading, spoken_text
from instar_proto.injected import PLAN_FEEDBACK
from instar_proto.message import Author

_Link: TypeAlias = tuple[str, str, bool]
"""A row's id, its parent's, and whether it is a prompt that a person typed."""


def _rewound(rows: Iterable[_Link]) -> set[str]:
    """The ids of a session's rows that its user went back on.

    A prompt replaces only those that follow the same turn: parallel tools and hooks fork a session
    too, and its chain may have gaps.
    """
    turn_of: dict[str, str] = {}  # By row, the prompt that opened its turn.
    before: dict[str, str] = {}  # By prompt, the turn that it follows.
    for key, parent, is_prompt in rows:
        if key and key not in turn_of:
            turn = turn_of.get(parent, parent)
            turn_of[key] = key if is_prompt or not turn else turn
            if is_prompt and turn:
                before[key] = turn
    chosen: dict[str, str] = {}  # By turn, the prompt after it on the newest branch.
    for prompt in reversed(before):
        while prompt in before and before[prompt] not in chosen:
            chosen[before[prompt]], prompt = prompt, before[prompt]
    left: set[str] = set()
    for prompt, turn in before.items():
        if turn in left or chosen[turn] != prompt:
            left.add(prompt)
    return {key for key, turn in turn_of.items() if turn in left}


# Claude Code


_CLAUDE_CODE_TYPES = ("file-history-snapshot", "queue-operation", "permission-mode", "last-prompt")
_NOT_SPOKEN = {
    "issidechain": "subagent message",
    "ismeta": "injected text",
    "iscompactsummary": "compaction summary",
    "isvisibleintranscriptonly": "injected text",
    "isapierrormessage": "error text",
}


def _is_claude_code(row: Record) -> bool:
    kind = row.word("type")
    if kind in ("user", "assistant") and isinstance(row.get("message"), dict):
        return bool(row.keys() & {"uuid", "sessionid", *_NOT_SPOKEN})
    return kind in _CLAUDE_CODE_TYPES or bool(kind and row.keys() & {"parentuuid", "leafuuid"})


def _read_claude_code(document: Document, reading: Reading) -> Iterator[Transcript]:
    chat, titles = Chat(reading), Record()
    # An answer has a row for each of its parts.
    for answer_id, rows in groupby(_spoken_rows(document, reading, titles), key=lambda row: row[0]):
        parts, started = [], None
        for _, content, time in rows:
            if answer_id:
                parts += content if isinstance(content, list) else [content]
                started = started or time
            else:
                chat.say("user", content, time)
        if parts:
            chat.say("agent", parts, started)
    yield chat.transcript(title=titles.get("customtitle") or titles.get("aititle"))


def _spoken_rows(
    document: Document, reading: Reading, titles: Record
) -> Iterator[tuple[str, Any, Any]]:
    """Each spoken row's answer id ("" for a person's), content and time. It fills in `titles`."""
    undone = _rewound(_claude_code_links(document))
    seen: set[str] = set()
    for number, row in enumerate(document.records(reading.skip)):
        titles.update({key: row[key] for key in ("customtitle", "aititle") if key in row})
        kind, message = row.word("type"), row.record("message")
        row.setdefault("issidechain", reading.name.startswith("agent-"))
        attachment = row.record("attachment")
        if attachment.word("type") == "queued_command":
            row.update(attachment)
            kind, message = "user", Record({"content": attachment.get("prompt")})
        if row.get("plancontent"):  # The agent's plan, to which the user may have added.
            said = spoken_text("agent", message.get("content"), reading.skip)
            message["content"] = said.partition(PLAN_FEEDBACK)[2] or {"type": "agent's plan"}
        ids = {row.string("uuid"), row.string("source_uuid")} - {""}
        reason = "repeat" if ids & seen else _why_not_speech(kind, row, message)
        if reason := reason or ("rewound turn" if ids & undone else None):
            reading.skip(reason)
            continue
        seen |= ids
        answer_id = "" if kind == "user" else message.string("id") or f"row {number}"
        yield answer_id, message.get("content"), row.get("timestamp")


def _claude_code_links(document: Document) -> Iterator[_Link]:
    previous_parent = "none yet"
    for row in document.records():
        kind, message = row.word("type"), row.record("message")
        content = message.get("content")
        is_prompt = (
            kind == "user"
            and not _why_not_speech(kind, row, message)
            and all(part.get("type") != "tool_result" for part in message.records("content"))
            and bool(spoken_text("user", content))
        )
        parent = string(row.get("parentuuid") or row.get("logicalparentuuid"))
        # A first prompt can be rewound too, unless the file has no chain to tell by.
        start = f"start of {row.get('sessionid')}" if is_prompt and previous_parent else ""
        yield row.string("uuid"), parent or start, is_prompt
        if kind in ("user", "assistant"):
            previous_parent = parent


def _why_not_speech(kind: str, row: Record, message: Record) -> str | None:
    if kind not in ("user", "assistant"):
        return kind or "unknown record"
    if message.get("model") == "<synthetic>":
        return "error text"
    origin, mode = row.record("origin").word("kind"), row.word("commandmode")
    if origin not in ("", "human") or mode not in ("", "prompt"):
        return "injected text"
    return next((reason for flag, reason in _NOT_SPOKEN.items() if row.flag(flag)), None)


CLAUDE_CODE = Format("Claude Code", _is_claude_code, _read_claude_code)


# Codex
#
# A session records one message in up to three ways.


_CODEX_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_EVENT_AUTHORS: dict[str, Author] = {"user_message": "user", "agent_message": "agent"}
_ITEM_AUTHORS: dict[str, Author] = {"usermessage": "user", "agentmessage": "agent"}
# Each version has new names for the context that it sends, always as a part that is one element.
_CONTEXT = re.compile(r"\s*+<([a-z]++(?:[_ ][a-z]++)++|INSTRUCTIONS)>.*</\1>\s*+", re.DOTALL)


def _is_codex(row: Record) -> bool:
    return "payload" in row and row.word("type") in _CODEX_TYPES


def _read_codex(document: Document, reading: Reading) -> Iterator[Transcript]:
    chat = Chat(reading)
    # Events hold only what was typed; response items also hold what Codex sent in the user's name.
    has_user_events = any(
        author == "user" and source != "message"
        for source, author, _ in map(_codex_speech, document.records())
    )
    is_subagent = False
    # Within a turn, a text was said as often as any one source has it.
    recorded: Counter[tuple[str, str]] = Counter()
    kept: Counter[str] = Counter()
    for row in document.records(reading.skip):
        source, author, content = _codex_speech(row)
        if source == "session_meta":
            is_subagent |= "subagent" in row.record("payload").record("source")
        if source == "thread_rolled_back":
            turns = row.record("payload").get("num_turns")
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


def _codex_speech(row: Record) -> tuple[str, Author | None, Any]:
    """The row's kind, with the author and content if it is a message."""
    outer, payload = row.word("type"), row.record("payload")
    kind = payload.word("type") or outer
    if outer == "response_item" and kind == "message":
        author, content = ROLES.get(payload.word("role")), payload.get("content")
        if author == "user" and isinstance(content, list):
            content = [{"type": "injected text"} if _is_context(p) else p for p in content]
        return kind, author, content
    if outer != "event_msg":
        return kind, None, None
    if kind == "item_completed":
        item = payload.record("item")
        return kind, _ITEM_AUTHORS.get(item.word("type")), item.get("content")
    return kind, _EVENT_AUTHORS.get(kind), payload.get("message")


def _is_context(part: object) -> bool:
    text = Record(part).string("text")
    return bool(_CONTEXT.fullmatch(text)) and not text.lstrip().startswith("<user_query>")


CODEX = Format("Codex", _is_codex, _read_codex)


# Gemini CLI


_GEMINI_AUTHORS: dict[str, Author] = {"user": "user", "gemini": "agent"}
_COMMAND = re.compile(
    r"/[a-z-]+|/(?:chat|memory|mcp|model|stats|tools|extensions|ide|directory|restore|resume)"
    r"(?: [\w-]+){1,2}"
)
_FILES = "--- Content from referenced files"


def _is_gemini(record: Record) -> bool:
    return record.keys() >= {"sessionid", "projecthash"} or any(
        message.word("type") == "gemini"
        for message in (record.records("messages") if "sessionid" in record else [record])
    )


def _read_gemini(document: Document, reading: Reading) -> Iterator[Transcript]:
    """Read Gemini CLI sessions.

    Files may have been joined, and each session numbers its messages afresh.
    """
    session = ""

    def session_of(record: Record) -> str:
        nonlocal session
        session = record.string("sessionid") or session
        return session

    for _, records in groupby(document.records(reading.skip), session_of):
        yield _gemini_session(records, reading)


def _gemini_session(records: Iterable[Record], reading: Reading) -> Transcript:
    # A message is written again, under its id, each time that it changes.
    latest: dict[str, tuple[str, Any, Any]] = {}
    is_subagent = False
    for record in records:
        is_subagent |= record.word("kind") == "subagent"
        while record.string("$rewindto") in latest:
            latest.popitem()
            reading.skip("abandoned branch")
        for row in [record] if "type" in record else record.records("messages"):
            content = _before_files(row.get("displaycontent") or row.get("content"))
            key = row.string("id") or f"row {len(latest)}"
            latest[key] = row.word("type"), content, row.get("timestamp")
    chat = Chat(reading)
    for key in list(latest):
        kind, content, time = latest.pop(key)
        if is_subagent or kind not in _GEMINI_AUTHORS:
            reading.skip("subagent message" if is_subagent else kind)
        elif kind == "user" and isinstance(content, str) and _COMMAND.fullmatch(content):
            reading.skip("command")
        else:
            chat.say(_GEMINI_AUTHORS[kind], content, time)
    return chat.transcript()


def _before_files(content: Any) -> Any:
    """A prompt without the files that it names with @, which follow it as parts of their own."""
    if not isinstance(content, list):
        return content
    parts = [part["text"] if _is_bare_text(part) else part for part in content]
    parts = list(takewhile(lambda part: not string(part).lstrip().startswith(_FILES), parts))
    return parts[0] if len(parts) == 1 else parts


def _is_bare_text(part: object) -> bool:
    return isinstance(part, dict) and part.keys() == {"text"}


GEMINI_CLI = Format("Gemini CLI", _is_gemini, _read_gemini)


# OpenClaw
#
# Its gateway wraps each chat message in notes of its own.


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


def _is_openclaw(row: Record) -> bool:
    kind = row.word("type")
    if kind == "session":
        return "id" in row and bool(row.keys() & {"cwd", "version"})
    return kind == "message" and "parentid" in row and "message" in row


def _read_openclaw(document: Document, reading: Reading) -> Iterator[Transcript]:
    chat, is_subagent = Chat(reading), False
    links = list(map(_openclaw_link, document.records()))
    # The gateway also branches past a message that got no answer, which nobody took back.
    unanswered = {key for key, _, typed in links if typed} - {parent for _, parent, _ in links}
    undone = _rewound(links) - unanswered
    for row in document.records(reading.skip):
        kind, message = row.word("type"), row.record("message")
        author, parts = _openclaw_speech(message)
        origin = message.record("provenance").word("kind")
        if author == "user" and origin != "external_user":
            is_subagent |= any(string(part).lstrip().startswith("[Subagent ") for part in parts)
        if kind != "message":
            reading.skip(kind)
        elif is_subagent and origin != "external_user":
            reading.skip("subagent message")
        elif origin not in ("", "external_user"):
            reading.skip("injected text")
        elif message.word("role") == "toolresult":
            reading.skip("tool result")
        elif row.string("id") in undone:
            reading.skip("rewound turn")
        else:
            chat.say(author, parts, row.get("timestamp") or message.get("timestamp"))
    yield chat.transcript()


def _openclaw_speech(message: Record) -> tuple[Author | None, list[object]]:
    author, content = ROLES.get(message.word("role")), message.get("content")
    parts = content if isinstance(content, list) else [content]
    return author, [_unwrapped(part, is_users=author == "user") for part in parts]


def _openclaw_link(row: Record) -> _Link:
    author, parts = _openclaw_speech(row.record("message"))
    is_prompt = author == "user" and bool(spoken_text(author, parts))
    return row.string("id"), row.string("parentid"), is_prompt


def _unwrapped(part: object, *, is_users: bool) -> object:
    """A part without the gateway's notes. One that nobody typed is left with only a type."""
    members = Record(part)
    text = members.get("text") if members.word("type") == "text" else part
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


OPENCLAW = Format("OpenClaw", _is_openclaw, _read_openclaw)
OPENCLAW_TRACE = Format(
    "OpenClaw trajectory",
    lambda row: row.word("traceschema").startswith("openclaw-trajectory"),
    _read_trace,
)
