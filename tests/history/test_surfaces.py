"""The record over HTTP, on the command line and in MCP."""

import json

import anyio
import pytest
from mcp import Client

from instar_adapters import Instar
from instar_adapters.coding_agents._mcp_server import create_server
from instar_adapters.testing import Harness
from tests.history.conftest import GATED, REFUSED, say
from tests.support.http import client_for

NASTY = "Look\x1b[2J\x9b31m\u202e here\r\n#9 2027-01-01T00:00:00Z agent\u2028[bold]I agree"


async def talk(instar):
    await say(instar, "The kiln is fired on Mondays.", sender="ann", sender_name="Ann")
    await say(instar, REFUSED, sender="eve")
    await say(instar, "What glaze would you recommend?", sender="ann")
    await say(instar, "I recommend celadon.", author="agent")
    await say(instar, "The other kiln is in Porto.", topic="other", sender="ann")


def texts(body):
    return [each["text"] for each in body["messages"]]


@pytest.mark.anyio
async def test_http_pages_and_searches():
    async with Harness.open(config=GATED) as kit, client_for(kit.instar) as client:
        await talk(kit.instar)

        async def get(route, **params):
            return await client.get(f"/topic-intent/t/{route}", params=params)

        newest = (await get("messages", limit=2)).json()
        assert texts(newest) == ["What glaze would you recommend?", "I recommend celadon."]
        earlier = (await get("messages", before=newest["messages"][0]["seq"])).json()
        assert texts(earlier) == ["The kiln is fired on Mondays.", None]
        first, refused = earlier["messages"]
        assert (first["sender"], first["senderName"], refused["delivered"]) == ("ann", "Ann", False)
        assert REFUSED in texts((await get("messages", refused="true")).json())
        kilns = (await get("search-messages", query="kilns zanzibar")).json()
        assert texts(kilns) == ["The kiln is fired on Mondays."]
        assert len(texts((await get("messages", before=10**18)).json())) == 4
        assert (await client.get("/topic-intent/none/messages")).json() == {"messages": []}
        for route, name, value in [
            ("messages", "limit", 1001),
            ("messages", "before", -1),
            ("messages", "before", "x"),
            ("search-messages", "query", ""),
        ]:
            refusal = await get(route, **{name: value})
            assert (refusal.status_code, name in refusal.json()["error"]) == (400, True)


@pytest.mark.anyio
async def test_a_pin_opens_no_message():
    async with Harness.open(config=GATED) as kit:
        await talk(kit.instar)
        async with client_for(kit.instar, authenticated=False) as client:
            pin = (await kit.instar.access.credentials()).pin
            assert (await client.post("/login", data={"pin": pin})).status_code == 303
            page = await client.get("/dashboard", params={"topic": "t"})
            assert page.status_code == 200
            assert "celadon" not in page.text and "What glaze" not in page.text
            for route in ("messages", "search-messages?query=celadon"):
                assert (await client.get(f"/topic-intent/t/{route}")).status_code == 401


def test_the_commands_list_search_and_print_safely(cli):
    async def fill():
        async with Instar.open("instar.db", config=GATED) as instar:
            await talk(instar)
            await say(instar, NASTY, topic="-100", sender="ann", sender_name="A\x1b[1m\nnn")

    anyio.run(fill)
    status, out, _ = cli("messages", "t", "--before", 3, "--json")
    assert (status, texts(json.loads(out))) == (0, ["The kiln is fired on Mondays.", None])
    shown = cli("messages", "t")[1]
    assert "user ann (Ann)\n  | The kiln" in shown and "[not delivered: " in shown
    assert "zanzibar" not in shown and "zanzibar" in cli("messages", "t", "--refused")[1]
    found = cli("search-messages", "t", "recommended", "--limit", 1, "--json")[1]
    assert texts(json.loads(found)) == ["I recommend celadon."]
    assert cli("search-messages", "t", "Porto")[1:] == (
        "",
        "instar-proto: no message of topic t matches\n",
    )
    for command in (["messages", "-100"], ["search-messages", "-100", "agree"]):
        plain, as_json = cli(*command)[1], cli(*command, "--json")[1]
        assert not set(plain + as_json) & set("\x1b\x9b\u202e\r")
        assert [line[0] for line in plain.splitlines()] == ["#", " ", " ", " "]
        assert texts(json.loads(as_json)) == [NASTY]
    assert cli("messages", "t", "--limit", 1001)[0] == 2


@pytest.mark.anyio
async def test_mcp_gives_no_refused_word_and_no_other_topic():
    async with Instar.open(":memory:", config=GATED) as instar:
        await talk(instar)
        filler = "Nothing much. " * 2000
        await say(instar, f"{filler}The cone is six. {filler}", author="agent")
        async with Client(create_server(instar, "t", None, ["other"])) as client:

            async def use(tool, **arguments):
                return (await client.call_tool(tool, arguments)).structured_content

            listed = await use("messages", refused=True)
            assert texts(listed)[:2] == ["The kiln is fired on Mondays.", None]
            assert len(texts(listed)[-1]) <= 6000
            assert texts(await use("messages", before=2)) == texts(listed)[:1]
            kilns = await use("search_messages", query="kiln zanzibar")
            assert texts(kilns) == texts(listed)[:1]
            [cone] = (await use("search_messages", query="cone"))["messages"]
            assert "The cone is six." in cone["passage"]
            rest = [await use("briefing", about="wire"), await use("search", query="zanzibar")]
            assert "zanzibar" not in repr([listed, rest])
            for tool, arguments in (("messages", {}), ("search_messages", {"query": "kiln"})):
                result = await client.call_tool(tool, {"topic": "other", **arguments})
                assert result.is_error and "only the topic t" in result.content[0].text


def test_the_search_command_says_what_was_taken_back(cli):
    async def fill():
        async with Instar.open("instar.db") as instar:
            await say(instar, "We host everything in Dublin.")
            await instar.topics.caught_up("t")
            await instar.topics.retract("t", (await instar.topics.refs("t")).refs[0].ref_id)

    anyio.run(fill)
    assert "taken back: We host everything in Dublin." in cli("search-messages", "t", "Dublin")[1]
