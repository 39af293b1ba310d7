"""Reads the gate's files, and reports an edit only once the editor has finished saving.

A file is compared with its last state at each use rather than polled. So an edit counts for the
very next review, on any file system, and an idle process does nothing.
"""

from pathlib import Path

import anyio
from msgspec import Struct

from instar_adapters.anyio import Clock
from instar_proto.errors import ConfigError, TaskFailed
from instar_proto.org.settings import MAX_FILE_SIZE

_MAX_SETTLE_ROUNDS = 5


class _Reading(Struct, frozen=True):
    text: str = ""
    trouble: str | None = None


def read_markdown(path: Path) -> str:
    """The file's exact text, with any BOM and its own line endings."""
    reading = _look(path)
    if reading.trouble:
        raise ConfigError(f"{path} {reading.trouble}")
    return reading.text


class FileWatcher:
    def __init__(self, path: Path, clock: Clock, settle_seconds: float) -> None:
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

    async def read(self) -> str:
        """The text as it last stood still."""
        reading = self._stable or await self._look()
        if reading.trouble:
            raise TaskFailed(reading.trouble)
        return reading.text

    async def _settled(self, reading: _Reading) -> _Reading:
        for _ in range(_MAX_SETTLE_ROUNDS):
            await self._clock.sleep(self._settle_seconds)
            earlier, reading = reading, await self._look()
            if reading == earlier:
                return reading
        raise TaskFailed("keeps changing")

    async def _look(self) -> _Reading:
        return await anyio.to_thread.run_sync(_look, self._path, abandon_on_cancel=True)


def _look(path: Path) -> _Reading:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
        if len(data) > MAX_FILE_SIZE:
            return _Reading(trouble="is over the limit of 1 MB")
        if b"\0" in data:
            return _Reading(trouble="holds NUL bytes; save it as plain UTF-8 text")
        return _Reading(data.decode())
    except OSError as error:
        return _Reading(trouble=f"cannot be read: {error.strerror}")
    except UnicodeDecodeError:
        return _Reading(trouble="is not UTF-8 text; save it as UTF-8")
