"""Tunnels to the outside, and the ways to reach their owner."""

from instar_adapters.tunnels._provider import Messenger, Provider

__all__ = ["Messenger", "Provider"]
