"""The permission gate: may this chat user direct what the message asks for?"""

from instar_proto import flow
from instar_proto.people import ForgetPerson
from instar_proto.permissions._gate import (
    PermissionVerdict,
)
from instar_proto.permissions._intent import FloorAction, Grant, MessageIntent
from instar_proto.permissions.events import LookUpRole
from instar_proto.permissions.flows import authorize, judge
from instar_proto.permissions.heuristic import claims_authority, classify
from instar_proto.permissions.machine import Grants, SenderCaps
from instar_proto.permissions.settings import WHEN_OFF, PermissionSettings
from instar_proto.permissions.views import LEDGER
from instar_proto.runtime import AreaSpec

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


SPEC = AreaSpec[PermissionSettings](
    name="permissions",
    is_on=lambda settings: settings.enabled,
    when_off=WHEN_OFF,
    machines=(Grants, SenderCaps),
    journals=(LEDGER,),
    while_off=(Grants,),
    on_export_person=lambda _, person: flow.read(
        Grants, "", lambda grants, _: {"grants": grants.of_person(person.id)}
    ),
    on_forget_person=lambda _, person: flow.send(Grants, "", ForgetPerson(person)),
)
