"""The tunnel under test: a scripted world, nine invariants, and an explorer of interleavings."""

from instar_proto.sim.tunnel._explorer import explore
from instar_proto.sim.tunnel._invariants import Invariants
from instar_proto.sim.tunnel._world import World

__all__ = ["Invariants", "World", "explore"]
