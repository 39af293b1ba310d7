"""The hub: a topic where other agents' conversations wait to be opened or tied to a topic."""

from instar_proto.hub import events, flows, views
from instar_proto.hub._audit import AUDIT, AuditRecord, AuditSummary, audit_record, summarise
from instar_proto.hub._conversation import Conversation
from instar_proto.hub._gate import HubDecision, decide
from instar_proto.hub._spec import SPEC
from instar_proto.hub.events import CreateTopic, ListTopics
from instar_proto.hub.flows import bind, screen, surface
from instar_proto.hub.machine import Hub
from instar_proto.hub.settings import HubSettings
from instar_proto.questions.hub import HubTurn, OfferedTopic

__all__ = [
    "AUDIT",
    "SPEC",
    "AuditRecord",
    "AuditSummary",
    "Conversation",
    "CreateTopic",
    "Hub",
    "HubDecision",
    "HubSettings",
    "HubTurn",
    "ListTopics",
    "OfferedTopic",
    "audit_record",
    "bind",
    "decide",
    "events",
    "flows",
    "screen",
    "summarise",
    "surface",
    "views",
]
