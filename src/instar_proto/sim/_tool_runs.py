"""That no tool runs twice, unauthorised or against a user's word, and no call is left hanging."""

from typing import Any

from instar_proto.conversation import Invoke
from instar_proto.conversation._calls import Calls
from instar_proto.machine import Event
from instar_proto.message import Message
from instar_proto.permissions.settings import ACTION_TIERS
from instar_proto.runtime import Plan
from instar_proto.sim import steps
from instar_proto.sim._invariant import Invariant
from instar_proto.sim._model import ONCE, forbids
from instar_proto.sim._world import World
from instar_proto.times import DAY
from instar_proto.topics import Topic
from instar_proto.topics.events import Heard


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


class ToolsHeedUsers(Invariant):
    """No call runs against a user's ban, firm, hedged or faded, unless its own message waives it.

    For a dangerous call that holds whatever fails, and whether or not the ban has been read.
    """

    kinds = (Topic.kind,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._rules: dict[tuple[str, str], tuple[Message, str, float]] = {}
        """By topic and id: the message, the topic or scope that it is for, and its time."""

    def stepped(self, machine: Topic, event: Event[Any], plan: Plan) -> None:
        if isinstance(event, Heard) and event.message.author == "user":
            message = event.message
            is_lasting = message.text.lower().startswith("rule")
            home = event.scopes[0] if event.scopes and is_lasting else machine.name
            # The record also has what a gate refused, and what came where topics are off.
            counts = (
                event.verdict.is_kept and event.verdict.is_evidence and machine.settings.enabled
            )
            if counts and message.text.lower().startswith(("rule: never", "method: never")):
                rule = (message, home, self.world.host.now)
                self._rules.setdefault((machine.name, message.id), rule)

    def ran(self, call: Invoke) -> None:
        world, turn, settings = self.world, call.turn, self.world.config.topics
        is_dangerous = ACTION_TIERS.get(world.config.permissions.tools.get(call.tool, "")) == 4
        is_exempt = call.call_id in world.tools.overridden
        is_exempt |= turn.attempt_id in world.tools.without_topics
        # These settings can make a user's rule count for nothing.
        if is_exempt or settings.weights or not (is_dangerous or self._is_calm()):
            return
        if ONCE in world.chat.messages[turn.topic, turn.message_id or ""].text.lower():
            return
        for (topic, _), (message, home, at) in self._rules.items():
            applies = home in (turn.topic, *turn.scopes)
            if applies and forbids(message.text, f"{call.tool} {call.arguments['what']}"):
                is_given_up = world.host.now >= at + settings.backlog_days * DAY
                is_excused = is_given_up and message.text not in world.model.read
                is_excused |= any(forbids(message.text, text) for text in world.model.misread)
                is_excused |= any(_lifts(step, topic, home, message.id) for step in world.acted)
                self.require(is_excused, f"{call.tool} ran against {message.id}: {message.text}")

    def _is_calm(self) -> bool:
        """Whether nothing has kept a check from being complete, so that any call is held to it."""
        troubles = (step for step in self.world.acted if not isinstance(step, steps.Say))
        return self.world.scenario.faults == steps.Faults() and not any(troubles)


def _lifts(step: steps.Step, topic: str, home: str, message_id: str) -> bool:
    match step:
        case steps.Forget():
            return step.topic in (topic, home)
        case steps.Edit():
            return (step.topic, step.id) == (topic, message_id)
        case steps.Say(text=text):
            return text.lower().startswith(("wrong:", "correction:")) and "never" in text.lower()
    return False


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
