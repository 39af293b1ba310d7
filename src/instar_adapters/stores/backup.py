"""A whole store as one file, for backups and moves, and the check for damage in a store.

The file is JSON Lines: a header, a line for each machine, task and journal row, and an end line
whose count shows that nothing was cut off. From format 2, each line but the header ends with a
checksum of the text before it.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from os import PathLike, fsync
from os.path import lexists
from pathlib import Path
from typing import Annotated, Any, cast
from zlib import crc32

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import asdict

from instar_proto.errors import DamagedData, StoreError, UsageError
from instar_proto.internal.runtime import Dumped, LogRow, StoredTask
from instar_proto.migrations import indexed, upgraded
from instar_proto.runtime import FORMAT_VERSION, Snapshot, Store

_MOST_NAMED = 10
_skim = msgspec.json.Decoder(msgspec.Raw).decode
_HEADER_TAG = "instar-proto-export"
_CHECKSUM = b',"checksum":'
_Count = Annotated[int, Meta(ge=0, le=2**62)]


class _Header(Struct, tag=_HEADER_TAG):
    format: Annotated[int, Meta(ge=1)]


class _Checksummed(Struct, kw_only=True, omit_defaults=True):
    checksum: int | None = None


class _Machine(_Checksummed, tag="machine"):
    key: str
    version: Annotated[int, Meta(ge=1, le=2**62)]
    due: float | None
    records: dict[str, Raw]


class _Task(_Checksummed, tag="task"):
    key: str
    id: str
    kind: str
    body: Raw
    topic: str | None
    created: float
    due: float | None
    attempts: _Count
    reason: str | None
    person: str | None = None


class _Row(_Checksummed, tag="row"):
    journal: str
    at: float
    body: Raw
    topic: str | None
    seq: _Count
    person: str | None = None


class _End(_Checksummed, tag="end"):
    lines: int


_Line = _Header | _Machine | _Task | _Row | _End
_COUNTED = {_Machine: "machines", _Task: "tasks", _Row: "journalRows"}


def dump_sound(store: Store, write: Callable[[Dumped], None]) -> None:
    """Pass on all that is sound, and then raise `DamagedData` if anything is not.

    Tasks, journal rows and records of format 1 have no checksum, but must at least be JSON.
    """
    problems: list[str] = []

    def check(dumped: Dumped) -> None:
        if isinstance(dumped, LogRow):
            name, bodies = f"row {dumped.seq} of the journal {dumped.journal}", [dumped.body]
        elif isinstance(dumped, StoredTask):
            name, bodies = f"the task {dumped.id}", [dumped.body]
        else:
            name, bodies = f"a record of {dumped[0]}", list(dumped[1].records.values())
        if all(map(_is_a_line_of_json, bodies)):
            write(dumped)
        elif len(problems) < _MOST_NAMED:
            problems.append(f"{name} is damaged")

    try:
        store.dump(check)
    except DamagedData as error:
        problems.insert(0, str(error))
    if problems:
        raise DamagedData(", and ".join(problems))


def _is_a_line_of_json(body: object) -> bool:
    if not isinstance(body, bytes) or b"\n" in body or b"\r" in body:
        return False
    try:
        _skim(body.decode())
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
    return True


def export(
    store: Store, path: str | PathLike[str], *, skip_damaged: bool = False
) -> dict[str, int]:
    """Write an open store, as of one moment, to a private file.

    Args:
        store: What to export. Other processes may go on writing to it.
        path: A new file, or an earlier export, which is replaced only by a whole one.
        skip_damaged: Leave out what is damaged, and do not fail.

    Returns:
        How many machines, tasks and journal rows were written.

    Raises:
        DamagedData: Something in the store is damaged. The message names it.
        StoreError: The store cannot be read, or the file written.
        UsageError: `path` is some other file.
    """
    counts = Counter(dict.fromkeys(_COUNTED.values(), 0))
    target = Path(path)
    try:
        if not _may_replace(target):
            raise UsageError(f"{path} exists and is not an earlier export; name a new file")
        with tempfile.TemporaryDirectory(dir=target.absolute().parent) as folder:
            partial = Path(folder, "export")
            partial.touch(0o600)
            with partial.open("wb") as file:

                def write(line: _Line) -> None:
                    text = msgspec.json.encode(line)
                    file.write(
                        (text if isinstance(line, _Header) else _with_checksum(text[:-1])) + b"\n"
                    )
                    if name := _COUNTED.get(type(line)):
                        counts[name] += 1

                write(_Header(FORMAT_VERSION))
                with suppress(DamagedData) if skip_damaged else nullcontext():
                    dump_sound(store, lambda dumped: write(_as_line(dumped)))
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
    lines = _read(path, counts)
    header = cast("_Header", next(lines))
    parts = (_as_dumped(line) for line in lines if isinstance(line, _Machine | _Task | _Row))
    store.fill(map(indexed, upgraded(parts, header.format)))
    return dict(counts)


def verify(path: str | PathLike[str]) -> None:
    """Raise a `UsageError` unless the file is a whole export that this release can read."""
    for _ in _read(path, Counter()):
        pass


def _may_replace(path: Path) -> bool:
    """Whether an export may be written at this path.

    `export old.db` is an easy slip for `export --db old.db`, and would destroy that store.
    """
    if path.is_symlink() or not path.is_file():
        return not lexists(path)
    with path.open("rb") as file:
        start = file.read(100)
    return not start or _HEADER_TAG.encode() in start


def _read(path: str | PathLike[str], counts: Counter[str]) -> Iterator[_Line]:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            yield from _checked(file, counts)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: not an export, which is UTF-8 text") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _checked(file: Iterable[str], counts: Counter[str]) -> Iterator[_Line]:
    decoder, last, its_format = msgspec.json.Decoder(_Line), None, 0
    for number, text in enumerate(file, 1):
        if not text.strip():
            continue
        try:
            line = decoder.decode(text)
        except msgspec.DecodeError as error:
            raise UsageError(f"line {number} is not part of an export: {error}") from None
        except RecursionError:
            raise UsageError(
                f"line {number} is nested too deeply to be part of an export"
            ) from None
        if isinstance(last, _End) or isinstance(line, _Header) != (last is None):
            raise UsageError(f"line {number} is out of place in an export")
        if isinstance(line, _Header):
            if (its_format := line.format) > FORMAT_VERSION:
                raise UsageError(f"it has store format {line.format}; upgrade instar-proto")
        elif not (line.checksum is None if its_format == 1 else _is_intact(text)):
            raise UsageError(f"line {number} is damaged: its checksum is wrong")
        last = line
        if isinstance(line, _Machine | _Task | _Row):
            counts[_COUNTED[type(line)]] += 1
        yield line
    if not isinstance(last, _End) or last.lines != counts.total():
        raise UsageError("the export is cut off, or lines are missing")


def _with_checksum(unclosed: bytes) -> bytes:
    return b"%b%b%d}" % (unclosed, _CHECKSUM, crc32(unclosed))


def _is_intact(text: str) -> bool:
    line = text.encode().strip()
    return line == _with_checksum(line.rpartition(_CHECKSUM)[0])


def _as_line(dumped: Dumped) -> _Line:
    if isinstance(dumped, LogRow | StoredTask):
        fields: dict[str, Any] = asdict(dumped) | {"body": Raw(dumped.body)}
        fields.pop("owner", None)  # A lease means nothing in another store.
        return _Row(**fields) if isinstance(dumped, LogRow) else _Task(**fields)
    key, snapshot = dumped
    records = {name: Raw(body) for name, body in sorted(snapshot.records.items())}
    return _Machine(key, snapshot.version, snapshot.due, records)


def _as_dumped(line: _Machine | _Task | _Row) -> Dumped:
    if isinstance(line, _Row | _Task):
        fields: dict[str, Any] = asdict(line) | {"body": bytes(line.body)}
        del fields["checksum"]
        return LogRow(**fields) if isinstance(line, _Row) else StoredTask(**fields)
    records = {name: bytes(body) for name, body in line.records.items()}
    return line.key, Snapshot(line.version, line.due, records)
