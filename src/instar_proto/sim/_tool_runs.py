"""That no tool runs twice or unauthorised, and that no call is left hanging."""

from instar_proto.conversation import Invoke
from instar_proto.conversation._calls import Calls
from instar_proto.permissions.settings import ACTION_TIERS
from instar_proto.sim import steps
from instar_proto.sim._invariant import Invariant
from instar_proto.sim._world import World


class ToolsRunOnce(Invariant):
    """The scripted agent means one call by all its wordings, so only staff can allow a second."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._ran: dict[tuple[str, str | None, str], list[object]] = {}

    def ran(self, call: Invoke) -> None:
        message_id = call.turn.message_id
        earlier = self._ran.setdefault((call.turn.topic, message_id, call.tool), [])
        is_new = call.arguments not in earlier and call.call_id in self.world.tools.approved
        self.require(not earlier or is_new, f"{call.tool} ran twice for {message_id}")
        earlier.append(call.arguments)

    def ended(self) -> None:
        host = self.world.host
        for key in host.store.keys(Calls.kind):
            calls = host.machine(Calls, key.partition("/")[2]).in_order()
            stuck = [call.id for call in calls if call.state in ("running", "approved")]
            self.require(not stuck, f"calls are stuck: {stuck}")


class ToolsRunAuthorised(Invariant):
    def ran(self, call: Invoke) -> None:
        world, settings = self.world, self.world.config.permissions
        say = world.chat.messages[call.turn.topic, call.turn.message_id or ""]
        is_approved = call.call_id in world.tools.approved
        self.require(is_approved or not say.needs_approval, f"{call.tool} ran unapproved")
        if not (settings.enforces and (kind := settings.tools.get(call.tool))):
            return
        role = settings.users.get(say.sender) or settings.default_role
        if ACTION_TIERS[kind] < 4:
            may = role is not None and settings.ceiling(role) >= ACTION_TIERS[kind]
        else:
            grants = (step for step in world.acted if isinstance(step, steps.Grant))
            has_grant = any((grant.user, grant.scope) == (say.sender, kind) for grant in grants)
            may = role in settings.floor_roles or has_grant
        self.require(may, f"{call.tool} ran for {say.sender}, who may not have it done")
