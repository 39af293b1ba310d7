"""The tunnel under test: a scripted world, nine invariants, and an explorer of interleavings."""

from instar_proto.sim.tunnel.world import ScriptedProvider, World

__all__ = ["ScriptedProvider", "World"]
