"""What the area adds to a process."""

from instar_proto.beacon import events, flows
from instar_proto.beacon._directory import DirectoryPage, IdCounter
from instar_proto.beacon.machine import Beacon
from instar_proto.beacon.settings import BeaconSettings
from instar_proto.runtime import AreaSpec, Assembly

SPEC = AreaSpec[BeaconSettings](
    name="beacon",
    is_on=lambda settings: settings.enabled,
    when_off="the beacon is off: put `enabled = true` under [beacon] in instar.toml,"
    ' or pass config={"beacon": {"enabled": True}}',
    machines=(Beacon, DirectoryPage, IdCounter),
    tasks={
        events.LookAtTopic: lambda _, task: flows.look(task),
        events.Describe: lambda _, task: flows.describe(task),
        events.UnlistCommitments: lambda _, task: flows.unlist(task),
    },
    while_off=(events.UnlistCommitments,),
    on_briefing=lambda _, topic: flows.brief(topic),
    on_user_message=lambda _, topic, message: flows.hear(topic, message),
    on_forget=lambda _, topic: flows.forget(topic),
)


def install(assembly: Assembly, settings: BeaconSettings) -> None:
    """Add this area to an assembly of your own. The host handles `events.TakeSnapshot`."""
    assembly.add(SPEC, settings)
