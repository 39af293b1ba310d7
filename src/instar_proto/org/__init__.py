"""Organisational intent: an organisation's rules, and the gate that holds drafts to them."""

from instar_proto.org import events, flows, views
from instar_proto.org._candidate import Candidate
from instar_proto.org._conflicts import Validation
from instar_proto.org._drift import Drift, analyse_drift
from instar_proto.org._intent import Audience, Constraint, OrgIntent, session_text
from instar_proto.org._matrix import HISTORY, Opinion, Reviewed, ReviewOutcome
from instar_proto.org._migration import migrate
from instar_proto.org._parser import Parsed, imports_in, parse
from instar_proto.org._spec import SPEC
from instar_proto.org._tradeoffs import Tradeoff, resolve_tradeoff
from instar_proto.org.events import CheckFile, Consult, ReadFile
from instar_proto.org.flows import GateDecision, drop, evaluate, release
from instar_proto.org.settings import OrgSettings, ReviewerSettings
from instar_proto.questions.alignment import ReviewerVerdict, Submission
from instar_proto.questions.context import RecentTurn

# Their names in the first release's manual.
Decision = GateDecision
Verdict = ReviewerVerdict

__all__ = [
    "HISTORY",
    "SPEC",
    "Audience",
    "Candidate",
    "CheckFile",
    "Constraint",
    "Consult",
    "Decision",
    "Drift",
    "GateDecision",
    "Opinion",
    "OrgIntent",
    "OrgSettings",
    "Parsed",
    "ReadFile",
    "RecentTurn",
    "ReviewOutcome",
    "Reviewed",
    "ReviewerSettings",
    "ReviewerVerdict",
    "Submission",
    "Tradeoff",
    "Validation",
    "Verdict",
    "analyse_drift",
    "drop",
    "evaluate",
    "events",
    "flows",
    "imports_in",
    "migrate",
    "parse",
    "release",
    "resolve_tradeoff",
    "session_text",
    "views",
]
