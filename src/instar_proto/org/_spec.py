"""What the area adds to a process."""

from instar_proto import flow
from instar_proto.machine import Tick
from instar_proto.org import _people as people
from instar_proto.org import flows
from instar_proto.org._drift_job import DriftJob, current_drift
from instar_proto.org._matrix import HISTORY
from instar_proto.org._reviewers import Roster
from instar_proto.org._sources import Source
from instar_proto.org._throttle import Throttle
from instar_proto.org.events import Align, AnalyseDrift, Forget, Recheck
from instar_proto.org.machine import ReviewQueue
from instar_proto.org.settings import OrgSettings
from instar_proto.runtime import AreaSpec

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
    on_forget=lambda _, topic: flow.send(ReviewQueue, "", Forget(topic)),
    on_export_person=lambda _, person: people.export(person),
    on_forget_person=lambda _, person: people.forget(person),
    parts=(
        AreaSpec[OrgSettings](
            name="stored drafts",
            is_on=lambda settings: settings.enabled or settings.holds_contradictions,
            when_off=_WHEN_OFF,
            on_user_message=lambda _, topic, message: flows.moved_on(topic),
        ),
    ),
)
