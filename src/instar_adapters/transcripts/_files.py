"""Reading a path into transcripts. The content decides the format, not the file's name."""

import codecs
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path, PurePath, PurePosixPath

from msgspec.structs import replace

from instar_adapters.transcripts import _slack as slack
from instar_adapters.transcripts._aider import AIDER
from instar_adapters.transcripts._chat_apps import CHATGPT, CLAUDE, OPEN_WEBUI
from instar_adapters.transcripts._claude_code import CLAUDE_CODE
from instar_adapters.transcripts._codex import CODEX
from instar_adapters.transcripts._discord import DISCORD
from instar_adapters.transcripts._export import Export
from instar_adapters.transcripts._gemini import AI_STUDIO, GEMINI_CLI
from instar_adapters.transcripts._json import Document, fields, is_list, items
from instar_adapters.transcripts._openclaw import OPENCLAW, TRAJECTORY
from instar_adapters.transcripts._plain import PLAIN
from instar_adapters.transcripts._roles import GEMINI, LANGCHAIN, MESSAGES, RESPONSES, SHAREGPT
from instar_adapters.transcripts._slack import SLACK
from instar_adapters.transcripts._specstory import SPECSTORY
from instar_adapters.transcripts._telegram import TELEGRAM
from instar_adapters.transcripts._transcript import Format, Reading, Speakers, Transcript, place
from instar_adapters.transcripts._whatsapp import WHATSAPP
from instar_proto.errors import TooLarge, UsageError
from instar_proto.text import one_line, well_formed

# Formats
#
# The first that recognises a text reads it.


# One record proves these, and is a whole conversation: too much to parse many of.
_EXPORTS = (CHATGPT, CLAUDE, OPEN_WEBUI, AI_STUDIO, DISCORD)
_JSON_FORMATS = (
    *_EXPORTS,
    *(CODEX, GEMINI_CLI, CLAUDE_CODE, OPENCLAW, TRAJECTORY),
    *(SHAREGPT, TELEGRAM, GEMINI, LANGCHAIN, RESPONSES, MESSAGES, SLACK),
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
    first, fault, unknown = None, None, len(_JSON_FORMATS)
    best = unknown
    try:
        for count, (_, record) in enumerate(islice(document.records(), _MOST_UNKNOWN_RECORDS), 1):
            members = fields(record)
            first = members if first is None else first
            best = next((n for n in range(best) if _JSON_FORMATS[n].recognises(members)), best)
            if best < len(_EXPORTS) or (best < unknown and count >= _HEAD_RECORDS):
                break
    except UsageError as error:
        fault = error  # The reader will meet it too, and may go on without a last line.
    if best < unknown:
        return _JSON_FORMATS[best]
    if fault or first is None or _is_empty(first.get("messages")):
        raise fault or UsageError("it holds no messages")
    names = ", ".join(f"{name!r:.30}" for name in islice(first, 8)) or "no fields"
    raise UsageError(
        'no chat in it: expected a "role" and "content", a list of such "messages", or a known'
        f" export, but its first record has {names}"
    )


def _is_empty(value: object) -> bool:
    return is_list(value) and not any(items(value))


def _why_no_chat(head: str) -> str:
    if head.lstrip()[:20].lower().startswith(("<!doctype html", "<html")):
        return "it is a web page; give the export's JSON file, or copy the chat's text to a file"
    if (late := _LATE_JSON.search(head)) and (lines := head.count("\n", 0, late.start())) < 20:
        return (
            f"line {lines + 1}: JSON starts here, after a comment or title;"
            " JSON allows neither, so remove what is above it"
        )
    return (
        "no chat in it: expected JSON messages, a known export,"
        " or lines that start with User: and Assistant:"
    )


MAX_FILE_BYTES = 256 * 1024 * 1024

# OpenClaw renames a session that has ended.
_ENDED = r"\.jsonl\.(?:reset|deleted)\.[\w.:-]+\Z"
_CHAT_ENDING = re.compile(rf"\.(?:json|jsonl|ndjson|md|txt)\Z|{_ENDED}", re.IGNORECASE)
# An export with one of these files keeps its chats there, and attachments in the others.
_MAIN_FILE = re.compile(
    r"(?:.*/)?(?:conversations(?:-\d+)?\.json|(?P<common>result\.json)|_chat\.txt)", re.IGNORECASE
)
_WHATSAPP_FILE = re.compile(r"whatsapp[^/]*\.txt\Z", re.IGNORECASE)
_ATTACHED = re.compile(
    rb": (?:\xe2\x80\x8e)?([^:\r\n]{1,200}) \([^()\r\n]{1,60}\)\r?$", re.MULTILINE
)
_NO_CHAT = re.compile(
    r"(?:^|/)(?:\._|\.DS_Store|memory/[^/]*\.md\Z|(?:__MACOSX|\.git|node_modules|tool-results)/)"
    r"|\.checkpoint\.[\w-]+\.jsonl"
)
_NOT_TEXT = {
    (b"PK\x03\x04", b"7z\xbc\xaf", b"Rar!\x1a"): "it is an archive; unpack it",
    (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "it is compressed; unpack it",
    (b"%PDF-", b"{\\rtf", b"\xd0\xcf\x11\xe0"): "it is a document; copy its text to a text file",
    (b"\x89PNG", b"\xff\xd8\xff"): "it is a picture",
}
_MOST_WARNINGS = 10


def read_export(
    path: str | Path, agent: Collection[str] = (), *, day_first: bool | None = None
) -> Export:
    """Read the chats in a file, a folder or a ZIP.

    Args:
        path: What to read. In a folder or ZIP, a file that is no chat gives a warning.
        agent: The agent's names or ids, for formats in which speakers have names.
        day_first: Whether a WhatsApp chat's 01/02 is in February. None leaves it to the file.

    Returns:
        The conversations, the formats seen and what was skipped.

    Raises:
        UsageError: Nothing could be read. It names the file, the place and the cause.
    """
    loader = _Loader(Speakers(agent), day_first)
    with place(str(path)):
        try:
            loader.read_path(Path(path))
        except OSError as error:
            raise UsageError(error.strerror or "it cannot be read") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
            raise UsageError(f"the archive cannot be read ({error})") from None
        return loader.export()


class _Loader:
    def __init__(self, speakers: Speakers, day_first: bool | None) -> None:
        self._speakers = speakers
        self._start = partial(Reading, speakers=speakers, day_first=day_first)
        self._transcripts: list[Transcript] = []
        self._topics: Counter[str] = Counter()
        self._formats: dict[str, None] = {}
        self._skipped: Counter[str] = Counter()
        self._warnings: list[str] = []

    def read_path(self, path: Path) -> None:
        if path.is_dir():
            files = (file for file in path.rglob("*") if file.is_file())
            sizes = {file.relative_to(path).as_posix(): file.stat().st_size for file in files}
            self._read_many(sizes, lambda name: _bytes(path / name), path.resolve().name)
            return
        if path.is_file() and _is_zip(path):
            with zipfile.ZipFile(path) as archive:
                sizes = {m.filename: m.file_size for m in archive.infolist() if not m.is_dir()}
                if "[Content_Types].xml" in sizes:
                    raise UsageError("it is an Office document; copy its text to a text file")
                self._read_many(sizes, partial(_unpacked, archive), path.stem)
            return
        _check_size(path.stat().st_size)
        self._read_one(source_of(_utf8(_bytes(path))), _name(path, path.resolve().parent.name))

    def export(self) -> Export:
        if not self._transcripts:
            seen = f" (read as {', '.join(self._formats)})" if self._formats else ""
            skipped = f"; skipped: {', '.join(self._skipped)}" if self._skipped else ""
            causes = "".join(f"; {warning}" for warning in self._warnings[:3])
            raise UsageError(f"it holds no messages{seen}{skipped}{causes}")
        self._speakers.require_agent()
        warnings = self._warnings[:_MOST_WARNINGS]
        if more := len(self._warnings) - len(warnings):
            warnings.append(f"and {more:,} more warnings")
        skipped_most_first = dict(self._skipped.most_common())
        return Export(self._transcripts, list(self._formats), skipped_most_first, warnings)

    def _read_many(self, sizes: Mapping[str, int], get: Callable[[str], bytes], name: str) -> None:
        files = sorted(member for member in sizes if not _NO_CHAT.search(member))
        if not files:
            raise UsageError("it holds no chat files")
        # AI Studio's prompts have no ending, and another file at least tells why it is no chat.
        names = [member for member in files if _CHAT_ENDING.search(member)] or files
        opened: set[str] = set()
        total = 0

        def read(member: str) -> bytes:
            nonlocal total  # What is only looked into counts too.
            total += 0 if member in opened else sizes[member]
            opened.add(member)
            _check_size(total)
            return get(member)

        def load(member: str) -> Document:
            return Document(_utf8(read(member)))

        if slack.is_export(names, load):
            _check_size(sum(sizes[member] for member in names if member.endswith(".json")))
            reading = self._start(name)
            self._keep(slack.SLACK.name, slack.read_export(names, load, reading), reading)
            return
        self._skipped.update("file of another kind" for _ in range(len(files) - len(names)))
        chats = _without_attachments(names, read)
        self._skipped.update("file beside the export" for _ in range(len(names) - len(chats)))
        _check_size(sum(sizes[member] for member in chats))
        for member in chats:
            path = PurePosixPath(member)
            try:
                with place(member):
                    self._read_one(
                        source_of(_utf8(read(member))), _name(path, path.parent.name or name)
                    )
            except UsageError as error:
                if len(chats) == 1:
                    raise
                self._skipped["unreadable file"] += 1
                self._warnings.append(f"skipped {error}")
        if not all(map(_MAIN_FILE.fullmatch, chats)):
            self._transcripts.sort(key=lambda chat: chat.messages[0].at or 0)
        if not self._transcripts and (inner := [f for f in files if f.lower().endswith(".zip")]):
            raise UsageError(f"it holds no messages, but an archive; unpack {inner[0]} first")

    def _read_one(self, source: Document | bytes, name: str) -> None:
        if isinstance(source, bytes) and (not source or source.isspace()):
            self._skipped["empty file"] += 1
            return
        reading = self._start(name)
        self._keep(*read_source(source, reading), reading)

    def _keep(self, format_name: str, found: Iterable[Transcript], reading: Reading) -> None:
        for chat in found:
            if not chat.messages:
                reading.skip("empty conversation")
                continue
            topic = chat.topic
            while topic in self._topics:
                self._topics[chat.topic] += 1
                topic = f"{chat.topic}-{self._topics[chat.topic]}"
            self._topics[topic] = 1
            title = well_formed(one_line(chat.title or "", 200)) or None
            self._transcripts.append(replace(chat, topic=topic, title=title))
        self._formats[format_name] = None
        self._skipped.update(reading.skipped)
        self._warnings += reading.warnings


def _without_attachments(names: list[str], read: Callable[[str], bytes]) -> list[str]:
    """A file that was sent in a chat may look like a chat, and is nobody's typed words."""
    mains: set[PurePosixPath] = set()
    attached: set[PurePosixPath] = set()
    for member in names:
        path, main = PurePosixPath(member), _MAIN_FILE.fullmatch(member)
        if main and main["common"]:  # Other programs than Telegram use this name.
            main = main if b'"messages"' in read(member).replace(b"\0", b"") else None
        if main:
            mains.add(path)
        elif _WHATSAPP_FILE.search(member) and len(names) > 1:
            sent = _ATTACHED.findall(read(member))
            attached |= {path.parent / name.decode(errors="replace") for name in sent} - {path}
    exports = {path.parent for path in mains}
    return [
        member
        for member in names
        if (path := PurePosixPath(member)) in mains
        or (path not in attached and exports.isdisjoint(path.parents))
    ]


def _name(path: PurePath, folder: str) -> str:
    """The conversation's name, from its file's.

    A session keeps its name when it ends, so that it is not counted again.
    """
    return (
        folder if path.name == "_chat.txt" else PurePath(re.sub(_ENDED, ".jsonl", path.name)).stem
    )


def _unpacked(archive: zipfile.ZipFile, name: str) -> bytes:
    """Read a member of a ZIP, up to its stated size, which has been checked against the limit."""
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # Python unpacks the other methods without a bound.
        raise zipfile.BadZipFile(f"{name!r} is not packed with Deflate; unpack the archive first")
    with archive.open(member) as file:
        return file.read(member.file_size + 1)


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def _bytes(path: Path) -> bytes:
    data = bytearray()
    with path.open("rb") as file:
        while chunk := file.read(2**16):  # A pipe has no size to ask for.
            data += chunk
            _check_size(len(data))
    return bytes(data)


def _utf8(data: bytes) -> bytes:
    for starts, cause in _NOT_TEXT.items():
        if data.startswith(starts):
            raise UsageError(cause)
    if data[257:263] in (b"ustar\0", b"ustar ") and b"\0" in data[:257]:
        raise UsageError("it is an archive; unpack it")
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        is_cut = error.reason == "unexpected end of data" and encoding == "utf-8"
        if is_cut and data.startswith(b"{"):  # A session that is being written.
            return data[: error.start]
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"line {line}: not UTF-8 text; save the chat as UTF-8") from None
    return data.removeprefix(codecs.BOM_UTF8) if encoding.startswith("utf-8") else text.encode()


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise TooLarge(f"it is over the limit of {MAX_FILE_BYTES // 2**20} MB")
