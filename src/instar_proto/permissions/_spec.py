"""What the area adds to a process."""

from instar_proto import flow
from instar_proto.people import ForgetPerson
from instar_proto.permissions._ledger import LEDGER
from instar_proto.permissions._sender_caps import SenderCaps
from instar_proto.permissions.machine import Grants
from instar_proto.permissions.settings import WHEN_OFF, PermissionSettings
from instar_proto.runtime import AreaSpec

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
