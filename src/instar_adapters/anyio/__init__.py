"""The driver, which does a host's I/O on asyncio and trio alike."""

from instar_adapters.anyio._clock import Clock
from instar_adapters.anyio._driver import Driver

__all__ = ["Clock", "Driver"]
