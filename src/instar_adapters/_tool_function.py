"""A Python function as a tool: from its parameters to JSON arguments, and back."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial, wraps
from inspect import Parameter
from typing import Any, TypeAlias, TypedDict, TypeVar, get_type_hints

import msgspec

from instar_adapters._current_turn import OpenTurn
from instar_proto.conversation._actions import Action, checked_action
from instar_proto.conversation._arguments import checked_arguments
from instar_proto.conversation._results import PastCall
from instar_proto.errors import TooLarge, UsageError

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
    name: str
    action: str
    only_if: ArgumentTest
    approval: bool | ArgumentTest
    key: Iterable[str] | str
    once: bool
    review: bool
    ignore: Iterable[str] | str


class ToolFunction:
    """A mistake in the options shows when the decorator is applied, not at the first call."""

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
        """By name, with the defaults that JSON can hold: to spell one out changes nothing."""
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
        """A framework has made dates and models of its JSON. What comes back equal is taken."""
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
        """From stored arguments. An ignored parameter gets its default, or else None."""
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
