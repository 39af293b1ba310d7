"""Stays reachable through a tunnel, and never uses a relay without the owner's consent."""

from instar_proto.tunnel import events, keeping, tasks, views
from instar_proto.tunnel import forwarding as forwarding
from instar_proto.tunnel._spec import SPEC as SPEC
from instar_proto.tunnel.machine import Tunnel

__all__ = ["Tunnel", "events", "keeping", "tasks", "views"]
