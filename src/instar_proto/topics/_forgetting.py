"""Forgetting in a topic, and in the other topics that its items have reached."""

from functools import partial

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.message import scopes_for
from instar_proto.people import all_tagged
from instar_proto.topics._outbox import LoansEnded, borrower_tag, writable
from instar_proto.topics._reading import reach_scopes
from instar_proto.topics._scope_reads import loans
from instar_proto.topics.events import Forget
from instar_proto.topics.machine import Topic


def forget_item(topic: str, ref_id: str) -> Flow[None]:
    """Remove a ref from the topic, or from its writable scope if that holds it."""
    lent = yield from loans(topic, scopes_for(topic), [ref_id])
    holder = lent[0].scope if lent else topic
    yield from flow.send(Topic, holder, Forget(ref_id))
    yield from _end_loans(holder)


def forget_topic(topic: str) -> Flow[None]:
    """Remove a topic's items and messages, and what they added to its scopes."""

    def written(machine: Topic, _: float) -> set[str | None]:
        return {writable(topic, seen.scopes) for seen in machine.state.backlog.seen.values()}

    scopes = yield from flow.read(Topic, topic, written, queued=True)
    yield from flow.send(Topic, topic, Forget())
    yield from reach_scopes(topic)
    for lender in (topic, *sorted(filter(None, scopes))):
        yield from _end_loans(lender)


def _end_loans(scope: str) -> Flow[None]:
    """Close other topics' questions about refs that a scope has lost, and delete their copies."""

    def borrowed(machine: Topic, _: float) -> list[str]:
        return [i for i, loan in machine.state.askable.loans.items() if loan.scope == scope]

    def missing(ids: list[str], machine: Topic, _: float) -> tuple[str, ...]:
        return tuple(sorted(i for i in ids if i not in machine.beliefs.refs))

    for _, borrower in (yield from all_tagged(Topic, borrower_tag(scope))):
        ids = yield from flow.read(Topic, borrower, borrowed, queued=True)
        if gone := (yield from flow.read(Topic, scope, partial(missing, ids), queued=True)):
            yield from flow.send(Topic, borrower, LoansEnded(gone))
