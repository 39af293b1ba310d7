"""The MCP server, through the SDK's own client."""

import os
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from instar_adapters import Instar
from instar_adapters.coding_agents._mcp_server import create_server
from tests.support.http import COMMAND

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def connected(folder, topic="t"):
    config = folder / "instar.toml"
    async with Instar.open(":memory:", config=config, model="openai:fake") as instar:
        await instar.topics.record("t", "We use Postgres.", settled=True)
        async with Client(create_server(instar, topic, None)) as client:
            yield instar, client


async def use(client, tool, /, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def refusal(client, tool, /, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


async def test_the_command_serves_on_stdio(models, tmp_path):
    async with Instar.open(tmp_path / "instar.db") as instar:
        await instar.topics.record("t", "We use Postgres.", settled=True)
    arguments = [*COMMAND[1:], "mcp", "--topic", "t", "--model", "openai:fake"]
    server = StdioServerParameters(
        command=COMMAND[0], args=arguments, cwd=tmp_path, env=dict(os.environ)
    )
    async with Client(server) as client:
        assert len((await client.list_tools()).tools) == 10
        await use(client, "make_promise", text="Report on the import")
        briefing = (await use(client, "briefing"))["result"]
        assert all(part in briefing for part in ("Postgres", "Never force", "on the import"))
        verdict = await use(client, "check_action", name="Bash", arguments={"line": "push --force"})
        assert (verdict["allowed"], verdict["outcome"]) == (False, "breaks-rule")


async def test_checks_find_faults_and_leave_no_evidence_or_draft(models, tmp_path):
    async with connected(tmp_path) as (instar, client):
        [before] = (await use(client, "search", query="Postgres"))["refs"]
        for draft, problem in (("Use MongoDB.", "Postgres"), ("I push --force.", "forces")):
            found = await use(client, "check_draft", draft=draft)
            assert not found["ok"] and problem in found["problems"][0]
        said = "Yes, we use Postgres. Decision: we deploy on Fridays."
        fine = {"ok": True, "checked": True, "problems": []}
        assert await use(client, "check_draft", draft=said) == fine
        assert (await use(client, "check_action", name="Bash", arguments={"line": said}))["allowed"]
        await use(client, "briefing", about=said)
        await use(client, "make_promise", text=said)
        models.on("value-alignment", "Hm.")
        unread = await use(client, "check_draft", draft="Hello.", channel="email")
        assert (unread["ok"], unread["checked"]) == (False, False)
        assert await instar.org.drafts() == []
        [after] = (await instar.topics.refs("t")).refs
        assert after.confidence == pytest.approx(before["confidence"])
        assert models.asked("topic-extraction") == 0


async def test_promises_are_made_listed_and_closed(models, tmp_path):
    async with connected(tmp_path) as (instar, client):
        kept, dropped = [await use(client, "make_promise", text=text) for text in ("A", "B")]
        assert (await use(client, "list_promises"))["promises"] == [kept, dropped] and kept["due"]
        await use(client, "keep_promise", id=kept["id"])
        await use(client, "withdraw_promise", id=dropped["id"], reason="Not needed")
        closed = [(one.status, one.closed_by) for one in await instar.beacon.commitments()]
        assert closed == [("delivered", "agent"), ("withdrawn", "agent")]
        assert "already delivered" in await refusal(client, "keep_promise", id=kept["id"])
        for due in ("Friday", "2001-01-01"):
            assert "ISO 8601" in await refusal(client, "make_promise", text="C", due=due)


async def test_a_server_with_a_topic_reaches_no_other(models, tmp_path):
    async with connected(tmp_path, "mine") as (instar, client):
        other = await instar.promise("t", "Report")
        assert "only the topic mine" in await refusal(client, "briefing", topic="t")
        assert "no commitment" in await refusal(client, "keep_promise", id=other.id)
    async with connected(tmp_path, None) as (_, client):
        assert "name a topic" in await refusal(client, "briefing")
        assert "Postgres" in (await use(client, "briefing", topic="t"))["result"]


def test_without_the_extra_the_command_names_it(cli, monkeypatch):
    monkeypatch.setattr("instar_adapters.cli._coding_agents.find_spec", lambda name: None)
    status, _, errors = cli("mcp")
    assert status == 1 and 'pip install ".[mcp]", in the clone' in errors
