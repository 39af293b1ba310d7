"""All seven areas, through one `serve` process and one `instar.toml`, with a restart."""

import json
import time
from contextlib import asynccontextmanager
from functools import partial

import anyio
import httpx
import pytest

from instar_proto.times import iso
from tests.conftest import DEAD_END
from tests.support import warm
from tests.support.cloudflared import FakeCloudflared
from tests.support.http import AUTHORIZED, running_service
from tests.support.models import CHAT, fake_models
from tests.support.relay import fake_relay, until
from tests.support.telegram import FORUM, TOKEN, USER, fake_telegram
from tests.tunnel.stage import bearer

pytestmark = pytest.mark.anyio

MEMBER = 7
SETTINGS = """
[agent]
model = "up:chat"
system_prompt_file = "prompt.md"

[models]
order = ["down", "up"]
doors.down = {{ kind = "openai", model = "fake", base_url = "{dead_end}" }}
doors.up = {{ kind = "openai", model = "fake", base_url = "{models}" }}

[telegram]
enabled = true
base_url = "{telegram}"
direct_chats = [{forum}]

[org]
intent_file = "ORG-INTENT.md"

[permissions]
mode = "enforce"
users = {{ {owner} = "owner", {member} = "member" }}

[hub]
mode = "enforce"
topic = "telegram:{forum}"

[beacon]
enabled = true

[tunnel]
enabled = true
cloudflared = "{cloudflared}"
localtunnel_url = "{relay}"
relay_providers = ["localtunnel"]
owner = {owner}
"""


def agent(request):
    system, message = (request["messages"][n]["content"] for n in (0, -1))
    is_redraft = "REVIEW FEEDBACK" in system
    if "migration" in message:
        return "The migration is done."
    if "cost" in message:
        return "Sales will tell you." if is_redraft else "We pay our supplier 180."
    if "slow" in message:
        return "I will add a cache." if is_redraft else "I will move hosting to Oslo."
    return "Noted."


def script(models):
    def arccheck(data):
        ids = [item["id"] for item in data["items"] if "Oslo" in data["draft"]]
        return {"contradicts": ids, "actsOn": []}

    def hub(data):
        intent = "open" if data["message"] == "open this" else None
        return {"intent": intent, "targetTopicId": None, "confidence": 0.95}

    models.on(CHAT, agent)
    models.on("arccheck", arccheck)
    models.on("hub-intent", hub)
    models.on("value-alignment", lambda d: {"pass": "180" not in d["draft"], "issue": "A price."})
    models.on("permission-intent", {"action": "ask", "tier": 1, "confidence": 0.9})


@asynccontextmanager
async def serve(folder, backend):
    env = {"TELEGRAM_BOT_TOKEN": TOKEN}
    with running_service(folder, "--backend", backend, environment=env) as (process, url):
        async with httpx.AsyncClient(base_url=url, headers=AUTHORIZED, timeout=60) as client:
            yield client
        process.terminate()
        assert await anyio.to_thread.run_sync(process.wait, 60) == 0  # The fakes must run on.


async def ask(telegram, text, *, user=USER, thread=None):
    """Say something in the forum, and give the bot's next message there."""

    def answers():
        return [m.text for m in telegram.sent if (m.chat, m.thread) == (FORUM, thread)]

    count = len(answers())
    await telegram.say(text, user=user, chat=FORUM, thread=thread)
    await telegram.until(lambda: len(answers()) > count)
    return answers()[count]


@pytest.mark.both_loops
async def test_all_seven_areas_across_a_restart(tmp_path, monkeypatch, anyio_backend):
    async with (
        fake_telegram(monkeypatch) as telegram,
        fake_models() as models,
        fake_relay() as relay,
    ):
        telegram.now = time.time
        script(models)
        cloudflared = FakeCloudflared(tmp_path, "rate-limited")
        urls = {"models": models.url, "telegram": telegram.url, "relay": relay.url}
        ids = {"forum": FORUM, "owner": USER, "member": MEMBER}
        settings = SETTINGS.format(cloudflared=cloudflared.path, dead_end=DEAD_END, **urls, **ids)
        (tmp_path / "instar.toml").write_text(settings)
        (tmp_path / "prompt.md").write_text("You are Ada.")
        (tmp_path / "ORG-INTENT.md").write_text("# Constraints\n- Never reveal what we pay.\n")

        async with serve(tmp_path, anyio_backend) as client:
            launch = await telegram.open_topic("Launch")
            say = partial(ask, telegram, thread=launch)
            assert await say("We host everything in Dublin.") == "Noted."

            # Permissions, and the organisation's rules.
            assert "Moving money needs" in await say("Refund order 4411", user=MEMBER)
            assert await say("What does a frame cost?", user=MEMBER) == "Sales will tell you."

            # Routing: those gates were answered by the second door.
            attempts = (await client.get("/models/attempts")).text
            assert '"down"' in attempts and '"up"' in attempts

            # The tunnel: a relay, on the owner's press.
            await telegram.until(lambda: any(message.buttons for message in telegram.sent))
            question = next(message for message in telegram.sent if message.buttons)
            assert "Approved" in await telegram.press(question, 0)
            await telegram.until(lambda: "PIN: " in telegram.texts(USER)[-1])
            public = await client.get(f"{relay.leases[0].url}/tunnel")
            assert public.json()["lifecycle"]["state"] == "relay-active"

            waiting = {"threadId": "t1", "peer": "planner", "subject": "Release notes"}
            assert (await client.post("/threadline/hub/conversations", json=waiting)).is_success
            await telegram.until(lambda: "Release notes" in "".join(telegram.texts(FORUM)))
            promise = {
                "topicId": f"telegram:{FORUM}:{launch}",
                "userRequest": "Move the tables",
                "agentResponse": "I will report on the migration",
                "wakeAgent": True,
                "nextUpdateDueAt": iso(time.time() + 3600),
            }
            promised = (await client.post("/commitments", json=promise)).json()["id"]

        telegram.queue(message=telegram.message("The site is slow", chat=FORUM, thread=launch))
        async with serve(tmp_path, anyio_backend) as client:
            # Topics: what came while it was down is answered, and held to the decision.
            await telegram.until(lambda: "I will add a cache." in telegram.texts(FORUM))
            system, *turns = [r for r in models.requests if r["model"] == CHAT][-1]["messages"]
            assert system["content"].startswith("You are Ada.") and "Dublin" in system["content"]
            assert [turn["content"] for turn in turns] == [
                "[42] We host everything in Dublin.",
                "Noted.",
                "[7] What does a frame cost?",
                "Sales will tell you.",
                "[42] The site is slow",
            ]

            # The relay saw the token, so it has been replaced.
            assert (await client.get("/tunnel")).status_code == 403
            printed = await anyio.run_process(
                [warm.instar_proto(), "token", "--json"], cwd=tmp_path
            )
            client.headers.update(bearer(json.loads(printed.stdout)["token"]))

            # The hub: talk reaches the agent, and a command opens a topic.
            assert await ask(telegram, "should I open this?") == "Noted."
            asked = models.asked(CHAT)
            await telegram.say("open this", chat=FORUM)
            await until(lambda: any("Release notes" in name for name in telegram.topics.values()))
            assert models.asked(CHAT) == asked

            # The beacon: the promise comes due, and wakes the agent.
            due = {"nextUpdateDueAt": iso(time.time() + 1)}
            assert (await client.patch(f"/commitments/{promised}", json=due)).is_success
            await telegram.until(lambda: "The migration is done." in telegram.texts(FORUM))

    said = telegram.texts(FORUM)
    assert not any("Oslo" in text or "180" in text for text in said)
    assert said.count("I will add a cache.") == 1
    assert "Traceback" not in (tmp_path / "serve.log").read_text()
