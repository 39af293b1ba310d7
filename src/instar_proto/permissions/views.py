"""The ledger and the grants, as the operator sees them."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from instar_proto.machine import Journal, Log, Logged
from instar_proto.permissions._gate import PermissionVerdict
from instar_proto.permissions._intent import FloorAction, Grant
from instar_proto.text import one_line, redact
from instar_proto.times import iso

# The ledger and its summary


LEDGER = Journal("permissions", PermissionVerdict, keep_entries=100_000, keep_days=90)

_MAX_ACTION_CHARACTERS = 64
_MOST_STOPPED = 10


def ledger_row(verdict: PermissionVerdict) -> Log:
    # The action is a model's label, and a model may have quoted the message in it.
    action = redact(one_line(verdict.action, 1000))[:_MAX_ACTION_CHARACTERS]
    return LEDGER.log(replace(verdict, action=action, reply=None), verdict.topic, verdict.user_id)


class Stopped(Struct, frozen=True, rename="camel"):
    """How often one person was, or would have been, turned down for one reason."""

    user_id: str | None
    role: str
    basis: str
    count: int


class LedgerSummary(Struct, frozen=True, rename="camel"):
    """The counts of the gate's verdicts over a period."""

    total: int
    allowed: int
    blocked: int
    would_block: int
    """Delivered only because the mode was `observe`."""
    by_basis: dict[str, int]
    without_model: dict[str, int]
    """Why the heuristic stood alone."""
    most_stopped: list[Stopped]


def summarise(verdicts: Iterable[PermissionVerdict]) -> LedgerSummary:
    every = list(verdicts)
    stopped = [verdict for verdict in every if not verdict.allowed]
    blocked = sum(verdict.enforced for verdict in stopped)
    people = Counter((v.user_id, v.role, v.basis) for v in stopped)
    return LedgerSummary(
        len(every),
        len(every) - len(stopped),
        blocked,
        len(stopped) - blocked,
        dict(Counter(verdict.basis for verdict in every).most_common()),
        dict(Counter(verdict.degrade for verdict in every if verdict.degrade).most_common()),
        [Stopped(*who, count) for who, count in people.most_common(_MOST_STOPPED)],
    )


# Views for the command line and HTTP


class LedgerRow(PermissionVerdict, frozen=True, kw_only=True):
    """A verdict in the ledger, with its cursor and its time."""

    seq: int
    at: str


class LedgerPage(Struct, frozen=True):
    """The summary covers the whole period asked for, and not only these records."""

    summary: LedgerSummary
    records: list[LedgerRow]


class GrantView(Struct, frozen=True, rename="camel"):
    """A grant, as the operator sees it."""

    id: str
    scope: FloorAction
    granted_to: str
    authorized_by: str
    state: Literal["active", "expired", "revoked"]
    issued_at: str
    expires_at: str


class GrantList(Struct, frozen=True):
    """The grants."""

    grants: list[GrantView]


def ledger_page(summary: LedgerSummary, rows: Iterable[Logged[PermissionVerdict]]) -> LedgerPage:
    return LedgerPage(
        summary, [LedgerRow(seq=r.seq, at=iso(r.at), **asdict(r.entry)) for r in rows]
    )


def grant_view(grant: Grant, now: float) -> GrantView:
    return GrantView(
        grant.id,
        grant.scope,
        grant.granted_to,
        grant.authorized_by,
        "revoked" if grant.revoked else "active" if grant.is_active(now) else "expired",
        iso(grant.issued_at),
        iso(grant.expires_at),
    )


def grant_list(grants: Iterable[Grant], now: float) -> GrantList:
    return GrantList([grant_view(grant, now) for grant in grants])
