"""Forgetting a topic's commitments, or one person's, in all the places that name them."""

from instar_proto import flow
from instar_proto.beacon import events, flows
from instar_proto.beacon._overdue import index
from instar_proto.beacon.machine import Beacon
from instar_proto.flow import Flow
from instar_proto.history import ForgetMessage
from instar_proto.machine import NOTICES, Purge
from instar_proto.people import ForgetPerson, Person


def forget_topic(topic: str) -> Flow[None]:
    """Forget a topic's commitments, and take them out of the indexes.

    The beacon's own tasks would tidy the indexes too, unless it is erased before they run.
    """
    ids = tuple(commitment.id for commitment in (yield from flows.commitments(topic)))
    yield from flows.unlist(events.UnlistCommitments(ids))
    yield from flows.forget(topic)
    yield from index(topic)


def forget_person(person: Person) -> Flow[None]:
    for topic in person.messages:
        theirs = yield from flow.read(Beacon, topic, lambda m, _: m.made_to(person), queued=True)
        yield from _purge_reports(topic, {commitment.id for commitment in theirs})
        yield from flow.send(Beacon, topic, ForgetPerson(person))


def forget_promises(topic: str, gone: ForgetMessage) -> Flow[None]:
    """Forget the commitments that a deleted message made, and the reports on them."""
    made = yield from flow.read(Beacon, topic, lambda m, _: m.made_in(gone.message_id), queued=True)
    yield from _purge_reports(topic, {entry.commitment.id for entry in made})
    yield from flow.send(Beacon, topic, gone)


def _purge_reports(topic: str, ids: set[str]) -> Flow[None]:
    """A report quotes its promises, which may have been made to several people."""
    logged = (yield from flow.entries(NOTICES, NOTICES.keep_entries, topic=topic)) if ids else []
    reports = (row for row in logged if row.entry.kind in ("beacon", "promise-due"))
    if rows := [r.seq for r in reports if any(n["id"] in ids for n in r.entry.data["notices"])]:
        yield from flow.publish(Purge(rows=tuple(rows)))
