"""The promise beacon: it notices promises, reports on them, and wakes the agent to keep them."""

from instar_proto.beacon import _detection as detection
from instar_proto.beacon import events, flows
from instar_proto.beacon._commitment import Commitment, Terms
from instar_proto.beacon._snapshot import SourceSnapshot, snapshot_changed
from instar_proto.beacon.machine import Beacon, IdCounter
from instar_proto.beacon.settings import BeaconSettings, zone_of
from instar_proto.flow import Flow
from instar_proto.runtime import AreaSpec

__all__ = [
    "Commitment",
    "Snapshot",
    "SourceSnapshot",
    "Terms",
    "events",
    "flows",
    "snapshot_changed",
]

Snapshot = SourceSnapshot
"""The name of `SourceSnapshot` in the first release's manual."""


_DETECTION = AreaSpec[BeaconSettings](
    name="promise detection",
    is_on=lambda settings: settings.detect,
    tasks={
        events.FollowRecord: lambda _, task: detection.follow(task),
        events.DetectPromises: detection.detect,
    },
    on_user_message=lambda _, topic, message: detection.hear_user(topic),
    follows=lambda _, topic, message: detection.may_matter(topic, message),
)


def _without_a_gate(settings: BeaconSettings, task: events.ReviewLine) -> Flow[bool]:
    """Alone, the area has no rules to hold a line to. `conversation` puts the gate here."""
    yield from ()
    return True


SPEC = AreaSpec[BeaconSettings](
    name="beacon",
    is_on=lambda settings: settings.enabled,
    when_off="the beacon is off: put `enabled = true` under [beacon] in instar.toml,"
    ' or pass config={"beacon": {"enabled": True}}',
    machines=(Beacon, IdCounter),
    tasks={
        events.LookAtTopic: lambda _, task: flows.look(task),
        events.Describe: lambda _, task: flows.describe(task),
        events.ReviewLine: _without_a_gate,
    },
    on_briefing=lambda settings, topic: flows.brief(topic, zone_of(settings)),
    on_user_message=lambda _, topic, message: flows.hear(topic, message),
    on_forget=lambda _, topic: flows.forget(topic),
    on_forget_person=lambda _, person: flows.forget_person(person),
    parts=(_DETECTION,),
)
