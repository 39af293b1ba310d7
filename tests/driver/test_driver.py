"""The driver's rules, on a small machine of the test's own."""

import sqlite3
import threading
from contextlib import asynccontextmanager

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.stores import MemoryStore, SQLiteStore
from instar_adapters.testing import Harness
from instar_proto import StateError, StoreError, flow
from instar_proto.machine import Done, Event, Failed, Machine, Notice, Reply, Task, Tick

pytestmark = [pytest.mark.anyio, pytest.mark.both_loops]


class Add(Event, frozen=True):
    item: str
    work: bool = False
    ring_at: float | None = None


class Work(Task, frozen=True):
    durable = True


class Basket(Machine):
    kind = "basket"

    def __init__(self, name, records):
        super().__init__(name, records)
        self.items = records.table("item", int)
        self.alarm = records.table("alarm", float)

    @property
    def deadline(self):
        return self.alarm.get("at")

    def handle(self, event, now):
        match event:
            case Add(item, work, ring_at):
                self.items[item] = len(self.items)
                if ring_at:
                    self.alarm["at"] = ring_at
                return [Reply(len(self.items)), *([Work(id=item)] if work else [])]
            case Done(task_id) | Failed(task_id):
                self.items.setdefault(f"{task_id} {type(event).__name__}", len(self.items))
            case Tick() if self.deadline and now >= self.deadline:
                del self.alarm["at"]
                return [Notice("ring", "ring", self.name)]
        return []


def hosting(handler=None):
    def setup(instar):
        instar.driver.assembly.host(Basket, Basket)
        if handler:
            instar.driver.handle(Work, handler)

    return setup


def add(instar, item, name="b", **more):
    return instar.driver.run(flow.send(Basket, name, Add(item, **more)))


def items(instar, name="b"):
    return instar.driver.run(flow.read(Basket, name, lambda m, _: sorted(m.items, key=m.items.get)))


class Flaky(MemoryStore):
    is_down = False

    def commit(self, commits):
        if self.is_down:
            raise StoreError("the disk is full")
        return super().commit(commits)


class Slow(SQLiteStore):
    """A commit waits at a gate, as at a slow disk."""

    def __init__(self, path):
        super().__init__(path)
        self.gate, self.entered, self.batches = threading.Event(), threading.Event(), []
        self.gate.set()

    def commit(self, commits):
        self.entered.set()
        self.gate.wait()
        self.batches.append(len(commits))
        return super().commit(commits)

    @asynccontextmanager
    async def stuck_on(self, call):
        self.gate.clear()
        self.entered.clear()
        async with anyio.create_task_group() as group:
            try:
                group.start_soon(call)
                await anyio.to_thread.run_sync(self.entered.wait)
                yield group
            finally:
                self.gate.set()


async def test_a_failed_commit_reaches_the_caller_and_runs_no_effect():
    store, ran = Flaky(), []

    async def handler(task):
        ran.append(task.id)

    async with Harness.open(store, setup=hosting(handler)) as kit:
        await add(kit.instar, "kept")
        store.is_down = True
        with pytest.raises(StoreError, match="full"):
            await add(kit.instar, "lost", work=True)
        store.is_down = False
        await kit.advance(hours=1)
        assert (await items(kit.instar), ran) == (["kept"], [])


async def test_a_read_beside_a_commit_neither_waits_nor_sees_it(tmp_path):
    store = Slow(tmp_path / "a.db")
    async with Instar.open(store, setup=hosting()) as instar:
        await add(instar, "old")
        async with store.stuck_on(lambda: add(instar, "new")):
            assert await items(instar) == ["old"]
        assert await items(instar) == ["old", "new"]


async def test_a_cancelled_callers_event_still_commits(tmp_path):
    store = Slow(tmp_path / "a.db")
    async with (
        Instar.open(store, setup=hosting()) as instar,
        store.stuck_on(lambda: add(instar, "accepted")) as group,
    ):
        group.cancel_scope.cancel()
    async with Instar.open(store, setup=hosting()) as instar:
        assert await items(instar) == ["accepted"]


async def test_keys_share_commits(tmp_path):
    store = Slow(tmp_path / "a.db")
    async with Harness.open(store, setup=hosting()) as kit:
        for name in "abcde":
            await add(kit.instar, "x", name)
        async with store.stuck_on(lambda: add(kit.instar, "y", "a")) as group:
            for name in "bcde":
                group.start_soon(add, kit.instar, "y", name)
            await anyio.wait_all_tasks_blocked()
    assert store.batches[-2:] == [1, 4]


async def test_two_drivers_on_one_file_lose_no_update_and_read_nothing_stale(tmp_path):
    async def fill(instar, prefix):
        for number in range(25):
            await add(instar, f"{prefix}{number}")

    async with (
        Instar.open(tmp_path / "a.db", setup=hosting()) as one,
        Instar.open(tmp_path / "a.db", setup=hosting()) as two,
    ):
        async with anyio.create_task_group() as group:
            group.start_soon(fill, one, "a")
            group.start_soon(fill, two, "b")
        assert len(await items(one)) == 50
        assert await add(two, "last") == 51
        assert (await items(one))[-1] == "last"


async def test_unfinished_work_runs_again_with_its_id_and_a_long_run_keeps_its_lease():
    ran = []

    async def handler(task):
        ran.append(task.id)
        await kit.clock.sleep(300)

    async with Harness.open(setup=hosting(handler)) as kit:
        await add(kit.instar, "job", work=True)
        await kit.advance(200)
        await kit.restart()
        await kit.advance(hours=1)
        assert (ran, await items(kit.instar)) == (["job", "job"], ["job", "job Done"])
        assert kit.store.tasks() == []


async def test_work_is_parked_after_five_attempts_and_its_error_text_is_not_logged(caplog):
    ran, secret = [], "what the user wrote"

    async def handler(task):
        ran.append(task.id)
        raise ValueError(secret)

    async with Harness.open(setup=hosting(handler)) as kit:
        await add(kit.instar, "job", work=True)
        await kit.advance(days=1)
        assert (len(ran), await items(kit.instar)) == (5, ["job", "job Failed"])
        assert [(task.due, task.reason) for task in kit.store.tasks()] == [(None, "error")]
    assert "ValueError" in caplog.text and secret not in caplog.text


async def test_a_deadline_outlives_eviction_and_a_restart_and_fires_once():
    async with Harness.open(setup=hosting()) as kit:
        await add(kit.instar, "x", ring_at=kit.clock.now() + 100)
        for name in range(600):
            await add(kit.instar, "x", str(name))
        await kit.advance(99)
        assert kit.notices == []
        await kit.restart(down=5000)
        await kit.advance(days=1)
        assert [(notice.kind, notice.topic) for notice in kit.notices] == [("ring", "b")]


async def test_notices_wait_for_a_handler_and_can_be_followed(tmp_path):
    async with Instar.open(tmp_path / "a.db") as instar:
        following = instar.notices.follow()
        await instar.driver.run(flow.publish(Notice("hello", "one"), Notice("hello", "two")))
        first = await anext(following)
        assert (await anext(instar.notices.follow(after=first.seq))).entry.text == "two"
    async with Harness.open(tmp_path / "a.db", now=first.at + 60) as kit:
        assert [notice.text for notice in kit.notices] == ["one", "two"]


async def test_a_topics_notices_come_in_order():
    texts = [str(number) for number in range(5)]
    async with Harness.open() as kit:
        for _ in range(10):  # trio varies the order of tasks.
            await kit.instar.driver.run(flow.publish(*(Notice("n", text, "t") for text in texts)))
            await kit.advance(0)
        assert [notice.text for notice in kit.notices] == texts * 10


async def test_the_hosts_own_error_comes_out_plain_and_a_closed_instar_says_so():
    with pytest.raises(KeyError):
        async with Instar.open(":memory:") as instar:
            raise KeyError
    with pytest.raises(StateError, match="closed"):
        await instar.receive("t", "hello")


async def test_one_process_at_a_time_owns_a_service(tmp_path):
    owners = []

    def own(instar, name):
        async def service():
            owners.append(name)
            await anyio.sleep_forever()

        instar.driver.spawn(instar.driver.run_as_owner, "poller", service)

    async with Harness.open(tmp_path / "a.db") as kit:
        kit.store.poll_seconds = 60
        assert kit.store.lock("poller", "a dead process", kit.clock.now(), kit.clock.now() + 20)
        own(kit.instar, "successor")
        await kit.advance(19)
        assert owners == []
        await kit.advance(120)
        assert owners == ["successor"]
        assert not kit.store.lock("poller", "another", kit.clock.now(), kit.clock.now() + 20)


async def test_a_locked_file_costs_a_call_one_wait(tmp_path):
    class Waits(SQLiteStore):
        full_waits = 0

        def _begin(self, db):
            [milliseconds] = db.execute("PRAGMA busy_timeout").fetchone()
            self.full_waits += other.in_transaction and milliseconds == 100
            super()._begin(db)

    store = Waits(tmp_path / "a.db", lock_timeout=0.1)
    other = sqlite3.connect(store.path, isolation_level=None, check_same_thread=False)
    async with Harness.open(store) as kit:

        @kit.instar.tool
        async def pay():
            other.execute("BEGIN IMMEDIATE")
            return "paid"

        async def finish_the_tool():
            with kit.instar.tools.turn("t", sender="u", message_id="1"):
                results.append(await pay())

        results = []
        async with anyio.create_task_group() as group:
            group.start_soon(finish_the_tool)
            await kit.advance(minutes=1)
        assert (await kit.instar.review("t", "Done.")).send
        assert (results, store.full_waits) == (["paid"], 1)
        other.close()
        other = sqlite3.connect(store.path, isolation_level=None, check_same_thread=False)
        await kit.instar.receive("t", "It works again.")
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked"):
            await kit.instar.receive("t", "And waits again.")
        assert store.full_waits == 2
        other.close()
