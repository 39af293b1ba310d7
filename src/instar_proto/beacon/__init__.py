"""The promise beacon: it reports on open commitments, and goes quiet when nothing changes."""

from instar_proto.beacon import events, flows
from instar_proto.beacon._commitment import Commitment, Status, Terms
from instar_proto.beacon._snapshot import Snapshot, snapshot_changed
from instar_proto.beacon._spec import SPEC, install
from instar_proto.beacon.flows import ActiveContext
from instar_proto.beacon.machine import Beacon
from instar_proto.beacon.settings import BeaconSettings, SourceSettings

__all__ = [
    "SPEC",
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
