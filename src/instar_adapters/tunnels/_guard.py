"""Runs a program that must not outlive its parent, however the parent ends.

    python guard.py PROGRAM [ARGUMENT ...]

Start it in a session of its own, with a pipe as stdin. When that pipe closes or has input, the
program gets SIGTERM, and SIGKILL if it lingers. This file is run as a script and imports nothing
of ours.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

_GRACE_SECONDS = 5.0
_POLL_SECONDS = 0.1
_PR_SET_PDEATHSIG = 1


def _die_with_guard() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _supervise(command: list[str]) -> None:
    parent = os.getppid()
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=_die_with_guard)
    # A fork of the parent may hold the pipe open after the parent has gone.
    while child.poll() is None and os.getppid() == parent:
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            break
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(_GRACE_SECONDS)
    child.kill()
    child.wait()


if __name__ == "__main__":
    try:
        _supervise(sys.argv[1:])
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)  # Whatever the program itself has started.
