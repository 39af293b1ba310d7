"""The scripted agent's tools, and the staff who decide on their calls."""

from contextlib import suppress
from typing import TYPE_CHECKING

from instar_proto import conversation
from instar_proto.conversation import Config, TurnContext
from instar_proto.conversation._tools.approvals import approve_call, refuse_call, waiting_calls
from instar_proto.conversation._tools.check import Action
from instar_proto.conversation._tools.events import RunApproved
from instar_proto.conversation._tools.running import (
    TOOLS,
    Invoke,
    ToolCall,
    call_tool,
    run_approved,
)
from instar_proto.errors import NotFound, TaskFailed
from instar_proto.flow import Flow
from instar_proto.machine import IdSource
from instar_proto.runtime import Assembly
from instar_proto.sim._host import Outcome
from instar_proto.sim.steps import Say, Scenario

if TYPE_CHECKING:
    from instar_proto.sim._processes import Process
    from instar_proto.sim._world import World


def tools_of(scenario: Scenario, process: int) -> list[str]:
    """A process that hears the chat has each tool that the scenario calls."""
    says = [step for step in scenario.steps if isinstance(step, Say)]
    names = {call.partition(" ")[0] for say in says for call in say.calls}
    return sorted(names) if scenario.processes[process].hears_chat else []


def assemble_with_tools(config: Config, new_id: IdSource) -> Assembly:
    assembly = conversation.assemble(config, new_id)
    assembly.add(TOOLS, config)
    assembly.handle(RunApproved, run_approved)
    return assembly


class Tools:
    def __init__(self, world: "World") -> None:
        self.approved: set[str] = set()
        """The ids of the calls that staff have tried to approve."""
        self.overridden: set[str] = set()
        """Those among them that had a warning, which staff override."""
        self.without_topics: set[str] = set()
        """The ids of the agent's runs in a process that has topics off."""
        self._world = world
        for process in world.processes.all:
            if names := tools_of(world.scenario, process.index):
                process.handle(Invoke, self._run)
                # This only says which tools it has: the assembly's flow does the task.
                process.handle(RunApproved, lambda _: Outcome(), names)

    def call(self, process: "Process", turn: TurnContext, say: Say) -> Flow[None]:
        """Make the call that comes before this draft."""
        words = say.calls[min(turn.attempt, len(say.calls)) - 1]
        name, _, argument = words.partition(" ")
        call = ToolCall(Action(name, {"what": argument}), needs_approval=say.needs_approval)
        if not process.config.topics.enabled:
            self.without_topics.add(turn.attempt_id)
        with suppress(TaskFailed):  # The agent takes a tool's error in its stride.
            result = yield from call_tool(process.assembly, process.config, turn, call)
            if result.call_id and not process.config.topics.enabled:
                self.without_topics.add(result.call_id)  # An approved call's run has its id.
            self._world.note("agent", f"calls {words}: {result.outcome}")

    def decide(self, config: Config, *, approve: bool) -> Flow[None]:
        waiting = yield from waiting_calls(config)
        held = next((call for call in waiting if call.state == "held"), None)
        if held is None:
            raise NotFound("no call is held")
        if not approve:
            return (yield from refuse_call(held.id))
        self.approved.add(held.id)
        if held.warning_id:
            self.overridden.add(held.id)
        yield from approve_call(held.id, override=held.warning_id)

    def _run(self, call: Invoke) -> Outcome:
        """Run a tool. It acts at once, whatever then becomes of its result."""
        self._world.note("tools", f"runs {call.tool} {call.arguments['what']}")
        for invariant in self._world.invariants:
            invariant.ran(call)
        return self._world.luck.outcome("tool", "done", may_hang=False)
