"""`Instar.tool`: Python functions as tools, whose calls are checked and run once."""

import inspect
import re
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import ExitStack, suppress
from functools import partial, wraps
from inspect import Parameter
from typing import (
    Any,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    get_type_hints,
    overload,
)

import msgspec
from msgspec.structs import replace

from instar_adapters._observability import observed
from instar_adapters._turn import CURRENT_TURN, OpenTurn, carrying, within
from instar_adapters.anyio import Driver
from instar_proto.conversation import Config
from instar_proto.errors import TooLarge, UsageError
from instar_proto.internal.conversation import (
    TOOLS,
    Action,
    Guard,
    Invoke,
    PastCall,
    RunApproved,
    ToolCall,
    call_guarded,
    call_tool,
    checked_action,
    checked_arguments,
    run_approved,
)

# A function as a tool


F = TypeVar("F", bound=Callable[..., Any])

ArgumentTest: TypeAlias = (
    Callable[[dict[str, Any]], bool | Awaitable[bool]]
    | Callable[[dict[str, Any], list[PastCall]], bool | Awaitable[bool]]
)

_FRAMEWORK_CONTEXT = re.compile(
    r"\b(RunContext|RunContextWrapper|ToolContext|ToolRuntime|RunnableConfig"
    r"|Injected(State|Store|ToolArg|ToolCallId))\b"
)
"""Annotations of what a framework, and not its model, gives to a tool."""


class ToolOptions(TypedDict, total=False):
    """The options of `Instar.tool`."""

    name: str
    action: str
    only_if: ArgumentTest
    approval: bool | ArgumentTest
    key: Iterable[str] | str
    once: bool
    review: bool
    ignore: Iterable[str] | str


class ToolFunction:
    """A tool's function and options. A mistake in those shows now, not at the first call."""

    def __init__(self, function: Callable[..., Any], options: ToolOptions) -> None:
        _check(function, options)
        self.name: str = options.get("name") or getattr(function, "__name__", "")
        if self.name in ("", "<lambda>"):
            raise UsageError("this function has no name of its own; give the tool a name=")
        self.action = checked_action(Action(self.name, {}, options.get("action"))).kind
        self.only_if: bool | ArgumentTest = options.get("only_if") or True
        self.approval = options.get("approval", False)
        self.once = options.get("once", True)
        self.review = options.get("review", True)
        self.description = "" if isinstance(function, partial) else inspect.getdoc(function) or ""
        self.reads_calls = takes_calls(self.only_if) or takes_calls(self.approval)
        self.key = None if options.get("key") is None else _names(options["key"])
        code = getattr(inspect.unwrap(function), "__qualname__", self.name)
        self.origin = f"{getattr(function, '__module__', '')}.{code}"
        self._function = function
        self._signature = inspect.signature(function)
        self._hints: dict[str, Any] = {}
        with suppress(Exception):
            self._hints = get_type_hints(function, include_extras=True)
        parameters = self._signature.parameters
        self._ignored = set(_names(options.get("ignore", ()))) | {
            name for name, p in parameters.items() if _FRAMEWORK_CONTEXT.search(str(p.annotation))
        }
        takes_any = any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values())
        if unknown := self._ignored - set(parameters):
            raise UsageError(f"ignore names {min(unknown)}, which {self.name} does not take")
        if next(iter(parameters), None) in {"self", "cls"} - self._ignored:
            raise UsageError(f"wrap the bound method, as in instar.tool(shop.{self.name})")
        keyed = set(self.key or ())
        if unknown := keyed & self._ignored or (set() if takes_any else keyed - set(parameters)):
            raise UsageError(f"key names {min(unknown)}, which is no argument of {self.name}")

    def lend_signature(self, wrapper: F) -> F:
        wraps(self._function)(wrapper)
        wrapper.__name__ = self.name
        # Some frameworks look a postponed annotation up in the wrapper's module, which is ours.
        wrapper.__annotations__ = self._hints or wrapper.__annotations__
        return wrapper

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments by name.

        Defaults that JSON can hold are added, so that to spell one out changes nothing.
        """
        given = self._signature.bind(*args, **kwargs).arguments
        named: dict[str, Any] = {}
        for name, parameter in self._signature.parameters.items():
            if name in self._ignored:
                continue
            if parameter.kind is Parameter.VAR_KEYWORD:
                named = given.get(name, {}) | named
            elif name in given:
                named[name] = self._as_json(name, given[name])
            elif parameter.default is not Parameter.empty:
                with suppress(UsageError):
                    named[name] = self._as_json(name, parameter.default)
        return named

    def _as_json(self, name: str, value: object) -> Any:
        """An argument as JSON.

        A date or model that a framework made is taken if it comes back equal.
        """
        try:
            return checked_arguments({name: value})[name]
        except TooLarge:
            raise
        except UsageError:
            with suppress(Exception):
                plain = msgspec.json.decode(msgspec.json.encode(value, enc_hook=_dump))
                if self.restored(name, plain) == value:
                    return plain
            raise

    def restored(self, name: str, plain: Any) -> Any:
        """Stored JSON as the type that a parameter, or `return`, is annotated with, if it fits."""
        with suppress(Exception):
            return msgspec.convert(plain, self._hints[name], dec_hook=_validate)
        return plain

    async def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], turn: OpenTurn) -> Any:
        call = partial(self._function, *args, **kwargs)
        is_async = inspect.iscoroutinefunction(self._function)
        result = call() if is_async else await turn.run_plain(call)
        return await result if inspect.isawaitable(result) else result

    async def call_later(self, arguments: dict[str, Any], turn: OpenTurn) -> Any:
        """Call the function with stored arguments.

        An ignored parameter gets its default, or None.
        """
        left, bound = dict(arguments), self._signature.bind_partial()
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is Parameter.VAR_KEYWORD:
                bound.arguments[name], left = left, {}
            elif name in left:
                bound.arguments[name] = self.restored(name, left.pop(name))
            elif parameter.default is not Parameter.empty:
                bound.arguments[name] = parameter.default
            elif name in self._ignored and parameter.kind is not Parameter.VAR_POSITIONAL:
                bound.arguments[name] = None
        # What the function no longer takes makes it fail, rather than run without it.
        return await self.call(bound.args, bound.kwargs | left, turn)


def _check(function: object, options: ToolOptions) -> None:
    if not callable(function):
        raise UsageError("tool wraps a function; give its options by keyword")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError("a generator cannot be a tool: it would act after it had returned")
    if unknown := options.keys() - ToolOptions.__optional_keys__:
        raise UsageError(f"tool has no option {min(unknown)}")
    if not (options.get("only_if") is None or callable(options["only_if"])):
        raise UsageError("only_if must be a function of the call's arguments")
    if not (isinstance(approval := options.get("approval", False), bool) or callable(approval)):
        raise UsageError("approval must be True, False or a function of the call's arguments")
    if not isinstance(options.get("review", True), bool):
        raise UsageError("review must be True or False")
    if options.get("key") is not None and not options.get("once", True):
        raise UsageError("key has no use with once=False")


def takes_calls(test: object) -> bool:
    """Whether a test needs a second argument. One with a default is the test's own business."""
    if callable(test):
        with suppress(ValueError):  # Some built-in functions have no signature.
            try:
                inspect.signature(test).bind({})
            except TypeError:
                return True
    return False


def _names(names: Iterable[str] | str) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(sorted(names))


def _dump(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True)


def _validate(model: Any, plain: Any) -> Any:
    return model.model_validate(plain)


# The registry of tools


P = ParamSpec("P")
T = TypeVar("T")


class NotRun(str):
    """What a tool returns when its call was not run: words for the agent, in any framework.

    `outcome` says why, and `call_id` names the call if it is stored.
    """

    outcome = ""
    call_id: str | None = None


class ToolDecorator(Protocol):
    """What `instar.tool(...)` gives: it wraps a function, which may then give `NotRun`."""

    def __call__(
        self, function: Callable[P, Awaitable[T]] | Callable[P, T], /
    ) -> Callable[P, Coroutine[Any, Any, T | NotRun]]: ...


class Toolbox:
    """An instance's tools, by name."""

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
                With a second parameter, it also gets the topic's `PastCall`s, oldest first.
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
            self._driver.assembly.add(TOOLS, self._config)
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
            work = call_tool(*given, await guard(Guard([])))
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

        await self._driver.run(run_approved(task), {Invoke: invoke})


async def _holds(test: Any, arguments: dict[str, Any], earlier: list[PastCall]) -> bool:
    given = (dict(arguments), list(earlier)) if takes_calls(test) else (dict(arguments),)
    answer = test(*given) if callable(test) else test
    return bool(await answer if inspect.isawaitable(answer) else answer)
