"""Tunnels to the outside, and the ways to reach their owner."""

from instar_adapters.tunnels.messenger import Messenger
from instar_adapters.tunnels.provider import Provider

__all__ = ["Messenger", "Provider"]
