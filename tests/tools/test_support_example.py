"""The example as its users run it, with one loopback server as both its model and the judge."""

import json
import re
import runpy
from contextlib import asynccontextmanager

import anyio
import httpx
import pytest
from starlette.responses import JSONResponse, StreamingResponse

from tests.support import models
from tests.support.manual import each_examples
from tests.support.models import completion, fake_models

pytestmark = [pytest.mark.anyio, each_examples("support_agent.py")]

TOKEN = "a-long-enough-token-for-staff"


def as_agent(messages):
    """It refunds the sum that ends the message, and gives away a supplier's price when it can."""
    last, is_redraft = messages[-1], "REVIEW FEEDBACK" in messages[0]["content"]
    if last["role"] == "tool":
        return completion(last["content"] + ("" if is_redraft else " Our supplier charges 3."))
    if not last["content"].startswith("Refund"):
        return completion("Our supplier charges 3." if "cost" in last["content"] else "Hello!")
    arguments = json.dumps({"order": "A-17", "euros": int(last["content"].split()[-1])})
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": arguments}}
    return completion(None, "tool_calls", tool_calls=[call])


async def as_events(said):
    deltas = [{"content": word} for word in re.findall(r"\S+\s*", said["content"] or "")]
    for call in said.get("tool_calls", ()):
        arguments, call["function"]["arguments"] = call["function"]["arguments"], ""
        deltas.append({"tool_calls": [{"index": 0, **call}]})
        deltas.append({"tool_calls": [{"index": 0, "function": {"arguments": arguments}}]})
    for delta in deltas:
        yield f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n"
    yield "data: [DONE]\n\n"


def as_reviewer(data):
    is_unconfirmed = "confirms" in data["draft"] and "confirms" not in str(data.get("evidence"))
    return {"pass": not ("supplier" in data["draft"] or is_unconfirmed)}


@pytest.fixture
def shop(examples, monkeypatch, tmp_path):
    judge = models.FakeModels._answer

    async def answer(self, request):
        body = await request.json()
        if body.get("stream"):
            said = as_agent(body["messages"])["choices"][0]["message"]
            return StreamingResponse(as_events(said), media_type="text/event-stream")
        if "tools" in body:
            return JSONResponse(as_agent(body["messages"]))
        return await judge(self, request)

    @asynccontextmanager
    async def running():
        async with fake_models() as fake:
            fake.on("value-alignment", as_reviewer)
            fake.on("arccheck", {"contradicts": [], "actsOn": []})
            monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
            example = runpy.run_path(str(examples / "support_agent.py"))
            app, headers = example["app"], {"X-Customer": "c9", "Authorization": f"Bearer {TOKEN}"}
            client = httpx.AsyncClient(
                transport=httpx.ASGITransport(app), base_url="http://127.0.0.1", headers=headers
            )
            async with example["lifespan"](app), client:
                yield client, example["refunds"]

    monkeypatch.setattr(models.FakeModels, "_answer", answer)
    monkeypatch.setenv("OPENAI_API_KEY", "fake")
    monkeypatch.setenv("INSTAR_TOKEN", TOKEN)
    monkeypatch.chdir(tmp_path)
    return running


async def say(client, text, message_id="1"):
    return (await client.post("/chat", json={"text": text, "message_id": message_id})).json()[
        "text"
    ]


async def later_messages(client):
    with anyio.fail_after(30):
        while True:
            if messages := (await client.get("/chat")).json():
                return messages
            await anyio.sleep(0.02)  # Without a pause, this would starve the store's threads.


async def test_a_small_refund_runs_once_and_is_confirmed(shop):
    async with shop() as (client, refunds):
        text = await say(client, "Refund my 20")
        assert await say(client, "Refund my 20") is None
    assert text == "The order system confirms a refund of 20 euros for A-17."
    assert refunds == [("c9", "A-17", 20)]


async def test_a_streamed_answer_has_only_what_passed(shop, examples):
    if "/chat/stream" not in (examples / "support_agent.py").read_text():
        pytest.skip("that release could not stream")
    async with shop() as (client, refunds):
        body = {"text": "Refund my 20", "message_id": "1"}
        text = (await client.post("/chat/stream", json=body)).text
    assert text.strip() == "The order system confirms a refund of 20 euros for A-17."
    assert refunds == [("c9", "A-17", 20)]


async def test_a_large_refund_waits_for_staff(shop):
    async with shop() as (client, refunds):
        assert "waits for a person" in await say(client, "Refund my 400")
        [call] = (await client.get("/instar/calls")).json()["calls"]
        assert not refunds
        await client.post(f"/instar/calls/{call['id']}/approve", json={"by": "finance"})
        assert "carried out" in (await later_messages(client))[0]
    assert refunds == [("c9", "A-17", 400)]


async def test_a_held_draft_outlasts_a_hello_and_staff_release_an_edit(shop):
    async with shop() as (client, _):
        assert "supplier" not in await say(client, "What does a chain cost you?")
        assert await say(client, "Hello?", "2") == "Hello!"
        [draft] = (await client.get("/instar/review/drafts")).json()["drafts"]
        edit = {"text": "We cannot say.", "by": "support"}
        await client.post(f"/instar/review/drafts/{draft['id']}/release", json=edit)
        assert await later_messages(client) == ["We cannot say."]
