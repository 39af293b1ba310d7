"""The tmux source against a real server of our own, on a private socket."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import anyio
import pytest

from instar_adapters.snapshots import TmuxPane
from instar_adapters.testing import Harness
from instar_proto.errors import TaskFailed

pytestmark = pytest.mark.anyio

TICKING = r"""
import itertools, time
for tick in itertools.count():
    spinner, clock = "⠋⠙⠹⠸"[tick % 4], time.strftime("%H:%M:%S")
    print(f"\r\x1b[K\x1b[32m{spinner}\x1b[0m {clock} ({tick}s)", end="", flush=True)
    time.sleep(0.02)
"""
COUNTING = r"""
import itertools, time
for row in itertools.count():
    print(f"{time.strftime('%H:%M:%S')} imported {row} rows", flush=True)
    time.sleep(0.02)
"""


class Server:
    def __init__(self, socket):
        self.socket = socket

    def __call__(self, *arguments):
        command = ["tmux", "-u", "-f", os.devnull, "-S", self.socket, *arguments]
        subprocess.run(command, check=True, timeout=30)

    def run(self, name, program):
        self("new-session", "-d", "-x", "60", "-s", name, sys.executable, "-Xutf8", "-c", program)
        return TmuxPane(f"={name}:", socket=self.socket)


@pytest.fixture
def tmux(monkeypatch):
    assert shutil.which("tmux"), "these tests need tmux on PATH"
    monkeypatch.delenv("TMUX", raising=False)
    # Not tmp_path: a socket's path has room for about 100 bytes.
    with tempfile.TemporaryDirectory() as folder:
        server = Server(str(Path(folder, "tmux")))
        try:
            yield server
        finally:
            server("kill-server")


async def redrawn(pane, before=""):
    with anyio.fail_after(30):
        while True:
            if (text := (await pane()).text.strip()) not in ("", before):
                return text
            await anyio.sleep(0.02)


async def test_a_ticking_clock_pauses_and_real_progress_does_not(tmux):
    panes = {"clock": tmux.run("clock", TICKING), "import": tmux.run("import", COUNTING)}
    sources = {name: {"tmux_pane": f"={name}:", "tmux_socket_file": tmux.socket} for name in panes}
    async with Harness.open(config={"beacon": {"enabled": True, "sources": sources}}) as kit:
        kit.patience = 30
        for name, pane in panes.items():
            await redrawn(pane)
            await kit.instar.beacon.promise(name, "I'll report back")
        for _ in range(5):
            for pane in panes.values():
                await redrawn(pane, await redrawn(pane))
            await kit.advance(minutes=10)
    heard = {
        name: [n.data["notices"][0]["kind"] for n in kit.notices if n.topic == name]
        for name in panes
    }
    assert heard == {"clock": ["heartbeat"] * 3 + ["paused"], "import": ["progress"] * 5}


async def test_wrapped_lines_are_whole_and_the_session_is_the_panes_option(tmux):
    pane = tmux.run("job", "print('构建 ' + 'x' * 150); input()")
    assert await redrawn(pane) == "构建 " + "x" * 150
    assert (await pane()).session is None
    tmux("set-option", "-p", "-t", "job", "@instar-session", "run-2")
    assert (await pane()).session == "run-2"


async def test_a_missing_pane_or_server_is_a_failed_capture(tmux):
    tmux.run("job", "input()")
    for pane in (TmuxPane("=gone:", socket=tmux.socket), TmuxPane("job", socket=tmux.socket + "2")):
        with pytest.raises(TaskFailed, match="no such server or pane"):
            await pane()
