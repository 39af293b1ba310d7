"""Tunnels to the outside, and the ways to reach their owner."""

from instar_adapters.tunnels._messenger import Messenger
from instar_adapters.tunnels._provider import Provider

__all__ = ["Messenger", "Provider"]
