"""A real PostgreSQL server, and a real PgBouncer, of the test's own, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg

# Neither program runs as root.
_USER = "nobody" if os.geteuid() == 0 else None


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def programs():
    """The folder with `initdb`, which Debian keeps off the PATH. None if there is none."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


class Server:
    def __init__(self, folder, syncs):
        self._syncs = syncs
        self._folder, self._names = folder, count()
        self._port = _free_port()
        self._run("initdb", "--username=instar", "--auth=trust", "--no-sync", "--encoding=UTF8")

    def _run(self, program, *arguments):
        if _USER:
            shutil.chown(self._folder, _USER)
        command = [programs() / program, "-D", f"{self._folder}/data", *arguments]
        subprocess.run(command, user=_USER, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' -c fsync={self._syncs}"
        self._run("pg_ctl", "start", "--wait", "-t300", "-l", f"{self._folder}/log", "-o", options)

    @property
    def log(self):
        return Path(self._folder, "log").read_text()

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    @contextmanager
    def frozen(self):
        """Its processes are stopped, while the kernel still accepts connections for it."""
        main = int(Path(self._folder, "data/postmaster.pid").read_text().split()[0])
        os.kill(main, signal.SIGSTOP)
        stopped = [main]
        try:
            for child in Path(f"/proc/{main}/task/{main}/children").read_text().split():
                os.kill(int(child), signal.SIGSTOP)
                stopped.append(int(child))
            yield
        finally:
            for process in reversed(stopped):
                os.kill(process, signal.SIGCONT)

    @contextmanager
    def pooled(self, url, size):
        """Gives the URL of PgBouncer in transaction mode, with so many connections to share."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "PgBouncer is not installed"
        port, settings = _free_port(), Path(self._folder, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._port} user=instar\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {size}\n"
            "log_connections = 0\nlog_disconnections = 0\n"
        )
        with subprocess.Popen([program, settings], user=_USER, stderr=subprocess.PIPE) as process:
            try:
                assert any(b"process up" in line for line in process.stderr)
                yield url.replace(f":{self._port}/", f":{port}/")
            finally:
                process.kill()

    def new_database(self, encoding="UTF8"):
        name, base = f"test{next(self._names)}", f"postgresql://instar@127.0.0.1:{self._port}"
        with psycopg.connect(f"{base}/postgres", autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE 'C' ENCODING {encoding}")
        return f"{base}/{name}"


@contextmanager
def running_server(*, syncs=False):
    """If it `syncs`, a restart syncs every database that tests have made, which takes minutes."""
    assert programs(), "PostgreSQL's server programs are not installed"
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder, syncs)
        server.start()
        try:
            yield server
        finally:
            server.stop()
