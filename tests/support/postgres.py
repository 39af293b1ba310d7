"""A real PostgreSQL server of the test's own, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg


def programs():
    """The folder with `initdb`, which Debian keeps off the PATH. None if there is none."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


class Server:
    def __init__(self, folder):
        self._folder, self._names = folder, count()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._run("initdb", "--username=instar", "--auth=trust", "--no-sync", "--encoding=UTF8")

    def _run(self, program, *arguments):
        # PostgreSQL refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(self._folder, user)
        command = [programs() / program, "-D", f"{self._folder}/data", *arguments]
        subprocess.run(command, user=user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k ''"
        self._run("pg_ctl", "start", "--wait", "-l", f"{self._folder}/log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self, encoding="UTF8"):
        name, base = f"test{next(self._names)}", f"postgresql://instar@127.0.0.1:{self._port}"
        with psycopg.connect(f"{base}/postgres", autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE 'C' ENCODING {encoding}")
        return f"{base}/{name}"


@contextmanager
def running_server():
    assert programs(), "PostgreSQL's server programs are not installed"
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()
