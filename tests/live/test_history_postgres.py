"""The record on a real PostgreSQL."""

import psycopg
import pytest

from instar_adapters.testing import Harness
from tests.history.conftest import found, listed, say
from tests.history.test_reading import SAID, rankings
from tests.support.postgres import running_server


@pytest.mark.anyio
async def test_postgres_finds_what_the_other_stores_do_and_expires_it():
    with running_server() as server:
        beside = await rankings(server.new_database(), beside=["kiln 3 窯"])
        assert beside == await rankings(":memory:")
        url = server.new_database()
        async with Harness.open(url, config={"topics": {"history_days": 3}}) as kit:
            await say(kit.instar, *SAID.values(), "A nul\0 stays text.", author="agent")
            for query, text in SAID.items():
                assert await found(kit.instar, f"{query}' & !(\0") == [text]
            await kit.advance(days=4)
            assert await listed(kit.instar) == []
        with psycopg.connect(url) as db:
            assert not db.execute("SELECT * FROM instar.terms WHERE document > 0").fetchall()
