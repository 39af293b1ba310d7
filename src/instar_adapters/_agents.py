"""Calling a host's agent, and the turn in which its tools then run."""

from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Iterator,
)
from contextlib import contextmanager
from contextvars import ContextVar
from inspect import Parameter, isawaitable, signature
from types import FunctionType
from typing import Any, TypeVar

import anyio
import anyio.to_thread
from msgspec import Struct, field

from instar_proto.conversation import TurnContext
from instar_proto.errors import TooLarge, UsageError
from instar_proto.message import MAX_TEXT_CHARACTERS, check_text

# Calling an agent


T = TypeVar("T")

_CLOSE_SECONDS = 5
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Writer:
    """An agent or a rewriter, which takes a `TurnContext` only if its signature asks for one."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        if not callable(function):
            raise UsageError(f"{name} must be a function")
        self._function, self._name = function, name
        self._turn = _turn_parameter(function)

    @property
    def takes_turn(self) -> bool:
        return self._turn is not None

    def call(self, context: str, text: str, turn: TurnContext | None) -> Any:
        if self._turn is None:
            return self._function(context, text)
        if self._turn.kind is Parameter.KEYWORD_ONLY:
            return self._function(context, text, **{self._turn.name: turn})
        return self._function(context, text, turn)

    async def parts(
        self,
        context: str,
        text: str,
        turn: TurnContext | None,
        take: Callable[[str], Awaitable[None]],
    ) -> None:
        """Hand over what it writes as that comes. A stream is closed when this ends."""
        draft = self.call(context, text, turn)
        if not isinstance(draft, AsyncIterable):
            return await take(check_text(await awaited(draft, self._name), "the agent's draft"))
        try:
            async for part in draft:
                await take(check_text(part, "each part of the agent's draft"))
                await anyio.lowlevel.checkpoint()
        finally:
            if close := getattr(draft, "aclose", None):
                with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
                    await close()

    async def draft(self, context: str, text: str, turn: TurnContext | None) -> str:
        """The whole of what it writes, which may come as a stream."""
        draft = self.call(context, text, turn)
        whole = await (
            _buffered(draft) if isinstance(draft, AsyncIterable) else awaited(draft, self._name)
        )
        return check_text(whole, "the agent's draft")


def _turn_parameter(function: Callable[..., Any]) -> Parameter | None:
    """The parameter of an agent that takes the `TurnContext`, if there is one.

    One with a default may be the agent's own, as in `lambda context, text, n=n`.
    """
    if type(function) is FunctionType and not function.__dict__:
        code = function.__code__
        if code.co_argcount <= 2 and not code.co_kwonlyargcount:
            return None  # The usual agent, and a signature is slow to make.
    try:
        parameters = signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    third = [each for each in parameters if each.kind in _POSITIONAL][2:3]
    named = [each for each in parameters if each.kind is Parameter.KEYWORD_ONLY]
    for each in (*third, *named):
        is_required = each.default is each.empty and (each in third or each.name == "turn")
        if is_required or TurnContext.__name__ in str(each.annotation):
            return each
    return None


def awaited(result: Awaitable[T], name: str) -> Awaitable[T]:
    if not isawaitable(result):
        raise UsageError(f"{name} must be an async function; for plain ones use BlockingInstar")
    return result


async def _buffered(stream: AsyncIterable[str]) -> str:
    parts, size = [], 0
    async for part in stream:
        parts.append(check_text(part, "each part of the agent's draft"))
        if (size := size + len(part)) > MAX_TEXT_CHARACTERS:
            raise TooLarge(f"the agent's draft is over {MAX_TEXT_CHARACTERS:,} characters")
    return "".join(parts)


# The current turn, in a context variable


class RunningTools:
    """A turn's tools that have begun, and are not yet recorded as ended."""

    def __init__(self) -> None:
        self._count = 0
        self._waiting: list[Callable[[], None]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        self._count += 1
        try:
            yield
        finally:
            self._count -= 1
            while self._waiting and not self._count:
                self._waiting.pop()()

    def when_none(self, callback: Callable[[], None]) -> None:
        if self._count:
            self._waiting.append(callback)
        else:
            callback()


class OpenTurn(Struct):
    """A task that outlives its turn still has it, and finds it closed."""

    context: TurnContext
    results: dict[str, Any]
    """By call id, the very objects that tools returned, of which the store has only JSON."""
    is_open: bool = True
    run_plain: Callable[[Callable[[], Any]], Awaitable[Any]] = anyio.to_thread.run_sync
    """Runs a tool that is not async."""
    depth: int = 0
    """How many calls whose tests read earlier calls it is inside."""
    tools: RunningTools = field(default_factory=RunningTools)


CURRENT_TURN: ContextVar[OpenTurn | None] = ContextVar("instar turn", default=None)


@contextmanager
def carrying(turn: OpenTurn | None) -> Iterator[None]:
    token = CURRENT_TURN.set(turn)
    try:
        yield
    finally:
        CURRENT_TURN.reset(token)


@contextmanager
def within(context: TurnContext, results: dict[str, Any]) -> Iterator[OpenTurn]:
    turn = OpenTurn(context, results)
    try:
        with carrying(turn):
            yield turn
    finally:
        turn.is_open = False
