"""The turn in which tools are called, as a context variable carries it."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import anyio.to_thread
from msgspec import Struct

from instar_proto.conversation import TurnContext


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
