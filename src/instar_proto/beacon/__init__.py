"""The promise beacon: it notices promises, reports on them, and wakes the agent to keep them."""

from instar_proto.beacon import events, flows
from instar_proto.beacon._commitment import Commitment, Terms
from instar_proto.beacon._snapshot import SourceSnapshot, snapshot_changed
from instar_proto.beacon._spec import SPEC as SPEC

__all__ = [
    "Commitment",
    "Snapshot",
    "SourceSnapshot",
    "Terms",
    "events",
    "flows",
    "snapshot_changed",
]

Snapshot = SourceSnapshot
"""Its name in the first release's manual."""
