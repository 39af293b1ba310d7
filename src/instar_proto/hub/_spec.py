"""What the area adds to a process."""

from instar_proto import flow
from instar_proto.hub._audit import AUDIT
from instar_proto.hub.events import Forget, HubCommand
from instar_proto.hub.flows import obey
from instar_proto.hub.machine import Hub
from instar_proto.hub.settings import WHEN_OFF, HubSettings
from instar_proto.runtime import AreaSpec

SPEC = AreaSpec[HubSettings](
    name="hub",
    is_on=lambda settings: settings.topic is not None,
    when_off=WHEN_OFF,
    machines=(Hub,),
    journals=(AUDIT,),
    tasks={HubCommand: obey},
    while_off=(Hub,),
    on_forget=lambda _, topic: flow.send(Hub, "", Forget(topic)),
)
