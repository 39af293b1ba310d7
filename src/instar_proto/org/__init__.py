"""Organisational intent: an organisation's rules, and the gate that holds drafts to them."""

from instar_proto.org import events, flows, views
from instar_proto.org._advice import migrate, resolve_tradeoff
from instar_proto.org._parser import imports_in
from instar_proto.org._spec import SPEC as SPEC
from instar_proto.org.events import CheckFile, ReadFile
from instar_proto.org.flows import GateDecision, drop, evaluate, release
from instar_proto.org.settings import OrgSettings
from instar_proto.questions.alignment import ReviewerVerdict, Submission

__all__ = [
    "CheckFile",
    "Decision",
    "GateDecision",
    "OrgSettings",
    "ReadFile",
    "ReviewerVerdict",
    "Submission",
    "Verdict",
    "drop",
    "evaluate",
    "events",
    "flows",
    "imports_in",
    "migrate",
    "release",
    "resolve_tradeoff",
    "views",
]

# Their names in the first release's manual.
Decision = GateDecision
Verdict = ReviewerVerdict
