"""The settings of all seven areas, and the assembly that they describe."""

from functools import partial
from typing import Any

from msgspec import field
from msgspec.structs import force_setattr, replace

from instar_proto import access, beacon, flow, hub, inbox, org, permissions, routing, topics, tunnel
from instar_proto.beacon import BeaconSettings
from instar_proto.beacon.settings import quiet_hours_of
from instar_proto.conversation import _outbound as outbound
from instar_proto.conversation._approvals import recheck_calls
from instar_proto.conversation._call_records import RecheckCalls
from instar_proto.conversation._recall import erase_item
from instar_proto.conversation._resent import RESENT
from instar_proto.conversation._sent_notes import NOTES, apply_retention
from instar_proto.conversation._status_lines import review_line
from instar_proto.conversation._tombstones import Tombstones
from instar_proto.conversation._tools import CALLS
from instar_proto.conversation.proxy import _history as proxy_history
from instar_proto.conversation.proxy import _links as proxy_links
from instar_proto.hub import HubSettings
from instar_proto.machine import IdSource, Settings
from instar_proto.org import OrgSettings
from instar_proto.org.events import RecordRelease
from instar_proto.permissions import PermissionSettings
from instar_proto.routing import RoutingSettings
from instar_proto.runtime import AreaSpec, Assembly
from instar_proto.times import zone_named
from instar_proto.topics import TopicHooks, TopicSettings
from instar_proto.topics._behind import ApplyRetention
from instar_proto.topics._reading import tick_all
from instar_proto.topics.events import EraseItem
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
    time_zone: str | None = None
    """The users' time zone, by its IANA name, until a message gives its own. By default UTC."""

    def __post_init__(self) -> None:
        if zone_named(self.time_zone) and self.time_zone and not self.beacon.time_zone:
            force_setattr(self, "beacon", replace(self.beacon, time_zone=self.time_zone))
        quiet_hours_of(self.beacon)


AREAS: tuple[AreaSpec[Any], ...] = (
    topics.SPEC,
    routing.SPEC,
    org.SPEC,
    permissions.SPEC,
    hub.SPEC,
    beacon.SPEC,
    tunnel.SPEC,
    access.SPEC,
    inbox.SPEC,
    CALLS,
    proxy_history.SPEC,
    proxy_links.SPEC,
    RESENT,
)


def assemble(config: Config, new_id: IdSource, hooks: TopicHooks | None = None) -> Assembly:
    """Every area, on or off as `config` says, and the flows that join them, for a host to run."""
    assembly = Assembly(new_id)
    hooks = hooks or TopicHooks()
    hooks = replace(hooks, rank_of=hooks.rank_of or config.permissions.rank_of)
    if config.hub.topic is not None:
        hooks = replace(hooks, context_turns=config.hub.max_turns)
    if config.org.enabled:
        hooks = replace(hooks, rules_for=partial(org.flows.constraints, config.org))
    hooks = replace(hooks, time_zone=hooks.time_zone or config.time_zone)
    if config.models.embed:
        hooks = replace(hooks, has_embedder=True)
    for area in AREAS:
        assembly.add(area, getattr(config, area.name, None), hooks)
    assembly.add(NOTES, config.topics)
    joints = AreaSpec[Config](
        name="conversation",
        machines=(Tombstones,),
        tasks={
            ApplyRetention: lambda _, task: _apply_retention(),
            beacon.events.ReviewLine: lambda _, task: review_line(config.org, task),
            EraseItem: lambda _, task: erase_item(assembly, config, task),
            RecheckCalls: recheck_calls,
            RecordRelease: lambda _, task: outbound.record_release(assembly, config, task),
        },
    )
    assembly.add(joints, config)
    return assembly


def _apply_retention() -> flow.Flow[None]:
    yield from tick_all()
    yield from apply_retention()
