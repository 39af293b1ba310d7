"""The OpenAI Agents SDK. Its guardrails can only trip, so `Instar.reply` supplies the redrafts."""

from collections.abc import Sequence
from copy import copy
from typing import Any

from agents import Agent, RunConfig, Runner, TResponseInputItem
from agents.run import CallModelData, ModelInputData

from instar_adapters.instar import Instar
from instar_proto.conversation import Turn
from instar_proto.errors import UsageError

_REDRAFT: TResponseInputItem = {
    "role": "system",
    "content": "That reply was not sent. Write it again, following the review feedback.",
}


async def reply(
    instar: Instar,
    topic: str | int,
    text: str,
    agent: Agent[Any],
    *,
    history: Sequence[TResponseInputItem] = (),
    context: Any = None,
    run_config: RunConfig | None = None,
    **options: Any,
) -> Turn:
    """`Instar.reply`, with its `options`, around an agent and whichever it hands off to.

    A redraft continues the run, so tools that have run do not run again. Add only the turn's
    `text` to your history: an SDK session would keep the drafts that were stopped.
    """
    items: list[TResponseInputItem] = [*history, {"role": "user", "content": text}]

    async def write(briefing: str, text: str) -> str:
        nonlocal agent, items
        result = await Runner.run(
            agent, items, context=context, run_config=_with(briefing, run_config)
        )
        if not isinstance(result.final_output, str):
            raise UsageError("the agent's output must be text for it to be reviewed")
        agent, items = result.last_agent, [*result.to_input_list(), _REDRAFT]
        return result.final_output

    return await instar.reply(topic, text, write, **options)


def _with(briefing: str, run_config: RunConfig | None) -> RunConfig:
    config = copy(run_config) if run_config else RunConfig()
    own_filter = config.call_model_input_filter

    async def add_briefing(call: CallModelData[Any]) -> ModelInputData:
        data = own_filter(call) if own_filter else call.model_data
        data = data if isinstance(data, ModelInputData) else await data
        instructions = "\n\n".join(filter(None, [data.instructions, briefing]))
        return ModelInputData(input=data.input, instructions=instructions or None)

    config.call_model_input_filter = add_briefing
    return config
