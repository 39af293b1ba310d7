"""Deterministic simulation: the real machines and flows in virtual time, with no event loop."""

from instar_proto.sim import scenario as steps
from instar_proto.sim.chat import Sent
from instar_proto.sim.generate import generate
from instar_proto.sim.host import START, Host, Outcome
from instar_proto.sim.invariants import Invariant
from instar_proto.sim.runs import Failure, Report, Result, play, simulate
from instar_proto.sim.scenario import Faults, Scenario
from instar_proto.sim.scheduler import Run
from instar_proto.sim.world import World

__all__ = [
    "START",
    "Failure",
    "Faults",
    "Host",
    "Invariant",
    "Outcome",
    "Report",
    "Result",
    "Run",
    "Scenario",
    "Sent",
    "World",
    "generate",
    "play",
    "simulate",
    "steps",
]
