"""The permission gate: may this chat user direct what the message asks for?"""

from instar_proto.permissions import events, flows, views
from instar_proto.permissions._gate import PermissionVerdict, Principal, Verdict, decide
from instar_proto.permissions._grant import Grant
from instar_proto.permissions._intent import FloorAction, Intent, MessageIntent
from instar_proto.permissions._ledger import LEDGER, LedgerSummary, ledger_row, summarise
from instar_proto.permissions._spec import SPEC, install
from instar_proto.permissions.events import Issue, LookUpRole, Revoke
from instar_proto.permissions.flows import authorize, judge, reconcile
from instar_proto.permissions.heuristic import claims_authority, classify
from instar_proto.permissions.machine import Grants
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
    "MessageIntent",
    "PermissionSettings",
    "PermissionVerdict",
    "Principal",
    "Revoke",
    "Role",
    "Verdict",
    "authorize",
    "claims_authority",
    "classify",
    "decide",
    "events",
    "flows",
    "install",
    "judge",
    "ledger_row",
    "reconcile",
    "summarise",
    "views",
]
