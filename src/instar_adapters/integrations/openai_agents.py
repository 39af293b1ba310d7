"""The OpenAI Agents SDK. Its guardrails can only trip, so `Instar.reply` supplies the redrafts."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from copy import copy
from inspect import isawaitable
from typing import Any, TypeAlias, cast

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    RunResult,
    Tool,
    ToolApprovalItem,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    TResponseInputItem,
)
from agents.run import DEFAULT_MAX_TURNS, CallModelData, ModelInputData

from instar_adapters.instar import Instar
from instar_adapters.integrations import _shared as shared
from instar_proto.conversation import ActionVerdict, Turn
from instar_proto.conversation._resent import STAND_IN
from instar_proto.conversation._results import Reported
from instar_proto.errors import UsageError

_Approve: TypeAlias = Callable[[ToolApprovalItem], bool | Awaitable[bool]]

# Some servers move a system message to the front or refuse it here. No gate reads this one.
_REDRAFT: TResponseInputItem = {
    "role": "user",
    "content": "That reply was not sent. Write it again, following the review feedback.",
}
_NOT_APPROVED = "This call was not run, as nobody approved it. Tell the user that it is not done."
_HOOKS: ContextVar["_ToolHooks | None"] = ContextVar("instar tool hooks", default=None)


async def reply(
    instar: Instar,
    topic: str | int,
    text: str | Sequence[Mapping[str, Any]],
    agent: Agent[Any],
    *,
    history: Sequence[TResponseInputItem] = (),
    context: Any = None,
    run_config: RunConfig | None = None,
    max_turns: int | None = DEFAULT_MAX_TURNS,
    approve: _Approve | None = None,
    **options: Any,
) -> Turn:
    """`Instar.reply` around an agent and whichever it hands off to.

    A redraft continues the run, so tools that have run do not run again. Add only the turn's
    `text` to your history: an SDK session would keep the drafts that were stopped.

    Args:
        instar, topic, options: As for `Instar.reply`.
        text: The user's words; or their parts, such as a text and an image; or one user item.
        agent, context, run_config, max_turns: As for `Runner.run`, for each draft.
        history: The items before it. A message that a gate stopped is masked.
        approve: Decides on each call that `needs_approval`. Without it, none of those runs.

    Returns:
        The turn, whose `text` is what the user is told.

    Raises:
        UsageError: The agent's output is not text. The SDK's errors pass through.
    """
    prompt = _user_item(text)
    items: list[Any] = []
    hooks = _ToolHooks(instar)

    async def run(start: Any, config: RunConfig) -> RunResult:
        return await Runner.run(
            agent, start, context=context, run_config=config, max_turns=max_turns, hooks=hooks
        )

    async def write(briefing: str, _: str) -> str:
        nonlocal agent, items
        items = items or [*await _masked(instar, topic, history), prompt]
        _add_guardrails(agent, set())
        hooks.aborted_with = None
        config, token = _with(briefing, run_config), _HOOKS.set(hooks)
        try:
            result = await run(items, config)
            while result.interruptions:
                result = await run(await hooks.decide(result, approve), config)
        except Exception:
            if hooks.aborted_with is None:
                raise
            return hooks.aborted_with
        finally:
            _HOOKS.reset(token)
        if not isinstance(result.final_output, str):
            raise UsageError("the agent's output must be text for it to be reviewed")
        agent, items = result.last_agent, [*result.to_input_list(), _REDRAFT]
        return result.final_output

    words = _words(prompt)
    turn = await instar.reply(topic, words, write, **options)
    await shared.note_verdict(instar, topic, words, turn.inbound)
    return turn


class _ToolHooks(RunHooks[Any]):
    def __init__(self, instar: Instar) -> None:
        self.aborted_with: str | None = None
        self._instar = instar

    async def refusal(self, tool: str, arguments: object) -> ActionVerdict | None:
        turn = self._instar.tools.current
        return None if turn is None else await shared.refusal(self._instar, turn, tool, arguments)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Agent[Any]) -> None:
        _add_guardrails(to_agent, set())

    async def decide(self, result: RunResult, approve: _Approve | None) -> Any:
        """The run's state, with an answer for each call that waits for one."""
        state = result.to_state()
        for call in result.interruptions:
            refused = await self.refusal(call.name or "", call.arguments)
            answer = refused is None and approve is not None and approve(call)
            if await answer if isawaitable(answer) else answer:
                state.approve(call)
            else:
                words = _NOT_APPROVED if refused is None else refused.feedback
                state.reject(call, rejection_message=words)
        return state

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Any, tool: Tool) -> None:
        """Shell, computer and custom tools take no guardrail: only the run's end stops them."""
        if isinstance(tool, FunctionTool) and _GUARDRAIL in (tool.tool_input_guardrails or ()):
            return
        arguments = getattr(context, "tool_arguments", None)
        if (refused := await self.refusal(tool.name, arguments)) is not None:
            self.aborted_with = shared.words_for_user(refused)
            raise PermissionError(refused.feedback)

    async def on_tool_end(
        self, context: RunContextWrapper[Any], agent: Any, tool: Tool, result: object
    ) -> None:
        arguments = getattr(context, "tool_arguments", None)
        if turn := self._instar.tools.current:
            call = Reported(getattr(context, "tool_call_id", ""), tool.name, arguments, result)
            await shared.note_results(self._instar, turn, [call])


async def _authorise(call: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    """It stays on the host's tools, and outside `reply` lets every call through."""
    hooks, name, arguments = _HOOKS.get(), call.context.tool_name, call.context.tool_arguments
    if hooks is None or (refused := await hooks.refusal(name, arguments)) is None:
        return ToolGuardrailFunctionOutput.allow()
    return ToolGuardrailFunctionOutput.reject_content(refused.feedback)


_GUARDRAIL: ToolInputGuardrail[Any] = ToolInputGuardrail(_authorise, name="instar")


class _NestedHooks(AgentHooks[Any]):
    """For an agent that is a tool, as the run's hooks do not reach it. Its own still run."""

    def __init__(self, own: Any) -> None:
        self._own = own or AgentHooks()
        for name in dir(self):
            if name.startswith("on_") and not name.startswith("on_tool_"):
                setattr(self, name, getattr(self._own, name))

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Any, tool: Tool) -> None:
        if hooks := _HOOKS.get():
            await hooks.on_tool_start(context, agent, tool)
        await self._own.on_tool_start(context, agent, tool)

    async def on_tool_end(
        self, context: RunContextWrapper[Any], agent: Any, tool: Tool, result: object
    ) -> None:
        if hooks := _HOOKS.get():
            await hooks.on_tool_end(context, agent, tool, result)
        await self._own.on_tool_end(context, agent, tool, result)


def _add_guardrails(
    agent: Agent[Any], seen: set[tuple[int, bool]], is_nested: bool = False
) -> None:
    """Before the agent runs, which lists its servers' tools."""
    seen.add((id(agent), is_nested))
    if is_nested and not isinstance(agent.hooks, _NestedHooks):
        agent.hooks = _NestedHooks(agent.hooks)
    functions = [tool for tool in agent.tools if isinstance(tool, FunctionTool)]
    owners: list[Any] = [*functions, *agent.mcp_servers]
    for owner in owners:
        if _GUARDRAIL not in (guardrails := owner.tool_input_guardrails or ()):
            owner.tool_input_guardrails = [_GUARDRAIL, *guardrails]
    others: list[tuple[object, bool]] = [(other, is_nested) for other in agent.handoffs]
    others += [(getattr(tool, "_agent_instance", None), True) for tool in functions]
    for other, is_inside in others:
        if isinstance(other, Agent) and (id(other), is_inside) not in seen:
            _add_guardrails(other, seen, is_inside)


def _with(briefing: str, run_config: RunConfig | None) -> RunConfig:
    config = copy(run_config) if run_config else RunConfig()
    own_filter = config.call_model_input_filter

    async def add_briefing(call: CallModelData[Any]) -> ModelInputData:
        _add_guardrails(call.agent, set())  # It may have been made, or given tools, meanwhile.
        data = own_filter(call) if own_filter else call.model_data
        data = data if isinstance(data, ModelInputData) else await data
        instructions = "\n\n".join(filter(None, [data.instructions, briefing]))
        return ModelInputData(input=data.input, instructions=instructions or None)

    config.call_model_input_filter = add_briefing
    return config


def _user_item(text: str | Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    if isinstance(text, str):
        return {"role": "user", "content": text}
    parts: list[Any] = list(text) if isinstance(text, Sequence) else []
    if parts and all(isinstance(part, Mapping) for part in parts):
        if not any("role" in part for part in parts):
            return {"role": "user", "content": parts}
        if [part.get("role") for part in parts] == ["user"]:
            return dict(parts[0])
    raise UsageError("text must be a string, its parts, or one user item; the rest is history")


def _words(item: Mapping[str, Any]) -> str:
    content = item.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part.get("type") == "input_text")


async def _masked(instar: Instar, topic: str | int, history: Sequence[Any]) -> list[Any]:
    def words(item: object) -> str | None:
        is_users = isinstance(item, Mapping) and item.get("role") == "user"
        return _words(cast("Mapping[str, Any]", item)) if is_users else None

    stopped = await shared.withheld(instar, topic, [text for text in map(words, history) if text])
    return [{"role": "user", "content": STAND_IN} if words(i) in stopped else i for i in history]
