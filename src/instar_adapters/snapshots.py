"""Where the beacon's snapshots come from. Any callable of the same shape will do as well."""

import subprocess
from collections.abc import Awaitable, Callable
from os import PathLike, fspath
from pathlib import Path
from typing import TypeAlias

import anyio

from instar_proto.beacon import Snapshot, SourceSnapshot
from instar_proto.beacon.settings import SourceSettings
from instar_proto.errors import TaskFailed

__all__ = ["FileTail", "Snapshot", "Source", "SourceSnapshot", "TmuxPane"]

Shown: TypeAlias = str | SourceSnapshot | None
Source: TypeAlias = Callable[[], Shown | Awaitable[Shown]]
"""Gives what the work shows now, or None if it cannot tell. A plain function runs in a thread."""

_TAIL_BYTES = 64 * 1024
_HISTORY_LINES = 200


class TmuxPane:
    """A pane's screen and recent history. `target` is as for `tmux -t`, such as `work:0.1`.

    The session id is the pane's option `@instar-session`, if it has been set.
    """

    def __init__(self, target: str, *, socket: str | PathLike[str] | None = None) -> None:
        SourceSettings(tmux_pane=target)  # It checks the target.
        self._command = [
            *("tmux", "-u", *(("-S", fspath(socket)) if socket else ())),
            # -J joins wrapped lines, so that no secret is split where redaction would miss it.
            *("capture-pane", "-p", "-J", "-S", f"-{_HISTORY_LINES}", "-t", target, ";"),
            *("display-message", "-p", "-t", target, "#{@instar-session}"),
        ]

    async def __call__(self) -> SourceSnapshot:
        try:
            done = await anyio.run_process(self._command, stdin=subprocess.DEVNULL, check=False)
        except FileNotFoundError:
            raise TaskFailed("tmux is not installed") from None
        if done.returncode:
            raise TaskFailed("tmux has no such server or pane")
        text, _, session = done.stdout.decode(errors="replace").removesuffix("\n").rpartition("\n")
        return SourceSnapshot(text, session or None)


class FileTail:
    """The last 64 KiB of a UTF-8 file. It is opened anew each time, so it may be rotated."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self._path = Path(path).absolute()

    def __call__(self) -> str:
        try:
            with self._path.open("rb") as file:
                start = file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
                tail = file.read(_TAIL_BYTES)
        except OSError as error:
            raise TaskFailed(f"{self._path}: {error.strerror or 'not a regular file'}") from None
        if start:
            tail = tail.partition(b"\n")[2] or tail  # A line cut in two would look new.
        # A progress bar may end each redraw with CR, which erases nothing until the next one.
        return tail.decode("utf-8-sig", errors="replace").rstrip("\r")
