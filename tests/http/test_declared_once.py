"""A route and a command that are derived from a method say what the method says."""

import pytest

MEANING = "The most to give, up to 1,000."


@pytest.mark.anyio
async def test_a_route_has_its_methods_bounds_and_meaning(client):
    paths = (await client.get("/openapi.json")).json()["paths"]
    route = paths["/topic-intent/{topicId}/messages"]["get"]
    limit = next(each["schema"] for each in route["parameters"] if each["name"] == "limit")
    assert (limit["minimum"], limit["maximum"], limit["description"]) == (1, 1000, MEANING)
    assert "Args" not in route["summary"] + route["description"]
    assert (await client.get("/topic-intent/t/messages?limit=1001")).status_code == 400


def test_a_command_has_them_too(cli):
    assert f"{MEANING} [default: 50; 1<=x<=1000]" in " ".join(cli("messages", "--help")[1].split())
    assert cli("messages", "t", "--limit", 1001)[0] == 2


@pytest.mark.anyio
async def test_a_parameter_that_a_route_leaves_out_cannot_be_given(kit, client):
    ref_id = await kit.instar.topics.record("t", "We host in Oslo")
    await kit.instar.topics.record("t", "We ship in May")
    await client.delete("/topic-intent/t", params={"refId": ref_id})
    assert (await kit.instar.topics.refs("t")).refs == []
