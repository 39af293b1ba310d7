"""Stays reachable through a tunnel, and never uses a relay without the owner's consent."""

from instar_proto.runtime import AreaSpec
from instar_proto.tunnel import tasks
from instar_proto.tunnel._stored_fields import TunnelMemory, recall, remember
from instar_proto.tunnel.forwarding import Mailbox
from instar_proto.tunnel.keeping import Keeper
from instar_proto.tunnel.machine import Tunnel
from instar_proto.tunnel.settings import TunnelSettings

__all__ = ["Tunnel", "events", "keeping", "tasks", "views"]


SPEC = AreaSpec[TunnelSettings](
    name="tunnel",
    is_on=lambda settings: settings.enabled,
    when_off="the tunnel is off; set `enabled = true` in [tunnel]",
    machines=(Tunnel, Keeper, TunnelMemory, Mailbox),
    tasks={
        tasks.Load: lambda _, task: recall(task.name),
        tasks.Save: lambda _, task: remember(task.name, task.stored),
    },
    # A rotation may be owed from a run in which it was on.
    while_off=(Mailbox, tasks.Load, tasks.Save),
)
