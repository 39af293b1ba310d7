"""Disk timings wander, so the two sides of a ratio take turns and their medians are compared."""

import sqlite3
import sys
import time
from contextlib import ExitStack, closing
from itertools import count
from statistics import median
from subprocess import PIPE, Popen

import anyio
import pytest

from benchmarks.timing import seconds
from instar_adapters import Instar
from instar_adapters.stores import SQLiteStore
from tests.support import postgres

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


def stall(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


@pytest.mark.parametrize("commit_seconds", [0.0003, 0.001])
def test_many_topics_share_commits(tmp_path, target, commit_seconds):
    """The target is for commits of 0.3 ms or more; on a faster disk, both sides' are padded."""
    numbers, padding = count(), 0

    class Padded(SQLiteStore):
        def commit(self, commits):
            stall(padding)
            return super().commit(commits)

    async def write(instar, topic):
        for _ in range(5):
            await instar.topics.record(topic, f"Item {next(numbers)}")

    async def ours(instar):
        async with anyio.create_task_group() as group:
            for topic in range(100):
                group.start_soon(write, instar, topic)

    async def bare():
        for _ in range(500):
            stall(padding)
            insert(db)

    async def measure():
        async with Instar.open(Padded(tmp_path / "a.db")) as instar:
            return await medians(bare, lambda: ours(instar), rounds=9)

    with bare_database(tmp_path / "bare.db") as db:
        padding = max(0, commit_seconds - seconds(lambda: insert(db), 200))
        loop, shared = anyio.run(measure)
    disk = f"{'padded ' if padding else ''}{loop / 500 * 1000:.2f} ms commits"
    target(
        f"driver: 100 topics' events a second, against a loop of {disk}", loop / shared, at_least=1
    )


WORKER = """
import sys, time, anyio
from instar_adapters import Instar

async def main(url, name):
    async def write(topic):
        for number in range(40):
            await instar.topics.record(f"{name}-{topic}", f"Item {number}")

    async with Instar.open(url) as instar:
        print(flush=True)
        await anyio.to_thread.run_sync(input)
        async with anyio.create_task_group() as group:
            for topic in range(100):
                group.start_soon(write, topic)
        print(flush=True)

anyio.run(main, *sys.argv[1:])
"""


@pytest.mark.skipif(not postgres.programs(), reason="PostgreSQL is not installed")
@pytest.mark.parametrize("workers", [1, 2])
def test_postgresql_throughput(target, workers):
    with postgres.running_server(syncs=True) as server, ExitStack() as stack:
        command = [sys.executable, "-c", WORKER, server.new_database()]
        pipes = {"stdin": PIPE, "stdout": PIPE, "bufsize": 0}
        running = [stack.enter_context(Popen([*command, str(n)], **pipes)) for n in range(workers)]
        assert all(worker.stdout.readline() for worker in running)
        start = time.perf_counter()
        for worker in running:
            worker.stdin.write(b"\n")
        assert all(worker.stdout.readline() for worker in running)
        rate = workers * 4000 / (time.perf_counter() - start)
    target(
        f"driver: PostgreSQL events a second, {workers} worker(s) of 100 topics", rate, scale="/s"
    )
