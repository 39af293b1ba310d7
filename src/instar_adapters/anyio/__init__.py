"""The one driver. It runs on asyncio and trio alike, and hosts any machine, flow and task."""

from instar_adapters.anyio._clock import Clock, SystemClock
from instar_adapters.anyio._driver import Driver

__all__ = ["Clock", "Driver", "SystemClock"]
