"""LangGraph: a briefed model node, whose reply is reviewed before it enters the state."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, TypeAlias

import anyio
import msgspec
from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    message_chunk_to_message,
)
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.constants import TAG_NOSTREAM
from langgraph.prebuilt import ToolNode
from msgspec.structs import replace

from instar_adapters._observability import observed
from instar_adapters._turn import within
from instar_adapters.anyio._concurrency import task_group
from instar_adapters.blocking import BlockingInstar
from instar_adapters.instar import Instar
from instar_adapters.integrations import _shared as shared
from instar_proto.conversation import Inbound, Review, TurnContext
from instar_proto.errors import UsageError
from instar_proto.internal.conversation import (
    FEEDBACK_TITLE,
    STAND_IN,
    Reported,
    feedback_block,
    rewritten,
    wants_redraft,
)
from instar_proto.internal.proxy import Call, Entry
from instar_proto.message import check_topic
from instar_proto.text import block, one_line

_Answer: TypeAlias = shared.Answer[BaseMessage]
_Update: TypeAlias = dict[str, Sequence[BaseMessage]]

_WITHHELD = "instar_withheld"
_TURN = "instar_turn"
_MAX_REFUSED_ROUNDS = 3
_CALLS = ("tool_use", "tool_call", "function_call")
_NOT_RUN = "Your reply has not been sent, and its tool calls were not run. Write it again."


class _Node(RunnableLambda[Any, _Update]):
    """A graph node that another can wrap, as it is also an async function of state and config."""

    async def __call__(self, state: Any, config: RunnableConfig) -> _Update:
        return await self.ainvoke(state, config)


def model_node(
    instar: Instar | BlockingInstar,
    model: Runnable[Any, Any],
    *,
    instructions: str = "",
    channel: str | None = None,
) -> _Node:
    """A node for a graph whose state has `messages`. The topic is the run's `thread_id`.

    The run's `configurable` may also give the `sender`, `scopes` and `time_zone`. A `HumanMessage`
    may name its own `sender` and `author` in `additional_kwargs`: `system` if no human wrote it.
    Tool calls that `[permissions.tools]` allows pass through. Text that came with them stays only
    if it has been reviewed and streamed.

    Args:
        instar: For `graph.invoke`, a `BlockingInstar`, or else call it from another thread.
        model: A chat model, with its tools bound.
        instructions: The system prompt.
        channel: Decides which rules are in scope.

    Returns:
        The node. It raises `UsageError` in a run with no `thread_id` or no `HumanMessage`.
    """
    inner = instar.instar if isinstance(instar, BlockingInstar) else instar
    loop = _running_loop()

    def step(state: Any, config: RunnableConfig) -> Coroutine[Any, Any, _Update]:
        return _Step(inner, model, instructions, channel, state, config).run()

    def blocking(state: Any, config: RunnableConfig) -> _Update:
        if isinstance(instar, BlockingInstar):
            return instar.call(partial(step, state, config))
        if loop is None or loop is _running_loop():
            raise UsageError("graph.invoke would block Instar: use ainvoke, or a BlockingInstar")
        return asyncio.run_coroutine_threadsafe(step(state, config), loop).result()

    async def node(state: Any, config: RunnableConfig) -> _Update:
        if isinstance(instar, BlockingInstar):
            return await anyio.to_thread.run_sync(blocking, state, config)
        return await step(state, config)

    return _Node(blocking, node, name="node")


def tool_node(tools: Sequence[Any], **options: Any) -> ToolNode:
    """A `ToolNode` that runs each call in its turn, which tools wrapped by `Instar.tool` need.

    Args:
        tools, options: As for `ToolNode`, less its two `wrap_tool_call` options.

    Returns:
        The node, for the calls that a `model_node` has passed.
    """

    def in_turn(request: Any, execute: Callable[[Any], Any]) -> Any:
        with _turn_of(request):
            return execute(request)

    async def in_turn_async(request: Any, execute: Callable[[Any], Any]) -> Any:
        with _turn_of(request):
            return await execute(request)

    return ToolNode(tools, wrap_tool_call=in_turn, awrap_tool_call=in_turn_async, **options)


def _turn_of(request: Any) -> AbstractContextManager[object]:
    for message in reversed(_messages(request.state)):
        is_its_own = any(
            c["id"] == request.tool_call["id"] for c in getattr(message, "tool_calls", ())
        )
        if is_its_own and (turn := message.response_metadata.get(_TURN)):
            return within(msgspec.convert(turn, TurnContext), {})
    return nullcontext()


class _Step:
    """One visit to the node."""

    def __init__(
        self,
        instar: Instar,
        model: Runnable[Any, Any],
        instructions: str,
        channel: str | None,
        state: Any,
        config: RunnableConfig,
    ) -> None:
        self._options = config.get("configurable", {})
        self._messages = messages = _messages(state)
        places = [n for n, message in enumerate(messages) if isinstance(message, HumanMessage)]
        if not places or "thread_id" not in self._options:
            raise UsageError("the run needs a HumanMessage, and a thread_id in its configurable")
        self._instar, self._instructions, self._channel = instar, instructions, channel
        # A bound model also takes the handlers of the runnable around it, so that must be ours.
        self._model: Runnable[Any, Any] = RunnableLambda(partial(_drafting, model), name="draft")
        self._streamed = config if _stream_handlers(config) else None
        """The run's config, if something reads the graph's stream."""
        self._config = _unstreamed(config | {"tags": [*config.get("tags", ()), TAG_NOSTREAM]})
        self._topic = check_topic(str(self._options["thread_id"]))
        self._humans = [messages[n] for n in places]
        self._since = messages[places[-1] + 1 :]
        """What has followed the last human's message."""
        self._withheld: list[str | None] = []

    async def run(self) -> _Update:
        with observed("reply", self._topic):
            said, inbound, is_rewritten = await self._receive()
            last = self._since[-1] if self._since else None
            is_answered = isinstance(last, AIMessage) and not _has_calls(last)
            if inbound.deliver and (is_rewritten or not is_answered):
                said += await self._answer(inbound)
        # With nothing said, the next run finds these messages still unanswered, and asks again.
        if said and self._withheld:
            said[0].response_metadata[_WITHHELD] = self._withheld
        return {"messages": said}

    async def _receive(self) -> tuple[list[AIMessage], Inbound, bool]:
        """Gate what is unanswered or was rewritten. Gives refusals, and the last one's fate."""
        instar, topic = self._instar, self._topic
        known = [(message.id, str(message.text)) for message in self._humans if message.id]
        new_ids = await instar.driver.run(rewritten(topic, known))
        asked, said = _latest_from_humans(self._messages), []
        is_first_visit = not any(isinstance(message, AIMessage) for message in self._since)
        earlier = [m for m in self._humans[: -len(asked)] if m.id in new_ids]
        for message in (*earlier, *asked):
            message_id = new_ids.get(message.id or "", message.id)
            origin: dict[str, Any] = self._origin(message) | {"message_id": message_id}
            inbound = await instar.receive(topic, str(message.text), **origin)
            await shared.note_verdict(instar, topic, str(message.text), inbound)
            is_rewritten = message.id in new_ids and not inbound.duplicate
            if is_rewritten and inbound.deliver:
                await instar.deleted(topic, message.id or "")
            if not inbound.deliver:
                self._withheld.append(message.id)
                is_news = is_rewritten or (is_first_visit and message in asked)
                said += [AIMessage(inbound.reply)] if inbound.reply and is_news else []
        return said, inbound, is_rewritten

    def _origin(self, message: BaseMessage) -> dict[str, Any]:
        return {
            "sender": message.additional_kwargs.get("sender", self._options.get("sender")),
            "author": message.additional_kwargs.get("author", "user"),
            "channel": self._channel,
            "scopes": self._options.get("scopes"),
            "time_zone": self._options.get("time_zone"),
        }

    async def _answer(self, inbound: Inbound) -> list[AIMessage]:
        prompt = self._humans[-1]
        origin = self._origin(prompt) | {"message_id": inbound.message_id}
        turn = shared.turn_of(self._instar, self._topic, str(prompt.text), **origin)
        for message in self._since:  # To come back from the tools is to go on with the same draft.
            if earlier := message.response_metadata.get(_TURN):
                turn = replace(turn, attempt=earlier["attempt"], attempt_id=earlier["attempt_id"])
        answer = shared.Answer(self._instar, _Messages(), turn, inbound)
        calls = {c["id"]: c for m in self._since for c in getattr(m, "tool_calls", ())}
        results = (
            Reported(result.tool_call_id, call["name"], call["args"], result.content)
            for result in self._since
            if isinstance(result, ToolMessage) and (call := calls.get(result.tool_call_id))
        )
        await shared.note_results(self._instar, turn, results)
        await answer.notes.open(turn, await self._masked())
        if self._streamed:
            draft, review = await self._stream(answer, self._streamed)
        else:
            draft, review = await self._whole(answer)
        await answer.notes.replied(draft)
        if review and review.send:
            await answer.sent(review)
        return [draft] if draft.text.strip() or _has_calls(draft) else []

    async def _whole(self, answer: _Answer) -> tuple[AIMessage, Review | None]:
        while True:
            draft = await self._write(answer)
            if _has_calls(draft) or not draft.text.strip():
                return _with_text(draft, "", answer.drafts.turn), None
            if not wants_redraft(review := await answer.judge(str(draft.text))):
                return draft if review.send else AIMessage(review.holding_line or ""), review
            await answer.notes.feed_back(feedback_block(review))

    async def _stream(
        self, answer: _Answer, config: RunnableConfig
    ) -> tuple[AIMessage, Review | None]:
        """Write a reply whose pieces the graph streams as they pass."""
        draft, name = AIMessage(""), f"instar-{self._instar.driver.assembly.new_id()}"
        sink, source = anyio.create_memory_object_stream[AIMessageChunk]()
        has_begun = False

        async def write(take: shared.TextSink) -> str | None:
            nonlocal draft
            draft = await self._write(answer, take)
            return str([call["id"] for call in draft.tool_calls]) if _has_calls(draft) else None

        async def emit(text: str) -> None:
            nonlocal has_begun
            if not has_begun:  # A model that writes nothing is an error.
                has_begun = True
                group.start_soon(_Relayed(source=source).ainvoke, "", config)
            await sink.send(AIMessageChunk(content=text, id=name))

        with source:
            async with task_group() as group, sink:
                review, text = await answer.stream(write, emit)
                if review and not review.send:
                    draft = AIMessage("")
                    if line := review.holding_line and "\n\n" * bool(text) + review.holding_line:
                        text += line
                        await emit(line)
                elif text and draft.tool_calls:  # The graph streams no message twice.
                    await sink.send(
                        AIMessageChunk(content="", tool_calls=draft.tool_calls, id=name)
                    )
        draft = _with_text(draft, text, answer.drafts.turn)
        return draft.model_copy(update={"id": name}) if text else draft, review

    async def _write(self, answer: _Answer, take: shared.TextSink | None = None) -> AIMessage:
        """Have the model write a draft.

        A refused call is answered here, so that no node which runs tools ever sees it.
        """
        system = [SystemMessage(self._instructions)] if self._instructions else []
        turn = answer.drafts.turn
        for _ in range(_MAX_REFUSED_ROUNDS):
            draft: AIMessage = await self._model.ainvoke(
                (system + answer.notes.shown, take), self._config
            )
            lines = []
            for call in draft.tool_calls:
                verdict = await shared.refusal(self._instar, turn, call["name"], call["args"])
                if verdict is not None:
                    lines.append(one_line(f"- {call['name']:.100}: {verdict.feedback}"))
                    words = shared.words_for_user(verdict)
            if not lines:
                return draft
            await answer.notes.feed_back(block(FEEDBACK_TITLE, [_NOT_RUN, *lines]))
            if take and draft.text:
                await take("\n\n")
        if take:
            await take(words)
        return AIMessage(words)

    async def _masked(self) -> list[BaseMessage]:
        """Hide refused messages from the model.

        A refused message stays in the thread, where a later "go on" must not reach it.
        """
        texts = [str(message.text) for message in self._humans]
        stopped = await shared.withheld(self._instar, self._topic, texts)
        marked = (id for m in self._messages for id in m.response_metadata.get(_WITHHELD, ()))
        ids = {*self._withheld, *marked} - {self._humans[-1].id}
        return [
            HumanMessage(STAND_IN, id=m.id)
            if isinstance(m, HumanMessage) and (m.id in ids or m.text in stopped)
            else m
            for m in self._messages
        ]


async def _drafting(
    model: Runnable[Any, Any],
    given: tuple[list[BaseMessage], shared.TextSink | None],
    config: RunnableConfig,
) -> Any:
    messages, take = given
    if take is None:
        return await model.ainvoke(messages, config)
    parts = []
    async for part in model.astream(messages, config):
        parts.append(part)
        await take(str(part.text))
    if not isinstance(parts[0], AIMessageChunk):  # The model cannot stream.
        return parts[-1]
    return message_chunk_to_message(add_ai_message_chunks(*parts))


class _Relayed(BaseChatModel):
    """A chat model that only repeats the pieces that have passed, for the graph to stream."""

    source: Any

    @property
    def _llm_type(self) -> str:
        return "instar"

    def _should_stream(self, **_: Any) -> bool:
        return True

    def _generate(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError

    async def _astream(self, *_: Any, **__: Any) -> AsyncIterator[ChatGenerationChunk]:
        async for chunk in self.source:
            yield ChatGenerationChunk(message=chunk)


class _Messages:
    """LangChain's messages, as a `MessageFormat`."""

    def entry(self, message: BaseMessage) -> Entry:
        texts = (str(message.text),)
        if not isinstance(message, AIMessage):
            return Entry("user", texts) if isinstance(message, HumanMessage) else Entry("other")
        calls = tuple(Call(call["id"] or "", call["name"], None) for call in message.tool_calls)
        blocks = [part for part in message.content if isinstance(part, dict)] if calls else []
        begun = {b.get("id") for b in blocks if str(b.get("type")).startswith("server_tool_")}
        ended = {b.get("tool_use_id") or b.get("tool_call_id") for b in blocks}
        signature = "" if isinstance(own := message.content, str) else "".join(map(_signature, own))
        return Entry(
            "agent", texts, calls, signature=signature, takes_no_text=bool(begun - ended - {None})
        )

    def noted(self, message: BaseMessage, note: str) -> list[BaseMessage]:
        if not isinstance(message, HumanMessage):
            return [message, HumanMessage(note)]
        own = message.content
        content = (
            f"{own}\n\n{note}" if isinstance(own, str) else [*own, {"type": "text", "text": note}]
        )
        return [message.model_copy(update={"content": content})]

    def exchange(self, reply: str, answer: str, after: BaseMessage) -> list[BaseMessage]:
        return [AIMessage(reply), HumanMessage(answer)]

    def unsigned(self, message: BaseMessage) -> BaseMessage:
        if isinstance(message.content, str):
            return message
        kept = [part for part in message.content if not _signature(part)]
        return message.model_copy(update={"content": kept or ""})


def _signature(part: Any) -> str:
    """The signature of Claude's thinking, in Anthropic's own shape or in LangChain's."""
    kind = part.get("type") if isinstance(part, dict) else None
    if kind in ("thinking", "redacted_thinking"):
        return str(part.get("signature") or part.get("data") or "")
    return str(part.get("extras", {}).get("signature") or "") if kind == "reasoning" else ""


def _messages(state: Any) -> Sequence[BaseMessage]:
    messages: Sequence[BaseMessage] = (
        state["messages"] if isinstance(state, dict) else state.messages
    )
    return messages


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


def _stream_handlers(config: RunnableConfig) -> list[Any]:
    """The handlers behind the stream of messages, `astream_events` and the like, but no tracers."""
    if not isinstance(manager := config.get("callbacks"), BaseCallbackManager):
        return []
    handlers = (*manager.handlers, *manager.inheritable_handlers)
    return [handler for handler in handlers if hasattr(handler, "tap_output_aiter")]


def _unstreamed(config: RunnableConfig) -> RunnableConfig:
    if not isinstance(manager := config.get("callbacks"), BaseCallbackManager):
        return config
    manager = manager.copy()
    for handler in _stream_handlers(config):
        manager.remove_handler(handler)
    return config | {"callbacks": manager}


def _latest_from_humans(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The last `HumanMessage`, and those before it that no reply has come between."""
    found: list[BaseMessage] = []
    for message in reversed(messages):
        if isinstance(message, HumanMessage):
            found.append(message)
        elif found and isinstance(message, AIMessage):
            break
    return found[::-1]


def _has_calls(message: AIMessage) -> bool:
    return bool(message.tool_calls or message.invalid_tool_calls)


def _with_text(message: AIMessage, text: str, turn: TurnContext) -> AIMessage:
    """The message with new text.

    Other blocks stay: providers want their thinking and calls back.
    """
    update: dict[str, Any] = {}
    if message.text != text:
        blocks = [b for b in message.content if isinstance(b, dict) and b.get("type") != "text"]
        calls = next((n for n, b in enumerate(blocks) if b.get("type") in _CALLS), len(blocks))
        blocks[calls:calls] = [{"type": "text", "text": text}] if text and blocks else []
        update["content"] = blocks or text
    if _has_calls(message):
        plain = msgspec.json.decode(msgspec.json.encode(turn)) | {"message": None}
        update["response_metadata"] = message.response_metadata | {_TURN: plain}
    return message.model_copy(update=update)
