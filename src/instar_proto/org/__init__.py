"""Organisational intent: an organisation's rules, and the gate that holds drafts to them."""

from instar_proto.org import views
from instar_proto.org._conflicts import Validation
from instar_proto.org._drift import Drift, analyse_drift
from instar_proto.org._intent import Audience, Constraint, Intent, session_text
from instar_proto.org._matrix import Opinion, Outcome, Reviewed
from instar_proto.org._migration import migrate
from instar_proto.org._parser import Parsed, parse
from instar_proto.org._reviewers import Candidate, Consult
from instar_proto.org._sources import CheckFile, ReadFile
from instar_proto.org._spec import SPEC, install
from instar_proto.org._tradeoffs import Tradeoff, resolve_tradeoff
from instar_proto.org.flows import Decision, drop, evaluate, release
from instar_proto.org.settings import OrgSettings, ReviewerSettings
from instar_proto.questions.alignment import Submission, Verdict

__all__ = [
    "SPEC",
    "Audience",
    "Candidate",
    "CheckFile",
    "Constraint",
    "Consult",
    "Decision",
    "Drift",
    "Intent",
    "Opinion",
    "OrgSettings",
    "Outcome",
    "Parsed",
    "ReadFile",
    "Reviewed",
    "ReviewerSettings",
    "Submission",
    "Tradeoff",
    "Validation",
    "Verdict",
    "analyse_drift",
    "drop",
    "evaluate",
    "install",
    "migrate",
    "parse",
    "release",
    "resolve_tradeoff",
    "session_text",
    "views",
]
