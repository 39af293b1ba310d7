"""The permission gate: may this chat user direct what the message asks for?"""

from instar_proto.permissions._gate import Principal, Verdict, decide
from instar_proto.permissions._intent import FloorAction, Intent
from instar_proto.permissions._ledger import LEDGER, LedgerSummary, ledger_row, summarise
from instar_proto.permissions._spec import SPEC, install
from instar_proto.permissions.flows import LookUpRole, authorize, judge, reconcile
from instar_proto.permissions.heuristic import claims_authority, classify
from instar_proto.permissions.machine import Grant, Grants, Issue, Revoke
from instar_proto.permissions.settings import PermissionSettings, Role

__all__ = [
    "LEDGER",
    "SPEC",
    "FloorAction",
    "Grant",
    "Grants",
    "Intent",
    "Issue",
    "LedgerSummary",
    "LookUpRole",
    "PermissionSettings",
    "Principal",
    "Revoke",
    "Role",
    "Verdict",
    "authorize",
    "claims_authority",
    "classify",
    "decide",
    "install",
    "judge",
    "ledger_row",
    "reconcile",
    "summarise",
]
