"""A test kit for programs built on `Instar`: days pass at once, on asyncio and trio alike."""

from instar_adapters.testing.clock import VirtualClock
from instar_adapters.testing.harness import Harness
from instar_adapters.testing.model import ScriptedModel

__all__ = ["Harness", "ScriptedModel", "VirtualClock"]
