"""SQLite leaves copies of the rows that it moves between pages, which only a vacuum removes."""

import json
import random
import re
import shutil
import subprocess
import time

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.stores import SQLiteStore, _sqlite
from instar_adapters.testing import Harness, ScriptedModel

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def marks_in(path):
    files = [str(each) for each in path.parent.glob(f"{path.name}*")]
    found = subprocess.run(["grep", "-haoE", "zq[0-9]+x", *files], capture_output=True, text=True)
    return [int(number) for number in re.findall(r"\d+", found.stdout)]


@pytest.fixture(scope="module")
def littered(tmp_path_factory):
    """A store, and the messages that its file has more than once."""
    path, chance = tmp_path_factory.mktemp("littered") / "db", random.Random(1)
    model = ScriptedModel()
    model.on("topic-extraction", {"signals": []})

    async def talk():
        async with Harness.open(path, model=model) as kit:
            for number in range(1000):
                text = f"zq{number}x " + "word " * chance.randint(4, 60)
                await kit.instar.receive(number % 20, text, message_id=number)
            await kit.idle()

    anyio.run(talk)
    marks = marks_in(path)
    twice = sorted({number for number in marks if marks.count(number) > 1})
    if not twice:
        pytest.skip("this SQLite left no copy")
    return path, twice


@pytest.fixture
def db(littered, tmp_path):
    return shutil.copy(littered[0], tmp_path / "db")


async def delete(instar, db, numbers):
    """Gives those that are still in the file's bytes when their call returns."""
    left = []
    for number in numbers:
        await instar.deleted(number % 20, number)
        left += [number] if number in marks_in(db) else []
    return left


async def test_a_small_file_has_no_copy_once_the_call_returns(littered, db):
    async with Instar.open(db, worker=False) as instar:
        assert await delete(instar, db, littered[1]) == []


async def test_a_larger_one_has_none_once_it_is_closed(littered, db, monkeypatch):
    monkeypatch.setattr(_sqlite, "_VACUUM_AT_ONCE_BYTES", 0)
    async with Instar.open(db, worker=False) as instar:
        assert await delete(instar, db, littered[1])
    assert set(marks_in(db)).isdisjoint(littered[1])


@pytest.fixture
async def owing(littered, db, monkeypatch):
    """The copies that are left in a file which is too large to be rewritten at close."""
    monkeypatch.setattr(_sqlite, "_VACUUM_AT_ONCE_BYTES", 0)
    monkeypatch.setattr(_sqlite, "_VACUUM_AT_CLOSE_BYTES", 0)
    async with Instar.open(db, worker=False) as instar:
        await delete(instar, db, littered[1])
    left = set(marks_in(db)).intersection(littered[1])
    assert left
    return left


async def test_any_worker_rewrites_a_file_of_any_size_when_it_is_quiet(owing, db, monkeypatch):
    monkeypatch.setattr(_sqlite, "_QUIET_SECONDS", 0.05)
    store = SQLiteStore(db)
    store.poll_seconds, give_up_at = 0.05, time.monotonic() + 20
    async with Instar.open(store) as instar:
        while owing.intersection(marks_in(db)):
            assert time.monotonic() < give_up_at
            await anyio.sleep(0.05)
        await instar.receive("t", "It still takes writes")


async def test_the_command_does_so_at_once(owing, db, cli):
    status, printed, _ = cli("vacuum", "--db", str(db), "--json")
    assert status == 0 and json.loads(printed)["bytes"] and owing.isdisjoint(marks_in(db))
    assert cli("vacuum", "--db", str(db.with_name("none")))[0] != 0
