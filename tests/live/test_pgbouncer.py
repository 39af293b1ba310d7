"""Behind a real PgBouncer in transaction mode, where each transaction may get another backend."""

import anyio
import psycopg
import pytest

from instar_adapters import Instar
from instar_adapters.stores.postgres import PostgresStore
from instar_adapters.stores.suite import StoreSuite
from instar_proto import flow
from instar_proto.machine import Notice
from tests.routing.test_commands import CHAT, doctor
from tests.support.postgres import running_server
from tests.support.stores import FORMAT_1, contents, format_1_contents

SESSION_STATE = """
SELECT name FROM pg_settings WHERE source = 'session' AND name != 'application_name'
UNION ALL SELECT name FROM pg_prepared_statements
UNION ALL SELECT pg_listening_channels()
UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory'
"""


@pytest.fixture(scope="module")
def server():
    with running_server() as server:
        yield server


@pytest.fixture
def url(server):
    with server.pooled(server.new_database(), size=2) as url:
        yield url


class TestPooled(StoreSuite):
    @pytest.fixture
    def make_store(self, url):
        return lambda: PostgresStore(url)


@pytest.mark.anyio
async def test_fifty_turns_in_two_processes_work_and_leave_nothing_to_other_clients(url):
    async def agent(context, text):
        return "Noted."

    async def turn(instar, number):
        done = await instar.reply(f"t{number % 5}", f"Rule {number} applies", agent)
        assert done.text == "Noted."

    async with Instar.open(url) as one, Instar.open(url) as two:
        async with anyio.create_task_group() as group:
            for number in range(50):
                group.start_soon(turn, (one, two)[number % 2], number)
        for topic in await one.topics.names():
            assert await one.topics.caught_up(topic, 60)
            assert len((await two.topics.refs(topic)).refs) == 10
    # Two open transactions hold both of the pool's backends.
    with psycopg.connect(url) as first, psycopg.connect(url) as second:
        assert [db.execute(SESSION_STATE).fetchall() for db in (first, second)] == [[], []]


@pytest.mark.anyio
async def test_a_worker_finds_another_processs_work_by_polling(url):
    delivered = anyio.Event()

    async def deliver(notice):
        delivered.set()

    async with Instar.open(url, on_notice=deliver), Instar.open(url, worker=False) as writer:
        await writer.driver.run(flow.publish(Notice("hello", "Hello")))
        with anyio.fail_after(30):
            await delivered.wait()


def test_format_1_is_migrated_and_the_commands_work(cli, url):
    with psycopg.connect(url) as db:
        db.execute((FORMAT_1 / "postgres.sql").read_text())
    assert contents(PostgresStore(url)) == format_1_contents()
    assert cli("track", CHAT, "--db", url)[0] == cli("export", "backup", "--db", url)[0] == 0
    assert doctor(cli, "--db", url)[1]["store"]["status"] == "ok"
