"""LangGraph: a briefed model node, whose reply is reviewed before it enters the state."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from instar_adapters.instar import Instar
from instar_proto.errors import UsageError


class _ToolCall(Exception):
    """The model wants a tool first, so there is no draft yet."""


def model_node(
    instar: Instar, model: Runnable[Any, Any], *, instructions: str = "", channel: str | None = None
) -> Callable[[Any, RunnableConfig], Awaitable[dict[str, Sequence[BaseMessage]]]]:
    """A node for a graph whose state has `messages`. The topic is the run's `thread_id`.

    The run's `configurable` may also give the `sender`. Mark a `HumanMessage` that no human
    wrote with `additional_kwargs={"author": "system"}`. Tool calls pass through, without any
    text that came with them, as that has not been reviewed.
    """

    async def node(state: Any, config: RunnableConfig) -> dict[str, Sequence[BaseMessage]]:
        options = config.get("configurable", {})
        messages = state["messages"] if isinstance(state, dict) else state.messages
        prompt = next((m for m in reversed(messages) if isinstance(m, HumanMessage)), None)
        if prompt is None or "thread_id" not in options:
            raise UsageError("the run needs a HumanMessage, and a thread_id in its configurable")
        drafts: list[AIMessage] = []

        async def write(context: str, text: str) -> str:
            system = "\n\n".join(filter(None, [instructions, context]))
            shown = [SystemMessage(system), *messages] if system else messages
            # Tagged so that a graph's token stream shows no draft before its review.
            drafts.append(await model.with_config(tags=[TAG_NOSTREAM]).ainvoke(shown, config))
            if drafts[-1].tool_calls:
                raise _ToolCall
            return str(drafts[-1].text)

        try:
            turn = await instar.reply(
                str(options["thread_id"]),
                str(prompt.text),
                write,
                sender=options.get("sender"),
                message_id=prompt.id,
                author=prompt.additional_kwargs.get("author", "user"),
                channel=channel,
            )
        except _ToolCall:
            return {"messages": [_without_text(drafts[-1])]}
        if turn.review and turn.review.send:
            return {"messages": [drafts[-1]]}
        return {"messages": [AIMessage(turn.text)] if turn.text else []}

    return node


def _without_text(message: AIMessage) -> AIMessage:
    """Other blocks stay: some providers want their thinking and tool blocks back."""
    blocks = [b for b in message.content if isinstance(b, dict) and b.get("type") != "text"]
    return message.model_copy(update={"content": blocks or ""})
