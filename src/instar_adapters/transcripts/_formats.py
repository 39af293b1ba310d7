"""The formats, and choosing among them. The content decides, not the file's name."""

import re
from itertools import islice

from instar_adapters.transcripts._chat_apps import AI_STUDIO, CHATGPT, CLAUDE, OPEN_WEBUI
from instar_adapters.transcripts._export import Transcript
from instar_adapters.transcripts._histories import AIDER, SPECSTORY
from instar_adapters.transcripts._json import Document, Record
from instar_adapters.transcripts._message_lists import (
    GEMINI_API,
    LANGCHAIN,
    MESSAGES,
    RESPONSES,
    SHAREGPT,
)
from instar_adapters.transcripts._messengers import DISCORD, SLACK, TELEGRAM
from instar_adapters.transcripts._plain import PLAIN
from instar_adapters.transcripts._reading import Format, Reading
from instar_adapters.transcripts._sessions import (
    CLAUDE_CODE,
    CODEX,
    GEMINI_CLI,
    OPENCLAW,
    OPENCLAW_TRACE,
)
from instar_adapters.transcripts._whatsapp import WHATSAPP
from instar_proto.errors import TooLarge, UsageError

# Of the formats that recognise a file, the earliest here reads it. A record of `_EXPORTS` is a
# whole conversation, so the first one decides, and no more are parsed.
_EXPORTS = (CHATGPT, CLAUDE, OPEN_WEBUI, AI_STUDIO, DISCORD)
_JSON_FORMATS = (
    *_EXPORTS,
    *(CODEX, GEMINI_CLI, CLAUDE_CODE, OPENCLAW, OPENCLAW_TRACE),
    *(SHAREGPT, TELEGRAM, GEMINI_API, LANGCHAIN, RESPONSES, MESSAGES, SLACK),
)
_TEXT_FORMATS = (SPECSTORY, AIDER, WHATSAPP, PLAIN)

_MAX_LINES = 5_000_000
_HEAD_RECORDS = 50
_MOST_UNKNOWN_RECORDS = 5_000
_HEAD_BYTES = 100_000

_JSON = re.compile(rb"\s*+(?:\{|\[\s*+(?:[{\[\]\"]|\Z|//|/\*))")
_LATE_JSON = re.compile(r'^[ \t]*+(?:\[\s*+)?\{\s*+"', re.MULTILINE)
_FENCED = re.compile(rb"\s*+```\w*+(\s++[\[{].*)```\s*+", re.DOTALL)


def source_of(text: bytes) -> Document | bytes:
    """What the readers take: a document if this UTF-8 text is JSON, or else the text."""
    if fenced := _FENCED.fullmatch(text):  # As copied from a chat or a web page.
        text = fenced[1]
    return Document(text) if _JSON.match(text) else text


def read_source(source: Document | bytes, reading: Reading) -> tuple[str, list[Transcript]]:
    """The format's name and the conversations. A source in no known format is refused."""
    if isinstance(source, Document):
        json_format = _json_format(source)
        return json_format.name, list(json_format.read(source, reading))
    if max(source.count(b"\n"), source.count(b"\r")) > _MAX_LINES:
        raise TooLarge(f"it is over the limit of {_MAX_LINES:,} lines of text")
    head = source[:_HEAD_BYTES]
    for text_format in _TEXT_FORMATS:
        if text_format.recognises(head):
            return text_format.name, list(text_format.read(source, reading))
    raise UsageError(_why_no_chat(head.decode(errors="ignore")))


def _json_format(document: Document) -> Format[Document]:
    """The earliest format that recognises one of the first records."""
    first, fault, unknown = None, None, len(_JSON_FORMATS)
    best = unknown
    try:
        for count, (_, value) in enumerate(islice(document.values(), _MOST_UNKNOWN_RECORDS), 1):
            record = Record(value)
            first = record if first is None else first
            best = next((n for n in range(best) if _JSON_FORMATS[n].recognises(record)), best)
            if best < len(_EXPORTS) or (best < unknown and count >= _HEAD_RECORDS):
                break
    except UsageError as error:
        fault = error  # The reader will meet it too, and may go on without a last line.
    if best < unknown:
        return _JSON_FORMATS[best]
    if fault:
        raise fault
    if first is None or (first.has_list("messages") and not any(first.elements("messages"))):
        raise UsageError("it holds no messages")
    names = ", ".join(f"{name!r:.30}" for name in islice(first, 8)) or "no fields"
    raise UsageError(
        'no chat in it: expected a "role" and "content", a list of such "messages", or a known'
        f" export, but its first record has {names}"
    )


def _why_no_chat(head: str) -> str:
    if head.lstrip()[:20].lower().startswith(("<!doctype html", "<html")):
        return "it is a web page; give the export's JSON file, or copy the chat's text to a file"
    if (late := _LATE_JSON.search(head)) and (above := head.count("\n", 0, late.start())) < 20:
        return (
            f"line {above + 1}: JSON starts here, after a comment or title;"
            " JSON allows neither, so remove what is above it"
        )
    return (
        "no chat in it: expected JSON messages, a known export,"
        " or lines that start with User: and Assistant:"
    )
