"""Deterministic simulation: the real machines and flows in virtual time, with no event loop."""

from instar_proto.runtime import Run
from instar_proto.sim import steps
from instar_proto.sim._chat import Sent
from instar_proto.sim._generate import generate
from instar_proto.sim._host import START, Host, Outcome
from instar_proto.sim._invariant import Invariant
from instar_proto.sim._runs import Failure, Report, Result, play, simulate
from instar_proto.sim._world import World
from instar_proto.sim.steps import Faults, Scenario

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
