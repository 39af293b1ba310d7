"""Stays reachable through a tunnel, and never uses a relay without the owner's consent."""

from instar_proto.runtime import Assembly
from instar_proto.tunnel import events, forwarding, tasks, views
from instar_proto.tunnel.cloudflared import CloudflaredLog
from instar_proto.tunnel.memory import Stored, TunnelMemory, recall, remember
from instar_proto.tunnel.settings import TunnelSettings
from instar_proto.tunnel.tasks import PendingConsent
from instar_proto.tunnel.transitions import TRANSITIONS, State, diagram
from instar_proto.tunnel.tunnel import Tunnel, grant_and_wait
from instar_proto.tunnel.wording import callback_data, parse_callback

__all__ = [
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
    "install",
    "parse_callback",
    "recall",
    "remember",
    "tasks",
    "views",
]


def install(assembly: Assembly, settings: TunnelSettings) -> None:
    """Also when the tunnel is off: a rotation may be owed from a run in which it was on."""
    assembly.host(Tunnel, lambda name, _: Tunnel(settings, assembly.new_id, name))
    assembly.host(TunnelMemory, TunnelMemory)
    assembly.host(forwarding.Mailbox, forwarding.Mailbox)
    assembly.handle(tasks.Load, lambda task: recall(task.name))
    assembly.handle(tasks.Save, lambda task: remember(task.name, task.stored))
