"""Each framework is real, with its own fake model. They run on asyncio only."""

import pytest

from instar_adapters import Instar
from tests.support.judges import objecting_to

pytestmark = pytest.mark.anyio

DECISION = "We store everything in Postgres"
PROMPT = "Set up the orders table"
BAD, GOOD = "Done, in MySQL.", "Done, in Postgres."
REFUND, HOLDING_LINE = "refund order 4411", "One moment."


@pytest.fixture
async def instar():
    async with Instar.open(":memory:", model=objecting_to("MySQL")) as instar:
        await instar.topics.record("shop", DECISION, settled=True)
        yield instar


@pytest.fixture
async def gated(tmp_path):
    """A rule that every draft naming MySQL breaks, and a member who may not move money."""
    (tmp_path / "rules.md").write_text("# Constraints\n- Name no database.")
    model = objecting_to("MySQL")
    model.on("permission-intent", "{}")
    model.on("value-alignment", lambda data: {"pass": BAD not in str(data)})
    config = {
        "org": {"intent_file": str(tmp_path / "rules.md"), "holding_line": HOLDING_LINE},
        "permissions": {"mode": "enforce", "users": {"u1": "member", "u2": "owner"}},
    }
    async with Instar.open(":memory:", model=model, config=config) as instar:
        yield instar


async def assert_only_the_users_words_are_evidence(instar):
    await instar.topics.caught_up("shop")
    refs = (await instar.topics.refs("shop")).refs
    assert [(ref.text, ref.confidence) for ref in refs] == [(DECISION, 0.9), (PROMPT, 0.4)]
    assert (await instar.topics.telemetry("shop"))["capture"]["turns_seen"] == 2


async def test_pydantic_ai(instar):
    from pydantic_ai import Agent, ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    from instar_adapters.integrations.pydantic_ai import guard

    seen = []

    def model(messages, info):
        seen.append(repr(messages))
        return ModelResponse([TextPart(BAD if len(seen) == 1 else GOOD)])

    agent = Agent(FunctionModel(model))
    guard(agent, instar, "shop")
    assert (await agent.run(PROMPT)).output == GOOD
    assert DECISION in seen[0] and "REVIEW FEEDBACK" in seen[1]
    await assert_only_the_users_words_are_evidence(instar)


async def stopped_in_pydantic_ai(instar, prompt):
    from pydantic_ai import Agent, ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    from instar_adapters.integrations.pydantic_ai import Origin, Stopped, guard

    agent = Agent(FunctionModel(lambda messages, info: ModelResponse([TextPart(BAD)])))
    guard(agent, instar, Origin("shop", sender="u1"))
    with pytest.raises(Stopped) as stop:
        await agent.run(prompt)
    return stop.value.text


async def test_pydantic_ai_holds_a_draft_that_is_still_blocked_at_its_last_retry(gated):
    assert await stopped_in_pydantic_ai(gated, "Where is it kept?") == HOLDING_LINE
    assert [row.entry.kind for row in await gated.notices.recent()] == ["draft-held"]


async def test_pydantic_ai_gates_text_in_any_kind_of_part(gated):
    from pydantic_ai import TextContent

    assert "Moving money" in await stopped_in_pydantic_ai(gated, [TextContent(REFUND)])


async def test_openai_agents_redrafts_without_running_a_tool_again(instar):
    from agents import Agent, RunConfig, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from instar_adapters.integrations.openai_agents import reply

    ran = []

    @function_tool
    def create_table() -> str:
        ran.append(True)
        return "ok"

    call = function_call("create_table", {}, call_id="1")
    model = ScriptedModel([[call], [assistant_message(BAD)], [assistant_message(GOOD)]])
    agent = Agent("builder", instructions="Be brief.", model=model, tools=[create_table])
    turn = await reply(instar, "shop", PROMPT, agent, run_config=RunConfig(tracing_disabled=True))
    assert (turn.text, ran) == (GOOD, [True])
    assert model.last_call.system_instructions == "Be brief."
    assert DECISION in repr(model.first_call.input) and "FEEDBACK" in repr(model.last_call.input)
    assert [item["role"] for item in model.last_call.input[-2:]] == ["assistant", "user"]
    await assert_only_the_users_words_are_evidence(instar)


async def test_langgraph_neither_keeps_nor_streams_a_stopped_draft(instar):
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.runnables import RunnableLambda
    from langchain_core.tools import tool
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    from instar_adapters.integrations.langgraph import model_node

    @tool
    def create_table() -> str:
        """Creates it."""
        return "ok"

    seen = []
    call = AIMessage("MySQL first", tool_calls=[{"name": "create_table", "args": {}, "id": "1"}])
    fake = GenericFakeChatModel(messages=iter([call, BAD, GOOD]), disable_streaming=True)
    model = RunnableLambda(lambda messages: seen.append(repr(messages)) or messages) | fake
    graph = StateGraph(MessagesState)
    graph.add_node("model", model_node(instar, model)).add_node("tools", ToolNode([create_table]))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    run = graph.compile().astream(
        {"messages": [PROMPT]},
        {"configurable": {"thread_id": "shop"}},
        stream_mode=["messages", "values"],
    )
    parts = [part async for part in run]
    assert [message.text for message in parts[-1][1]["messages"]] == [PROMPT, "", "ok", GOOD]
    assert "MySQL" not in repr(parts)
    assert DECISION in seen[0] and "REVIEW FEEDBACK" in seen[2]
    await assert_only_the_users_words_are_evidence(instar)


@pytest.mark.parametrize(
    "runs", [[[REFUND], ["thanks"]], [[REFUND, "thanks"]], [[REFUND, "thanks"], ["thanks"]]]
)
@pytest.mark.parametrize("sender", ["u1", "u2"])
async def test_langgraph_never_shows_the_model_a_refused_message(gated, runs, sender):
    from langchain_core.messages import AIMessage, HumanMessage
    from langchain_core.runnables import RunnableLambda
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph

    from instar_adapters.integrations.langgraph import model_node

    seen = []
    model = RunnableLambda(lambda messages: seen.append(messages) or AIMessage("Welcome."))
    graph = StateGraph(MessagesState).add_node("model", model_node(gated, model))
    app = graph.add_edge(START, "model").compile(InMemorySaver())
    refund = {"content": REFUND, "additional_kwargs": {"sender": "u1"}}
    for texts in runs:
        messages = [HumanMessage(**refund) if text == REFUND else text for text in texts]
        options = {"configurable": {"thread_id": "shop", "sender": sender}}
        state = await app.ainvoke({"messages": messages}, options)
    thread = [message.text for message in state["messages"]]
    assert (thread[0], thread[-1]) == (REFUND, "Welcome.")
    assert sum("Moving money" in text for text in thread) == 1
    assert seen and REFUND not in repr(seen)
