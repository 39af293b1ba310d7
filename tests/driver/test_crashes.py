"""A loaded server meets kill -9, a full disk and a locked database, and loses nothing."""

import random
import resource
import sqlite3
from contextlib import closing

import pytest

from tests.support.load import Load

pytestmark = pytest.mark.anyio


@pytest.fixture
def load(tmp_path):
    return Load(tmp_path / "a.db", tmp_path)


@pytest.mark.both_loops
async def test_kill_9_at_random_moments(load, anyio_backend):
    moments = random.Random(anyio_backend)
    for _ in range(5):
        with load.server(anyio_backend):
            load.wait_for(moments.randrange(5, 80))
    await load.audit()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it needs Linux")
async def test_a_disk_that_takes_no_more(load):
    """A limit on the size of the server's files stands in for a full disk."""
    with load.server() as pid:
        load.wait_for(20)
        usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (100_000, usual[1]))
        load.wait_for(20, ok=False)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
        load.wait_for(40)
    assert all(status < 300 or status >= 500 for status in load.statuses)
    await load.audit()


async def test_a_locked_database(load):
    with load.server(), closing(sqlite3.connect(load.db, timeout=60)) as rival:
        load.wait_for(20)
        rival.execute("BEGIN IMMEDIATE")
        load.wait_for(4, ok=False)
        rival.rollback()
        load.wait_for(40)
    await load.audit()
