"""The `[tunnel]` area. Not built yet: it takes no settings and installs nothing."""

from instar_proto.machine import Settings
from instar_proto.runtime import Assembly


class TunnelSettings(Settings, frozen=True):
    pass


def install(assembly: Assembly, settings: TunnelSettings) -> None:
    pass
