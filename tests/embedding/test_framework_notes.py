"""Notes and streams in each framework, whose real model classes call the fake upstream."""

import json
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import pytest

from instar_adapters import Instar
from tests.support import rules
from tests.support.judges import objecting_to
from tests.support.upstream import Says, fake_upstream

pytestmark = pytest.mark.anyio

DUBLIN = "We host in Dublin"
OPENING = "I have looked at the plan. "


def look() -> str:
    """Looks."""
    return "seen"


async def pydantic_chat(instar, model, stack):
    from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent

    from instar_adapters.integrations.pydantic_ai import guard

    agent, history = Agent(model, instructions="Be brief.", tools=[look]), []
    guard(agent, instar, "t")
    await stack.enter_async_context(agent)

    async def say(text, on_text=None):
        if on_text is None:
            result = await agent.run(text, message_history=history)
        else:
            async with agent.run_stream_events(text, message_history=history) as events:
                async for event in events:
                    if isinstance(event, PartStartEvent) and event.part.part_kind == "text":
                        on_text(event.part.content)
                    elif isinstance(event, PartDeltaEvent):
                        on_text(event.delta.content_delta)
            result = event.result
        history[:] = result.all_messages()
        return result.output

    return say


async def agents_chat(instar, _, stack):
    from agents import Agent, RunConfig, function_tool
    from agents.models.openai_provider import OpenAIProvider
    from openai import AsyncOpenAI

    from instar_adapters.integrations.openai_agents import reply, stream

    agent, history = Agent("a", "Be brief.", tools=[function_tool(look)]), []
    provider = OpenAIProvider(openai_client=await stack.enter_async_context(AsyncOpenAI()))
    config = RunConfig(tracing_disabled=True, model_provider=provider)

    async def say(text, on_text=None):
        if on_text is None:
            turn = await reply(instar, "t", text, agent, history=history, run_config=config)
        else:
            async with stream(instar, "t", text, agent, history=history, run_config=config) as out:
                async for piece in out:
                    on_text(piece)
            turn = out.turn
        history.append({"role": "user", "content": text})
        history.append({"role": "assistant", "content": turn.text})
        return turn.text

    return say


async def langgraph_chat(instar, name, stack):
    from langchain_anthropic import ChatAnthropic
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import tools_condition

    from instar_adapters.integrations.langgraph import model_node, tool_node

    model = ChatAnthropic(model=name)
    stack.push_async_callback(model._async_client.close)
    graph = StateGraph(MessagesState).add_node("tools", tool_node([look]))
    graph.add_node("model", model_node(instar, model.bind_tools([look]), instructions="Be brief."))
    graph.add_edge(START, "model").add_edge("tools", "model")
    app = graph.add_conditional_edges("model", tools_condition).compile(InMemorySaver())
    config = {"configurable": {"thread_id": "t"}}

    async def say(text, on_text=None):
        if on_text is None:
            await app.ainvoke({"messages": [text]}, config)
        else:
            async for part, _ in app.astream({"messages": [text]}, config, stream_mode="messages"):
                if part.type != "tool" and part.text:
                    on_text(str(part.text))
        return (await app.aget_state(config)).values["messages"][-1].text

    return say


CHATS = {
    "pydantic-anthropic": (pydantic_chat, "anthropic:claude-opus-5-6"),
    "pydantic-openai": (pydantic_chat, "openai:gpt-5.6"),
    "agents": (agents_chat, None),
    "langgraph": (langgraph_chat, "claude-opus-5-6"),
}


@pytest.fixture(params=CHATS)
def chatting(request, monkeypatch):
    @asynccontextmanager
    async def open_chat():
        model = objecting_to("Oslo")
        async with fake_upstream() as upstream, Instar.open(":memory:", model=model) as instar:
            for maker, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
                monkeypatch.setenv(f"{maker}_BASE_URL", upstream.url + path)
                monkeypatch.setenv(f"{maker}_API_KEY", "made-up")
            await instar.topics.record("t", DUBLIN, settled=True)
            upstream.thinks, (chat, name) = True, CHATS[request.param]
            async with AsyncExitStack() as stack:
                yield instar, upstream, await chat(instar, name, stack)

    open_chat.keeps_steps = request.param != "agents"
    return open_chat


def misses(upstream):
    bodies = upstream.requests
    return [n for n, body in enumerate(bodies) if not rules.is_cached(body, bodies[n - 1 : n])]


@pytest.mark.parametrize("on_text", [None, len], ids=["whole", "stream"])
async def test_each_request_begins_with_the_one_before_it(chatting, on_text):
    async with chatting() as (instar, upstream, say):
        steps = [Says(calls={"look": {}})] * chatting.keeps_steps
        upstream.script = ["Ready.", *steps, "It is in Oslo.", "It is in Dublin."]
        assert await say("Hello", on_text) == "Ready."
        secret = await instar.topics.record("t", "The codename is Heron", settled=True)
        assert await say("Set it up", on_text) == "It is in Dublin."
        await say("Thanks", on_text)
        assert misses(upstream) == [0]
        assert upstream.shown.count("=== INSTAR TOPIC BRIEFING") == 1
        assert "Heron" in upstream.shown and "Draft: It is in Oslo." in upstream.shown

        await instar.forget("t", secret)
        count = len(upstream.requests)
        for text in ("Go on", "And on"):
            await say(text, on_text)
        assert misses(upstream) == [0, count] and len(upstream.requests) == count + 2
        assert "Heron" not in json.dumps(upstream.requests[-1]) and DUBLIN in upstream.shown


async def test_text_streams_as_it_passes_and_a_stopped_part_is_written_again(chatting):
    async with chatting() as (instar, upstream, say):
        pieces, seen = [], anyio.Event()
        # The upstream sends the second half only once the user has had the first sentence.
        first = Says(f"{OPENING}It is all going to be put in a data centre in Oslo.", pause=seen)
        upstream.script, upstream.thinks = [first, "It goes to Dublin."], False
        with anyio.fail_after(60):
            text = await say("Set it up", lambda piece: (pieces.append(piece), seen.set()))
        assert text == "".join(pieces) == f"{OPENING}It goes to Dublin." and len(pieces) > 1
        assert "Already sent" in upstream.shown
        assert [m.text for m in await instar.topics.messages("t")] == ["Set it up", text]


async def test_text_before_a_call_streams_and_the_tool_runs_once(chatting):
    async with chatting() as (_, upstream, say):
        pieces = []
        preface = Says(f"{OPENING}Now I look.", {"look": {}})
        upstream.script = [preface, "It is in Oslo.", "It is in Dublin."]
        await say("Set it up", pieces.append)
        await say("Thanks")
    shown = "".join(pieces)
    assert shown.count(OPENING.strip()) <= 1 and shown.endswith("It is in Dublin.")
    assert "Oslo" not in shown and json.dumps(upstream.requests[2]).count("seen") == 1
