"""The machines that keep the grants, and count the model calls that each sender wastes."""

from typing import Any

from msgspec.structs import replace

from instar_proto.errors import NotFound, StateError, UsageError
from instar_proto.machine import ConfiguredMachine, Effect, Event, Reply, Setup, Tick
from instar_proto.message import check_id
from instar_proto.people import ForgetPerson
from instar_proto.permissions._intent import FloorAction, Grant
from instar_proto.permissions.events import Charge, Issue, Revoke
from instar_proto.records import Records
from instar_proto.times import DAY

_MAX_GRANTS = 10_000
_MAX_DAYS = 366
_KEPT_SECONDS = 90 * DAY
_FORGOTTEN = "[forgotten]"


class Grants(ConfiguredMachine):
    """The one machine that keeps the grants, named "". Each stays for 90 days after it expires."""

    kind = "grants"

    def __init__(self, name: str, records: Records, setup: Setup) -> None:
        super().__init__(name, records, setup)
        self._grants = self.records.table("grant", Grant)

    @property
    def deadline(self) -> float | None:
        return min((g.expires_at + _KEPT_SECONDS for g in self._grants.values()), default=None)

    def listed(self, now: float, *, ended: bool = False) -> list[Grant]:
        """The active grants, or with `ended` all of them, oldest first."""
        grants = (grant for grant in self._grants.values() if ended or grant.is_active(now))
        return sorted(grants, key=lambda grant: (grant.issued_at, grant.id))

    def of_person(self, person: str) -> list[Grant]:
        """The grants that a person holds or authorised."""
        return [g for g in self._grants.values() if person in (g.granted_to, g.authorized_by)]

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Issue():
                return [Reply(self._issue(event, now))]
            case Revoke(grant_id):
                if grant_id not in self._grants:
                    raise NotFound("there is no such grant")
                self._grants[grant_id] = replace(self._grants[grant_id], revoked=True)
                return [Reply(self._grants[grant_id])]
            case ForgetPerson(person):
                for grant in self.of_person(person.id):
                    if grant.granted_to == person.id:
                        del self._grants[grant.id]
                    else:
                        self._grants[grant.id] = replace(grant, authorized_by=_FORGOTTEN)
                return []
            case Tick():
                for grant in list(self._grants.values()):
                    if now >= grant.expires_at + _KEPT_SECONDS:
                        del self._grants[grant.id]
                return []
            case _:
                return self.other(event)

    def _issue(self, event: Issue, now: float) -> Grant:
        if event.scope not in tuple(FloorAction):
            raise UsageError(f"a grant's scope must be one of {', '.join(FloorAction)}")
        user = check_id(event.granted_to, "the grant's user")
        authority = check_id(event.authorized_by, "the grant's authoriser")
        if user == authority:
            raise UsageError("a grant must be authorised by someone other than its holder")
        if not (isinstance(event.seconds, int | float) and 0 < event.seconds <= _MAX_DAYS * DAY):
            raise UsageError(f"a grant must last more than 0 seconds and at most {_MAX_DAYS} days")
        if len(self._grants) >= _MAX_GRANTS:
            ended = [grant for grant in self._grants.values() if not grant.is_active(now)]
            if not ended:
                raise StateError(f"{_MAX_GRANTS:,} grants are active; revoke some first")
            del self._grants[min(ended, key=lambda grant: grant.issued_at).id]
        grant_id = f"grant-{self._new_id()[-12:]}"
        grant = self._grants[grant_id] = Grant(
            FloorAction(event.scope), user, authority, now + event.seconds, False, grant_id, now
        )
        return grant


# Wasted model calls
#
# Each process counts them for itself, in memory.


_MAX_SENDERS = 100_000


class SenderCaps(ConfiguredMachine):
    """The live machine that counts each sender's wasted model calls."""

    kind = "permission-caps"
    stored = False

    def __init__(self, name: str, records: Records, setup: Setup) -> None:
        super().__init__(name, records, setup)
        self._cap: int = setup.settings.sender_cap
        self._charges: dict[str | None, list[tuple[float, float]]] = {}
        """When each was made and how long it counts. The sender charged last comes last."""

    def is_capped(self, sender: str | None, now: float) -> bool:
        return len(self._counting(sender, now)) >= self._cap

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        if not isinstance(event, Charge):
            return self.other(event)
        if self.is_capped(event.sender, now):
            return [Reply(False)]
        charges = [*self._counting(event.sender, now), (now, event.seconds)]
        self._charges.pop(event.sender, None)
        self._charges[event.sender] = charges
        if len(self._charges) > _MAX_SENDERS:
            del self._charges[next(iter(self._charges))]
        return [Reply(True)]

    def _counting(self, sender: str | None, now: float) -> list[tuple[float, float]]:
        return [(at, span) for at, span in self._charges.get(sender, ()) if abs(now - at) < span]
