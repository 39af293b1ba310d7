"""The tunnel as `GET /tunnel` shows it. No view holds a nonce or a PIN."""

from typing import Literal

from msgspec import Struct

from instar_proto.times import iso
from instar_proto.tunnel._attempts import Reason
from instar_proto.tunnel._transitions import State
from instar_proto.tunnel.machine import Tunnel

NAMED = "cloudflare-named"
QUICK = "cloudflare-quick"


class LifecycleStatus(Struct, frozen=True, rename="camel"):
    """The tunnel's state, and why it last failed."""

    state: State
    active_provider: str | None
    last_failure_reason: Reason | None
    episode_id: str | None
    rotation_pending: bool


class TunnelStatus(Struct, frozen=True, rename="camel"):
    """Whether a tunnel is up, and at which URL."""

    enabled: bool
    running: bool
    url: str | None
    type: Literal["quick", "named"]
    started_at: str | None
    lifecycle: LifecycleStatus

    @property
    def summary(self) -> "TunnelSummary":
        return TunnelSummary(self.lifecycle.active_provider, self.running)


class TunnelSummary(Struct, frozen=True):
    """The part of the tunnel's status that people other than the owner may be told."""

    provider: str | None
    active: bool


def status(tunnel: Tunnel, *, enabled: bool, is_named: bool, is_marked: bool) -> TunnelStatus:
    """The tunnel's status.

    `is_named` is how the tunnel is configured; one that serves has the last word.
    """
    provider, since = tunnel.provider, tunnel.serving_since
    return TunnelStatus(
        enabled,
        provider is not None,
        tunnel.url,
        "named" if is_named and provider != QUICK else "quick",
        None if since is None else iso(since),
        LifecycleStatus(tunnel.state, provider, tunnel.reason, tunnel.episode_id, is_marked),
    )
