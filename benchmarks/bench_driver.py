"""Disk timings wander, so the two sides of a ratio take turns and their medians are compared."""

import sqlite3
import time
from contextlib import closing
from itertools import count
from statistics import median

import anyio
import pytest

from instar_adapters import Instar

BACKENDS = ["asyncio", "trio"]


def bare_database(path):
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    db.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
        "CREATE TABLE rows (body)"
    )
    return closing(db)


def insert(db):
    db.execute("INSERT INTO rows VALUES (?)", (b"x" * 200,))


async def medians(*calls, rounds=400):
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            await call()
            taken.append(time.perf_counter() - start)
    return [median(taken) for taken in times]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_durable_event(tmp_path, target, backend):
    async def measure(db):
        async with Instar.open(tmp_path / "a.db") as instar:
            for refs in (10, 1000):
                for number in range(refs):
                    await instar.topics.record(refs, f"Item {number}")
            return await medians(
                lambda: anyio.to_thread.run_sync(insert, db),
                lambda: instar.topics.record(10, "Item 1"),
                lambda: instar.topics.record(1000, "Item 1"),
            )

    with bare_database(tmp_path / "bare.db") as db:
        bare, small, large = anyio.run(measure, db, backend=backend)
    target(f"driver: a bare commit through a thread ({backend})", bare * 1000, scale="ms")
    target(f"driver: a durable event, against that ({backend})", small / bare, at_most=3)
    target(f"driver: on 1,000 refs, against 10 ({backend})", large / small, at_most=1.3)


def test_many_topics_share_commits(tmp_path, target):
    numbers = count()

    async def measure(db):
        async def write(topic):
            for _ in range(5):
                await instar.topics.record(topic, f"Item {next(numbers)}")

        async def ours():
            async with anyio.create_task_group() as group:
                for topic in range(100):
                    group.start_soon(write, topic)

        async def bare():
            for _ in range(500):
                insert(db)

        async with Instar.open(tmp_path / "a.db") as instar:
            return await medians(bare, ours, rounds=9)

    with bare_database(tmp_path / "bare.db") as db:
        bare, ours = anyio.run(measure, db)
    # The target is set for a disk on which a commit takes 0.3 ms or more.
    goal = {"at_least": 1} if bare / 500 >= 0.0003 else {}
    target("driver: a commit in a bare loop", bare / 500 * 1000, scale="ms")
    target("driver: events a second with 100 topics, against that loop", bare / ours, **goal)
    target("driver: the time for one of those events", ours / 500 * 1000, scale="ms")
