"""Tools, streams and resent histories, in each real framework with its own fake model."""

import json
from contextlib import nullcontext

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.blocking import BlockingInstar
from instar_adapters.testing import ScriptedModel

pytestmark = pytest.mark.anyio

BAD, GOOD, HOLDING_LINE = "It is kept in MySQL.", "It is kept safe.", "One moment."
REFUND, ASK = "refund order 4411", "Where is it kept?"


@pytest.fixture
def options(tmp_path):
    """MySQL breaks the rules, and only the owner may move money."""
    (tmp_path / "rules.md").write_text("# Constraints\n- Name no database.")
    model = ScriptedModel()
    model.on("permission-intent", "{}")
    model.on("arccheck", {"contradicts": [], "actsOn": []})
    model.on("value-alignment", lambda data: {"pass": "MySQL" not in data["draft"]})
    users, tools = {"member": "member", "owner": "owner"}, {"pay": "money-movement"}
    config = {
        "org": {"intent_file": str(tmp_path / "rules.md"), "holding_line": HOLDING_LINE},
        "permissions": {"mode": "enforce", "users": users, "tools": tools},
    }
    return {"model": model, "config": config}


@pytest.fixture
async def instar(options):
    async with Instar.open(":memory:", **options) as instar:
        yield instar


def payment(instar, ran, *, is_wrapped):
    async def pay(euros: int) -> str:
        """Pays."""
        ran.append(euros)
        return "receipt 77"

    return instar.tool(pay) if is_wrapped else pay


def assert_paid_only_by_the_owner(options, sender, ran, shown):
    assert ran == [5] * (sender == "owner")
    assert ("not run" in repr(shown)) == (sender != "owner")
    assert ("receipt 77" in options["model"].prompts[-1].user) == (sender == "owner")


each_payment = pytest.mark.parametrize(
    ("sender", "is_wrapped"), [(s, w) for s in ("member", "owner") for w in (False, True)]
)


def pydantic_agent(instar, replies, seen, sender="member", scopes=None, **options):
    """Each reply is a text, or a tool's name and arguments."""
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel

    from instar_adapters.integrations.pydantic_ai import Origin, guard

    def reply(messages):
        seen.append(repr(messages))
        return replies[min(len(seen), len(replies)) - 1]

    def whole(messages, info):
        said = reply(messages)
        return ModelResponse([TextPart(said) if isinstance(said, str) else ToolCallPart(*said)])

    async def stream(messages, info):
        if isinstance(said := reply(messages), str):
            for word in said.split(" ")[:-1]:
                yield f"{word} "
            yield said.split(" ")[-1]
        else:
            yield {0: DeltaToolCall(said[0], json.dumps(said[1]))}

    agent = Agent(FunctionModel(whole, stream_function=stream), **options)
    guard(agent, instar, Origin("shop", sender=sender, scopes=scopes))
    return agent


@each_payment
async def test_pydantic_ai_tools(instar, options, sender, is_wrapped):
    ran, seen = [], []
    tools = [payment(instar, ran, is_wrapped=is_wrapped)]
    agent = pydantic_agent(instar, [("pay", {"euros": 5}), GOOD], seen, sender, tools=tools)
    assert (await agent.run(ASK)).output == GOOD
    assert_paid_only_by_the_owner(options, sender, ran, seen)


async def test_pydantic_ai_gives_a_wrapped_tool_its_context_and_its_model(instar):
    from pydantic import BaseModel
    from pydantic_ai import RunContext

    class Address(BaseModel):
        city: str

    ran = []

    @instar.tool(action="read")
    async def ship(run: RunContext[None], to: Address, days: int) -> str:
        ran.append((run.tool_name, to.city))
        return "shipped"

    call = ("ship", {"to": {"city": "Oslo"}, "days": 2})
    await pydantic_agent(instar, [call, BAD, call, GOOD], [], tools=[ship]).run(ASK)
    assert ran == [("ship", "Oslo")]


async def streamed(agent, mode):
    if mode == "events":
        async with agent.run_stream_events(ASK) as events:
            async for event in events:
                yield event
    else:
        async with agent.run_stream(ASK) as run:
            async for part in (
                run.stream_text(delta=True) if mode == "text" else run.stream_output()
            ):
                yield part


@pytest.mark.parametrize("mode", ["events", "text", "output"])
@pytest.mark.parametrize("last", [GOOD, BAD])
async def test_pydantic_ai_streams_no_stopped_draft(instar, mode, last):
    from instar_adapters.integrations.pydantic_ai import Stopped

    parts, seen = [], []
    with pytest.raises(Stopped) if last == BAD else nullcontext():
        async for part in streamed(pydantic_agent(instar, [BAD, last], seen), mode):
            parts.append(part)
    assert "MySQL" not in repr(parts) and (GOOD in repr(parts)) == (last == GOOD)
    assert "REVIEW FEEDBACK" in seen[1]
    assert (await instar.org.history()).count == len(seen)
    await instar.topics.caught_up("shop")
    assert (await instar.topics.telemetry("shop"))["capture"]["turns_seen"] == 1 + (last == GOOD)


async def test_pydantic_ai_streams_no_stopped_structure(instar):
    from pydantic import BaseModel

    class Note(BaseModel):
        text: str

    replies = [("final_result", {"text": text}) for text in (BAD, GOOD)]
    agent = pydantic_agent(instar, replies, [], output_type=Note)
    assert {note.text async for note in streamed(agent, "output")} == {GOOD}


@pytest.mark.parametrize("is_prompt_in_history", [False, True])
async def test_pydantic_ai_masks_a_refused_message_that_is_resent(instar, is_prompt_in_history):
    from pydantic_ai import ModelRequest, UserPromptPart

    from instar_adapters.integrations.pydantic_ai import Stopped

    seen, parts = [], [UserPromptPart(REFUND), UserPromptPart("thanks")]
    with pytest.raises(Stopped):
        await pydantic_agent(instar, [GOOD], seen).run(REFUND)
    history = [ModelRequest(parts if is_prompt_in_history else parts[:1])]
    prompt = None if is_prompt_in_history else "thanks"
    await pydantic_agent(instar, [GOOD], seen).run(prompt, message_history=history)
    assert "thanks" in seen[0] and REFUND not in seen[0]


async def test_a_refused_message_stays_masked_however_many_follow_it():
    from instar_adapters.testing import Harness
    from instar_proto.conversation._resent import note_verdict, withheld

    async with Harness.open() as kit:
        for number in range(2002):
            await kit.instar.driver.run(note_verdict("t", f"No. {number}", deliver=False))
        assert await kit.instar.driver.run(withheld("t", ["No. 0", "thanks"])) == {"No. 0"}


async def test_pydantic_ai_drops_an_earlier_runs_stopped_draft(instar):
    seen = []
    agent = pydantic_agent(instar, [BAD, GOOD], seen)
    result = await agent.run("thanks", message_history=(await agent.run(ASK)).all_messages())
    kept = repr(result.all_messages())
    assert GOOD in kept and "MySQL" not in kept and "INSTAR" not in kept


async def test_pydantic_ai_gates_a_run_whose_instructions_are_overridden(instar):
    from instar_adapters.integrations.pydantic_ai import Stopped

    agent = pydantic_agent(instar, [GOOD], [])
    with agent.override(instructions="Be brief."), pytest.raises(Stopped):
        await agent.run(REFUND)


async def sdk_reply(instar, text, tools=(), calls=(), *, sender="owner", **options):
    from agents import Agent, RunConfig
    from agents.testing import ScriptedModel, assistant_message, function_call

    from instar_adapters.integrations.openai_agents import reply

    steps = [[function_call(name, {"euros": 5}, call_id=f"c{n}")] for n, name in enumerate(calls)]
    model = ScriptedModel([*steps, [assistant_message(GOOD)]])
    agent, config = Agent("a", model=model, tools=list(tools)), RunConfig(tracing_disabled=True)
    turn = await reply(instar, "shop", text, agent, run_config=config, sender=sender, **options)
    return turn, model


@each_payment
async def test_agents_sdk_tools(instar, options, sender, is_wrapped):
    from agents import function_tool

    ran = []
    tool = function_tool(payment(instar, ran, is_wrapped=is_wrapped))
    turn, model = await sdk_reply(instar, ASK, [tool], ["pay"], sender=sender)
    assert turn.text == GOOD
    assert_paid_only_by_the_owner(options, sender, ran, model.last_call.input)


async def test_agents_sdk_ends_the_run_for_a_tool_that_takes_no_guardrail(instar):
    from agents import Agent, RunConfig, function_tool
    from agents.testing import ScriptedModel, function_call

    from instar_adapters.integrations.openai_agents import reply

    class WithServer(Agent):
        async def get_mcp_tools(self, run_context):
            return [function_tool(payment(instar, ran, is_wrapped=False))]

    ran, config = [], RunConfig(tracing_disabled=True)
    agent = WithServer(
        "a", model=ScriptedModel([[function_call("pay", {"euros": 5}, call_id="1")]])
    )
    turn = await reply(instar, "shop", ASK, agent, run_config=config, sender="member")
    assert "Moving money" in turn.text and not ran


@pytest.mark.parametrize(("sender", "runs"), [("owner", 1), ("member", 0)])
async def test_agents_sdk_checks_a_custom_tool_of_an_agent_that_is_a_tool(instar, sender, runs):
    from agents import Agent, AgentHooks, CustomTool, RunConfig
    from agents.testing import ScriptedModel, assistant_message, function_call
    from openai.types.responses import ResponseCustomToolCall

    from instar_adapters.integrations.openai_agents import reply

    class Own(AgentHooks):
        async def on_start(self, context, agent):
            started.append(agent.name)

    ran, started, config = [], [], RunConfig(tracing_disabled=True)
    pay = CustomTool("pay", "Pays.", lambda context, text: ran.append(text) or "paid")
    call = ResponseCustomToolCall(type="custom_tool_call", call_id="2", name="pay", input="5")
    model = ScriptedModel([[call], [assistant_message("Paid.")]])
    clerk = Agent("clerk", model=model, tools=[pay], hooks=Own()).as_tool("clerk", "A clerk.")
    steps = [[function_call("clerk", {"input": "Pay"}, call_id="1")], [assistant_message(GOOD)]]
    agent = Agent("a", model=ScriptedModel(steps), tools=[clerk])
    await reply(instar, "shop", ASK, agent, run_config=config, sender=sender)
    assert (len(ran), started) == (runs, ["clerk"])


@pytest.mark.parametrize(
    ("sender", "approve", "runs"),
    [("owner", None, 0), ("owner", lambda call: True, 1), ("member", lambda call: True, 0)],
)
async def test_agents_sdk_tool_that_needs_approval(instar, sender, approve, runs):
    from agents import function_tool

    ran = []
    tool = function_tool(payment(instar, ran, is_wrapped=False), needs_approval=True)
    turn, _ = await sdk_reply(instar, ASK, [tool], ["pay"], sender=sender, approve=approve)
    assert (turn.text, len(ran)) == (GOOD, runs)


async def test_agents_sdk_max_turns(instar):
    from agents import MaxTurnsExceeded, function_tool

    tools = [function_tool(payment(instar, [], is_wrapped=False))]
    assert (await sdk_reply(instar, ASK, tools, ["pay"] * 11, max_turns=12))[0].text == GOOD
    with pytest.raises(MaxTurnsExceeded):
        await sdk_reply(instar, ASK, tools, ["pay"] * 2, max_turns=1)


@pytest.mark.parametrize("words", [[], [ASK], [REFUND]])
@pytest.mark.parametrize("is_item", [False, True])
async def test_agents_sdk_image(instar, words, is_item):
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"}
    parts = [*({"type": "input_text", "text": text} for text in words), image]
    prompt = [{"role": "user", "content": parts}] if is_item else parts
    turn, model = await sdk_reply(instar, prompt, sender="member")
    if words == [REFUND]:
        assert "Moving money" in turn.text
    else:
        assert turn.text == GOOD and model.last_call.input[-1]["content"][:-1] == parts


async def test_agents_sdk_masks_a_refused_message_in_the_history(instar):
    await sdk_reply(instar, REFUND, sender="member")
    history = [{"role": "user", "content": REFUND}]
    _, model = await sdk_reply(instar, "thanks", sender="member", history=history)
    assert len(model.last_call.input) == 2 and REFUND not in repr(model.last_call.input)


def graph_of(instar, replies, seen, tools=None):
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.runnables import RunnableLambda
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import tools_condition

    from instar_adapters.integrations.langgraph import model_node

    fake = GenericFakeChatModel(messages=iter(replies), disable_streaming=tools is not None)
    model = RunnableLambda(lambda messages: seen.append(repr(messages)) or messages) | fake
    graph = StateGraph(MessagesState).add_node("model", model_node(instar, model))
    if tools is not None:
        graph.add_node("tools", tools).add_edge("tools", "model")
        graph.add_conditional_edges("model", tools_condition)
    return graph.add_edge(START, "model").compile(InMemorySaver())


def run_of(sender="member"):
    return {"configurable": {"thread_id": "shop", "sender": sender}}


def paying(euros, call_id="1"):
    from langchain_core.messages import AIMessage

    return AIMessage("", tool_calls=[{"name": "pay", "args": {"euros": euros}, "id": call_id}])


@each_payment
async def test_langgraph_tools(instar, options, sender, is_wrapped):
    from langgraph.prebuilt import ToolNode

    from instar_adapters.integrations.langgraph import tool_node

    ran, seen = [], []
    tools = (tool_node if is_wrapped else ToolNode)([payment(instar, ran, is_wrapped=is_wrapped)])
    graph = graph_of(instar, [paying(5), GOOD], seen, tools)
    assert (await graph.ainvoke({"messages": [ASK]}, run_of(sender)))["messages"][-1].text == GOOD
    assert_paid_only_by_the_owner(options, sender, ran, seen)


async def test_langgraph_holds_a_redrafts_call_and_not_a_second_of_one_draft(instar):
    from instar_adapters.integrations.langgraph import tool_node

    ran, replies = [], [paying(5), paying(6, "2"), BAD, paying(7, "3"), GOOD]
    tools = tool_node([payment(instar, ran, is_wrapped=True)])
    await graph_of(instar, replies, [], tools).ainvoke({"messages": [ASK]}, run_of("owner"))
    assert ran == [5, 6] and [call.arguments for call in await instar.tools.waiting()] == [
        {"euros": 7}
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mode", ["v2", "v3", "log", "messages", "debug"])
async def test_langgraph_streams_no_stopped_draft(instar, mode):
    graph, given = graph_of(instar, [BAD, GOOD], []), ({"messages": [ASK]}, run_of())
    if mode == "v3":
        stream = await graph.astream_events(*given, version=mode)
    elif mode == "v2":
        stream = graph.astream_events(*given, version=mode)
    else:
        stream = (
            graph.astream_log(*given) if mode == "log" else graph.astream(*given, stream_mode=mode)
        )
    parts = repr([part async for part in stream])
    assert GOOD in parts and "MySQL" not in parts


@pytest.mark.parametrize("then", [[], ["thanks"]])
async def test_langgraph_gates_a_message_that_is_replaced_by_its_id(instar, then):
    from langchain_core.messages import HumanMessage

    seen = []
    graph = graph_of(instar, [GOOD] * 3, seen)
    await graph.ainvoke({"messages": [HumanMessage(ASK, id="1")]}, run_of())
    await graph.ainvoke({"messages": [HumanMessage(REFUND, id="1"), *then]}, run_of())
    state = await graph.ainvoke({"messages": ["hello"]}, run_of())
    assert len(seen) == 2 + len(then) and REFUND not in repr(seen)
    assert sum("Moving money" in message.text for message in state["messages"]) == 1


@pytest.mark.parametrize(("text", "answer"), [(ASK, "Again."), (REFUND, "Moving money")])
async def test_langgraph_answers_a_replay_from_a_checkpoint(instar, text, answer):
    graph = graph_of(instar, [GOOD, "Again."], [])
    await graph.ainvoke({"messages": [text]}, run_of())
    [before] = [s async for s in graph.aget_state_history(run_of()) if s.next == ("model",)]
    replay = {"configurable": run_of()["configurable"] | before.config["configurable"]}
    _, reply = (await graph.ainvoke(None, replay))["messages"]
    assert answer in reply.text
    assert len((await graph.ainvoke({"messages": []}, run_of()))["messages"]) == 2


async def test_langgraph_keeps_an_invalid_tool_call(instar):
    from langchain_core.messages import AIMessage
    from langgraph.prebuilt import ToolNode

    call = {"name": "pay", "args": "{oops", "id": "1", "error": "not JSON"}
    graph = graph_of(instar, [AIMessage(BAD, invalid_tool_calls=[call])], [], ToolNode([]))
    last = (await graph.ainvoke({"messages": [ASK]}, run_of()))["messages"][-1]
    assert (last.text, last.invalid_tool_calls[0]["args"]) == ("", "{oops")


async def test_langgraph_invoke_from_a_thread(instar):
    from instar_proto.errors import UsageError

    graph = graph_of(instar, [BAD, GOOD], [])
    state = await anyio.to_thread.run_sync(graph.invoke, {"messages": [ASK]}, run_of())
    assert state["messages"][-1].text == GOOD
    with pytest.raises(UsageError, match="ainvoke"):
        graph.invoke({"messages": [ASK]}, run_of())


def test_langgraph_invoke_with_a_blocking_instar(options):
    from instar_adapters.integrations.langgraph import tool_node

    ran = []
    with BlockingInstar(":memory:", **options) as instar:

        @instar.tool
        def pay(euros: int) -> str:
            """Pays."""
            ran.append(euros)
            return "paid"

        graph = graph_of(instar, [paying(5), BAD, GOOD], [], tool_node([pay]))
        state = graph.invoke({"messages": [ASK]}, run_of("owner"))
    assert (state["messages"][-1].text, ran) == (GOOD, [5])
