"""The flows that cross areas: a message coming in, a draft going out, and the loop between."""

from instar_proto.conversation._config import Config, assemble
from instar_proto.conversation._inbound import Inbound, Incoming, receive
from instar_proto.conversation._outbound import Draft, Review, review, sent
from instar_proto.conversation._recall import briefing, deleted, edited, forget
from instar_proto.conversation._recent import TurnContext
from instar_proto.conversation._redraft import Deliver, Turn, Write, feedback_block, reply

__all__ = [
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
    "deleted",
    "edited",
    "feedback_block",
    "forget",
    "receive",
    "reply",
    "review",
    "sent",
]
