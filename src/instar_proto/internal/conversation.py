"""The internal API of `conversation`."""

from instar_proto._notes.thread import NOT_SENT
from instar_proto._tombstones import is_forgotten, not_forgotten
from instar_proto._tools.approvals import approve_call, refuse_call, waiting_calls
from instar_proto._tools.arguments import checked_arguments
from instar_proto._tools.check import Action, ActionVerdict, check_listed_tool, checked_action
from instar_proto._tools.events import CALL_LOG, CallEntry, RunApproved
from instar_proto._tools.machine import FAILED_TAG, Calls
from instar_proto._tools.results import PastCall, Reported, note_reported
from instar_proto._tools.running import (
    TOOLS,
    Guard,
    Invoke,
    ToolCall,
    call_guarded,
    call_tool,
    run_approved,
)
from instar_proto._turn import agent_prompt
from instar_proto._turn.agent_prompt import DEFAULT_INSTRUCTIONS
from instar_proto._turn.drafts import (
    DEFAULT_REDRAFTS,
    FEEDBACK_TITLE,
    Drafts,
    feedback_block,
    wants_redraft,
    without_message,
)
from instar_proto._turn.reply import Streaming
from instar_proto._turn.streaming import Emit, More, StreamedAnswer, Written
from instar_proto.conversation import _coding_sessions as sessions
from instar_proto.conversation import _resent as resent
from instar_proto.conversation._evaluation import (
    ConversationScore,
    Label,
    PutToDoor,
    Rehearsal,
    ScriptedTurn,
    Scripts,
    SkipTime,
    add_labels,
)
from instar_proto.conversation._explanation import Check, Cost, Explanation, Item, reviewed_drafts
from instar_proto.conversation._people import export_topic
from instar_proto.conversation._resent import rewritten
from instar_proto.conversation._timeline import timeline
from instar_proto.conversation._week import Week, turns_with, week
from instar_proto.message import STAND_IN
