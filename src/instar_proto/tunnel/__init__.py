"""Stays reachable through a tunnel, and never uses a relay without the owner's consent."""

from instar_proto.tunnel import events, forwarding, keeping, tasks, views
from instar_proto.tunnel._cloudflared import CloudflaredLog
from instar_proto.tunnel._memory import Stored, TunnelMemory, recall, remember
from instar_proto.tunnel._spec import SPEC
from instar_proto.tunnel._transitions import TRANSITIONS, State, diagram
from instar_proto.tunnel._wording import callback_data, parse_callback
from instar_proto.tunnel.machine import Tunnel, grant_and_wait
from instar_proto.tunnel.settings import TunnelSettings
from instar_proto.tunnel.tasks import PendingConsent

__all__ = [
    "SPEC",
    "TRANSITIONS",
    "CloudflaredLog",
    "PendingConsent",
    "State",
    "Stored",
    "Tunnel",
    "TunnelMemory",
    "TunnelSettings",
    "callback_data",
    "diagram",
    "events",
    "forwarding",
    "grant_and_wait",
    "keeping",
    "parse_callback",
    "recall",
    "remember",
    "tasks",
    "views",
]
