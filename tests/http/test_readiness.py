"""`/ready` and the page tell of a store that takes no write, and of messages that wait."""

import threading

import anyio
import pytest

from instar_adapters.stores import MemoryStore
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto import StoreError
from instar_proto.routing import DoorResult
from tests.support.http import client_for

pytestmark = pytest.mark.anyio


async def test_a_backlog_shows_its_age_and_leaves_the_service_ready():
    model = ScriptedModel()
    model.on("topic-extraction", lambda _: DoorResult("error"))
    async with Harness.open(model=model) as kit, client_for(kit.instar) as client:
        await kit.instar.receive("t", "We host in Oslo")
        await kit.advance(95)
        backlog = {"waiting": 1, "ageSeconds": 95, "setAside": 0}
        answer = await client.get("/ready", headers={"Authorization": ""})
        assert answer.json() == {"ready": True, "store": "ok", "backlog": backlog}


async def test_a_store_that_takes_no_write_is_not_ready_until_it_does(monkeypatch):
    def full():
        raise StoreError("the disk is full")

    async with Harness.open() as kit, client_for(kit.instar) as client:
        with monkeypatch.context() as patch:
            patch.setattr(kit.store, "check_health", full)
            assert (await client.get("/ready")).status_code == 503
            assert (await client.get("/health")).status_code == 200
            assert "The store is failing" in (await client.get("/dashboard")).text
        assert (await client.get("/ready")).status_code == 200
        assert "The store is" not in (await client.get("/dashboard")).text


async def test_callers_share_one_write_and_do_not_wait_for_one_that_hangs():
    class Hanging(MemoryStore):
        blocking, writes, ends = True, 0, threading.Event()

        def check_health(self):
            self.writes += 1
            self.ends.wait(30)

    async def ask():
        answers.append((await kit.instar.readiness()).store)

    answers = []
    async with Harness.open(store := Hanging()) as kit:
        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(ask)
            await anyio.wait_all_tasks_blocked()
            kit.clock.jump_to(kit.clock.now() + 2)
        store.ends.set()
        await kit.idle()
        await ask()
    assert (answers, store.writes) == (["slow", "slow", "slow", "ok"], 1)
