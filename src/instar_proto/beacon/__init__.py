"""The promise beacon: it notices promises, reports on them, and wakes the agent to keep them."""

from instar_proto.beacon import events, flows
from instar_proto.beacon._commitment import (
    MAX_PAUSE_AFTER,
    MAX_PROMISE_CHARACTERS,
    TIMES,
    Closer,
    Commitment,
    Status,
    Terms,
)
from instar_proto.beacon._detection import due_time
from instar_proto.beacon._overdue import overdue
from instar_proto.beacon._snapshot import SourceSnapshot, snapshot_changed
from instar_proto.beacon._spec import SPEC
from instar_proto.beacon.flows import ActiveContext
from instar_proto.beacon.machine import Beacon
from instar_proto.beacon.settings import BeaconSettings, SourceSettings

Snapshot = SourceSnapshot
"""Its name in the first release's manual."""

__all__ = [
    "MAX_PAUSE_AFTER",
    "MAX_PROMISE_CHARACTERS",
    "SPEC",
    "TIMES",
    "ActiveContext",
    "Beacon",
    "BeaconSettings",
    "Closer",
    "Commitment",
    "Snapshot",
    "SourceSettings",
    "SourceSnapshot",
    "Status",
    "Terms",
    "due_time",
    "events",
    "flows",
    "overdue",
    "snapshot_changed",
]
