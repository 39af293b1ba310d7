"""The hub: a topic where other agents' conversations wait to be opened or tied to a topic."""

from instar_proto import flow
from instar_proto.hub.events import (
    CreateTopic,
    ForgetHub,
    HubCommand,
    ListTopics,
)
from instar_proto.hub.flows import bind, obey, surface
from instar_proto.hub.machine import Hub
from instar_proto.hub.settings import WHEN_OFF, HubSettings
from instar_proto.hub.views import AUDIT
from instar_proto.runtime import AreaSpec

__all__ = ["CreateTopic", "ListTopics", "bind", "events", "flows", "surface", "views"]


SPEC = AreaSpec[HubSettings](
    name="hub",
    is_on=lambda settings: settings.topic is not None,
    when_off=WHEN_OFF,
    machines=(Hub,),
    journals=(AUDIT,),
    tasks={HubCommand: obey},
    while_off=(Hub,),
    on_forget=lambda _, topic: flow.send(Hub, "", ForgetHub(topic)),
)
