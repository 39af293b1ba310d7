"""A caller's account of a message, checked."""

from collections.abc import Sequence

from instar_proto.conversation import Incoming
from instar_proto.errors import UsageError
from instar_proto.message import Message, check_id, check_topic, scopes_for


def checked_incoming(
    topic: str | int,
    message: Message,
    channel: str | None,
    directed: bool,
    anomaly: float | None,
    scopes: Sequence[str | int] | None,
) -> Incoming:
    if anomaly is not None and not (isinstance(anomaly, int | float) and 0 <= anomaly <= 1):
        raise UsageError("anomaly must be a number from 0 to 1")
    channel, named = optional_id(channel, "channel"), scopes_for(topic, scopes)
    return Incoming(check_topic(topic), message, channel, directed, anomaly, named)


def optional_id(value: str | int | None, field: str) -> str | None:
    return None if value is None else check_id(value, field)
