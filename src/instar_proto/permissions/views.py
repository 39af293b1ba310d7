"""The ledger and the grants, as the command line and HTTP clients see them."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from instar_proto.machine import Logged
from instar_proto.permissions._gate import PermissionVerdict
from instar_proto.permissions._grant import Grant
from instar_proto.permissions._intent import FloorAction
from instar_proto.permissions._ledger import LedgerSummary
from instar_proto.times import iso


class LedgerRow(PermissionVerdict, frozen=True, kw_only=True):
    seq: int
    at: str


class LedgerPage(Struct, frozen=True):
    """The summary covers the whole period asked for, and not only these records."""

    summary: LedgerSummary
    records: list[LedgerRow]


class GrantView(Struct, frozen=True, rename="camel"):
    id: str
    scope: FloorAction
    granted_to: str
    authorized_by: str
    state: Literal["active", "expired", "revoked"]
    issued_at: str
    expires_at: str


class GrantList(Struct, frozen=True):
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
