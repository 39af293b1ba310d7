"""The I/O of one turn: the host's agent, the context of its tools, and its answer."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from inspect import Parameter, isawaitable, signature
from types import FunctionType
from typing import Any, Self, TypeAlias, TypeVar

import anyio
import anyio.to_thread
from msgspec import Struct, field

from instar_adapters._observability import inbound_attributes, observed, review_attributes
from instar_adapters.anyio import Driver
from instar_adapters.anyio._driver import Handlers
from instar_proto import conversation
from instar_proto.conversation import Config, Deliver, Incoming, Turn, TurnContext, Write
from instar_proto.errors import InstarError, StateError, TooLarge, UsageError
from instar_proto.flow import Flow
from instar_proto.internal.conversation import Emit, More, Streaming, Written
from instar_proto.message import MAX_TEXT_CHARACTERS, check_text

T = TypeVar("T")

_CLOSE_SECONDS = 5
_UNREAD_CHARACTERS = 16_384
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


_Draft: TypeAlias = Awaitable[str] | AsyncIterable[str]
Agent: TypeAlias = Callable[[str, str], _Draft] | Callable[[str, str, TurnContext], _Draft]
"""Drafts a reply, whole or as a stream, from our context, the user's text and perhaps the turn."""


# Calling an agent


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
    """The turn in which a tool runs. A task that outlives it still has it, and finds it closed."""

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
    """Make a turn the current one, or none, for a block."""
    token = CURRENT_TURN.set(turn)
    try:
        yield
    finally:
        CURRENT_TURN.reset(token)


@contextmanager
def within(context: TurnContext, results: dict[str, Any]) -> Iterator[OpenTurn]:
    """Open a turn for a block, and close it afterwards."""
    turn = OpenTurn(context, results)
    try:
        with carrying(turn):
            yield turn
    finally:
        turn.is_open = False


# Running a turn, whole or as a stream


class TurnCall:
    """One call of `reply` or `stream`: its message and the caller's functions."""

    def __init__(
        self,
        driver: Driver,
        config: Config,
        incoming: Incoming,
        agent: Agent,
        rewrite: Agent | None,
        send: Callable[[str], Awaitable[object]] | None,
    ) -> None:
        self.driver, self.config, self.incoming = driver, config, incoming
        self.results: dict[str, Any] = {}
        self._agent, self._send = Writer(agent, "agent"), send
        self._rewrite = None if rewrite is None else Writer(rewrite, "rewrite")

    def flow(
        self,
        max_redrafts: int,
        evidence: Sequence[object],
        metadata: dict[str, Any] | None,
        streaming: Streaming | None = None,
    ) -> Flow[Turn]:
        return conversation.reply(
            self.driver.assembly,
            self.config,
            self.incoming,
            max_redrafts,
            evidence=evidence,
            metadata=metadata,
            with_turns=any(each and each.takes_turn for each in (self._agent, self._rewrite)),
            streaming=streaming,
        )

    async def run(self, flow: Flow[Turn], handlers: Handlers | None = None) -> Turn:
        handlers = {Write: self._write, Deliver: self._deliver, **(handlers or {})}
        with observed("reply", self.incoming.topic) as noted:
            turn = await self.driver.run(flow, handlers)
            noted |= inbound_attributes(turn.inbound)
            noted |= review_attributes(turn.review) if turn.review else {}
        return turn

    def writer_for(self, task: Write) -> tuple[Writer, str]:
        """Who writes a draft, and the text that they are given."""
        if self._rewrite and task.draft is not None:
            return self._rewrite, task.draft
        return self._agent, self.incoming.message.text

    async def _write(self, task: Write) -> str:
        writer, text = self.writer_for(task)
        with within(task.turn or TurnContext(self.incoming.topic), self.results):
            return await writer.draft(task.context, text, task.turn)

    async def _deliver(self, task: Deliver) -> None:
        if self._send:
            await awaited(self._send(task.text), "send")


class Feed:
    """A draft on its way from its writer to the `More` task. A writer that is far ahead waits."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._size, self._has_ended = 0, False
        self._error: Exception | None = None
        self._changed = anyio.Event()

    async def add(self, text: str) -> None:
        while self._size >= _UNREAD_CHARACTERS:
            await self._changed.wait()
        if text:
            self._parts.append(text)
            self._size += len(text)
            self._announce()

    def end(self, error: Exception | None = None) -> None:
        self._has_ended, self._error = True, error
        self._announce()

    async def more(self, _: More | None = None) -> Written:
        while not (self._parts or self._has_ended):
            await self._changed.wait()
        if self._error:
            raise self._error
        written = Written("".join(self._parts), self._has_ended)
        self._parts, self._size = [], 0
        self._announce()
        return written

    def _announce(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


class _Writing:
    """One run of the agent, in a task of its own."""

    def __init__(self, call: TurnCall, task: Write) -> None:
        self.feed, self.ended = Feed(), anyio.Event()
        self._scope = anyio.CancelScope()
        self._turn: OpenTurn | None = None
        if not call.driver.spawn(self._run, call, task):
            raise StateError("Instar is closed")

    def stop(self) -> None:
        """Cancel the agent once its tools have ended: nobody could say what half of one did."""
        if self._turn:
            self._turn.tools.when_none(self._scope.cancel)
        else:
            self._scope.cancel()

    async def _run(self, call: TurnCall, task: Write) -> None:
        (writer, text), turn = call.writer_for(task), task.turn or TurnContext(call.incoming.topic)
        try:
            with self._scope, within(turn, call.results) as self._turn:
                await writer.parts(task.context, text, task.turn, self.feed.add)
                self.feed.end()
        except Exception as error:
            self.feed.end(error)
        finally:
            self.ended.set()


class Stream:
    """An answer that comes in pieces of text, each once it has passed. `Instar.stream` gives one.

    The turn runs in the instance's own tasks, so a generator may yield from inside the block.
    """

    def __init__(
        self,
        call: TurnCall,
        live: bool,
        max_redrafts: int,
        evidence: Sequence[object],
        metadata: dict[str, Any] | None,
    ) -> None:
        self._call, self._streaming = call, Streaming(live=live)
        self._sink, self._source = anyio.create_memory_object_stream[str]()
        self._taken: list[str] = []
        self._writing: _Writing | None = None
        self._turn: Turn | None = None
        self._error: Exception | None = None
        self._scope, self._recorded = anyio.CancelScope(), anyio.Event()
        flow = call.flow(max_redrafts, evidence, metadata, self._streaming)
        if not call.driver.spawn(self._run, flow):
            self._sink.close()
            self._source.close()
            raise StateError("Instar is closed")

    @property
    def turn(self) -> Turn:
        """The turn, whose `text` is all that was yielded.

        Raises:
            StateError: The pieces have not ended and the block has not been left, or it failed.
        """
        if self._turn is None:
            raise StateError("the stream has no turn until its pieces have ended")
        return self._turn

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        with suppress(anyio.EndOfStream, anyio.ClosedResourceError):
            piece = await self._source.receive()
            self._taken.append(piece)
            return piece
        if self._error:
            raise self._error
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Stop the turn, if it has not ended. Leaving the block does this."""
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await self._recorded.wait()
        self._source.close()
        if self._writing:
            await self._writing.ended.wait()

    async def _run(self, flow: Flow[Turn]) -> None:
        handlers: Handlers = {Write: self._start, More: self._more, Emit: self._emit}
        call, reviewed = self._call, None
        try:
            with self._scope:
                self._turn = await call.run(flow, handlers)
        except Exception as error:
            self._error = error
        except BaseException:
            self._error = StateError("Instar is closed")
            raise
        finally:
            if self._writing:
                self._writing.stop()
            if self._turn is None:
                taken = "".join(self._taken)
                with anyio.CancelScope(shield=True), suppress(InstarError):
                    reviewed = await call.driver.run(self._streaming.cut_short(taken))
                if self._error is None:
                    self._turn = self._streaming.broken_turn(call.incoming, taken, reviewed)
            self._sink.close()
            self._recorded.set()
        if reviewed and self._streaming.drafts:
            await call.driver.run(self._streaming.drafts.check_late(reviewed))

    async def _start(self, task: Write) -> None:
        if self._writing:
            self._writing.stop()
            await self._writing.ended.wait()
        self._writing = _Writing(self._call, task)

    async def _more(self, _: More) -> Written:
        assert self._writing is not None
        return await self._writing.feed.more()

    async def _emit(self, task: Emit) -> None:
        await self._sink.send(task.text)
        await anyio.lowlevel.checkpoint()  # So that the reader has counted it, should we fail next.
