"""What a look at its topic means for one commitment."""

from msgspec.structs import replace

from instar_proto.beacon._commitments import Commitments, Entry
from instar_proto.beacon._snapshot import differs
from instar_proto.beacon._wording import Kind
from instar_proto.beacon.events import LookResult
from instar_proto.beacon.settings import BeaconSettings


def is_lost(entry: Entry, seen: LookResult) -> bool:
    own = entry.commitment.session
    return own is not None and seen.session is not None and seen.session != own


def apply_look(
    entry: Entry, seen: LookResult, commitments: Commitments, settings: BeaconSettings
) -> Kind:
    """Count the check in the entry, and say what to report."""
    commitment = entry.commitment
    kind: Kind
    if differs(commitments.baseline(entry), seen.fingerprint):
        is_stalled = seen.status is not None and seen.status.verdict == "stalled"
        kind = "at_risk" if is_stalled else "progress"
        commitment = replace(commitment, unchanged=0, at_risk=is_stalled)
        commitments.set_baseline(entry, seen.fingerprint)
    else:
        commitment = replace(commitment, unchanged=commitment.unchanged + 1)
        own = commitment.terms.pause_after
        limit = settings.pause_after if own is None else own
        kind = "paused" if 0 < limit <= commitment.unchanged else "heartbeat"
    if kind == "paused":
        entry.commitment = replace(commitment, paused_at=seen.at)
    else:
        count = commitment.heartbeats + 1
        entry.commitment = replace(commitment, heartbeats=count, last_heartbeat_at=seen.at)
    return kind
