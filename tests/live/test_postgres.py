import json
from concurrent.futures import ThreadPoolExecutor

import anyio
import psycopg
import pytest

from instar_adapters import Instar
from instar_adapters.stores.postgres import PostgresStore
from instar_adapters.stores.suite import StoreSuite
from instar_adapters.testing import Harness
from instar_proto import ConfigError, StoreError, flow
from instar_proto.machine import Notice
from instar_proto.runtime import Commit
from instar_proto.runtime._store import LogRow
from tests.driver.test_migration import (
    assert_nothing_is_numbered_again,
    assert_only_launch_is_damaged,
    assert_opens_whole,
)
from tests.people.scene import where
from tests.support.load import CONFIG, TOPICS, Load
from tests.support.postgres import running_server
from tests.support.stores import (
    FORMAT_1,
    FORMAT_2,
    FORMAT_3,
    MOMENTS,
    OLD_WRITES,
    contents,
    exported_contents,
    killed_at,
)


@pytest.fixture(scope="module")
def server():
    with running_server() as server:
        yield server


@pytest.fixture
def url(server):
    return server.new_database()


class TestPostgres(StoreSuite):
    @pytest.fixture
    def make_store(self, url):
        return lambda: PostgresStore(url)

    def test_a_newer_format_is_refused(self, store, url):
        with psycopg.connect(url) as db:
            db.execute("UPDATE instar.format SET version = 99")
        with pytest.raises(StoreError, match="newer"):
            PostgresStore(url).open()


def query(url, sql):
    with psycopg.connect(url) as db:
        cursor = db.execute(sql)
        return cursor.description and cursor.fetchall()


@pytest.fixture(params=[FORMAT_1, FORMAT_2], ids=lambda folder: folder.name)
def frozen(request, url):
    query(url, (request.param / "postgres.sql").read_text())
    return request.param


def test_an_earlier_format_is_read_untouched_and_then_migrated_once(server, url, frozen):
    assert contents(PostgresStore(url, read_only=True)) == exported_contents(frozen)
    for moment in MOMENTS:
        killed_at(moment, url)
    assert query(url, "SELECT version FROM instar.format") == [(int(frozen.name[-1]),)]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(contents, [PostgresStore(url) for _ in range(3)]))
    assert found == [exported_contents(frozen)] * 3
    contents(PostgresStore(new := server.new_database()))
    indexes = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'instar' ORDER BY 1"
    assert query(url, indexes) == query(new, indexes)
    assert query(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    for table in OLD_WRITES:
        with pytest.raises(psycopg.errors.UndefinedTable):
            query(url, f"DELETE FROM instar.{table}")


def test_a_dump_of_format_3_opens_whole(url):
    query(url, (FORMAT_3 / "postgres.sql").read_text())
    assert contents(PostgresStore(url)) == exported_contents(FORMAT_3)


def test_no_cursor_or_version_is_used_again_after_a_migration(url, frozen):
    query(url, "SELECT setval('instar.logs_seq_seq', 900)")
    if floor := 70 * (frozen == FORMAT_2):
        query(url, f"UPDATE instar.format SET version_floor = {floor}")
    assert_nothing_is_numbered_again(PostgresStore(url), 900, floor)


@pytest.mark.anyio
async def test_a_damaged_topic_stays_so_after_a_migration(url, frozen):
    query(url, "UPDATE instar.records SET body = '{' WHERE key = 'topic/launch' AND name > 'seen'")
    await assert_only_launch_is_damaged(url)


def test_no_error_shows_the_password(url):
    with pytest.raises(ConfigError) as malformed:
        PostgresStore("postgresql://me:hunter2@[broken")
    with pytest.raises(StoreError) as missing:
        PostgresStore(url.replace("instar@", "instar:hunter2@") + "missing").open()
    assert "hunter2" not in f"{malformed.value} {missing.value}"


@pytest.mark.anyio
async def test_two_workers_lose_no_update_and_read_nothing_stale(url):
    async def talk(instar, other, name):
        for number in range(15):
            item = await instar.topics.record("shared", f"{name} has rule {number}")
            assert item in [ref.ref_id for ref in (await other.topics.refs("shared")).refs]
            await instar.receive("shared", f"Everyone has rule {number}", message_id=number)

    async with Instar.open(url) as one, Instar.open(url) as two:
        async with anyio.create_task_group() as group:
            group.start_soon(talk, one, two, "One")
            group.start_soon(talk, two, one, "Two")
        assert await one.topics.caught_up("shared", 60)
        assert [ref.confidence for ref in (await two.topics.refs("shared")).refs] == [0.4] * 45


@pytest.mark.anyio
async def test_a_notification_wakes_the_workers_and_just_one_takes_each_task(url):
    delivered, all_in = [], anyio.Event()

    async def deliver(notice):
        delivered.append(int(notice.text))
        if len(delivered) == 100:
            all_in.set()

    def never_polling():
        store = PostgresStore(url)
        store.poll_seconds = 3600
        return Instar.open(store, on_notice=deliver)

    async with never_polling(), never_polling(), Instar.open(url, worker=False) as writer:
        for number in range(100):
            await writer.driver.run(flow.publish(Notice("count", str(number))))
        with anyio.fail_after(30):
            await all_in.wait()
    assert sorted(delivered) == list(range(100))


@pytest.mark.anyio
async def test_an_outage_is_an_error_and_the_same_instar_goes_on_after_it(server, url):
    async with Instar.open(url) as instar:
        await instar.topics.record("t", "Before")
        server.stop()
        with pytest.raises(StoreError):
            await instar.topics.record("t", "During")
        server.start()
        await instar.topics.record("t", "After")
        assert [ref.text for ref in (await instar.topics.refs("t")).refs] == ["Before", "After"]


@pytest.mark.anyio
async def test_a_restart_between_two_calls_fails_neither(server, url):
    async with Instar.open(url, worker=False) as instar:
        await instar.topics.record("t", "Before")
        server.stop()
        server.start()
        await instar.topics.record("t", "After")


@pytest.mark.anyio
async def test_a_database_that_is_not_in_utf8_works_or_is_refused_at_once(server):
    url = server.new_database("SQL_ASCII")
    for is_repeat in (False, True):
        async with Instar.open(url) as instar:
            assert (await instar.receive("t", "Hello", message_id="日本")).duplicate == is_repeat
    with pytest.raises(StoreError, match="LATIN1"):
        PostgresStore(server.new_database("LATIN1")).open()


def test_a_role_that_may_not_use_the_schema_is_told_so(cli, url):
    cli("show", "--db", url)
    with psycopg.connect(url) as db:
        db.execute("CREATE ROLE stranger LOGIN")
    assert "permission denied" in cli("show", "--db", url.replace("instar@", "stranger@"))[2]


def test_moving_from_sqlite_to_postgresql_and_back(cli, tmp_path, url):
    (tmp_path / "chat.txt").write_text("User: We ship on Friday\nAssistant: Noted.")
    cli("track", "chat.txt", "--db", "a.db")
    for source, target in (("a.db", url), (url, "b.db")):
        assert cli("export", "backup.jsonl", "--db", source)[0] == 0
        assert cli("restore", "backup.jsonl", "--db", target)[0] == 0
    shown = [
        json.loads(cli("show", "chat", "--json", "--db", db)[1]) for db in ("a.db", url, "b.db")
    ]
    assert shown[0]["refs"] and shown[0] == shown[1] == shown[2]


@pytest.mark.timeout(300)
def test_a_worker_takes_over_from_one_that_is_killed(url, tmp_path):
    """In real time: nothing but the survivor's own clock lets the dead worker's leases lapse."""
    load = Load(url, tmp_path)

    async def outlast_the_leases():
        async with Instar.open(url, config=CONFIG, worker=False) as observer:
            with anyio.fail_after(200):
                for topic in TOPICS:
                    await observer.topics.caught_up(topic)
                while await observer.tasks.all():
                    await observer.driver.clock.wait(observer.driver.logged, 0.5)
            await load.assert_all_there(observer)

    with load.server():
        with load.server():
            load.wait_for(150)
        load.wait_for(50)
        load.pause()
        anyio.run(outlast_the_leases)


@pytest.mark.anyio
async def test_format_1_opens_whole_and_a_person_in_it_is_forgotten(url):
    with psycopg.connect(url) as db:
        db.execute((FORMAT_1 / "postgres.sql").read_text())
    await assert_opens_whole(url)
    async with Harness.open(url, now=1767268900, worker=False) as kit:
        await kit.instar.forget_person("1")
        assert (await kit.instar.receive("launch", "Dublin", message_id="m1")).reason == "forgotten"
        assert where(kit.store, "Dublin", "Invoices", "Page one", ':"1"') == []


@pytest.mark.anyio
@pytest.mark.parametrize("allowed", [5, 3])
async def test_forty_turns_at_once_wait_for_the_few_connections_that_they_may_have(url, allowed):
    role, database = f"few{allowed}", url.rpartition("/")[2]
    query(url, f"CREATE ROLE {role} LOGIN CONNECTION LIMIT {allowed}")
    query(url, f"GRANT CREATE ON DATABASE {database} TO {role}")
    said = []

    async def turn(number):
        async def agent(context, text):
            return text.upper()

        said.append((await instar.reply(number, f"We ship in week {number}.", agent)).text)

    async with Instar.open(url.replace("instar@", f"{role}@")) as instar:
        async with anyio.create_task_group() as group:
            for number in range(40):
                group.start_soon(turn, number)
        assert sorted(said) == sorted(f"WE SHIP IN WEEK {number}." for number in range(40))


def test_one_journal_does_not_wait_for_another(url):
    (store := PostgresStore(f"{url}?connections=2", timeout=1)).open()
    with psycopg.connect(url) as other:
        other.execute("SELECT pg_advisory_xact_lock(1229869908, hashtext('busy'))")
        assert store.commit([Commit(key="", logs=[LogRow("free", 1, b"1")])]) == [True]
        with pytest.raises(StoreError):
            store.commit([Commit(key="", logs=[LogRow("busy", 1, b"1")])])
    store.close()
