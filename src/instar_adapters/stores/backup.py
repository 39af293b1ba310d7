"""A whole store as one file, for backups and for moving between stores.

The file is JSON Lines: a header, a line for each machine, task and journal row, and an end line
whose count shows that nothing was cut off.
"""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from os import PathLike, fsync
from os.path import lexists
from pathlib import Path

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict, replace

from instar_proto.errors import StoreError, UsageError
from instar_proto.runtime import FORMAT_VERSION, Dumped, LogRow, Snapshot, Store, StoredTask

_HEADER_TAG = "instar-proto-export"


class _Header(Struct, tag=_HEADER_TAG):
    format: int


class _Machine(Struct, tag="machine"):
    key: str
    version: int
    due: float | None
    records: dict[str, Raw]


class _Task(Struct, tag="task"):
    key: str
    id: str
    kind: str
    body: Raw
    topic: str | None
    created: float
    due: float | None
    attempts: int
    reason: str | None


class _Row(Struct, tag="row"):
    journal: str
    at: float
    body: Raw
    topic: str | None
    seq: int


class _End(Struct, tag="end"):
    lines: int


_Line = _Header | _Machine | _Task | _Row | _End
_COUNTED = {_Machine: "machines", _Task: "tasks", _Row: "journalRows"}


def export(store: Store, path: str | PathLike[str]) -> dict[str, int]:
    """Write an open store, as of one moment, to a private file. Gives what was written."""
    counts = Counter(dict.fromkeys(_COUNTED.values(), 0))
    target = Path(path)
    try:
        if not _may_replace(target):
            raise UsageError(f"{path} exists and is not an earlier export; name a new file")
        # An earlier export under this name is replaced only by a whole one.
        with tempfile.TemporaryDirectory(dir=target.absolute().parent) as folder:
            partial = Path(folder, "export")
            partial.touch(0o600)
            with partial.open("wb") as file:

                def write(line: _Line) -> None:
                    file.write(msgspec.json.encode(line) + b"\n")
                    if name := _COUNTED.get(type(line)):
                        counts[name] += 1

                write(_Header(FORMAT_VERSION))
                store.dump(lambda dumped: write(_as_line(dumped)))
                write(_End(counts.total()))
                file.flush()
                fsync(file.fileno())
            partial.replace(target)
    except OSError as error:
        raise StoreError(f"{path}: {error.strerror}") from None
    return dict(counts)


def restore(store: Store, path: str | PathLike[str]) -> dict[str, int]:
    """Fill an open, empty store from an export, wholly or not at all. Gives what was read."""
    counts = Counter(dict.fromkeys(_COUNTED.values(), 0))
    store.fill(_as_dumped(line) for line in _read(path, counts))
    return dict(counts)


def verify(path: str | PathLike[str]) -> None:
    """Raise a `UsageError` unless the file is a whole export that this release can read."""
    for _ in _read(path, Counter()):
        pass


def _may_replace(path: Path) -> bool:
    """`export old.db` is an easy slip for `export --db old.db`, and would destroy that store."""
    if path.is_symlink() or not path.is_file():
        return not lexists(path)
    with path.open("rb") as file:
        start = file.read(100)
    return not start or _HEADER_TAG.encode() in start


def _read(path: str | PathLike[str], counts: Counter[str]) -> Iterator[_Machine | _Task | _Row]:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            yield from _checked(file, counts)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: not an export, which is UTF-8 text") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _checked(file: Iterable[str], counts: Counter[str]) -> Iterator[_Machine | _Task | _Row]:
    decoder, last = msgspec.json.Decoder(_Line), None
    for number, text in enumerate(file, 1):
        if not text.strip():
            continue
        try:
            line = decoder.decode(text)
        except msgspec.DecodeError as error:
            raise UsageError(f"line {number} is not part of an export: {error}") from None
        if isinstance(last, _End) or isinstance(line, _Header) != (last is None):
            raise UsageError(f"line {number} is out of place in an export")
        if isinstance(line, _Header) and line.format > FORMAT_VERSION:
            raise UsageError(f"it has store format {line.format}; upgrade instar-proto")
        last = line
        if isinstance(line, _Machine | _Task | _Row):
            counts[_COUNTED[type(line)]] += 1
            yield line
    if not isinstance(last, _End) or last.lines != counts.total():
        raise UsageError("the export is cut off, or lines are missing")


def _as_line(dumped: Dumped) -> _Line:
    if isinstance(dumped, LogRow):
        return _Row(dumped.journal, dumped.at, Raw(dumped.body), dumped.topic, dumped.seq)
    if isinstance(dumped, StoredTask):
        t = dumped
        return _Task(
            t.key, t.id, t.kind, Raw(t.body), t.topic, t.created, t.due, t.attempts, t.reason
        )
    key, snapshot = dumped
    records = {name: Raw(body) for name, body in sorted(snapshot.records.items())}
    return _Machine(key, snapshot.version, snapshot.due, records)


def _as_dumped(line: _Machine | _Task | _Row) -> Dumped:
    if isinstance(line, _Row):
        return LogRow(line.journal, line.at, bytes(line.body), line.topic, line.seq)
    if isinstance(line, _Task):
        return replace(StoredTask(**asdict(line)), body=bytes(line.body))
    records = {name: bytes(body) for name, body in line.records.items()}
    return line.key, Snapshot(line.version, line.due, records)
