"""Forgetting a topic's commitments, or one person's, in all the places that name them."""

from instar_proto import flow
from instar_proto.beacon import events, flows
from instar_proto.beacon._overdue import index
from instar_proto.beacon.machine import Beacon
from instar_proto.flow import Flow
from instar_proto.machine import NOTICES, Purge
from instar_proto.people import Person


def forget_topic(topic: str) -> Flow[None]:
    """The beacon's own tasks would tidy the indexes too, unless it is erased before they run."""
    ids = tuple(commitment.id for commitment in (yield from flows.commitments(topic)))
    yield from flows.unlist(events.UnlistCommitments(ids))
    yield from flows.forget(topic)
    yield from index(topic)


def forget_reports(person: Person) -> Flow[None]:
    """A report quotes its promises, which may have been made to several people."""
    rows = []
    for topic in person.messages:
        theirs = yield from flow.read(Beacon, topic, lambda m, _: m.made_to(person), queued=True)
        if ids := {commitment.id for commitment in theirs}:
            for row in (yield from flow.entries(NOTICES, NOTICES.keep_entries, topic=topic)):
                is_report = row.entry.kind in ("beacon", "promise-due")
                if is_report and any(each["id"] in ids for each in row.entry.data["notices"]):
                    rows.append(row.seq)
    if rows:
        yield from flow.publish(Purge(rows=tuple(rows)))
