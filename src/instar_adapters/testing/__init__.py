"""A test kit for programs built on `Instar`: days pass at once, on asyncio and trio alike."""

from instar_adapters.testing._harness import Harness
from instar_adapters.testing._model import ScriptedModel

__all__ = ["Harness", "ScriptedModel"]
