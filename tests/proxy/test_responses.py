"""The Responses API, and the endpoints that only pass through."""

import json

import openai
import pydantic
import pytest

from tests.proxy.conftest import KEY
from tests.proxy.test_turns import DEPLOY, DUBLIN, ROLES, either_way, gate, reader  # noqa: F401
from tests.support import responses
from tests.support.judges import objecting_to
from tests.support.upstream import AnthropicChat, ChainedChat, OpenAIChat, ResponsesChat, Says

pytestmark = pytest.mark.anyio
HOSTS = [Says(calls={"host": {"city": city}}) for city in ("Oslo", "Dublin")]


@pytest.fixture(params=[ResponsesChat, ChainedChat], ids=["resent", "chained"])
def api(request):
    return request.param


@pytest.fixture
def anyio_backend():
    return "asyncio"  # The frameworks need it.


def seen_by(upstream):
    return json.dumps(responses.context(upstream.requests[-1], upstream.stored))


@either_way
async def test_a_tool_loop_is_briefed_checked_and_recorded(proxied, stream):
    async with proxied(model=(model := reader())) as p:
        await p.instar.topics.record("t", DUBLIN, settled=True)
        chat, p.upstream.script = p.chat(), [*HOSTS, "It is up."]
        got = await chat.say("Set up the server", tools=["host"], stream=stream)
        assert got.calls == {"host": {"city": "Dublin"}} and DUBLIN in seen_by(p.upstream)
        assert (await chat.give_result("up", tools=["host"], stream=stream)).text == "It is up."
        for _ in range(2):
            await chat.say("Yes, and make it a big one", stream=stream)
        await p.instar.topics.caught_up("t")
        record = [message.text for message in await p.instar.topics.messages("t")]
    assert model.read == ["Set up the server", *["Yes, and make it a big one"] * 2]
    assert "It is up." in record


@either_way
async def test_a_conversation_goes_on_after_our_own_lines(proxied, stream):
    roles = ROLES | {"tools": {"ship": "prod-deploy", "look": "read"}}
    async with proxied(permissions=roles, proxy={"max_redrafts": 0}) as p:
        chat, options = p.chat(sender="max"), {"tools": ["ship", "look"], "stream": stream}
        assert (await chat.say(DEPLOY, **options)).text != "Fine."
        p.upstream.script = [Says(calls={"look": {}}), Says(calls={"ship": {}})]
        await chat.say("My parcel is number 7", **options)
        assert not (await chat.give_result("in Cork", **options)).calls
        assert (await chat.say(DEPLOY, **options)).text != "Fine."
        assert (await chat.say("Thanks anyway", **options)).text == "Fine."
    seen = seen_by(p.upstream)
    assert "number 7" in seen and "in Cork" in seen and "payments" not in seen


@either_way
async def test_a_reply_is_reviewed_without_its_reasoning_or_echoes(proxied, gate, stream):  # noqa: F811
    async with proxied(**gate) as p:
        chat = p.chat()
        p.upstream.script = ["It costs us 180.", Says("Ask us.", reasoning="It is 180")]
        got = await chat.say("The price?", stream=stream, instructions="Keep it short")
        assert got.text == "Ask us." and "180" not in repr(got.raw)
        assert gate["model"].shown[-1]["draft"] == "Ask us."
        assert (await chat.say("Thanks")).text == "Fine."


@pytest.mark.parametrize("api", [ResponsesChat])
async def test_codex_lists_its_tools_in_the_history(proxied):
    tool = {"type": "custom", "name": "exec", "description": "Runs a script"}
    tools = [{"type": "namespace", "name": "functions", "tools": [tool]}]
    items = [
        {"type": "additional_tools", "role": "developer", "tools": tools},
        {"type": "novelty", "level": 2},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go"}]},
    ]
    lite = {"x-openai-internal-codex-responses-lite": "true"}
    async with proxied(model=objecting_to("Oslo")) as p:
        await p.instar.topics.record("t", DUBLIN, settled=True)
        p.upstream.script = [Says(calls={"exec": f"host({c})"}) for c in ("Oslo", "Dublin")]
        body = {"input": items, "stream": True, "store": False}
        got = (await p.http.post("/proxy/t/v1/responses", json=body, headers=lite)).text
    assert "host(Dublin)" in got and "Oslo" not in got
    assert p.upstream.requests[0]["input"][:2] == items[:2]
    assert lite.items() <= dict(p.upstream.headers[0]).items()


@pytest.mark.parametrize("api", [ResponsesChat])
@either_way
@pytest.mark.parametrize("framework", ["agents", "pydantic-ai"])
async def test_frameworks_work_on_their_defaults(proxied, monkeypatch, framework, stream):
    hosted = []

    def host(city: str) -> str:
        """Rent a server."""
        hosted.append(city)
        return "up"

    async with proxied(model=objecting_to("Oslo")) as p:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{p.http.base_url}/proxy/t/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        await p.instar.topics.record("t", DUBLIN, settled=True)
        p.upstream.script = [*HOSTS, "It is up."]
        if framework == "agents":
            import agents  # Here, or every worker would import it to collect the file.

            agent = agents.Agent("a", tools=[agents.function_tool(host)])
            quiet = agents.RunConfig(tracing_disabled=True)
            if stream:
                result = agents.Runner.run_streamed(agent, "Set it up", run_config=quiet)
                assert [event async for event in result.stream_events()]
            else:
                result = await agents.Runner.run(agent, "Set it up", run_config=quiet)
            said = result.final_output
        else:
            import pydantic_ai

            async with pydantic_ai.Agent("openai:gpt-5.4", tools=[host]) as agent:
                if stream:
                    async with agent.run_stream("Set it up") as result:
                        said = await result.get_output()
                else:
                    said = (await agent.run("Set it up")).output
    assert (said, hosted) == ("It is up.", ["Dublin"])


@pytest.mark.parametrize("api", [OpenAIChat])
async def test_our_line_is_a_refusal_where_json_was_asked_for(proxied):
    class Plan(pydantic.BaseModel):
        steps: list[str]

    async with proxied(permissions=ROLES) as p:
        client, asked = p.chat(sender="max").client, [{"role": "user", "content": DEPLOY}]
        chat = await client.chat.completions.parse(model="m", messages=asked, response_format=Plan)
        response = await client.responses.parse(model="m", input=DEPLOY, text_format=Plan)
    assert chat.choices[0].message.refusal == response.output[0].content[0].refusal != ""


@pytest.mark.parametrize("api", [ResponsesChat])
@pytest.mark.parametrize("option", [{"conversation": "conv_1"}, {"background": True}])
async def test_what_would_keep_unchecked_replies_upstream_is_refused(proxied, option):
    async with proxied() as p:
        with pytest.raises(openai.BadRequestError, match="not supported"):
            await p.chat().say("Hello", **option)


@pytest.mark.parametrize("api", [AnthropicChat])
async def test_counting_and_models_pass_through_with_or_without_v1(proxied):
    async with proxied() as p:
        for base in ("/proxy/t", "/proxy/t/v1", "/proxy/t/v1/v1"):
            for path in ("messages/count_tokens", "responses/input_tokens"):
                got = (await p.http.post(f"{base}/{path}", content="{}")).json()
                assert (got["path"], got["body"]) == (f"/v1/{path}", "{}")
            assert (await p.http.get(f"{base}/models/m")).json()["path"] == "/v1/models/m"
            assert (await p.http.post(f"{base}/responses", json={"input": "Hi"})).is_success
        assert [model.id async for model in p.chat().client.models.list()] == ["m"]
        for path in ("models/%2E%2E/files", "responses/resp_1", "responses"):
            assert (await p.http.get(f"/proxy/t/v1/{path}")).status_code == 404
        assert (await p.http.delete("/proxy/t/v1/models/m")).status_code == 404


@pytest.mark.parametrize("api", [ResponsesChat])
@pytest.mark.parametrize(
    "item",
    [
        {"type": "novelty", "says": DEPLOY},
        {"role": "user", "content": [{"type": "novelty", "says": DEPLOY}]},
    ],
)
async def test_words_that_we_cannot_read_pass_no_enforcing_gate(proxied, item):
    async with proxied(permissions=ROLES) as p:
        member, owner = p.chat(sender="max"), p.chat(sender="ann")
        member.history, owner.history = [item], [item]
        with pytest.raises(openai.BadRequestError, match=r"input\[0\] holds text"):
            await member.say("Hello")
        member.history = [{"type": "novelty", "level": "high"}]
        assert (await member.say("Hello")).text == (await owner.say("Hello")).text == "Fine."
