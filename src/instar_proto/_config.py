"""The settings of all areas."""

from msgspec import field
from msgspec.structs import force_setattr, replace

from instar_proto.beacon.settings import BeaconSettings, quiet_hours_of
from instar_proto.hub.settings import HubSettings
from instar_proto.machine import Settings
from instar_proto.org import OrgSettings
from instar_proto.permissions import PermissionSettings
from instar_proto.routing import RoutingSettings
from instar_proto.times import zone_named
from instar_proto.topics.settings import TopicSettings
from instar_proto.tunnel.settings import TunnelSettings


class Config(Settings, frozen=True):
    """All the settings: a field for each section of `instar.toml`. Only topics is on by default."""

    topics: TopicSettings = field(default_factory=TopicSettings)
    models: RoutingSettings = field(default_factory=RoutingSettings)
    org: OrgSettings = field(default_factory=OrgSettings)
    permissions: PermissionSettings = field(default_factory=PermissionSettings)
    hub: HubSettings = field(default_factory=HubSettings)
    beacon: BeaconSettings = field(default_factory=BeaconSettings)
    tunnel: TunnelSettings = field(default_factory=TunnelSettings)
    time_zone: str | None = None
    """The users' time zone, by its IANA name, until a message gives its own. By default UTC."""

    def __post_init__(self) -> None:
        if zone_named(self.time_zone) and self.time_zone and not self.beacon.time_zone:
            force_setattr(self, "beacon", replace(self.beacon, time_zone=self.time_zone))
        quiet_hours_of(self.beacon)
