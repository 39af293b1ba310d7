"""The `[server]` section."""

from instar_proto.machine import Settings


class ServerSettings(Settings, frozen=True):
    pass
