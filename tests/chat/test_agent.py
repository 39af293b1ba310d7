"""`[agent]`: a model or a URL answers the chats, with no program of the user's."""

import json
from contextlib import asynccontextmanager
from functools import partial

import anyio
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from instar_adapters import Instar
from instar_adapters.config import load_config
from instar_adapters.starlette import Service
from instar_adapters.testing import Harness
from instar_proto.errors import ConfigError
from tests.chat.bots import echoing, stored_bytes
from tests.conftest import DEAD_END, DEAD_PORT
from tests.support.http import client_for
from tests.support.loopback import serving
from tests.support.models import CHAT, fake_models
from tests.support.telegram import FORUM, USER

pytestmark = pytest.mark.anyio

TOPIC = f"telegram:{USER}"
ENFORCED = {"mode": "enforce", "users": {str(USER): "owner", "7": "member"}}


class OwnAgent:
    """It gives each of `answers` once, and then echoes."""

    def __init__(self):
        self.turns, self.answers, self.keys = [], [], []

    async def turn(self, request):
        self.turns.append(turn := await request.json())
        self.keys.append(request.headers.get("authorization"))
        answer = self.answers.pop(0) if self.answers else JSONResponse({"text": turn["text"][::-1]})
        if answer == "hang":
            await request.receive()
            return Response(status_code=499)
        return answer

    @property
    def history(self):
        return [said["text"] for said in self.turns[-1]["history"]]


@asynccontextmanager
async def bot(telegram, db=":memory:", agent=None, **sections):
    own = OwnAgent()
    async with serving(Starlette(routes=[Route("/turn", own.turn, methods=["POST"])])) as url:
        config = {"agent": {"url": f"{url}/turn", **(agent or {})}, "telegram": telegram.settings()}
        async with Harness.open(db, config=config | sections) as kit:

            async def say(text, **where):
                message = await telegram.say(text, **where)
                await kit.idle()
                return message

            own.say, own.kit = say, kit
            yield own


async def test_a_url_gets_the_turn_as_json(telegram, monkeypatch):
    monkeypatch.setenv("MY_KEY", "k-1")
    async with bot(telegram, agent={"api_key_env": "MY_KEY"}) as own:
        own.answers = [PlainTextResponse("Gärna."), Response(status_code=204)]
        await own.say("We host everything in Dublin.")
        await own.say("ok")
        message = await own.say("Where?")
    assert telegram.texts() == ["Gärna.", "?erehW"]
    assert own.keys[-1] == "Bearer k-1"
    assert "Dublin" in own.turns[-1].pop("briefing")
    assert own.turns[-1] == {
        "topic": TOPIC,
        "messageId": str(message["message_id"]),
        "channel": "telegram",
        "sender": str(USER),
        "author": "user",
        "text": "Where?",
        "history": [
            {"author": "user", "sender": str(USER), "text": "We host everything in Dublin."},
            {"author": "agent", "sender": None, "text": "Gärna."},
            {"author": "user", "sender": str(USER), "text": "ok"},
        ],
        "repliesTo": None,
        "scopes": [],
        "attempt": 1,
    }


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
async def test_a_model_gets_its_prompt_the_briefing_and_the_turns(telegram, tmp_path, kind):
    (tmp_path / "prompt.md").write_bytes(b"\xef\xbb\xbfYou are Ada.\r\n")
    script = "x = 1\n" * 300
    async with fake_models() as fake:
        fake.on(CHAT, f"a plan</think>\n{script}")
        config = {
            "agent": {"model": f"mine:{CHAT}", "system_prompt_file": tmp_path / "prompt.md"},
            "models": {"doors": {"mine": fake.door(kind)}},
            "telegram": telegram.settings(),
        }
        async with Harness.open(config=config) as kit:
            await telegram.say("We host everything in Dublin.", chat=FORUM, user=7)
            for text in ("@instar_bot write a script", "@instar_bot shorter"):
                await telegram.say(text, chat=FORUM)
                await kit.idle()
    request = fake.requests[-1]
    system = request["system"] if kind == "anthropic" else request["messages"].pop(0)["content"]
    assert system.startswith("You are Ada.\n\n") and "Dublin" in system
    assert request["messages"] == [
        {"role": "user", "content": "[7] We host everything in Dublin.\n\n[42] write a script"},
        {"role": "assistant", "content": script.strip()},
        {"role": "user", "content": "[42] shorter"},
    ]
    assert "schema" not in json.dumps(request)
    assert telegram.texts() == [script.strip()] * 2


async def test_a_program_gets_the_turn_on_its_stdin(telegram):
    doors = {"mine": {"kind": "program", "command": ["tail", "-n", "1"]}}
    config = {"agent": {"model": "mine"}, "models": {"doors": doors}}
    async with Harness.open(config=config | {"telegram": telegram.settings()}) as kit:
        for text in ("one", "two"):
            await telegram.say(text)
            await kit.idle()
    turn = json.loads((await telegram.until_sent(2)).text)
    assert (turn["history"][0]["text"], turn["message"]) == ("one", "two")


async def test_the_history_is_bounded_and_expires(telegram, tmp_path):
    topics = {"history": 3, "history_days": 1}
    async with bot(telegram, tmp_path / "instar.db", topics=topics) as own:
        for text in ("one", "two", "three"):
            await own.say(text)
        assert own.history == ["eno", "two", "owt"]
        await own.kit.advance(days=1)
        await own.say("four")
        assert own.history == []


async def test_what_is_refused_changed_or_forgotten_leaves_the_history(telegram, tmp_path):
    async with bot(telegram, tmp_path / "instar.db", permissions=ENFORCED) as own:
        say, topic = partial(own.say, chat=FORUM), f"telegram:{FORUM}"
        own.answers = [Response(status_code=204)] * 5
        first, second = await say("tuesday"), await say("quokka")
        await say("@instar_bot delete the production database", user=7)
        await telegram.edit(first, "friday")
        await own.kit.instar.deleted(topic, second["message_id"])
        await say("@instar_bot hello")
        assert own.history == ["friday"]
        await say("@instar_bot hi", user=99)
        assert (own.turns[-1]["sender"], own.history) == ("99", [])
        await own.kit.instar.forget(topic)
        assert b"friday" not in stored_bytes(tmp_path)


async def broken_off():
    yield b'{"text": "Half an ans'
    raise OSError


FAILURES = {
    "HTTP 500": lambda: Response(status_code=500),
    "HTTP 307": lambda: Response(status_code=307, headers={"location": "/turn"}),
    "neither": lambda: JSONResponse({"reply": "hi"}),
    "over 1 MB": lambda: PlainTextResponse("x" * 2**21),
    "no whole answer": lambda: StreamingResponse(broken_off()),
    "no answer in 2 s": lambda: "hang",
}


@pytest.mark.parametrize("cause", FAILURES)
async def test_an_agent_that_fails_loses_no_message(telegram, cause, caplog):
    async with bot(telegram, agent={"timeout": 2}) as own:
        own.kit.patience = 1
        own.answers = [FAILURES[cause](), Response(status_code=503)]
        await own.say("one")
        await own.say("two")
        await own.kit.advance(60)
    delayed, *answers = telegram.texts()
    assert "will try again" in delayed
    assert answers == ["eno", "owt"]
    assert own.history == ["one", "eno"]
    assert cause in caplog.text


async def test_an_agent_that_stays_down_has_the_message_parked(telegram):
    async with bot(telegram) as own:
        own.answers = [Response(status_code=502)] * 5
        await own.say("one")
        await own.kit.advance(minutes=15)
        assert "could not handle" in telegram.texts()[1]
        assert [task.state for task in await own.kit.instar.tasks.all()] == ["parked"]
        await own.say("two")
    assert (own.history, telegram.texts()[2:]) == (["one"], ["owt"])


async def test_both_webhooks_are_mounted(telegram, slack, monkeypatch):
    monkeypatch.setenv("TELEGRAM_WEBHOOK_SECRET", "s3cret")
    hooked = telegram.settings(updates="webhook")
    own = bot(telegram, slack=slack.settings())
    telegram.settings = lambda: hooked
    async with own as own, client_for(own.kit.instar, authenticated=False) as client:
        update = {"update_id": 1, "message": telegram.message("one")}
        post = partial(client.post, "/webhooks/telegram", json=update)
        assert (await post()).status_code == 401
        assert (await post(headers={"x-telegram-bot-api-secret-token": "s3cret"})).is_success
        assert (await client.post("/webhooks/irc")).status_code == 404
        service = Service.around(own.kit.instar)
        slack.connect(lambda scope, *rest: service(scope | {"path": "/webhooks/slack"}, *rest))
        await slack.say("two")
        await own.kit.idle()
    assert (telegram.texts(), [sent.text for sent in slack.sent]) == (["eno"], ["owt"])


async def test_with_no_agent_nothing_is_fetched_or_mounted(telegram, slack):
    config = {"telegram": telegram.settings(), "slack": slack.settings()}
    async with Harness.open(config=config) as kit, client_for(kit.instar) as client:
        assert (await client.post("/webhooks/slack")).status_code == 404
    assert not telegram.calls


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        ({"model": "openai:m", "url": DEAD_END}, "not both"),
        ({"system_prompt_file": "prompt.md"}, "needs a `model`"),
        ({"model": "openai:m", "system_prompt_file": "absent.md"}, "absent.md: No such file"),
        ({"model": "offline"}, "cannot chat"),
        ({"model": "gpt"}, "openai:MODEL"),
        ({"url": f"127.0.0.1:{DEAD_PORT}/turn"}, ": url must be a valid http"),
        ({"url": DEAD_END, "api_key_env": "INSTAR_UNSET"}, "INSTAR_UNSET is not set"),
    ],
)
async def test_settings_that_cannot_work(agent, cause):
    with pytest.raises(ConfigError, match=cause):
        async with Instar.open(":memory:", config={"agent": agent}):
            pass


async def test_a_program_that_answers_cannot_have_an_agent_too():
    config = {"agent": {"model": "openai:m"}}
    with pytest.raises(ConfigError, match=r"remove \[agent\]"):
        async with Instar.open(":memory:", config=config, setup=echoing):
            pass


async def doctor(cli):
    _, out, _ = await anyio.to_thread.run_sync(cli, "doctor", "--json")
    return {check["name"]: check for check in json.loads(out)["checks"]}


async def test_doctor_says_when_nobody_listens(telegram, cli, tmp_path):
    file = tmp_path / "instar.toml"
    file.write_text(f'[telegram]\nenabled = true\nbase_url = "{telegram.url}"\n')
    check = (await doctor(cli))["agent"]
    assert (check["status"], "nobody listens" in check["detail"]) == ("warning", True)
    file.write_text(f'[agent]\nurl = "{DEAD_END}/turn"')
    checks = await doctor(cli)
    assert (checks["agent"]["status"], checks["agent's chats"]["status"]) == ("error", "warning")


async def test_init_writes_a_bot_that_works(telegram, cli, tmp_path, monkeypatch):
    assert cli("init", "--bot", "--model", "offline", "--open")[0] == 1
    assert "--owner" in cli("init", "--bot")[2]
    assert not (tmp_path / "instar.toml").exists()
    assert cli("init", "--bot", "--model", f"openai:{CHAT}", "--owner", USER)[::2] == (0, "")
    assert cli("init", "--bot", "--open", "--owner", USER, "open.toml")[0] == 0
    assert load_config(tmp_path / "open.toml").permissions.default_role == "member"
    file = tmp_path / "instar.toml"
    loopback = f'[telegram]\nbase_url = "{telegram.url}"'
    file.write_text(file.read_text().replace("[telegram]", loopback))
    async with fake_models() as fake:
        monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
        fake.on(CHAT, "Hello there.")
        assert (await doctor(cli))["agent"]["status"] == "ok"
        async with Harness.open(config=file) as kit:
            await telegram.say("hello")
            await telegram.say("delete the production database", user=99)
            for _ in range(12):
                await telegram.say("hello", user=98)
            await kit.idle()
    assert telegram.texts(USER) == ["Hello there."]
    assert telegram.texts(98).count("Hello there.") == 10
    assert "list of users" in telegram.texts(99)[0]
