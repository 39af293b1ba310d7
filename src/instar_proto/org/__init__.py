"""Organisational intent: an organisation's rules, and the gate that holds drafts to them."""

from instar_proto import flow
from instar_proto.machine import Tick
from instar_proto.org import flows
from instar_proto.org._advice import migrate, resolve_tradeoff
from instar_proto.org._drift import AnalyseDrift, DriftJob, current_drift
from instar_proto.org._matrix import HISTORY
from instar_proto.org._parser import imports_in
from instar_proto.org._reviewers import Roster
from instar_proto.org._sources import Source
from instar_proto.org.events import Align, CheckFile, ForgetDrafts, ReadFile, Recheck
from instar_proto.org.flows import (
    GateDecision,
    drop,
    evaluate,
    export_person,
    forget_person,
    release,
)
from instar_proto.org.machine import ReviewQueue, Throttle
from instar_proto.org.settings import OrgSettings
from instar_proto.questions.alignment import ReviewerVerdict, Submission
from instar_proto.runtime import AreaSpec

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


_WHEN_OFF = "the review gate is off; set intent_file in [org]"

SPEC = AreaSpec[OrgSettings](
    name="org",
    is_on=lambda settings: settings.enabled,
    when_off=_WHEN_OFF,
    machines=(ReviewQueue, Source, Roster, Throttle, DriftJob),
    journals=(HISTORY,),
    tasks={
        Align: lambda _, task: flow.ask(task.question),
        Recheck: flows.recheck,
        AnalyseDrift: lambda settings, _: current_drift(settings, settings.drift_every_days or 7),
    },
    while_off=(ReviewQueue,),
    on_start=lambda _: flow.send(DriftJob, "", Tick()),
    on_forget=lambda _, topic: flow.send(ReviewQueue, "", ForgetDrafts(topic)),
    on_export_person=lambda _, person: export_person(person),
    on_forget_person=lambda _, person: forget_person(person),
    parts=(
        AreaSpec[OrgSettings](
            name="stored drafts",
            is_on=lambda settings: settings.enabled or settings.holds_contradictions,
            when_off=_WHEN_OFF,
            on_user_message=lambda _, topic, message: flows.moved_on(topic),
        ),
    ),
)
