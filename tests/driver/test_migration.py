"""A SQLite file of an earlier format becomes one of today's: whole, once, or not at all."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec.json import encode

from instar_adapters.stores import MemoryStore, SQLiteStore, _dumps, backup
from instar_adapters.testing import Harness
from instar_proto import DamagedData, StoreError
from instar_proto.migrations import upgraded
from instar_proto.runtime import Commit
from instar_proto.runtime._store import LogQuery, LogRow, Snapshot, StoredTask
from instar_proto.text import digest
from tests.driver.every_area import END
from tests.people.scene import where
from tests.support.stores import (
    FORMAT_1,
    FORMAT_2,
    MOMENTS,
    OLD_WRITES,
    contents,
    exported_contents,
    killed_at,
    lay_out,
)


@pytest.fixture(params=[FORMAT_1, FORMAT_2], ids=lambda folder: folder.name)
def frozen(request):
    return request.param


@pytest.fixture
def old(frozen, tmp_path):
    return shutil.copy(frozen / "store.sqlite", tmp_path / "old.db")


def query(path, sql):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql).fetchall()


def as_sql(path):
    with closing(sqlite3.connect(path)) as db:
        return [*db.iterdump(), *db.execute("PRAGMA user_version")]


def test_it_holds_what_its_export_holds_in_the_tables_of_a_new_store(old, frozen, tmp_path):
    assert contents(SQLiteStore(old)) == exported_contents(frozen)
    contents(SQLiteStore(tmp_path / "new.db"))
    for sql in ("SELECT name, sql FROM sqlite_master ORDER BY name", "PRAGMA user_version"):
        assert query(old, sql) == query(tmp_path / "new.db", sql)


@pytest.mark.anyio
@pytest.mark.parametrize("stored_format", [1, 2])
async def test_what_other_machines_listed_is_found_by_tags(stored_format):
    promise = {"text": "Report", "topic": "t", "id": "CMT-007", "terms": {"soft_deadline": 90.0}}
    review = {"outcome": "hold", "fate": "dropped", "by": "ana"}
    old = [
        ("beacon/t", Snapshot(1, None, {"commitments/CMT-007": encode({"commitment": promise})})),
        ("commitment-page/0", Snapshot(1, None, {"topics/CMT-007": b'"t"'})),
        ("org-desk/", Snapshot(1, None, {f"staff/{digest('ana')}": b"true"})),
        StoredTask("beacon/t", "1", "IndexDueTime", b"{}", None, 0, 0),
        StoredTask("beacon/t", "2", "UnlistCommitments", b"{}", None, 0, 0),
        StoredTask("topic/t", "3", "ListBehind", b"{}", None, 0, 0),
        LogRow("reviews", END, encode(review), "t", 1),
    ]
    store = MemoryStore()
    store.fill(upgraded(old, stored_format))
    assert (store.tasks(), store.keys("commitment-page")) == ([], [])
    async with Harness.open(store, config={"beacon": {"enabled": True}}, now=END) as kit:
        assert [each.id for each in await kit.instar.beacon.overdue()] == ["CMT-007"]
        assert (await kit.instar.beacon.get("CMT-007")).text == "Report"
        assert where(store, '"ana"') != []
        await kit.instar.forget_person("ana")
        assert where(store, '"ana"', digest("ana")) == []


def assert_nothing_is_numbered_again(store, last_seq, floor):
    with closing(store):
        store.open()
        store.commit([Commit(key="a/1", version=0, logs=[LogRow("j", 0, b"1")])])
        assert store.log(LogQuery("j", 1))[0].seq == last_seq + 1
        assert (store.version("a/1"), store.damaged()) == (floor + 1, [])


def test_no_cursor_or_version_is_used_again_after_it(old, frozen):
    [(last,)] = query(old, "SELECT max(seq) FROM logs")
    query(old, "DELETE FROM logs WHERE seq > 5")
    [(floor,)] = [(0,)] if frozen == FORMAT_1 else query(old, "SELECT version_floor FROM format")
    assert floor or frozen == FORMAT_1
    assert_nothing_is_numbered_again(SQLiteStore(old), last, floor)


def test_processes_that_start_together_migrate_it_once(old, frozen):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(contents, [SQLiteStore(old) for _ in range(4)]))
    assert found == [exported_contents(frozen)] * 4


def test_one_that_fails_midway_leaves_it_as_it_was(old, frozen, monkeypatch):
    before = as_sql(old)

    def out_of_space(part):
        if isinstance(part, LogRow):
            raise sqlite3.OperationalError("database or disk is full")
        return part

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="full"):
        patch.setattr(_dumps, "indexed", out_of_space)
        SQLiteStore(old).open()
    assert as_sql(old) == before
    assert contents(SQLiteStore(old)) == exported_contents(frozen)


def test_one_that_is_killed_leaves_it_as_it_was(old, frozen):
    before = as_sql(old)
    for moment in MOMENTS:
        killed_at(moment, old)
        assert as_sql(old) == before
    assert contents(SQLiteStore(old)) == exported_contents(frozen)


def test_a_restore_that_is_killed_leaves_an_empty_store(frozen, tmp_path):
    killed_at(MOMENTS[0], tmp_path / "new.db", frozen / "export.jsonl")
    assert contents(SQLiteStore(tmp_path / "new.db")) == []
    lay_out(frozen / "export.jsonl", tmp_path / "new.db")
    assert contents(SQLiteStore(tmp_path / "new.db")) == exported_contents(frozen)


def test_a_process_of_an_earlier_release_that_still_runs_can_write_nothing(old):
    with closing(sqlite3.connect(old, isolation_level=None)) as its_connection:
        for table in OLD_WRITES:
            its_connection.execute(f"DELETE FROM {table} WHERE 1 = 0")
        contents(SQLiteStore(old))
        for table in OLD_WRITES:
            with pytest.raises(sqlite3.OperationalError, match="no such table"):
                its_connection.execute(f"DELETE FROM {table} WHERE 1 = 0")


async def assert_only_launch_is_damaged(db):
    async with Harness.open(db, now=END, worker=False) as kit:
        with pytest.raises(DamagedData):
            await kit.instar.topics.refs("launch")
        assert (await kit.instar.topics.backlog()).set_aside == []
        assert await kit.instar.topics.messages("later")
        await kit.instar.forget("launch")
        assert (kit.store.damaged(), where(kit.store, "Dublin")) == ([], [])


@pytest.mark.anyio
@pytest.mark.both_loops
@pytest.mark.parametrize("record", ["head", "seen/%", "context/%"])
async def test_a_damaged_topic_stays_so_until_it_is_forgotten(old, record):
    chosen = f"key = 'topic/launch' AND name LIKE '{record}' OR key = 'arrivals/hub'"
    query(old, f"UPDATE records SET body = substr(body, 2) WHERE {chosen}")
    await assert_only_launch_is_damaged(old)


def test_export_and_doctor_do_not_migrate_it(cli, old, frozen):
    old.chmod(0o600)
    before = old.read_bytes()
    assert cli("export", "backup", "--db", old)[0] == 0
    assert "is sound" in " ".join(cli("doctor", "--db", old)[1].split())
    assert old.read_bytes() == before
    assert cli("restore", "backup", "--db", "new.db")[0] == 0
    assert contents(SQLiteStore("new.db")) == exported_contents(frozen)


async def assert_opens_whole(db):
    """With the confidences that the release which wrote it gave."""
    async with Harness.open(db, now=1767268820, worker=False) as kit:
        assert await kit.instar.topics.names() == ["hub", "later", "launch", "shop", "support"]
        refs = (await kit.instar.topics.refs("launch")).refs
        assert [(ref.confidence, ref.tier) for ref in refs] == [
            (0.9, "authoritative"),
            (0.4, "tentative"),
        ]
        assert (await kit.instar.readiness()).backlog.waiting == 1
        await kit.restart(worker=True)
        await kit.advance(minutes=1)
        [read] = (await kit.instar.topics.refs("later")).refs
        assert read.text == "Invoices are never deleted"


@pytest.mark.anyio
@pytest.mark.both_loops
@pytest.mark.parametrize("frozen", [FORMAT_1])
@pytest.mark.parametrize("source", ["file", "export"])
async def test_items_keep_their_confidences_and_waiting_messages_are_read(old, source):
    restored = MemoryStore()
    backup.restore(restored, FORMAT_1 / "export.jsonl")
    await assert_opens_whole(old if source == "file" else restored)
