"""Commitments: the pending ones of all topics, and each topic's own with its finished ones."""

from instar_adapters.instar import Instar
from instar_adapters.starlette.panel import Context, panel
from instar_proto.beacon import Commitment

_MAX_ROWS = 50


@panel("Commitments", "beacon.html")
async def pending(instar: Instar) -> Context:
    return _table(await instar.beacon.commitments(only_pending=True), with_topics=True)


@panel("Commitments", "beacon.html")
async def of_topic(instar: Instar, topic: str) -> Context:
    found = await instar.beacon.commitments(topic)
    return _table(found, with_topics=False) if found else None


def _table(commitments: list[Commitment], *, with_topics: bool) -> Context:
    ordered = sorted(
        commitments, key=lambda one: (one.status != "pending", not one.overdue, -one.created_at)
    )
    rows = [(commitment, commitment.gist) for commitment in ordered[:_MAX_ROWS]]
    return {"rows": rows, "more": len(ordered) - len(rows), "with_topics": with_topics}
