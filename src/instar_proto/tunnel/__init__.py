"""Stays reachable through a tunnel, and never uses a relay without the owner's consent."""

from instar_proto.runtime import Assembly
from instar_proto.tunnel.settings import TunnelSettings

__all__ = ["TunnelSettings", "install"]


def install(assembly: Assembly, settings: TunnelSettings) -> None:
    pass
