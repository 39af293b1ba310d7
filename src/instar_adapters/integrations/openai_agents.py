"""The OpenAI Agents SDK. Its guardrails can only trip, so `Instar.reply` supplies the redrafts."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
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
    RunResultStreaming,
    Tool,
    ToolApprovalItem,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    TResponseInputItem,
)
from agents.run import DEFAULT_MAX_TURNS, CallModelData, ModelInputData

from instar_adapters._turn import CURRENT_TURN, Stream
from instar_adapters.instar import Instar
from instar_adapters.integrations import _shared as shared
from instar_adapters.proxy._notes import JsonMessages
from instar_proto.conversation import ActionVerdict, Turn
from instar_proto.errors import StateError, UsageError
from instar_proto.internal.conversation import FEEDBACK_TITLE, STAND_IN, Reported
from instar_proto.internal.proxy import Entry, RequestNotes
from instar_proto.permissions.flows import is_stranger
from instar_proto.text import block

_Approve: TypeAlias = Callable[[ToolApprovalItem], bool | Awaitable[bool]]

_FEEDBACK = block(FEEDBACK_TITLE, ()).partition("\n")[0]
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
    for_sdk = {"context": context, "max_turns": max_turns}
    runs = _Runs(instar, topic, text, agent, history, run_config, approve, for_sdk, options)
    turn = await instar.reply(topic, runs.words, runs.whole, **options)
    await runs.ended(turn)
    return turn


@asynccontextmanager
async def stream(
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
) -> AsyncIterator[Stream]:
    """`Instar.stream` around an agent. What it says before a tool call is part of the answer.

    Args:
        instar, topic, text, agent, history, context, run_config, max_turns, approve: As for
            `reply`.
        options: As for `Instar.stream`.

    Yields:
        The stream. Iterate over it for the pieces, and then read its `turn`.
    """
    for_sdk = {"context": context, "max_turns": max_turns}
    runs = _Runs(instar, topic, text, agent, history, run_config, approve, for_sdk, options)
    async with instar.stream(topic, runs.words, runs.streamed, **options) as pieces:
        yield pieces
    with suppress(StateError):  # It failed, and its reader has been told.
        await runs.ended(pieces.turn)


class _Runs:
    """One turn's runs of the SDK. Each redraft goes on from the request that wrote the last."""

    def __init__(
        self,
        instar: Instar,
        topic: str | int,
        text: str | Sequence[Mapping[str, Any]],
        agent: Agent[Any],
        history: Sequence[Any],
        run_config: RunConfig | None,
        approve: _Approve | None,
        for_sdk: dict[str, Any],
        origin: Mapping[str, Any],
    ) -> None:
        self._instar, self._topic, self._approve = instar, topic, approve
        self._history, self._prompt = history, _user_item(text)
        self.words, self._hooks = _words(self._prompt), _ToolHooks(instar, agent)
        self._for_sdk = for_sdk
        self._is_users = origin.get("author", "user") == "user"
        self._config = copy(run_config) if run_config else RunConfig()
        self._own_filter = self._config.call_model_input_filter
        self._config.call_model_input_filter = self._add_notes
        self._items: list[Any] = []
        self._notes: shared.Notes[Any] | None = None
        self._first: RequestNotes | None = None
        self._briefing = self._feedback = ""
        self._is_stranger = False

    async def whole(self, context: str, _: str) -> str:
        start = await self._begin(context)
        with self._running() as options:
            result = await Runner.run(self._hooks.agent, start, **options)
            while result.interruptions:
                state = await self._hooks.decide(result, self._approve)
                result = await Runner.run(self._hooks.agent, state, **options)
            return self._output(result)
        return self._hooks.aborted_with or ""

    async def streamed(self, context: str, _: str) -> AsyncIterator[str]:
        start, gap, is_said = await self._begin(context), "", False
        with self._running() as options:
            while True:
                result = Runner.run_streamed(self._hooks.agent, start, **options)
                try:
                    async for event in result.stream_events():
                        data: Any = getattr(event, "data", None)
                        kind = getattr(data, "type", "")
                        if kind == "response.output_text.delta":
                            _require_text(result.current_agent.output_type in (None, str))
                            yield gap + data.delta
                            gap, is_said = "", True
                        elif kind == "response.created" and is_said:
                            gap, is_said = "\n\n", False
                finally:
                    result.cancel()
                if not result.interruptions:
                    break
                start = await self._hooks.decide(result, self._approve)
            output = self._output(result)
            if not is_said:  # It is a tool's result, or the model does not stream.
                yield gap + output
        if self._hooks.aborted_with:
            yield "\n\n" * bool(gap or is_said) + self._hooks.aborted_with

    async def ended(self, turn: Turn) -> None:
        await shared.note_verdict(self._instar, self._topic, self.words, turn.inbound)
        if self._notes and turn.text:  # The caller's history will have none of the steps between.
            await self._notes.replied({"role": "assistant", "content": turn.text}, self._first)

    async def _begin(self, context: str) -> Any:
        briefing, mark, feedback = f"\n\n{context}".partition(f"\n\n{_FEEDBACK}")
        self._briefing, self._feedback = briefing.strip(), (mark + feedback).strip()
        if self._notes is None:
            instar, turn = self._instar, self._instar.tools.current
            if turn and (self._is_users or turn.sender):
                check = is_stranger(instar.config.permissions, turn.sender)
                self._is_stranger = await instar.driver.run(check)
            self._notes = shared.Notes(instar, _Items(), self._briefing, self._is_stranger)
            self._items = [*await _masked(instar, self._topic, self._history), self._prompt]
        _add_guardrails(self._hooks.agent, set())
        return self._items

    @contextmanager
    def _running(self) -> Iterator[dict[str, Any]]:
        """Give the options for a run of the SDK. A refusal that had to end it is no error."""
        self._hooks.aborted_with, token = None, _HOOKS.set(self._hooks)
        try:
            yield self._for_sdk | {"run_config": self._config, "hooks": self._hooks}
        except Exception:
            if self._hooks.aborted_with is None:
                raise
        finally:
            self._hooks.under_way.close()
            _HOOKS.reset(token)

    def _output(self, result: RunResult | RunResultStreaming) -> str:
        _require_text(isinstance(result.final_output, str))
        items = result.to_input_list()
        if _Items().entry(items[-1]).role != "agent":  # A tool's result was the draft.
            self._items = items
        return str(result.final_output)

    async def _add_notes(self, call: CallModelData[Any]) -> ModelInputData:
        _add_guardrails(call.agent, set())  # It may have been made, or given tools, meanwhile.
        notes, is_nested = self._notes, call.agent is not self._hooks.agent
        if is_nested:  # An agent that is a tool has a history of its own.
            notes = shared.Notes(self._instar, _Items(), self._briefing, self._is_stranger)
        else:
            self._items = list(call.model_data.input)
            self._hooks.under_way.close()
        data = self._own_filter(call) if self._own_filter else call.model_data
        data = data if isinstance(data, ModelInputData) else await data
        if not (notes and data.input and (turn := self._instar.tools.current)):
            return data
        await notes.open(turn, data.input)
        self._first = self._first or notes.noting
        if self._feedback and not is_nested:
            await notes.feed_back(self._feedback)
            self._feedback = ""
        await notes.replied({})
        return ModelInputData(input=notes.shown, instructions=data.instructions)


def _require_text(is_text: bool) -> None:
    if not is_text:
        raise UsageError("the agent's output must be text for it to be reviewed")


class _Items(JsonMessages):
    """The SDK's input items, as a `MessageFormat`."""

    text_type = "input_text"

    def entry(self, message: Any) -> Entry:
        role, kind = message.get("role"), message.get("type") or ""
        if role in ("user", "assistant"):
            return Entry("user" if role == "user" else "agent", (_words(message),))
        is_agents = kind == "reasoning" or kind.endswith("_call")
        return Entry("agent", (message.get("call_id") or "",)) if is_agents else Entry("other")


class _ToolHooks(RunHooks[Any]):
    """The run's hooks, which check and record its tool calls."""

    def __init__(self, instar: Instar, agent: Agent[Any]) -> None:
        self.aborted_with: str | None = None
        """What to tell the user, if a refused call has ended the run."""
        self.agent = agent
        """The agent that is running, after any handoffs."""
        self.under_way = ExitStack()
        """A stream is not stopped until its tools' results are kept, or they would run again."""
        self._instar = instar

    async def on_agent_start(self, context: Any, agent: Agent[Any]) -> None:
        self.agent = agent

    async def refusal(self, tool: str, arguments: object) -> ActionVerdict | None:
        turn = self._instar.tools.current
        return None if turn is None else await shared.refusal(self._instar, turn, tool, arguments)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Agent[Any]) -> None:
        _add_guardrails(to_agent, set())

    async def decide(self, result: RunResult | RunResultStreaming, approve: _Approve | None) -> Any:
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
        if turn := CURRENT_TURN.get():
            self.under_way.enter_context(turn.tools.running())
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
    """The guardrail that checks a tool call.

    It stays on the host's tools, and outside `reply` lets every call through.
    """
    hooks, name, arguments = _HOOKS.get(), call.context.tool_name, call.context.tool_arguments
    if hooks is None or (refused := await hooks.refusal(name, arguments)) is None:
        return ToolGuardrailFunctionOutput.allow()
    return ToolGuardrailFunctionOutput.reject_content(refused.feedback)


_GUARDRAIL: ToolInputGuardrail[Any] = ToolInputGuardrail(_authorise, name="instar")


class _NestedHooks(AgentHooks[Any]):
    """Hooks for an agent used as a tool, which the run's hooks do not reach. Its own still run."""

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
    """Guard an agent's tools. This must come before its run, which lists its servers' tools."""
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
    return "\n".join(
        part["text"] for part in content if part.get("type") in ("input_text", "output_text")
    )


async def _masked(instar: Instar, topic: str | int, history: Sequence[Any]) -> list[Any]:
    def words(item: object) -> str | None:
        is_users = isinstance(item, Mapping) and item.get("role") == "user"
        return _words(cast("Mapping[str, Any]", item)) if is_users else None

    stopped = await shared.withheld(instar, topic, [text for text in map(words, history) if text])
    return [{"role": "user", "content": STAND_IN} if words(i) in stopped else i for i in history]
