"""`Instar.tool`: the functions that this process has as tools."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack
from functools import partial
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from msgspec.structs import replace

from instar_adapters._current_turn import CURRENT_TURN, carrying, within
from instar_adapters._observability import observed
from instar_adapters._tool_function import ToolFunction, ToolOptions, takes_calls
from instar_adapters.anyio import Driver
from instar_proto import conversation
from instar_proto.conversation import Action, Config, Invoke, PastCall, RunApproved, ToolCall
from instar_proto.conversation._actions import checked_action
from instar_proto.conversation._tools import Guard, call_guarded
from instar_proto.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")


class NotRun(str):
    """What a tool gives in place of a result: words for the agent, which any framework can carry.

    `outcome` says why, and `call_id` names the call if it is stored.
    """

    outcome = ""
    call_id: str | None = None


class ToolDecorator(Protocol):
    def __call__(
        self, function: Callable[P, Awaitable[T]] | Callable[P, T], /
    ) -> Callable[P, Coroutine[Any, Any, T | NotRun]]: ...


class Toolbox:
    def __init__(self, config: Config, driver: Driver) -> None:
        self._config, self._driver = config, driver
        self.tools: dict[str, ToolFunction] = {}

    @overload
    def tool(
        self, function: Callable[P, Awaitable[T]] | Callable[P, T], /
    ) -> Callable[P, Coroutine[Any, Any, T | NotRun]]: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> ToolDecorator: ...
    def tool(
        self, function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]
    ) -> Any:
        """Decorate a function, so that each call is checked and runs once for a message.

        Args:
            function: Async or plain. A plain one runs on a thread.
            name: In place of the function's own.
            action: What it amounts to, if `[permissions.tools]` does not list it. By default what
                its name asks for, and at least a `low-write` unless `once` is false.
            only_if: A test of the arguments, which it gets as one dict. If false, no call runs.
                With a second parameter, it also gets the conversation's `PastCall`s, oldest first.
            approval: True, or such a test. If true, the call is held for a person.
            key: The arguments that identify a call. By default, all.
            once: False for a tool that only reads, which then runs each time.
            review: False spares its calls the models' checks, though not that of authority.
            ignore: Parameters that are no arguments, such as a connection.

        Returns:
            An async function with the same signature. It gives the function's result, or a
            `NotRun`: words for the agent.

        Raises:
            UsageError: An option is not valid, or another function has the name. The tool itself
                raises it outside a turn, and for arguments that are not JSON.
        """
        if function is None:
            return partial(self.tool, **options)
        tool = ToolFunction(function, options)
        if self.tools.get(tool.name, tool).origin != tool.origin:
            raise UsageError(f"another function is the tool {tool.name}; give this one a name=")
        if not self.tools:
            self._driver.assembly.add(conversation.TOOLS, self._config)
        self.tools[tool.name] = tool
        self._driver.handle(RunApproved, self._run_approved, tuple(self.tools))

        async def gated(*args: Any, **kwargs: Any) -> Any:
            return await self._call(tool, args, kwargs)

        return tool.lend_signature(gated)

    async def _call(self, tool: ToolFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        turn = CURRENT_TURN.get()
        if turn is None or not turn.is_open:
            raise UsageError(
                f"the tool {tool.name} was called outside a turn; call it from the agent of"
                " `reply`, or inside `with instar.tools.turn(topic, sender=...)`"
            )
        arguments = tool.arguments(args, kwargs)
        action = Action(tool.name, arguments, tool.action, only_reads=not tool.once)
        action = checked_action(replace(action, description=tool.description, review=tool.review))
        values = {name: tool.restored(name, plain) for name, plain in action.arguments.items()}
        inner = replace(turn, depth=turn.depth + 1) if tool.reads_calls else turn

        async def guard(task: Guard) -> ToolCall:
            with carrying(inner):
                is_allowed = await _holds(tool.only_if, values, task.earlier)
                needs_approval = is_allowed and await _holds(tool.approval, values, task.earlier)
            return ToolCall(action, tool.once, tool.key, is_allowed, needs_approval)

        async def invoke(_: Invoke) -> Any:
            begun.enter_context(turn.tools.running())
            with carrying(inner):
                return await tool.call(args, kwargs, turn)

        given = (self._driver.assembly, self._config, turn.context)
        if tool.reads_calls:
            work = call_guarded(*given, turn.depth)
        else:
            work = conversation.call_tool(*given, await guard(Guard([])))
        # Tasks that the driver starts meanwhile, such as a notice's handler, are not in the turn.
        with carrying(None), observed("tool", turn.context.topic) as noted, ExitStack() as begun:
            try:
                result = await self._driver.run(work, {Invoke: invoke, Guard: guard})
            finally:
                inner.is_open &= inner is turn  # A copy must not outlive the turn.
            noted |= {"tool": tool.name, "outcome": result.outcome}
        if result.outcome != "done":
            words = NotRun(result.value)
            words.outcome, words.call_id = result.outcome, result.call_id
            return words
        value = tool.restored("return", result.value) if result.is_stored_copy else result.value
        return turn.results.setdefault(result.call_id, value) if result.call_id else value

    async def _run_approved(self, task: RunApproved) -> None:
        async def invoke(call: Invoke) -> Any:
            with within(call.turn, {}) as turn:
                return await self.tools[call.tool].call_later(call.arguments, turn)

        await self._driver.run(conversation.run_approved(task), {Invoke: invoke})


async def _holds(test: Any, arguments: dict[str, Any], earlier: list[PastCall]) -> bool:
    given = (dict(arguments), list(earlier)) if takes_calls(test) else (dict(arguments),)
    answer = test(*given) if callable(test) else test
    return bool(await answer if inspect.isawaitable(answer) else answer)
