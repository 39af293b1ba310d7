"""Reading a file, a folder or a ZIP: which of its files hold chats, and their text."""

import codecs
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path, PurePath, PurePosixPath

from msgspec.structs import replace

from instar_adapters.transcripts._export import Export, Transcript
from instar_adapters.transcripts._formats import read_source, source_of
from instar_adapters.transcripts._json import Document
from instar_adapters.transcripts._messengers import SLACK, is_slack_export, read_slack_export
from instar_adapters.transcripts._reading import Reading, Speakers, place
from instar_proto.errors import TooLarge, UsageError
from instar_proto.text import one_line, well_formed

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


class _Folder:
    """The files of a folder or a ZIP. All that are opened count towards one limit on size."""

    def __init__(self, name: str, sizes: Mapping[str, int], get: Callable[[str], bytes]) -> None:
        self.name = name
        self.files = sorted(file for file in sizes if not _NO_CHAT.search(file))
        self._unopened = dict(sizes)
        self._sizes = sizes
        self._get = get
        self._opened_bytes = 0

    def check_size(self, files: Iterable[str]) -> None:
        """Refuse these files now if they would pass the limit as they are read."""
        _check_size(sum(self._sizes[file] for file in files))

    def read(self, file: str) -> bytes:
        self._opened_bytes += self._unopened.pop(file, 0)
        _check_size(self._opened_bytes)
        return self._get(file)

    def document(self, file: str) -> Document:
        return Document(_utf8(self.read(file)))


class _Loader:
    """Gathers an `Export` from one or more files."""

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
            self._read_folder(_Folder(path.resolve().name, sizes, lambda name: _bytes(path / name)))
            return
        if path.is_file() and _is_zip(path):
            with zipfile.ZipFile(path) as archive:
                sizes = {m.filename: m.file_size for m in archive.infolist() if not m.is_dir()}
                if "[Content_Types].xml" in sizes:
                    raise UsageError("it is an Office document; copy its text to a text file")
                self._read_folder(_Folder(path.stem, sizes, partial(_unpacked, archive)))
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

    def _read_folder(self, folder: _Folder) -> None:
        files = folder.files
        if not files:
            raise UsageError("it holds no chat files")
        # AI Studio's prompts have no ending, and another file at least tells why it is no chat.
        names = [file for file in files if _CHAT_ENDING.search(file)] or files
        if is_slack_export(names, folder.document):
            folder.check_size(file for file in names if file.endswith(".json"))
            reading = self._start(folder.name)
            self._keep(SLACK.name, read_slack_export(names, folder.document, reading), reading)
            return
        chats = _without_attachments(names, folder.read)
        self._skipped.update(["file of another kind"] * (len(files) - len(names)))
        self._skipped.update(["file beside the export"] * (len(names) - len(chats)))
        folder.check_size(chats)
        for file in chats:
            path = PurePosixPath(file)
            name = _name(path, path.parent.name or folder.name)
            try:
                with place(file):
                    self._read_one(source_of(_utf8(folder.read(file))), name)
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
    """The files other than those sent in a chat, which may look like chats but nobody typed."""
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
    """A text file's content as UTF-8 with no BOM. Any other file is refused for what it is."""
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
