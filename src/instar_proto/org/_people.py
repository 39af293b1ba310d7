"""The gate's part in exporting and forgetting a person, who may be a user or one of the staff."""

from typing import Any

from msgspec.structs import replace

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.machine import NOTICES, Purge
from instar_proto.org import views
from instar_proto.org._candidate import answers, without_context
from instar_proto.org._matrix import HISTORY
from instar_proto.org.machine import ReviewQueue
from instar_proto.people import ForgetPerson, Person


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
    if (yield from flow.read(ReviewQueue, "", lambda queue, _: person.digest in queue.staff)):
        # A row is indexed by the user whom its draft answered, and not by who let that out.
        history = yield from flow.entries(HISTORY, HISTORY.keep_entries)
        notices = yield from flow.entries(NOTICES, NOTICES.keep_entries)
        rows = [row.seq for row in history if row.entry.by == person.id]
        rows += [row.seq for row in notices if row.entry.data.get("by") == person.id]
        yield from flow.publish(Purge(rows=tuple(rows)))
    yield from flow.send(ReviewQueue, "", ForgetPerson(person))
