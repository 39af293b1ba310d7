"""Python processes that start with the library already imported.

Importing it takes most of a second, and the tests start hundreds of programs. So one server
imports it once and forks for each. A program still has its own process, arguments, folder,
environment, streams and exit status, and gets the signals that ask it to stop.

Use `sys.executable` instead to test what is imported, how the interpreter exits, or anything that
needs the program's own process id, its limits, or more open files than the three streams.
"""

import atexit
import os
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).parent


def python():
    """A stand-in for `sys.executable`, which takes a script, `-m` or `-c`."""
    return str(_programs() / "python")


def instar_proto():
    return str(_programs() / "instar-proto")


def path():
    """A PATH on which `python` and `instar-proto` are those above."""
    return f"{_programs()}{os.pathsep}{os.environ['PATH']}"


@cache
def _programs():
    """Start the server, and give the folder of the programs that call it."""
    scratch = TemporaryDirectory()
    atexit.register(scratch.cleanup)
    folder = Path(scratch.name)
    launcher = f"#!{sys.executable} -IS\n{(HERE / 'launcher.py').read_text()}\n"
    address = str(folder / "socket")
    for name, first in {"python": [], "instar-proto": ["-m", "instar_adapters.cli"]}.items():
        (folder / name).write_text(f"{launcher}launch({address!r}, {first})\n")
        (folder / name).chmod(0o700)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        command = [sys.executable, HERE / "server.py", str(listener.fileno())]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
    atexit.register(server.communicate)  # It ends with its input, so also if we are killed.
    return folder
