"""The less common ways in which the frameworks run tools, and the scopes that they are given."""

import json

import pytest

from tests.embedding import test_framework_gates as gates
from tests.embedding.test_framework_gates import ASK, BAD, GOOD, HOLDING_LINE, REFUND

pytestmark = pytest.mark.anyio

options, instar = gates.options, gates.instar
DECISION = "The shop opens at nine."


async def through(framework, instar, function, sender="owner", *, scopes=None, name="pay"):
    """A turn in which the model calls a tool with 5 euros. Gives all that the model was shown."""
    seen = []
    if framework == "pydantic_ai":
        replies = [(name, {"euros": 5}), GOOD]
        agent = gates.pydantic_agent(instar, replies, seen, sender, scopes, tools=[function])
        await agent.run(ASK)
    elif framework == "agents":
        from agents import function_tool

        tools = [function_tool(function)]
        _, model = await gates.sdk_reply(instar, ASK, tools, [name], sender=sender, scopes=scopes)
        seen = model.last_call
    else:
        from instar_adapters.integrations.langgraph import tool_node

        call = gates.paying(5)
        call.tool_calls[0]["name"] = name
        run = gates.run_of(sender)
        run["configurable"]["scopes"] = scopes
        graph = gates.graph_of(instar, [call, GOOD], seen, tool_node([function]))
        await graph.ainvoke({"messages": [ASK]}, run)
    return repr(seen)


each_framework = pytest.mark.parametrize("framework", ["pydantic_ai", "agents", "langgraph"])


@each_framework
async def test_scopes_are_briefed_and_reach_a_tool(instar, framework):
    async def pay(euros: int) -> str:
        """Pays."""
        return f"for {instar.tools.current.scopes[0]}-only"

    await instar.topics.record("team", DECISION, settled=True)
    shown = await through(framework, instar, pay, scopes=["team"])
    assert DECISION in shown and "for team-only" in shown


@each_framework
async def test_a_function_that_was_wrapped_but_is_registered_bare_is_authorised(instar, framework):
    ran = []
    instar.tool(bare := gates.payment(instar, ran, is_wrapped=False))
    assert "not run" in await through(framework, instar, bare, "member") and not ran
    assert [row.entry.outcome for row in await instar.tools.history()] == ["unauthorised"]


@each_framework
async def test_a_wrapped_call_is_in_the_ledger_once(instar, framework):
    await through(framework, instar, gates.payment(instar, [], is_wrapped=True))
    assert [row.entry.source for row in await instar.permissions.ledger()].count("tool") == 1


@each_framework
@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_the_reviewer_sees_no_secret_in_json_text(instar, options, framework, is_wrapped):
    async def pay(euros: int) -> str:
        """Pays."""
        return json.dumps({"receipt": "R-77", "card_number": "4111 1111"})

    await through(framework, instar, instar.tool(pay) if is_wrapped else pay)
    prompt = options["model"].prompts[-1].user
    assert "R-77" in prompt and "4111" not in prompt


@pytest.mark.parametrize("name", ["", "no such\ntool", "x" * 5000], ids=["empty", "odd", "long"])
async def test_the_catch_all_takes_any_name_that_a_model_makes_up(options, name):
    options["config"]["permissions"]["tools"] = {"*": "money-movement"}
    async with gates.Instar.open(":memory:", **options) as instar:
        pay = gates.payment(instar, [], is_wrapped=False)
        assert "not run" in await through("langgraph", instar, pay, "member", name=name)


async def test_pydantic_ai_output_is_no_tool_for_the_catch_all(options):
    options["config"]["permissions"]["tools"] = {"*": "money-movement"}
    async with gates.Instar.open(":memory:", **options) as instar:
        replies = [("final_result", {"response": 7})]
        assert (
            await gates.pydantic_agent(instar, replies, [], output_type=int).run(ASK)
        ).output == 7


async def test_pydantic_ai_keeps_each_result_once(instar, options):
    from pydantic_ai import ToolReturn

    async def photo() -> ToolReturn:
        return ToolReturn("aisle 9", content="A picture of the shelf.")

    agent = gates.pydantic_agent(instar, [("photo", {}), GOOD], [], tools=[photo])
    first = await agent.run(ASK)
    assert "aisle 9" in options["model"].prompts[-1].user
    await agent.run("thanks", message_history=first.all_messages())
    assert options["model"].prompts[-1].user.count("aisle 9") == 1


def deferring_agent(instar, replies, seen, sender, kind="client", name="pay"):
    from pydantic_ai import DeferredToolRequests, ExternalToolset, Tool, ToolDefinition

    how = {"toolsets": [ExternalToolset([ToolDefinition(name=name)])]}
    if kind == "approval":
        how = {"tools": [Tool(gates.payment(instar, [], is_wrapped=False), requires_approval=True)]}
    replies, output = [(name, {"euros": 5}), *replies], [str, DeferredToolRequests]
    return gates.pydantic_agent(instar, replies, seen, sender, output_type=output, **how)


@pytest.mark.parametrize("kind", ["client", "approval"])
@pytest.mark.parametrize("sender", ["member", "owner"])
async def test_pydantic_ai_hands_out_only_an_authorised_call(instar, kind, sender):
    run = await deferring_agent(instar, [GOOD], [], sender, kind).run(ASK)
    assert (run.output == GOOD) == (sender == "member")


@pytest.mark.parametrize("sender", ["owner", "stranger"])
async def test_pydantic_ai_resumes_with_the_clients_result(instar, options, sender):
    await instar.topics.record("shop", DECISION, settled=True)
    seen = []
    agent = deferring_agent(instar, [GOOD], seen, sender, name="locate")
    first = await agent.run("thanks")
    results = first.output.build_results(calls={first.output.calls[0].tool_call_id: "aisle 9"})
    await agent.run(message_history=first.all_messages(), deferred_tool_results=results)
    assert (DECISION in seen[1]) == (sender == "owner")
    reviews = (p.user for p in options["model"].prompts if p.name == "value-alignment")
    [review] = [shown for shown in reviews if "aisle 9" in shown]
    assert "thanks" in review and GOOD in review


async def test_pydantic_ai_behind_a_web_client_that_resends_its_transcript(instar):
    from pydantic_ai.ui.vercel_ai import VercelAIAdapter

    seen, sent, streams = [], [], []
    agent = gates.pydantic_agent(instar, [BAD, GOOD], seen)
    for text in (REFUND, "thanks"):
        sent.append({"id": text, "role": "user", "parts": [{"type": "text", "text": text}]})
        body = json.dumps({"trigger": "submit-message", "id": "chat", "messages": sent})
        adapter = VercelAIAdapter(agent, VercelAIAdapter.build_run_input(body.encode()))
        streams.append(repr([event async for event in adapter.run_stream()]))
    assert len(seen) == 2 and REFUND not in repr(seen)
    assert GOOD in streams[1] and "MySQL" not in repr(streams)


def till(ran):
    from agents.mcp import MCPServer
    from mcp.types import CallToolResult, Tool

    class Till(MCPServer):
        name = "till"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, run_context=None, agent=None):
            return [Tool(name="pay", inputSchema={"type": "object"})]

        async def call_tool(self, tool_name, arguments, meta=None):
            ran.append(arguments["euros"])
            return CallToolResult(content=[])

    return Till()


@pytest.mark.parametrize("place", ["own", "handoff", "tool"])
@pytest.mark.parametrize("sender", ["member", "owner"])
async def test_agents_sdk_mcp_tools_of_each_agent(instar, place, sender):
    from agents import Agent, RunConfig, handoff
    from agents.testing import ScriptedModel, assistant_message, function_call

    from instar_adapters.integrations.openai_agents import reply

    def calling(name, **arguments):
        steps = [[function_call(name, arguments, call_id=name)], [assistant_message(GOOD)]]
        return ScriptedModel(steps)

    ran, config = [], RunConfig(tracing_disabled=True)
    agent = Agent("till", model=calling("pay", euros=5), mcp_servers=[till(ran)])
    if place == "handoff":
        agent = Agent("desk", model=calling("transfer_to_till"), handoffs=[handoff(agent)])
    elif place == "tool":
        tool = agent.as_tool("ask", "Asks the till.", run_config=config)
        agent = Agent("desk", model=calling("ask", input="Pay."), tools=[tool])
    turn = await reply(instar, "shop", ASK, agent, run_config=config, sender=sender)
    assert (turn.text, ran) == (GOOD, [5] * (sender == "owner"))


async def test_langgraph_counts_drafts_across_visits_to_the_tools(instar):
    from instar_adapters.integrations.langgraph import tool_node

    replies = [reply for n in "123456" for reply in (BAD, gates.paying(5, n))]
    tools = tool_node([gates.payment(instar, [], is_wrapped=True)])
    graph = gates.graph_of(instar, replies, [], tools)
    state = await graph.ainvoke({"messages": [ASK]}, gates.run_of("owner"))
    assert state["messages"][-1].text == HOLDING_LINE
    assert (await instar.org.history()).count == 3
