"""SQLite leaves copies of the rows that it moves between pages, which only a vacuum removes."""

import json
import sqlite3
from contextlib import closing

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.stores import SQLiteStore, _sqlite
from tests.people.scene import ANNA, on_disk

pytestmark = pytest.mark.anyio


def has_copy(db):
    return bool(on_disk(db.parent, "Zebra"))


@pytest.fixture
async def db(tmp_path):
    """A store whose free space has a message's text. A real move leaves one only by luck."""
    path = tmp_path / "store" / "db"
    path.parent.mkdir()
    async with Instar.open(path, worker=False) as instar:
        await instar.receive("t", "I live in Zebra Street", sender=ANNA, message_id=1)
    with closing(sqlite3.connect(path, isolation_level=None)) as raw:
        raw.execute("PRAGMA secure_delete = OFF")
        raw.execute("CREATE TABLE moved AS SELECT ?", ("I live in Zebra Street" * 20_000,))
        raw.execute("DROP TABLE moved")
    return path


@pytest.mark.parametrize(
    "forget",
    [
        lambda instar: instar.deleted("t", 1),
        lambda instar: instar.forget("t"),
        lambda instar: instar.forget_person(ANNA),
    ],
)
async def test_a_small_file_has_no_copy_once_the_call_returns(db, forget):
    async with Instar.open(db, worker=False) as instar:
        await forget(instar)
        assert not has_copy(db)


async def test_a_larger_one_has_none_once_it_is_closed(db, monkeypatch):
    monkeypatch.setattr(_sqlite, "_VACUUM_AT_ONCE_BYTES", 0)
    async with Instar.open(db, worker=False) as instar:
        await instar.deleted("t", 1)
        assert has_copy(db)
    assert not has_copy(db)


@pytest.fixture
async def owing(db, monkeypatch):
    """A file that was too large to be rewritten at close."""
    monkeypatch.setattr(_sqlite, "_VACUUM_AT_ONCE_BYTES", 0)
    monkeypatch.setattr(_sqlite, "_VACUUM_AT_CLOSE_BYTES", 0)
    async with Instar.open(db, worker=False) as instar:
        await instar.deleted("t", 1)
    assert has_copy(db)
    return db


async def test_a_rewrite_that_is_owed_is_done_at_the_next_start(owing, monkeypatch):
    monkeypatch.undo()
    async with Instar.open(owing, worker=False):
        assert not has_copy(owing)


async def test_any_worker_rewrites_a_file_of_any_size_when_it_is_quiet(owing, monkeypatch):
    monkeypatch.setattr(_sqlite, "_QUIET_SECONDS", 0.05)
    store = SQLiteStore(owing)
    store.poll_seconds = 0.05
    async with Instar.open(store) as instar:
        with anyio.fail_after(20):
            while has_copy(owing):  # noqa: ASYNC110
                await anyio.sleep(0.05)
        await instar.receive("t", "It still takes writes")


async def test_the_command_does_so_at_once(owing, cli):
    status, printed, _ = cli("vacuum", "--db", str(owing), "--json")
    assert status == 0 and json.loads(printed)["bytes"] and not has_copy(owing)
    assert cli("vacuum", "--db", str(owing.with_name("none")))[0] != 0
