"""The topic and conversation routes, through the app and down to a store."""

import threading

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.stores import SQLiteStore
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto import StoreError
from tests.support.http import client_for

pytestmark = pytest.mark.anyio

T = "/topic-intent/42"
READS = ["refs", "diagnostics", "pending", "telemetry", "capture-metrics"]


async def say(client, text, message_id=None, author="user"):
    body = {"author": author, "text": text, "messageId": message_id}
    response = await client.post(f"{T}/messages?wait=true", json=body)
    assert response.status_code == 202
    return response.json()


async def tiers(client):
    return {ref["text"]: ref["tier"] for ref in (await client.get(f"{T}/refs")).json()["refs"]}


async def record(client, text, **more):
    response = await client.post(f"{T}/refs", json={"text": text, **more})
    assert response.status_code == 201
    return response.json()["refId"]


async def test_an_unknown_topic_is_empty_and_reading_it_stores_nothing(client):
    for route in READS:
        assert (await client.get(f"{T}/{route}")).json()["topicId"] == 42
    awareness = (await client.get(f"{T}/capture-metrics")).json()["funnel"]["awareness"]
    assert awareness["updates"] == 0 and not any(awareness.values())
    assert (await client.get("/topic-intent/0x10/refs")).json() == {"topicId": "0x10", "refs": []}
    briefing = await client.get(f"{T}/briefing")
    assert (briefing.status_code, briefing.text) == (200, "")
    assert briefing.headers["content-type"].startswith("text/plain")
    assert (await client.get("/topic-intent")).json() == {"topics": []}


async def test_review_sent_and_a_yes_settle_an_item(client):
    assert (await say(client, "We host in Oslo.", "m1"))["captured"]
    assert (await say(client, "We host in Oslo.", "m1"))["duplicate"]
    assert await tiers(client) == {"We host in Oslo.": "tentative"}
    [ref] = (await client.get(f"{T}/refs")).json()["refs"]
    review = (await client.post(f"{T}/review", json={"draftText": "Oslo, right?"})).json()
    assert review["send"] and not review["arc"]["checked"]
    sent = {"receipt": review["receipt"], "asked": ref["refId"]}
    assert (await client.post("/topic-intent/other/sent", json=sent)).status_code == 400
    assert (await client.post(f"{T}/sent", json=sent)).status_code == 202
    assert (await client.get(f"{T}/pending")).json()["outstanding"]["refId"] == ref["refId"]
    await say(client, "yes", 2)
    assert await tiers(client) == {"We host in Oslo.": "authoritative"}


async def test_an_edit_and_a_deletion_move_the_evidence(client, kit):
    await say(client, "We host in Oslo.", "C1/17.5")
    edit = {"author": "user", "text": "We host in Bergen."}
    assert (await client.put(f"{T}/messages/C1%2F17.5", json=edit)).status_code == 202
    await kit.idle()
    assert list(await tiers(client)) == ["We host in Bergen."]
    await client.delete(f"{T}/messages/C1%2F17.5")
    assert await tiers(client) == {}


async def test_the_host_asks_answers_confirms_retracts_and_forgets(client):
    one, two, three = [await record(client, text) for text in ("One.", "Two.", "Three.")]
    assert (await client.post(f"{T}/pending", json={"refId": one})).json()[
        "result"
    ] == "outstanding"
    for question, result in (("an-older-one", "no-outstanding"), (None, "positive")):
        answer = {"verdict": "positive", "pendingId": question}
        assert (await client.post(f"{T}/pending/answer", json=answer)).json() == {"result": result}
    await client.post(f"{T}/pending", json={"refId": two})
    assert (await client.delete(f"{T}/pending")).json() == {"result": "abandoned"}
    await client.post(f"{T}/refs/{two}/confirm")
    await client.post(f"{T}/refs/{three}/retract")
    assert list((await tiers(client)).values()) == ["authoritative", "authoritative", "observation"]
    assert len((await client.get(f"{T}/refs?tier=tentative")).json()["refs"]) == 2
    assert [(await client.delete(f"{T}/refs/{one}")).status_code for _ in "12"] == [200, 404]
    await client.delete(T)
    assert await tiers(client) == {}


async def test_arccheck_fires_and_a_failing_model_does_not_leak_its_error():
    model = ScriptedModel()
    async with Harness.open(model=model) as kit, client_for(kit.instar) as client:
        ref_id = await record(client, "Login is by magic link.", settled=True)
        model.on("arccheck", {"contradicts": [ref_id], "actsOn": [], "asksAbout": []})
        draft = {"draftText": "Use passwords.", "forUserTurn": 3}
        verdict = (await client.post(f"{T}/arccheck", json=draft)).json()
        assert (verdict["kind"], verdict["refId"]) == ("contradicts-settled", ref_id)
        model.on("arccheck", lambda _: 1 / 0)
        verdict = (await client.post(f"{T}/arccheck", json=draft)).json()
        assert not verdict["fire"] and "division" not in verdict["reason"]


@pytest.mark.parametrize("bad", ["a%20b", "a%2Fb", "é", "x" * 201, "a%0A"])
async def test_a_bad_topic_id(client, bad):
    for route in READS:
        response = await client.get(f"/topic-intent/{bad}/{route}")
        assert (response.status_code, response.json()) == (400, {"error": "invalid topicId"})
    briefing = await client.get(f"/topic-intent/{bad}/briefing")
    assert (briefing.status_code, briefing.text) == (400, "")


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("arccheck", b"", "draftText required"),
        ("arccheck", b'{"draftText": 5}', "draftText required"),
        ("arccheck", b'{"draftText": ""}', "draftText required"),
        ("messages", b'{"author": "user", "text": "secret words"', "not valid JSON"),
        ("messages", b"[]", "invalid body"),
        ("messages", b'{"text": "x"}', "author"),
        ("messages", b'{"author": "%s", "text": "x"}' % (b"y" * 900), "author"),
        ("messages", b'{"author": "user", "text": 1}', "text"),
        ("messages", b'{"author": "user", "text": "\xff"}', "UTF-8"),
        ("messages", b'{"author": "user", "text": "x", "messageId": "\\n"}', "messageId"),
        ("messages", b'{"author": "user", "text": "x", "at": "today"}', "at must"),
        ("messages", b'{"x": ' + b"[" * 100_000, "nested"),
        ("refs", b'{"text": " "}', "text"),
        ("sent", b'{"receipt": "AAAA"}', "receipt"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_bad_input_is_named_and_stores_nothing(client, route, body, named):
    response = await client.post(f"{T}/{route}", content=body)
    assert response.status_code == 400 and named in response.json()["error"]
    assert "secret" not in response.text
    assert (await client.get("/topic-intent")).json() == {"topics": []}


async def test_other_refusals_are_json_too(client):
    assert (await client.get(f"{T}/refs?tier=top")).json() == {"error": "invalid tier filter"}
    for response, status in ((await client.get("/no"), 404), (await client.put(f"{T}/refs"), 405)):
        assert response.status_code == status and response.json()["error"]


async def test_an_endless_body_is_refused_at_the_limit(client):
    chunks = 0

    class Endless:
        def __aiter__(self):
            return self

        async def __anext__(self):
            nonlocal chunks
            chunks += 1
            return b" " * 2**20

    declared = {"Content-Length": str(2**40)}
    response = await client.post(f"{T}/messages", content=Endless(), headers=declared)
    assert (response.status_code, chunks) == (413, 0)
    assert (await client.post(f"{T}/messages", content=Endless())).status_code == 413
    assert chunks == 5


async def test_with_topics_off_every_path_is_503():
    config = {"topics": {"enabled": False}}
    async with Harness.open(config=config) as kit, client_for(kit.instar) as client:
        responses = [await client.get(f"{T}/{route}") for route in (*READS, "briefing")]
        responses += [await client.post(f"{T}/{route}") for route in ("arccheck", "messages")]
        assert (await client.get("/dashboard")).status_code == 200
    assert {(r.status_code, r.json()["error"]) for r in responses} == {
        (503, "topic-intent disabled")
    }


async def test_a_damaged_topic_is_a_clean_error_but_briefing_and_arccheck_fail_open(tmp_path):
    class Damaged(SQLiteStore):
        def changes(self, key, since, without=()):
            if key == "topic/42":
                raise StoreError(f"{self.path} is damaged")
            return super().changes(key, since, without)

    async with Harness.open(Damaged(tmp_path / "a.db")) as kit, client_for(kit.instar) as client:
        refs = await client.get(f"{T}/refs")
        assert refs.status_code == 500 and "a.db" not in refs.json()["error"]
        briefing = await client.get(f"{T}/briefing")
        assert (briefing.status_code, briefing.text) == (200, "")
        verdict = await client.post(f"{T}/arccheck", json={"draftText": "x"})
        assert verdict.status_code == 200 and not verdict.json()["fire"]
        assert "could not be used" in (await client.get("/dashboard?topic=42")).text


async def test_a_read_does_not_wait_for_a_disk_sync(tmp_path):
    stalled, release = threading.Event(), threading.Event()

    class Slow(SQLiteStore):
        is_slow = False

        def commit(self, commits):
            if self.is_slow:
                stalled.set()
                release.wait(60)
            return super().commit(commits)

    store = Slow(tmp_path / "a.db")
    async with Instar.open(store) as instar, client_for(instar) as client:
        await record(client, "Before.")
        store.is_slow = True
        async with anyio.create_task_group() as group:
            group.start_soon(record, client, "During.")
            await anyio.to_thread.run_sync(stalled.wait)
            briefing = (await client.get(f"{T}/briefing")).text
            assert list(await tiers(client)) == ["Before."]
            release.set()
    assert "Before." in briefing and "During." not in briefing


async def test_the_gates_routes_are_503_while_they_are_off(client):
    for path in ("/permissions/ledger", "/permissions/grants", "/threadline/hub/audit"):
        assert (await client.get(path)).status_code == 503
    for path in ("/permissions/grants", "/permissions/authorize", "/threadline/hub/bind"):
        assert (await client.post(path, json={})).status_code == 503


async def test_an_error_gives_the_choices_or_the_right_spelling(client):
    async def post(**more):
        return await client.post(f"{T}/messages", json={"author": "user", "text": "Hi"} | more)

    assert "one of agent, system, user" in (await post(author="assistant")).json()["error"]
    for key in ("message_id", "messageID"):
        assert (await post(**{key: "1"})).json() == {
            "error": f"invalid {key}: it is spelt messageId"
        }
    assert (await post(messageId="1", message_id="1", locale="en")).status_code == 202
