"""`forget` leaves nothing, makes nothing, and works in any process."""

import pytest

from instar_adapters import Instar
from instar_adapters.testing import ScriptedModel

pytestmark = pytest.mark.anyio

HUB = {"hub": {"mode": "live", "topic": "hub"}}


async def test_a_forgotten_topic_leaves_the_listing_until_someone_speaks_in_it_again(tmp_path):
    async with Instar.open(tmp_path / "a.db", model="offline") as instar:
        for topic in ("a", "b"):
            await instar.receive(topic, "Always host in Dublin.", message_id="1")
        await instar.forget("a")
        await instar.receive("a", "Always host in Dublin.", message_id="1")
        assert await instar.topics.names() == ["b"]
        await instar.receive("a", "Hello again.", message_id="2")
        assert await instar.topics.names() == ["a", "b"]


async def test_forgetting_an_unknown_topic_stores_nothing_under_its_name(tmp_path):
    async with Instar.open(tmp_path / "a.db", model="offline") as instar:
        for topic in ("never-heard-of", "telegram:-100:7"):
            await instar.forget(topic)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"never-heard-of" not in stored and b"telegram:-100" not in stored


async def test_a_process_with_the_areas_off_removes_their_words_too(tmp_path):
    def stored():
        return b"".join(path.read_bytes() for path in tmp_path.iterdir())

    async with Instar.open(tmp_path / "a.db", model=ScriptedModel(), config=HUB) as instar:
        await instar.receive("hub", "We will host it all in Tromso.")
    assert b"Tromso" in stored()
    off = {"topics": {"enabled": False}}
    async with Instar.open(tmp_path / "a.db", model="offline", config=off) as instar:
        await instar.forget("hub")
        assert b"Tromso" not in stored()
