"""LangGraph: a briefed model node, whose reply is reviewed before it enters the state."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, TypeAlias

import anyio
import msgspec
from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.constants import TAG_NOSTREAM
from langgraph.prebuilt import ToolNode
from msgspec.structs import replace

from instar_adapters._current_turn import within
from instar_adapters._observability import observed
from instar_adapters.blocking import BlockingInstar
from instar_adapters.instar import Instar
from instar_adapters.integrations import _shared as shared
from instar_proto.conversation import Inbound, TurnContext
from instar_proto.conversation._drafts import wants_redraft
from instar_proto.conversation._resent import STAND_IN, rewritten
from instar_proto.conversation._results import Reported
from instar_proto.errors import UsageError
from instar_proto.message import check_topic

_Update: TypeAlias = dict[str, Sequence[BaseMessage]]

_WITHHELD = "instar_withheld"
_TURN = "instar_turn"
_MAX_REFUSED_ROUNDS = 3
_NOT_RUN = "This call was not run, as another beside it was refused. Make it again if you need it."


class _Node(RunnableLambda[Any, _Update]):
    """Also an async function of the state and the config, for a node that wraps it."""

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
    Tool calls that `[permissions.tools]` allows pass through, without any text that came with them,
    as that has not been reviewed.

    Args:
        instar: For `graph.invoke`, a `BlockingInstar`, or else call it from another thread.
        model: A chat model, with its tools bound.
        instructions: They come before the briefing.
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
        self._model: Runnable[Any, Any] = RunnableLambda(model.ainvoke, name="draft")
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
            origin = self._origin(message) | {"message_id": message_id}
            inbound = await shared.receive(instar, topic, str(message.text), **origin)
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
        answer = shared.Answer(self._instar, turn, inbound)
        calls = {c["id"]: c for m in self._since for c in getattr(m, "tool_calls", ())}
        results = (
            Reported(result.tool_call_id, call["name"], call["args"], result.content)
            for result in self._since
            if isinstance(result, ToolMessage) and (call := calls.get(result.tool_call_id))
        )
        await shared.note_results(self._instar, turn, results)
        history, drafts = await self._masked(), answer.drafts
        while True:
            draft = await self._write(drafts.context, history, drafts.turn)
            if _has_calls(draft):
                return [_without_text(draft, drafts.turn)]
            if not draft.text.strip():
                return []
            review = await answer.judge(str(draft.text))
            if not wants_redraft(review):
                break
        if not review.send:
            return [AIMessage(review.holding_line)] if review.holding_line else []
        await answer.sent(review)
        return [draft]

    async def _write(
        self, context: str, history: list[BaseMessage], turn: TurnContext
    ) -> AIMessage:
        """A refused call is answered here, so that no node which runs tools ever sees it."""
        system = "\n\n".join(filter(None, [self._instructions, context]))
        shown = [*([SystemMessage(system)] if system else []), *history]
        for _ in range(_MAX_REFUSED_ROUNDS):
            draft: AIMessage = await self._model.ainvoke(shown, self._config)
            verdicts = [
                await shared.refusal(self._instar, turn, c["name"], c["args"])
                for c in draft.tool_calls
            ]
            refused = next((verdict for verdict in verdicts if verdict is not None), None)
            if refused is None:
                return draft
            results = [
                ToolMessage(_NOT_RUN if why is None else why.feedback, tool_call_id=call["id"])
                for call, why in zip(draft.tool_calls, verdicts, strict=True)
            ]
            shown = [*shown, draft, *results]
        return AIMessage(shared.words_for_user(refused))

    async def _masked(self) -> list[BaseMessage]:
        """A refused message stays in the thread, where a later "go on" must not reach it."""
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


def _messages(state: Any) -> Sequence[BaseMessage]:
    messages: Sequence[BaseMessage] = (
        state["messages"] if isinstance(state, dict) else state.messages
    )
    return messages


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


def _unstreamed(config: RunnableConfig) -> RunnableConfig:
    """Less the handlers behind `astream_events`, `astream_log` and the like. Tracers stay."""
    manager = config.get("callbacks")
    if not isinstance(manager, BaseCallbackManager):
        return config
    manager = manager.copy()
    for handler in [*manager.handlers, *manager.inheritable_handlers]:
        if hasattr(handler, "tap_output_aiter"):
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


def _without_text(message: AIMessage, turn: TurnContext) -> AIMessage:
    """Other blocks stay: some providers want their thinking and tool blocks back."""
    blocks = [b for b in message.content if isinstance(b, dict) and b.get("type") != "text"]
    plain = msgspec.json.decode(msgspec.json.encode(turn)) | {"message": None}
    metadata = message.response_metadata | {_TURN: plain}
    return message.model_copy(update={"content": blocks or "", "response_metadata": metadata})
