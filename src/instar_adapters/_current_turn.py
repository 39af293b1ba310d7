"""The turn in which tools are called, as a context variable carries it."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import anyio.to_thread
from msgspec import Struct, field

from instar_proto.conversation import TurnContext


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
