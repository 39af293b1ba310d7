"""The review gate's files. An edit is reported only once the editor has finished saving.

A file is compared with its last state at each use rather than polled. So an edit counts for the
very next review, on any file system, and an idle process does nothing.
"""

import os
from pathlib import Path

import anyio

from instar_adapters.anyio import Clock
from instar_proto import org
from instar_proto.errors import ConfigError, TaskFailed
from instar_proto.org.events import Loaded, Unreadable
from instar_proto.org.settings import MAX_FILE_SIZE

_MAX_SETTLE_ROUNDS = 5
_MAX_IMPORTS = 100

_Reading = Loaded | Unreadable


def read_markdown(path: Path, *, holds_rules: bool = False) -> Loaded:
    """The file's exact text, with any BOM and its own line endings. Rules may import files."""
    reading = _look(path, holds_rules)
    if isinstance(reading, Unreadable):
        raise ConfigError(f"{path} {reading.reason}")
    return reading


class FileWatcher:
    """One of the gate's files, and its text as it last stood still."""

    def __init__(self, path: Path, clock: Clock, settle_seconds: float, holds_rules: bool) -> None:
        self._holds_rules = holds_rules
        self._path = path.absolute()
        self._clock = clock
        self._settle_seconds = settle_seconds
        self._stable: _Reading | None = None

    async def has_changed(self) -> bool:
        reading = await self._look()
        if reading == self._stable:
            return False
        self._stable = reading if self._stable is None else await self._settled(reading)
        return True

    async def read(self) -> Loaded:
        reading = self._stable or await self._look()
        if isinstance(reading, Unreadable):
            raise TaskFailed(reading.reason)
        return reading

    async def _settled(self, reading: _Reading) -> _Reading:
        for _ in range(_MAX_SETTLE_ROUNDS):
            await self._clock.sleep(self._settle_seconds)
            earlier, reading = reading, await self._look()
            if reading == earlier:
                return reading
        raise TaskFailed("keeps changing")

    async def _look(self) -> _Reading:
        return await anyio.to_thread.run_sync(
            _look, self._path, self._holds_rules, abandon_on_cancel=True
        )


def _look(path: Path, holds_rules: bool) -> _Reading:
    reading = _read(path)
    if isinstance(reading, Unreadable) or not holds_rules:
        return reading
    wanted = org.imports_in(reading.text)
    try:
        return _with_imports(_real(path), reading.text, wanted) if wanted else reading
    except OSError as error:
        return Unreadable(f"imports a file that cannot be read: {error.strerror}")


def _with_imports(first: Path, text: str, wanted: list[str]) -> _Reading:
    """Read the files that a rules file imports.

    Only text files of the same project are read, judged by where their links lead.
    """
    project = next((up for up in first.parents if (up / ".git").exists()), first.parent)
    imported: dict[str, str | None] = {}
    seen, size = {first}, len(text)
    for name in wanted:
        if name in imported:
            continue
        if len(imported) == _MAX_IMPORTS:
            return Unreadable(f"imports over {_MAX_IMPORTS} files")
        file = _real(first.parent / name)
        is_text = org.imports_in(f"@.{file.name.rpartition('.')[2]}")  # No link to `.env`.
        if file in seen or not (is_text and file.is_relative_to(project) and file.is_file()):
            imported[name] = "" if file in seen else None
            continue
        seen.add(file)
        reading = _read(file)
        if isinstance(reading, Unreadable):
            return Unreadable(f"imports {name}, which {reading.reason}")
        if (size := size + len(reading.text)) > MAX_FILE_SIZE:
            return Unreadable("is over the limit of 1 MB with the files that it imports")
        imported[name] = reading.text
        wanted += org.imports_in(reading.text, name)
    return Loaded(text, imported)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises on a loop of links.


def _read(path: Path) -> _Reading:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
        if len(data) > MAX_FILE_SIZE:
            return Unreadable("is over the limit of 1 MB")
        if b"\0" in data:
            return Unreadable("holds NUL bytes; save it as plain UTF-8 text")
        return Loaded(data.decode())
    except OSError as error:
        return Unreadable(f"cannot be read: {error.strerror}")
    except UnicodeDecodeError:
        return Unreadable("is not UTF-8 text; save it as UTF-8")
