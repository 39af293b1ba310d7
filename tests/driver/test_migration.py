"""A SQLite file of format 1 becomes one of format 2: whole, once, or not at all."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from instar_adapters.stores import MemoryStore, SQLiteStore, _dumps, backup
from instar_adapters.testing import Harness
from instar_proto import StoreError
from instar_proto.runtime import Commit, LogQuery, LogRow
from tests.support.stores import FORMAT_1, contents, format_1_contents


@pytest.fixture
def old(tmp_path):
    return shutil.copy(FORMAT_1 / "store.sqlite", tmp_path / "old.db")


def query(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


def test_it_holds_what_its_export_holds_in_the_tables_of_a_new_store(old, tmp_path):
    assert contents(SQLiteStore(old)) == format_1_contents()
    contents(SQLiteStore(tmp_path / "new.db"))
    for sql in ("SELECT name, sql FROM sqlite_master ORDER BY name", "PRAGMA user_version"):
        assert query(old, sql) == query(tmp_path / "new.db", sql)


def test_no_cursor_is_used_again_after_it(old):
    with closing(SQLiteStore(old)) as store:
        store.open()
        store.commit([Commit(key="", logs=[LogRow("j", 0, b"1")])])
        assert (store.log(LogQuery("j", 1))[0].seq, store.damaged()) == (22, [])


def test_processes_that_start_together_migrate_it_once(old):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(contents, [SQLiteStore(old) for _ in range(4)]))
    assert found == [format_1_contents()] * 4


def test_one_that_fails_midway_leaves_format_1(old, monkeypatch):
    before = query(old, "SELECT * FROM records")

    def out_of_space(part):
        if isinstance(part, LogRow):
            raise sqlite3.OperationalError("database or disk is full")
        return part

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="full"):
        patch.setattr(_dumps, "upgraded", out_of_space)
        SQLiteStore(old).open()
    assert query(old, "SELECT * FROM records") == before
    assert query(old, "PRAGMA user_version") == [(1,)]
    assert contents(SQLiteStore(old)) == format_1_contents()


def test_a_process_of_format_1_that_still_runs_can_write_no_record(old):
    contents(SQLiteStore(old))
    with pytest.raises(sqlite3.IntegrityError):
        query(old, "INSERT INTO records (key, name, body) VALUES ('topic/launch', 'x', '1')")


def test_export_and_doctor_do_not_migrate_it(cli, old):
    old.chmod(0o600)
    before = old.read_bytes()
    assert cli("export", "backup", "--db", old)[0] == 0
    assert "is sound" in " ".join(cli("doctor", "--db", old)[1].split())
    assert old.read_bytes() == before
    assert cli("restore", "backup", "--db", "new.db")[0] == 0
    assert contents(SQLiteStore("new.db")) == format_1_contents()


async def assert_opens_whole(db):
    """With the confidences that the release which wrote it gave."""
    async with Harness.open(db, now=1767268820, worker=False) as kit:
        assert await kit.instar.topics.names() == ["hub", "later", "launch", "shop"]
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
@pytest.mark.parametrize("source", ["file", "export"])
async def test_items_keep_their_confidences_and_waiting_messages_are_read(old, source):
    restored = MemoryStore()
    backup.restore(restored, FORMAT_1 / "export.jsonl")
    await assert_opens_whole(old if source == "file" else restored)
