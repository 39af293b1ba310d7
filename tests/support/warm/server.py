"""Imports the library, and then forks to run each program that a launcher asks for."""

import atexit
import gc
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import redirect_stderr, suppress
from importlib import import_module
from io import StringIO
from pathlib import Path

PACKAGES = ("instar_adapters.chat", "instar_adapters.cli", "instar_adapters.starlette")
MODULES = (
    *("instar_adapters.testing", "httpcore", "httpx", "rich.console", "rich.table"),
    *("anyio._backends._asyncio", "anyio._backends._trio", "hypercorn.asyncio", "hypercorn.trio"),
)


def import_library():
    gc.disable()
    for name in MODULES:
        import_module(name)
    for package in map(import_module, PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith(("__main__", "mcp")):
                import_module(module.name)
    with redirect_stderr(StringIO()):  # typer imports more when it first reads a value.
        import_module("instar_adapters.cli").main(["simulate", "--runs", "no number"])
    gc.freeze()
    gc.enable()


def serve(listener):
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as launcher:
            if os.fork() == 0:
                listener.close()
                try:
                    become_program(launcher)
                finally:
                    os._exit(0)
        wait_for_programs(os.WNOHANG)
    wait_for_programs(0)


def wait_for_programs(options):
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def become_program(launcher):
    for number, stream in enumerate(socket.recv_fds(launcher, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin, sys.stdout, sys.stderr = map(os.fdopen, (0, 1, 2), "rww", (-1, -1, 1))
    arguments, folder, environment = marshal.load(launcher.makefile("rb"))
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    launcher.sendall(b"%d\n" % os.getpid())
    threading.Thread(target=die_with, args=[launcher], daemon=True).start()
    status = status_of(arguments)
    # The interpreter's own exit, but for freeing every module, which is slow after a fork.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    launcher.sendall(b"%d" % status)


def die_with(launcher):
    with suppress(OSError):
        launcher.recv(1)
    signal.raise_signal(signal.SIGKILL)


def status_of(arguments):
    try:
        run(arguments)
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def run(arguments):
    match arguments:
        case ["-c", code, *rest]:
            sys.path[0], sys.argv = "", ["-c", *rest]
            exec(code, {"__name__": "__main__"})
        case ["-m", module, *rest]:
            sys.path[0], sys.argv = str(Path.cwd()), [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_]:
            sys.path[0], sys.argv = str(Path(script).resolve().parent), arguments
            runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    import_library()
    serve(socket.socket(fileno=int(sys.argv[1])))
