import pytest

pytestmark = pytest.mark.anyio


async def test_a_recorded_item_is_listed_briefed_and_on_the_page(client):
    made = await client.post("/topic-intent/42/refs", json={"text": "Use Oslo."})
    assert made.status_code == 201
    listed = (await client.get("/topic-intent/42/refs")).json()
    assert listed["topicId"] == 42 and listed["refs"][0]["refId"] == made.json()["refId"]
    assert "Use Oslo." in (await client.get("/topic-intent/42/briefing")).text
    assert "Use Oslo." in (await client.get("/dashboard?topic=42")).text
    assert "dashboard?topic=42" in (await client.get("/dashboard")).text
    assert "/topic-intent/{topicId}/refs" in (await client.get("/openapi.json")).json()["paths"]
