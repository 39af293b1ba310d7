"""The hub: a topic where other agents' conversations wait to be opened or tied to a topic."""

from instar_proto.hub import events, flows, views
from instar_proto.hub.events import CreateTopic, ListTopics
from instar_proto.hub.flows import SPEC as SPEC
from instar_proto.hub.flows import bind, surface

__all__ = ["CreateTopic", "ListTopics", "bind", "events", "flows", "surface", "views"]
