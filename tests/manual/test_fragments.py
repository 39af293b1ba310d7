"""The manual's code that is no whole program, each run among the names that it assumes."""

import ast
import inspect
import json
from functools import partial
from types import SimpleNamespace
from zipfile import ZipFile

import anyio
import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from instar_adapters import Instar, snapshots
from instar_adapters.chat import Platform, Update
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto import beacon, conversation, org, permissions
from instar_proto.runtime import Host, MemoryStore
from tests.chat.bots import echo, echoing
from tests.support.cloudflared import FakeCloudflared
from tests.support.http import AUTHORIZED, EXAMPLES, TOKEN
from tests.support.loopback import serving
from tests.support.manual import documented, is_whole
from tests.support.slack import fake_slack
from tests.support.telegram import fake_telegram

pytestmark = pytest.mark.anyio

COVERED = set()


def fragment(page, words):
    """Gives the test `run(**names)`, for the page's block with the words, in each of its forms."""
    found = [block for block in documented("python", page) if words in block.code]
    assert found
    COVERED.update(found)

    async def run(code, /, **names):
        result = eval(compile(code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.isawaitable(result):
            await result
        return SimpleNamespace(**names)

    runs = [pytest.param(partial(run, block.code), id=block.id) for block in found]
    return pytest.mark.parametrize("run", runs)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def instar():
    async with Instar.open(":memory:") as instar:
        await instar.topics.record("launch", "We ship in May", settled=True)
        yield instar


def client_of(app):
    transport = httpx.ASGITransport(app)
    return httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=AUTHORIZED)


@fragment("beacon.md", "async def wake")
async def test_waking_the_agent(run):
    sent = []

    async def send(text):
        sent.append(text)

    async with Harness.open(config={"beacon": {"enabled": True}}) as kit:
        due = kit.clock.now() + 60
        await kit.instar.promise("t", "I will look", wake_agent=True, next_update_due=due)
        await kit.advance(minutes=2)
        await (await run()).wake(kit.instar, kit.notices[0], echo, send)
    assert "I will look" in sent[0]


@fragment("chat.md", "async def handle")
async def test_a_chat_loop_of_ones_own(run, monkeypatch):
    async def my_agent(briefing, text, sender):
        return text.upper()

    async with (
        fake_telegram(monkeypatch) as telegram,
        Instar.open(":memory:", config={"telegram": telegram.settings()}) as instar,
    ):
        await run(instar=instar, Update=Update, my_agent=my_agent)
        await telegram.say("hello")
        assert (await telegram.until_sent(1)).text == "HELLO"


@fragment("chat.md", "add_route")
async def test_a_webhook_in_ones_own_app(run, monkeypatch):
    async with (
        fake_slack(monkeypatch) as slack,
        Harness.open(config={"slack": slack.settings()}, setup=echoing) as kit,
        serving((await run(instar=kit.instar, app=Starlette())).app) as url,
    ):
        slack.connect(f"{url}/slack/events")
        await slack.say("hello")
        assert (await slack.until_sent(1)).text == "You said: hello"


@fragment("chat.md", "class Pager")
async def test_another_platform(run):
    seen = []

    class Service:
        async def pages(self):
            yield SimpleNamespace(id="1", chat="7", text="Help", by="ana", confirm=self.confirm)
            await anyio.sleep_forever()

        async def confirm(self):
            seen.append("confirmed")

        async def post(self, chat, text):
            seen.append((chat, text))
            return "2"

    page = await run(service=Service(), Platform=Platform, Update=Update)
    async with Harness.open(setup=lambda instar: instar.chats.add(page.Pager())) as kit:
        echoing(kit.instar)
        await kit.idle()
    assert set(seen) == {"confirmed", ("7", "You said: Help")}


@fragment("embedding.md", "integrations.pydantic_ai")
async def test_pydantic_ai(run, instar):
    from pydantic_ai import Agent, ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    agent = Agent(FunctionModel(lambda shown, _: ModelResponse([TextPart(repr(shown))])))
    deps = SimpleNamespace(topic="launch", user="ana")
    assert "in May" in (await run(agent=agent, instar=instar, prompt="When?", deps=deps)).text


@fragment("embedding.md", "integrations.openai_agents")
async def test_openai_agents(run, instar):
    from agents import Agent, set_tracing_disabled
    from agents.testing import ScriptedModel, assistant_message

    set_tracing_disabled(True)
    agent = Agent("helper", model=ScriptedModel([[assistant_message("In May.")]]))
    page = await run(agent=agent, instar=instar, text="When?", history=[], user="ana")
    assert page.turn.text == "In May."


@fragment("embedding.md", "integrations.langgraph")
async def test_langgraph(run, instar):
    from langchain_core.messages import AIMessage
    from langchain_core.runnables import RunnableLambda
    from langgraph.graph import START, MessagesState, StateGraph

    seen = []
    model = RunnableLambda(lambda messages: seen.append(messages[0].text) or AIMessage("In May."))
    chat_model = SimpleNamespace(bind_tools=lambda _: model)
    graph = StateGraph(MessagesState).add_edge(START, "model")
    await run(graph=graph, instar=instar, chat_model=chat_model, tools=[], text="When?")
    assert "We ship in May" in seen[0]


@fragment("http.md", "FastAPI(")
async def test_mounting_the_service(run):
    page = await run()
    async with page.service.lifespan(), client_of(page.app) as client:
        await page.service.instar.topics.record("launch", "We ship in May")
        assert "We ship in May" in (await client.get("/context")).text
        assert (await client.get("/instar/health")).status_code == 200


@fragment("http.md", "panels=")
async def test_a_route_and_a_panel_of_ones_own(run, tmp_path, monkeypatch):
    monkeypatch.setenv("INSTAR_TOKEN", TOKEN)
    (tmp_path / "count.html").write_text("<p>{{ count }} items</p>")
    service = (await run()).service
    async with service.lifespan(), client_of(service) as client:
        await service.instar.topics.record("launch", "We ship in May")
        assert (await client.get("/counts/launch")).json() == 1
        assert "<p>1 items</p>" in (await client.get("/dashboard?topic=launch")).text
        assert "/counts/{topicId}" in (await client.get("/openapi.json")).json()["paths"]


@fragment("org.md", "add_reviewer")
async def test_a_reviewer_of_ones_own(run):
    model = ScriptedModel()
    model.on("value-alignment", {"pass": True})
    config = {"org": {"intent_file": str(EXAMPLES / "ORG-INTENT.md")}}
    async with Instar.open(":memory:", model=model, config=config, setup=(await run()).setup) as it:
        assert "all in capitals" in (await it.review("shop", "HELLO")).feedback


@fragment("permission-heuristic.md", "classify")
async def test_the_heuristic(run):
    assert (await run()).intent.tier == 4


@fragment("tools.md", "tools.turn")
async def test_a_tool_outside_reply(run, instar):
    refunds = []

    @instar.tool
    async def refund(order: str, euros: float):
        refunds.append(order)

    for _ in range(2):
        await run(instar=instar, refund=refund)
    assert refunds == ["A-17"]


@fragment("tools.md", "is_refundable")
async def test_a_guard_that_reads_earlier_calls(run, instar):
    find = instar.tool(lambda order: {"refundable": order == "A"}, name="find_order", once=False)
    refund = (await run(instar=instar)).refund_order
    with instar.tools.turn("t", sender="u"):
        assert (await refund("A")).outcome == "out-of-limits"
        await find("A"), await find("B")
        assert ((await refund("B")).outcome, await refund("A")) == ("out-of-limits", "Refunded A.")


@fragment("track.md", "read_export")
async def test_reading_an_export(run, instar):
    def chat(title, text):
        message = {"uuid": "1", "sender": "human", "text": text}
        return {"uuid": title[0], "name": title, "chat_messages": [message]}

    chats = [chat("Seed library", "Always label the jars."), chat("Other", "Never call me.")]
    with ZipFile("export.zip", "w") as export:
        export.writestr("conversations.json", json.dumps(chats))
    await run(instar=instar)
    assert await instar.topics.names() == ["claude-S", "launch"]
    assert "label the jars" in await instar.briefing("claude-S")


@fragment("tunnel.md", "use_messenger")
async def test_a_tunnel_to_ones_own_app(run, tmp_path, monkeypatch, capsys):
    cloudflared = FakeCloudflared(tmp_path)
    settings = f"[tunnel]\nenabled = true\ncloudflared = '{cloudflared.path}'\n"
    (tmp_path / "instar.toml").write_text(f"{settings}hostname = 'app.example.com'\n")
    monkeypatch.setenv("TUNNEL_TOKEN", "a-token")
    opening = Instar.open

    def through_the_fake(*arguments, setup, **options):
        def both(instar):
            instar.tunnel.use_transport(cloudflared.transport())
            setup(instar)

        return opening(*arguments, setup=both, **options)

    monkeypatch.setattr(Instar, "open", through_the_fake)
    async with serving(Starlette(routes=[Route("/ping", Response("ok"))])) as url:
        cloudflared.name_tunnel("app.example.com", url)
        await (await run()).publish(httpx.URL(url).port, anyio.lowlevel.checkpoint)
    assert capsys.readouterr().out == "https://app.example.com\n"


def test_a_host_of_ones_own_can_check_a_call_with_exported_names():
    roles = permissions.PermissionSettings(mode="enforce", users={"ben": "member"})
    config = conversation.Config(permissions=roles)
    assembly = conversation.assemble(config, lambda: "id")
    host = Host(assembly, MemoryStore(), lambda: 0.0)
    turn = conversation.TurnContext("shop", sender="ben")
    action = conversation.Action("refund", {"order": "A-17"})
    run = host.start(conversation.check_action(assembly, config, turn, action))
    host.poll()
    assert run.result().outcome == "unauthorised"


def test_no_block_is_left_out():
    left = [block for block in documented("python") if block.page != "tutorial.md"]
    assert [block.id for block in left if not is_whole(block.code) and block not in COVERED] == []


def test_the_types_that_the_first_release_names_are_there():
    assert snapshots.Snapshot("text", "session") == beacon.Snapshot("text", "session")
    assert isinstance(permissions.classify("hi"), permissions.Intent)
    assert (permissions.Verdict, org.Decision) == (permissions.PermissionVerdict, org.GateDecision)
