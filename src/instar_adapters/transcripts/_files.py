"""From a path to transcripts. The content decides the format, not the file's name."""

import json
import re
import zipfile
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from instar_adapters.transcripts import _plain as plain
from instar_adapters.transcripts import _roles as roles
from instar_adapters.transcripts import _slack as slack
from instar_adapters.transcripts import _telegram as telegram
from instar_adapters.transcripts._transcript import Speakers, Transcript, place, topic_from
from instar_proto.errors import TooLarge, UsageError

MAX_FILE_BYTES = 256 * 1024 * 1024

_JSON_START = re.compile(r"\s*(?:\{|\[\s*(?:[{\[\]\"]|$))")
_FENCED = re.compile(r"\s*```\w*+(\s+[\[{].*)```", re.DOTALL)
_NEXT_VALUE = re.compile(r"\S")


def read_transcripts(path: str | Path, agent: Collection[str] = ()) -> list[Transcript]:
    """The conversations in a file, a folder or a ZIP. `agent` holds the agent's names or ids.

    Raises a `UsageError` that names the file, the place and the cause.
    """
    speakers = Speakers(agent)
    with place(str(path)):
        try:
            found = [t for t in _read(Path(path), speakers) if t.messages]
        except OSError as error:
            raise UsageError(error.strerror or "it cannot be read") from None
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            NotImplementedError,
            RuntimeError,
        ) as error:
            raise UsageError(f"the archive cannot be read ({error})") from None
        if not found:
            raise UsageError("it holds no messages")
        speakers.require_agent()
    return found


def _read(path: Path, speakers: Speakers) -> list[Transcript]:
    if path.is_dir():
        files = {f.relative_to(path).as_posix(): f for f in sorted(path.rglob("*.json"))}
        _check_size(sum(file.stat().st_size for file in files.values()))
        return _export(files, lambda name: files[name].read_bytes(), path.resolve().name, speakers)
    _check_size(path.stat().st_size)
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)  # A pipe has no size to ask for.
    _check_size(len(data))
    if not data.startswith(b"PK\x03\x04"):
        return _single(_text(data), topic_from(path.stem), speakers)
    with zipfile.ZipFile(path) as archive:
        members = {m.filename: m for m in archive.infolist() if m.filename.endswith(".json")}
        _check_size(sum(member.file_size for member in members.values()))
        return _export(members, archive.read, path.stem, speakers)


def _export(
    names: Collection[str], read: Callable[[str], bytes], folder: str, speakers: Speakers
) -> list[Transcript]:
    def load(name: str) -> Any:
        return _document(name, read(name))

    if found := slack.read_export(names, load, folder, speakers):
        return found
    for name in names:
        if name.rpartition("/")[2] == "result.json" and telegram.is_export(document := load(name)):
            return telegram.read(document, speakers)
    raise UsageError("it is neither a Slack export nor a Telegram one; name the chat's own file")


def _single(text: str, topic: str, speakers: Speakers) -> list[Transcript]:
    if fenced := _FENCED.fullmatch(text.rstrip()):  # As copied from a chat or a web page.
        text = fenced[1]
    if not _JSON_START.match(text):
        return [Transcript(topic, plain.read(text, speakers))]
    values = _values(text)
    if len(values) > 1:
        return roles.read([(f"line {line}", value) for line, value in values], topic, speakers)
    [(_, document)] = values
    if telegram.is_export(document):
        return telegram.read(document, speakers)
    if slack.is_day(document):
        return [Transcript(topic, slack.read_day(document, topic, {}, speakers))]
    return roles.read([("the document", document)], topic, speakers)


def _document(name: str, data: bytes) -> Any:
    with place(name):
        values = _values(_text(data))
        if len(values) > 1:
            raise UsageError(f"line {values[1][0]}: there is more after the JSON")
        return values[0][1] if values else []


def _values(text: str) -> list[tuple[int, Any]]:
    """Each top-level JSON value with its line: one for a document, many for JSON Lines."""
    decoder, values = json.JSONDecoder(strict=False), []
    line, counted, end = 1, 0, 0
    while start := _NEXT_VALUE.search(text, end):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise UsageError(f"{where}: not valid JSON: {error.msg.removesuffix(' at')}") from None
        except (RecursionError, ValueError):
            raise UsageError(f"line {line}: the JSON is nested too deeply or too long") from None
        values.append((line, value))
    return values


def _text(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"line {line}: not UTF-8 text; save the chat as UTF-8") from None


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise TooLarge(f"it is over the limit of {MAX_FILE_BYTES // 2**20} MB")
