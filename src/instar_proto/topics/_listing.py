"""The tags by which topics are listed without being loaded."""

from instar_proto.records import Records

ACTIVE = "active"
"""On a topic that has content. Its value is the time of the latest activity, and sorts as text."""
FORGOTTEN = "forgotten"


def retag(records: Records, now: float, *, is_forgotten: bool, was_ever: bool) -> None:
    """Note activity. `was_ever` is whether the topic has ever been forgotten."""
    tags = records.tags
    tags[FORGOTTEN if is_forgotten else ACTIVE] = f"{now:015.3f}"
    if was_ever:
        del tags[ACTIVE if is_forgotten else FORGOTTEN]
