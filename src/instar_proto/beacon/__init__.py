"""The promise beacon: it reports on open commitments, and goes quiet when nothing changes."""

from instar_proto.beacon import events, flows
from instar_proto.beacon._commitment import Commitment, Status, Terms
from instar_proto.beacon._directory import DirectoryPage, IdCounter
from instar_proto.beacon._snapshot import Snapshot, snapshot_changed
from instar_proto.beacon.flows import ActiveContext
from instar_proto.beacon.machine import Beacon
from instar_proto.beacon.settings import BeaconSettings, SourceSettings
from instar_proto.runtime import Assembly

__all__ = [
    "ActiveContext",
    "Beacon",
    "BeaconSettings",
    "Commitment",
    "Snapshot",
    "SourceSettings",
    "Status",
    "Terms",
    "events",
    "flows",
    "install",
    "snapshot_changed",
]


def install(assembly: Assembly, settings: BeaconSettings) -> None:
    """The host supplies the handler of `events.TakeSnapshot`."""
    # Commitments from when the beacon was on must still go when their topic is forgotten.
    assembly.host(
        Beacon,
        lambda name, records: Beacon(name, assembly.new_id, settings, records),
        ticks=settings.enabled,
    )
    assembly.host(DirectoryPage, DirectoryPage)
    assembly.handle(events.UnlistCommitments, flows.unlist)
    assembly.on_forget.append(flows.forget)
    if not settings.enabled:
        return
    assembly.host(IdCounter, IdCounter)
    assembly.handle(events.LookAtTopic, flows.look)
    assembly.handle(events.Describe, flows.describe)
    assembly.on_user_message.append(flows.hear)
    assembly.briefs.append(flows.brief)
