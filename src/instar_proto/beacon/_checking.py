"""When one commitment is next checked, and what a look at its topic means for it."""

from msgspec.structs import replace

from instar_proto.beacon._commitment import MAX_INTERVAL, clamped
from instar_proto.beacon._commitments import Commitments, Entry
from instar_proto.beacon._snapshot import differs
from instar_proto.beacon._wording import Kind
from instar_proto.beacon.events import LookResult
from instar_proto.beacon.settings import BeaconSettings


def schedule(entry: Entry, settings: BeaconSettings, now: float) -> None:
    """Set the times of its next check and reminder."""
    commitment, terms = entry.commitment, entry.commitment.terms
    interval = clamped(terms.cadence or settings.cadence)
    if commitment.at_risk or (terms.soft_deadline is not None and now >= terms.soft_deadline):
        interval = min(2 * interval, MAX_INTERVAL)
    entry.interval = interval
    every = terms.reminder_interval if terms.wake_agent and not commitment.paused else None
    entry.remind_at = None if every is None else now + every
    entry.check_at = now + interval if terms.enabled and not commitment.paused else None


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
