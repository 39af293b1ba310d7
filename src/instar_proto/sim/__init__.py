"""Deterministic simulation: the real machines and flows in virtual time, with no event loop."""

from instar_proto.sim.host import START, Host, Outcome
from instar_proto.sim.scheduler import Run

__all__ = ["START", "Host", "Outcome", "Run"]
