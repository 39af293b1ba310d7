"""What the area adds to an assembly."""

from functools import partial

from instar_proto import flow
from instar_proto.errors import InstarError
from instar_proto.flow import Flow
from instar_proto.machine import Tick
from instar_proto.org import _sources as sources
from instar_proto.org import flows as gate
from instar_proto.org._drift import AnalyseDrift, DriftJob, current_drift
from instar_proto.org._intent import session_text
from instar_proto.org._matrix import HISTORY
from instar_proto.org._reviewers import Align, Roster
from instar_proto.org._sources import Source
from instar_proto.org._throttle import Throttle
from instar_proto.org.machine import Forget, Recheck, ReviewQueue
from instar_proto.org.settings import OrgSettings
from instar_proto.runtime import Assembly


def install(assembly: Assembly, settings: OrgSettings) -> None:
    # Drafts from when the gate was on must still go when their topic is forgotten.
    assembly.host(ReviewQueue, lambda _, records: ReviewQueue(settings, records))
    assembly.on_forget.append(lambda topic: flow.send(ReviewQueue, "", Forget(topic)))
    assembly.journals.append(HISTORY)
    if not settings.enabled:
        return
    days = settings.drift_every_days
    assembly.host(Source, lambda path, _: Source(path, holds_rules=path == settings.intent_file))
    assembly.host(Roster, Roster)
    assembly.host(Throttle, lambda *_: Throttle())
    assembly.host(DriftJob, lambda _, records: DriftJob(days, assembly.new_id, records))
    assembly.handle(Align, lambda task: flow.ask(task.question))
    assembly.handle(Recheck, partial(gate.recheck, settings))
    assembly.handle(AnalyseDrift, lambda _: current_drift(settings, days or 7))
    assembly.on_start.append(lambda: flow.send(DriftJob, "", Tick()))
    assembly.briefs.append(lambda _: _brief(settings))
    assembly.on_user_message.append(lambda topic, _: gate.moved_on(topic))


def _brief(settings: OrgSettings) -> Flow[str]:
    try:
        return session_text((yield from sources.current(settings.intent_file)).parsed.intent)
    except InstarError:
        return ""
