"""Scopes over HTTP and on the command line."""

import json

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness, ScriptedModel
from tests.support.http import client_for

SCOPES = ["customer:c1", "team"]


@pytest.mark.anyio
async def test_a_host_in_another_language_names_scopes_at_each_step():
    model = ScriptedModel()
    model.on("arccheck", lambda data: {"contradicts": [data["items"][-1]["id"]], "actsOn": []})
    async with Harness.open(model=model) as kit, client_for(kit.instar) as client:

        def post(path, **body):
            return client.post(f"/topic-intent/{path}", json=body)

        await post("team/refs", text="Refunds stop at 100", kind="rule", settled=True)
        said = {"author": "user", "text": "Never phone me.", "sender": "user+shop@example.com"}
        assert (await post("one/messages?wait=true", **said, scopes=SCOPES)).json()["captured"]
        briefing = (await post("two/briefing", scopes=SCOPES)).text
        assert "Never phone me" in briefing and "Refunds" in briefing
        for query in ("scopes=customer:c1,team", "scopes=customer:c1&scopes=team"):
            assert (await client.get(f"/topic-intent/two/briefing?{query}")).text == briefing
        assert (await post("two/briefing")).text == ""
        found = await client.get("/topic-intent/two/search?query=refunds&scopes=team")
        assert [ref["text"] for ref in found.json()["refs"]] == ["Refunds stop at 100"]
        review = (await post("two/review", draftText="I will phone", scopes=SCOPES)).json()
        assert [clash["refText"] for clash in review["arc"]["goesAgainst"]] == ["Never phone me."]
        assert (await post("two/sent", receipt=review["receipt"])).status_code == 202
        verdict = (await post("two/arccheck", draftText="900 back", scopes=["team"])).json()
        assert (verdict["fire"], verdict["scope"]) == (True, "team")
        call = await post("two/check-action", name="refund", arguments={"n": 900}, scopes=["team"])
        assert not call.json()["allowed"]
        for scopes in ("team", ["a b"], [None], ["a"] * 9):
            refused = await post("three/messages", **said, scopes=scopes)
            assert (refused.status_code, "scopes" in refused.text) == (400, True)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("/disputes?topic=a b", "topic"),
        ("/calls?topicId=a b", "topicId"),
        ("/topic-intent/one/briefing?scopes=team,a b", "scopes[1]"),
    ],
)
async def test_a_bad_topic_id_is_refused_in_words_and_not_with_a_pattern(path, field):
    async with Harness.open() as kit, client_for(kit.instar) as client:
        refused = await client.get(path)
    assert refused.status_code == 400
    assert refused.json()["error"] == f"invalid {field}: an id is 1 to 200 of A-Z a-z 0-9 _ . : @ -"


def test_the_command_line_briefs_a_scope(cli):
    async def record():
        async with Instar.open("instar.db") as instar:
            await instar.topics.record("team", "Refunds stop at 100")

    anyio.run(record)
    assert "Refunds" in json.loads(cli("briefing", "t", "--scope", "team", "--json")[1])["briefing"]
    status, _, errors = cli("briefing", "t", "--scope", "auth0|1")
    assert status and "invalid scope" in errors
