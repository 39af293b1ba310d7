"""Cloudflare's quick and named tunnels, through a `cloudflared` that the operator installed."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import Process

from instar_adapters.tunnels._provider import Provider
from instar_proto.errors import TaskFailed
from instar_proto.tunnel import CloudflaredLog, TunnelSettings
from instar_proto.tunnel.views import NAMED, QUICK

_GUARD = Path(__file__).with_name("_guard.py")
_EMPTY_CONFIG = Path(__file__).with_name("quick.yml")
_METRICS = ("--metrics", "127.0.0.1:0")
_MAX_LINE_BYTES = 8192


def tunnel_token() -> str | None:
    return os.environ.get("TUNNEL_TOKEN", "").strip() or None


def is_named(settings: TunnelSettings) -> bool:
    return bool(settings.hostname and (settings.config_file or tunnel_token()))


class QuickTunnel(Provider):
    name = QUICK
    tier = 1

    def __init__(self, settings: TunnelSettings) -> None:
        self._program = settings.cloudflared

    async def run(self, port: int, ready: Callable[[str], None]) -> None:
        flags = ["--config", str(_EMPTY_CONFIG), *_METRICS, "--url", f"http://127.0.0.1:{port}"]
        await _run(self._program, flags, None, CloudflaredLog(), ready)


class NamedTunnel(Provider):
    """Its own configuration, not we, says which local port it leads to."""

    name = NAMED
    tier = 1

    def __init__(self, settings: TunnelSettings) -> None:
        self._settings = settings

    async def run(self, port: int, ready: Callable[[str], None]) -> None:
        settings = self._settings
        config = ["--config", settings.config_file] if settings.config_file else []
        log = CloudflaredLog(f"https://{settings.hostname}")
        await _run(settings.cloudflared, [*_METRICS, *config, "run"], tunnel_token(), log, ready)


async def _run(
    program: str,
    flags: list[str],
    token: str | None,
    log: CloudflaredLog,
    ready: Callable[[str], None],
) -> None:
    path = shutil.which(program)
    if path is None:
        raise TaskFailed("binary-missing")
    # cloudflared takes any TUNNEL_* variable for a flag.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TUNNEL_")}
    if token:
        environment["TUNNEL_TOKEN"] = token
    with anyio.CancelScope(shield=True):
        guard = await anyio.open_process(
            [sys.executable, "-I", "-S", _GUARD, path, "tunnel", "--no-autoupdate", *flags],
            stdout=subprocess.DEVNULL,
            env=environment,
            start_new_session=True,
        )
    try:
        await _follow(guard, log, ready)
    finally:
        with anyio.CancelScope(shield=True):
            await _end(guard)
    raise TaskFailed(log.exit_reason)


async def _follow(guard: Process, log: CloudflaredLog, ready: Callable[[str], None]) -> None:
    """Read the log to its end. A full pipe would stall the tunnel."""
    assert guard.stderr is not None
    rest, was_ready = b"", False
    async for chunk in guard.stderr:
        *lines, rest = (rest[-_MAX_LINE_BYTES:] + chunk).split(b"\n")
        for line in lines:
            log.feed(line.decode(errors="replace"))
        if log.url and log.is_ready and not was_ready:
            was_ready = True
            ready(log.url)
    log.feed(rest.decode(errors="replace"))


async def _end(guard: Process) -> None:
    assert guard.stdin is not None
    with suppress(OSError, anyio.BrokenResourceError, anyio.ClosedResourceError):
        await guard.stdin.send(b"\n")
    await guard.wait()
    with suppress(OSError):
        os.killpg(guard.pid, signal.SIGKILL)  # In case someone killed the guard itself.
    await guard.aclose()
