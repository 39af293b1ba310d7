"""Deterministic simulation: the real machines and flows in virtual time, with no event loop."""

from instar_proto.sim import steps
from instar_proto.sim._host import Host
from instar_proto.sim._invariants import Invariant
from instar_proto.sim._runs import play, simulate
from instar_proto.sim._world import World
from instar_proto.sim.steps import Faults, Scenario

__all__ = ["Faults", "Host", "Invariant", "Scenario", "World", "play", "simulate", "steps"]
