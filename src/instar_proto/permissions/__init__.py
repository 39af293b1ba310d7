"""The permission gate: may this chat user direct what the message asks for?"""

from instar_proto.permissions import events, flows, views
from instar_proto.permissions._gate import PermissionVerdict, Principal, decide
from instar_proto.permissions._grant import Grant
from instar_proto.permissions._intent import FloorAction, MessageIntent
from instar_proto.permissions._ledger import LEDGER, LedgerSummary, ledger_row, summarise
from instar_proto.permissions._spec import SPEC
from instar_proto.permissions.events import Issue, LookUpRole, Revoke
from instar_proto.permissions.flows import authorize, judge, reconcile
from instar_proto.permissions.heuristic import claims_authority, classify
from instar_proto.permissions.machine import Grants
from instar_proto.permissions.settings import PermissionSettings, Role

# Their names in the first release's manual.
Intent = MessageIntent
Verdict = PermissionVerdict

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
    "judge",
    "ledger_row",
    "reconcile",
    "summarise",
    "views",
]
