"""Leases on answering, so that of two processes with the same message only one runs the agent.

They are the topic's, since they then commit with the message and with its answer, at no cost.
"""

from typing import Literal

from msgspec import Struct

from instar_proto.history._history import History
from instar_proto.machine import Event
from instar_proto.records import Records
from instar_proto.runtime._stepper import LEASE_SECONDS

Standing = Literal["yours", "taken", "answered"]

_FRESH_SECONDS = 2.0
"""A lease that is this new is not written again."""


class ClaimAnswer(Event[Standing], frozen=True):
    """Take or renew the lease on sending the reply with this id."""

    reply_id: str
    owner: str
    is_renewal: bool = False
    """Whether it only renews. A renewal does not bring back a topic that has been erased."""


class ReleaseAnswer(Event, frozen=True):
    """Give up the lease on sending the reply with this id."""

    reply_id: str
    owner: str


class Lease(Struct, frozen=True):
    """Who is answering a message, and when they last claimed it."""

    owner: str
    at: float

    def holds(self, now: float) -> bool:
        """Whether the lease is in force.

        One from the future has lapsed too: the clock was wrong.
        """
        return abs(now - self.at) < LEASE_SECONDS


class Leases:
    """A topic's leases, by the id of the reply."""

    def __init__(self, records: Records, history: History) -> None:
        self.rows = records.table("lease", Lease)
        self._history = history

    def standing(self, claim: ClaimAnswer, now: float) -> Standing:
        if claim.reply_id in self._history:
            return "answered"
        lease = self.rows.get(claim.reply_id)
        return "taken" if lease and lease.owner != claim.owner and lease.holds(now) else "yours"

    def claim(self, claim: ClaimAnswer, now: float) -> Standing:
        if (standing := self.standing(claim, now)) == "yours":
            for reply_id in [name for name, lease in self.rows.items() if not lease.holds(now)]:
                del self.rows[reply_id]
            own = self.rows.get(claim.reply_id)
            if own is None or now - own.at >= _FRESH_SECONDS:
                self.rows[claim.reply_id] = Lease(claim.owner, now)
        return standing

    def release(self, release: ReleaseAnswer) -> None:
        if (lease := self.rows.get(release.reply_id)) and lease.owner == release.owner:
            del self.rows[release.reply_id]
