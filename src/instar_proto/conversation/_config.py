"""The settings of all seven areas, and the assembly that they describe."""

from msgspec import field

from instar_proto import beacon, hub, org, permissions, routing, topics, tunnel
from instar_proto.beacon import BeaconSettings
from instar_proto.conversation import _inbound as inbound
from instar_proto.conversation import _outbound as outbound
from instar_proto.hub import HubSettings
from instar_proto.machine import IdSource, Settings
from instar_proto.org import OrgSettings
from instar_proto.permissions import PermissionSettings
from instar_proto.routing import RoutingSettings
from instar_proto.runtime import Assembly
from instar_proto.topics import TopicHooks, TopicSettings
from instar_proto.tunnel import TunnelSettings


class Config(Settings, frozen=True):
    """A field for each section of `instar.toml`. Only topics is on by default."""

    topics: TopicSettings = field(default_factory=TopicSettings)
    models: RoutingSettings = field(default_factory=RoutingSettings)
    org: OrgSettings = field(default_factory=OrgSettings)
    permissions: PermissionSettings = field(default_factory=PermissionSettings)
    hub: HubSettings = field(default_factory=HubSettings)
    beacon: BeaconSettings = field(default_factory=BeaconSettings)
    tunnel: TunnelSettings = field(default_factory=TunnelSettings)


def assemble(config: Config, new_id: IdSource, hooks: TopicHooks | None = None) -> Assembly:
    assembly = Assembly(new_id)
    topics.install(assembly, config.topics, hooks)
    routing.install(assembly, config.models)
    org.install(assembly, config.org)
    permissions.install(assembly, config.permissions)
    hub.install(assembly, config.hub)
    beacon.install(assembly, config.beacon)
    tunnel.install(assembly, config.tunnel)
    inbound.install(assembly, config)
    outbound.install(assembly, config)
    return assembly
