"""The tunnel under test: a scripted world, nine invariants, and an explorer of interleavings."""

from instar_proto.sim.tunnel.explorer import Report, explore
from instar_proto.sim.tunnel.invariants import INVARIANTS, Invariants, Violation
from instar_proto.sim.tunnel.world import ScriptedProvider, World

__all__ = [
    "INVARIANTS",
    "Invariants",
    "Report",
    "ScriptedProvider",
    "Violation",
    "World",
    "explore",
]
