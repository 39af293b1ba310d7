"""The flows that cross areas: a message coming in, a draft going out, and the loop between."""

from instar_proto.conversation._actions import Action, ActionVerdict, check_action
from instar_proto.conversation._config import Config, assemble
from instar_proto.conversation._inbound import Inbound, Incoming, receive
from instar_proto.conversation._outbound import Draft, Review, review, sent
from instar_proto.conversation._recall import briefing, deleted, edited, forget
from instar_proto.conversation._recent import TurnContext
from instar_proto.conversation._redraft import Deliver, Turn, Write, feedback_block, reply

__all__ = [
    "Action",
    "ActionVerdict",
    "Config",
    "Deliver",
    "Draft",
    "Inbound",
    "Incoming",
    "Review",
    "Turn",
    "TurnContext",
    "Write",
    "assemble",
    "briefing",
    "check_action",
    "deleted",
    "edited",
    "feedback_block",
    "forget",
    "receive",
    "reply",
    "review",
    "sent",
]
