"""Reads what `cloudflared` logs, a line at a time and in constant memory."""

import re

_QUICK_URL = re.compile(r"\|\s*+(https://[a-z0-9-]++\.trycloudflare\.com)\s*+\|")
_READY = "Registered tunnel connection"
_RATE_LIMITED = ("429 Too Many Requests", "error code: 1015")
_NETWORK = (
    "failed to request quick Tunnel",
    "Failed to dial",
    "Unable to establish connection",
    "edge discovery: error",
)
_NO_QUIC = re.compile(r"Failed to (?:dial a|create new) quic connection|dial to edge with quic")


class CloudflaredLog:
    """What a `cloudflared` process has logged so far: its URL, or why it fails."""

    def __init__(self, url: str | None = None) -> None:
        self.url = url
        """Known beforehand for a named tunnel, and read from the log for a quick one."""
        self.exit_reason = "process-exit"
        """Why it ended, should it end now."""
        self._is_registered = False
        self._quic_failures = 0

    @property
    def is_ready(self) -> bool:
        return self._is_registered and self.url is not None

    def is_udp_blocked(self, *, has_exited: bool = False) -> bool:
        """Whether to start again over http2 at once. While it runs, one failure may be chance."""
        return not self._is_registered and self._quic_failures > (0 if has_exited else 1)

    @property
    def doubts_protocol(self) -> bool:
        """Whether it got as far as dialling, and no further: the next run should try the other."""
        return not self._is_registered and self.url is not None

    def feed(self, line: str) -> None:
        self._quic_failures += _NO_QUIC.search(line) is not None
        if self.url is None and (match := _QUICK_URL.search(line)):
            self.url = match[1]
        if _READY in line:
            self._is_registered = True
        if any(phrase in line for phrase in _RATE_LIMITED):
            self.exit_reason = "rate-limited"
        elif self.exit_reason != "rate-limited" and any(phrase in line for phrase in _NETWORK):
            self.exit_reason = "network"
