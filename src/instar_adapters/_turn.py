"""The I/O of one turn: running the agent and sending its answer, whole or as a stream."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import anyio

from instar_adapters._agents import OpenTurn, Writer, awaited, within
from instar_adapters._observability import inbound_attributes, observed, review_attributes
from instar_adapters.anyio import Driver
from instar_adapters.anyio._driver import Handlers
from instar_adapters.areas.base import Agent
from instar_proto import conversation
from instar_proto.conversation import Config, Deliver, Incoming, Turn, TurnContext, Write
from instar_proto.errors import InstarError, StateError
from instar_proto.flow import Flow
from instar_proto.internal.conversation import Emit, More, Streaming, Written

_UNREAD_CHARACTERS = 16_384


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
        """A tool that has begun finishes first, since nobody could say what half of it did."""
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
