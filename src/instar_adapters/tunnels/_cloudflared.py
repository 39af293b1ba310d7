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
from instar_proto.internal.tunnel import CloudflaredLog
from instar_proto.tunnel.settings import TunnelSettings
from instar_proto.tunnel.views import NAMED, QUICK

_GUARD = Path(__file__).with_name("_guard.py")
_EMPTY_CONFIG = Path(__file__).with_name("quick.yml")
_METRICS = ("--metrics", "127.0.0.1:0")
_MAX_LINE_BYTES = 8192


def tunnel_token() -> str | None:
    return os.environ.get("TUNNEL_TOKEN", "").strip() or None


def is_named(settings: TunnelSettings) -> bool:
    return bool(settings.hostname and (settings.config_file or tunnel_token()))


class _Cloudflare(Provider):
    tier = 1

    def __init__(self, settings: TunnelSettings) -> None:
        self._settings = settings
        self._prefers_http2 = False

    async def _connect(
        self, flags: list[str], url: str | None, token: str | None, ready: Callable[[str], None]
    ) -> None:
        """Run `cloudflared`, and run it again over HTTP/2 if UDP turns out to be blocked."""
        program, chosen = self._settings.cloudflared, self._settings.protocol
        while True:
            protocol = "http2" if chosen == "auto" and self._prefers_http2 else chosen
            may_switch, log = protocol == "auto", CloudflaredLog(url)
            choice = [] if may_switch else ["--protocol", protocol]
            try:
                await _run(program, [*choice, *flags], token, log, ready, may_switch)
            finally:
                self._prefers_http2 ^= log.doubts_protocol
            if not (may_switch and log.is_udp_blocked(has_exited=True)):
                raise TaskFailed(log.exit_reason)
            self._prefers_http2 = True


class QuickTunnel(_Cloudflare):
    """A tunnel that needs no account, under a new random name each time."""

    name = QUICK
    has_new_names = True

    async def run(self, port: int, ready: Callable[[str], None]) -> None:
        flags = ["--config", str(_EMPTY_CONFIG), *_METRICS, "--url", f"http://127.0.0.1:{port}"]
        await self._connect(flags, None, None, ready)


class NamedTunnel(_Cloudflare):
    """A named Cloudflare tunnel. Its own configuration says which local port it leads to."""

    name = NAMED

    async def run(self, port: int, ready: Callable[[str], None]) -> None:
        settings = self._settings
        config = ["--config", settings.config_file] if settings.config_file else []
        url = f"https://{settings.hostname}"
        await self._connect([*_METRICS, *config, "run"], url, tunnel_token(), ready)


async def _run(
    program: str,
    flags: list[str],
    token: str | None,
    log: CloudflaredLog,
    ready: Callable[[str], None],
    may_switch: bool,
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
        await _follow(guard, log, ready, may_switch)
    finally:
        with anyio.CancelScope(shield=True):
            await _end(guard)


async def _follow(
    guard: Process, log: CloudflaredLog, ready: Callable[[str], None], may_switch: bool
) -> None:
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
        if may_switch and log.is_udp_blocked():
            return
    log.feed(rest.decode(errors="replace"))


async def _end(guard: Process) -> None:
    assert guard.stdin is not None
    with suppress(OSError, anyio.BrokenResourceError, anyio.ClosedResourceError):
        await guard.stdin.send(b"\n")
    await guard.wait()
    with suppress(OSError):
        os.killpg(guard.pid, signal.SIGKILL)  # In case someone killed the guard itself.
    await guard.aclose()
