"""What the area adds to a process, and its part in exporting and forgetting a person."""

from typing import Any

from msgspec.structs import replace

from instar_proto import flow
from instar_proto._staff import forget_staff
from instar_proto.flow import Flow
from instar_proto.machine import Tick
from instar_proto.org import flows, views
from instar_proto.org._candidate import answers, without_context
from instar_proto.org._drift_job import DriftJob, current_drift
from instar_proto.org._matrix import HISTORY
from instar_proto.org._reviewers import Roster
from instar_proto.org._sources import Source
from instar_proto.org.events import Align, AnalyseDrift, Forget, Recheck
from instar_proto.org.machine import ReviewQueue, Throttle
from instar_proto.org.settings import OrgSettings
from instar_proto.people import ForgetPerson, Person
from instar_proto.runtime import AreaSpec


def export(person: Person) -> Flow[dict[str, Any]]:
    def view(queue: ReviewQueue, now: float) -> dict[str, Any]:
        drafts = []
        for draft, shown in zip(queue.waiting(now), views.stored_drafts(queue, now), strict=True):
            of = draft.candidate
            # One that is only guessed to answer them may be about someone else.
            is_sure = of.sender or of.message_id or of.topic in person.own_topics
            if is_sure and answers(of, person):
                drafts.append(replace(shown, evidence=without_context(of).evidence))
        return {"drafts": drafts}

    return flow.read(ReviewQueue, "", view, queued=True)


def forget(person: Person) -> Flow[None]:
    yield from forget_staff(ReviewQueue, HISTORY, person.id)
    yield from flow.send(ReviewQueue, "", ForgetPerson(person))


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
    on_export_person=lambda _, person: export(person),
    on_forget_person=lambda _, person: forget(person),
    parts=(
        AreaSpec[OrgSettings](
            name="stored drafts",
            is_on=lambda settings: settings.enabled or settings.holds_contradictions,
            when_off=_WHEN_OFF,
            on_user_message=lambda _, topic, message: flows.moved_on(topic),
        ),
    ),
)
