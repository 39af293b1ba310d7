"""The tunnel under test: a scripted world, nine invariants, and an explorer of interleavings."""

from instar_proto.sim.tunnel._explorer import Report, explore
from instar_proto.sim.tunnel._invariants import INVARIANTS, Invariants, Violation
from instar_proto.sim.tunnel._world import ScriptedProvider, World

__all__ = [
    "INVARIANTS",
    "Invariants",
    "Report",
    "ScriptedProvider",
    "Violation",
    "World",
    "explore",
]
