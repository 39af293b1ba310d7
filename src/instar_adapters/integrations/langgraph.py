"""LangGraph: a briefed model node, whose reply is reviewed before it enters the state."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from instar_adapters.instar import Instar
from instar_proto.errors import UsageError

_WITHHELD = "instar_withheld"
_STAND_IN = "[This message was not delivered to you.]"


class _ToolCall(Exception):
    """The model wants a tool first, so there is no draft yet."""


def model_node(
    instar: Instar, model: Runnable[Any, Any], *, instructions: str = "", channel: str | None = None
) -> Callable[[Any, RunnableConfig], Awaitable[dict[str, Sequence[BaseMessage]]]]:
    """A node for a graph whose state has `messages`. The topic is the run's `thread_id`.

    The run's `configurable` may also give the `sender`. A `HumanMessage` may name its own `sender`
    and `author` in `additional_kwargs`: `system` if no human wrote it. Tool calls pass through,
    without any text that came with them, as that has not been reviewed.
    """

    async def node(state: Any, config: RunnableConfig) -> dict[str, Sequence[BaseMessage]]:
        options = config.get("configurable", {})
        messages = state["messages"] if isinstance(state, dict) else state.messages
        asked = _latest_from_humans(messages)
        if not asked or "thread_id" not in options:
            raise UsageError("the run needs a HumanMessage, and a thread_id in its configurable")
        topic, prompt = str(options["thread_id"]), asked.pop()
        drafts: list[AIMessage] = []
        said: list[AIMessage] = []
        withheld: list[str | None] = []

        def origin(message: HumanMessage) -> dict[str, Any]:
            return {
                "sender": message.additional_kwargs.get("sender", options.get("sender")),
                "author": message.additional_kwargs.get("author", "user"),
                "message_id": message.id,
                "channel": channel,
            }

        async def write(context: str, text: str) -> str:
            system = "\n\n".join(filter(None, [instructions, context]))
            shown = [*([SystemMessage(system)] if system else []), *_masked(messages, withheld)]
            # Tagged so that a graph's token stream shows no draft before its review.
            drafts.append(await model.with_config(tags=[TAG_NOSTREAM]).ainvoke(shown, config))
            if drafts[-1].tool_calls:
                raise _ToolCall
            return str(drafts[-1].text)

        for earlier in asked:
            inbound = await instar.receive(topic, str(earlier.text), **origin(earlier))
            if not inbound.deliver:
                withheld.append(earlier.id)
                if inbound.reply and not inbound.duplicate:
                    said.append(AIMessage(inbound.reply))
        try:
            turn = await instar.reply(topic, str(prompt.text), write, **origin(prompt))
        except _ToolCall:
            said.append(_without_text(drafts[-1]))
        else:
            if not turn.inbound.deliver:
                withheld.append(prompt.id)
            if turn.review and turn.review.send:
                said.append(drafts[-1])
            elif turn.text:
                said.append(AIMessage(turn.text))
        # With nothing said, the next run finds these messages still unanswered, and asks again.
        if said and withheld:
            said[0].response_metadata[_WITHHELD] = withheld
        return {"messages": said}

    return node


def _latest_from_humans(messages: Sequence[BaseMessage]) -> list[HumanMessage]:
    """The last `HumanMessage`, and those before it that no reply has come between."""
    found: list[HumanMessage] = []
    for message in reversed(messages):
        if isinstance(message, HumanMessage):
            found.append(message)
        elif found and isinstance(message, AIMessage):
            break
    return found[::-1]


def _masked(messages: Sequence[BaseMessage], withheld: Sequence[str | None]) -> list[BaseMessage]:
    """A refused message stays in the thread, where a later "go on" must not reach it."""
    ids = {*withheld, *(id for m in messages for id in m.response_metadata.get(_WITHHELD, ()))}
    return [
        HumanMessage(_STAND_IN, id=m.id) if isinstance(m, HumanMessage) and m.id in ids else m
        for m in messages
    ]


def _without_text(message: AIMessage) -> AIMessage:
    """Other blocks stay: some providers want their thinking and tool blocks back."""
    blocks = [b for b in message.content if isinstance(b, dict) and b.get("type") != "text"]
    return message.model_copy(update={"content": blocks or ""})
