"""The permission gate: may this chat user direct what the message asks for?"""

from instar_proto.permissions import events, flows, views
from instar_proto.permissions._gate import PermissionVerdict
from instar_proto.permissions._intent import FloorAction, Grant, MessageIntent
from instar_proto.permissions.events import LookUpRole
from instar_proto.permissions.flows import SPEC as SPEC
from instar_proto.permissions.flows import authorize, judge
from instar_proto.permissions.heuristic import claims_authority, classify
from instar_proto.permissions.settings import PermissionSettings

__all__ = [
    "FloorAction",
    "Grant",
    "Intent",
    "LookUpRole",
    "MessageIntent",
    "PermissionSettings",
    "PermissionVerdict",
    "Verdict",
    "authorize",
    "claims_authority",
    "classify",
    "events",
    "flows",
    "judge",
    "views",
]

# Their names in the first release's manual.
Intent = MessageIntent
Verdict = PermissionVerdict
