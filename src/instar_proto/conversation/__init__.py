"""The flows that cross areas: a message coming in, a draft going out, and the loop between."""

from instar_proto.conversation._actions import Action, ActionVerdict, check_action
from instar_proto.conversation._approvals import approve_call, refuse_call, waiting_calls
from instar_proto.conversation._call_records import CallEntry, RunApproved, WaitingCall
from instar_proto.conversation._config import Config, assemble
from instar_proto.conversation._drafts import feedback_block
from instar_proto.conversation._explanation import Explanation, explain
from instar_proto.conversation._inbound import Inbound, Incoming, receive
from instar_proto.conversation._outbound import Draft, Review, review, sent
from instar_proto.conversation._people import ForgottenPerson, export_person, forget_person
from instar_proto.conversation._recall import briefing, deleted, edited, forget
from instar_proto.conversation._recent import TurnContext
from instar_proto.conversation._redraft import Deliver, Turn, Write, reply
from instar_proto.conversation._rehearsal import ConversationScore
from instar_proto.conversation._results import PastCall
from instar_proto.conversation._tools import (
    TOOLS,
    CallResult,
    Invoke,
    ToolCall,
    call_tool,
    run_approved,
)

__all__ = [
    "TOOLS",
    "Action",
    "ActionVerdict",
    "CallEntry",
    "CallResult",
    "Config",
    "ConversationScore",
    "Deliver",
    "Draft",
    "Explanation",
    "ForgottenPerson",
    "Inbound",
    "Incoming",
    "Invoke",
    "PastCall",
    "Review",
    "RunApproved",
    "ToolCall",
    "Turn",
    "TurnContext",
    "WaitingCall",
    "Write",
    "approve_call",
    "assemble",
    "briefing",
    "call_tool",
    "check_action",
    "deleted",
    "edited",
    "explain",
    "export_person",
    "feedback_block",
    "forget",
    "forget_person",
    "receive",
    "refuse_call",
    "reply",
    "review",
    "run_approved",
    "sent",
    "waiting_calls",
]
