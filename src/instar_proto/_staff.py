"""Staff's decisions on what is held for them, a draft or a tool call, and forgetting who decided.

A decision's journal row and notice are indexed by the user whom it was for. So the machine that
took the decision carries a tag, which leads to those rows from the decider's name.
"""

from typing import Any

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.machine import NOTICES, Event, Journal, Machine, Purge
from instar_proto.text import digest


class ForgetStaff(Event, frozen=True):
    """Remove this person's name from what they decided, and their `staff_tag`."""

    name: str


def staff_tag(name: str) -> str:
    """The tag on a machine in which this person has decided something."""
    return f"staff/{digest(name)}"


def forget_staff(machine: type[Machine], journal: Journal[Any], name: str) -> Flow[None]:
    """Remove a decider's name from a class of machines, with the rows and notices that have it."""
    for holder in (yield from flow.all_tagged(machine, staff_tag(name))):
        topic = holder or None  # A machine with no name serves all topics.
        decisions = yield from flow.entries(journal, journal.keep_entries, topic=topic)
        notices = yield from flow.entries(NOTICES, NOTICES.keep_entries, topic=topic)
        rows = [row.seq for row in decisions if row.entry.by == name]
        rows += [row.seq for row in notices if row.entry.data.get("by") == name]
        yield from flow.publish(Purge(rows=tuple(rows)))
        yield from flow.send(machine, holder, ForgetStaff(name))
