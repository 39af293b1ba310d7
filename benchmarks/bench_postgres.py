"""What a turn asks of a real PostgreSQL server, counted in the server's own log."""

import anyio
import psycopg
import pytest

from benchmarks import turns
from instar_adapters import Instar
from tests.support.postgres import programs, running_server

TURNS = 20


@pytest.mark.skipif(not programs(), reason="PostgreSQL's server programs are not installed")
def test_statements_in_a_turn(target):
    async def measure(server, url):
        async with Instar.open(url, model=turns.model) as instar:
            for item in range(turns.ITEMS):
                await instar.topics.record("t", f"Service {item} runs in region {item}")
            await anyio.sleep(1)
            before = len(server.log)
            for number in range(TURNS):
                text = f"What is the plan for moving the billing data, take {number}?"
                await instar.reply("t", text, turns.agent, sender="ana", message_id=number)
                await anyio.sleep(0.6)  # What is saved lazily is part of the price.
            logged = server.log[before:]
        # A transaction's opening is several statements in one entry.
        return logged.count("LOG:  ") + logged.count("SET LOCAL")

    with running_server() as server:
        url = server.new_database()
        with psycopg.connect(url, autocommit=True) as db:
            db.execute("ALTER ROLE instar SET log_statement = 'all'")
        count = anyio.run(measure, server, url) / TURNS
    target("turn: statements on PostgreSQL", count, at_most=20, scale="")
