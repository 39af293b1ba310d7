"""What joins the areas: a turn, a tool call, forgetting and explaining, as flows for a host."""

from instar_proto._config import Config
from instar_proto._context import TurnContext
from instar_proto._tools.check import Action, ActionVerdict, check_action
from instar_proto._tools.events import WaitingCall
from instar_proto._tools.results import PastCall
from instar_proto._turn.briefing import briefing
from instar_proto._turn.receiving import Inbound, Incoming, receive
from instar_proto._turn.reply import Deliver, Turn, Write, reply
from instar_proto._turn.review import Draft, Review, review, sent
from instar_proto.conversation._assembly import assemble
from instar_proto.conversation._explanation import Explanation, explain
from instar_proto.conversation._forgetting import deleted, edited, forget
from instar_proto.conversation._people import ForgottenPerson, export_person, forget_person

__all__ = [
    "Action",
    "ActionVerdict",
    "Config",
    "Deliver",
    "Draft",
    "Explanation",
    "ForgottenPerson",
    "Inbound",
    "Incoming",
    "PastCall",
    "Review",
    "Turn",
    "TurnContext",
    "WaitingCall",
    "Write",
    "assemble",
    "briefing",
    "check_action",
    "deleted",
    "edited",
    "explain",
    "export_person",
    "forget",
    "forget_person",
    "receive",
    "reply",
    "review",
    "sent",
]
