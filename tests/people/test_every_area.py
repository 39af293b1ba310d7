"""After a busy day in every area, one person is exported, and then gone from the file's bytes."""

import json
import re
import sqlite3
from contextlib import closing

import anyio
import pytest

from instar_adapters.stores import MemoryStore
from instar_adapters.testing import Harness
from instar_proto import StoreError
from tests.chat.test_chats import Pager
from tests.people.scene import ANNA, BOB, EVERY_AREA, on_disk, saying, texts, update, where

pytestmark = pytest.mark.anyio

DIRECT, GROUP = f"pager:{ANNA}", "pager:group"
NAMES = {ANNA: "Anna Zebra", BOB: "Bob Otter"}
ANNAS = {
    "item": "Zebra-1 is my street",
    "promise": "Zebra-2 needs a report",
    "draft": "Zebra-3 has a price",
    "hub": "Should I open this Zebra-4?",
    "request": "Zebra-5 is what I ask for",
    "waiting": "Zebra-6 will STALL",
    "direct": "Zebra-7 is private",
    "inbox": "Zebra-8 is slow",
    "queued": "Zebra-9 is queued",
    "call": "Zebra-order",
    "scope": "Zebra-vouched by the host",
}


def with_a_pager(pager):
    def setup(instar):
        async def answer(message):
            if "slow" in message.text:
                await anyio.sleep_forever()
            await instar.chats.reply(message, saying("You said {}"))

        instar.chats.add(pager)
        instar.chats.on_message(answer, timeout=None)

    return setup


async def busy_day(kit, pager):
    instar, kit.patience = kit.instar, 0.05

    @instar.tool(approval=True)
    async def order(what: str) -> str:
        """Order something."""
        return what

    async def orders(context, text):
        await order(text)
        return "Asked."

    async def say(sender, text, agent=saying("Noted: {}"), topic="team"):  # noqa: B008
        await instar.reply(
            topic,
            text,
            agent,
            sender=sender,
            message_id=f"{sender} {text}",
            sender_name=NAMES[sender],
        )
        await kit.idle()

    await instar.topics.record("team", "The host's own rule")
    await say(BOB, "Otter-1 is my street")
    await say(ANNA, ANNAS["item"])
    for sender, text in ((ANNA, ANNAS["promise"]), (BOB, "Otter-2 needs a report")):
        await say(sender, text, saying("I'll report on {}"))
    for sender, text in ((ANNA, ANNAS["call"]), (BOB, "Otter-order"), (BOB, "Otter-more")):
        await say(sender, text, orders)
    await instar.tools.approve((await instar.tools.waiting())[-1].id, by=ANNA)
    for sender, text in ((ANNA, ANNAS["draft"]), (BOB, "Otter-3"), (BOB, "Otter-4")):
        await say(sender, text, saying("FORBIDDEN {}"))
    await instar.org.drop((await instar.org.drafts())[-1].id, by=ANNA)
    await instar.hub.surface("thread-1", "another agent", "Joint notes")
    await say(ANNA, ANNAS["hub"], topic="hub")
    await say(ANNA, ANNAS["request"])
    await instar.promise("team", "Report back", request=ANNAS["request"])
    await instar.permissions.grant(ANNA, "money-movement", by=BOB, seconds=86_400)
    await instar.permissions.grant(BOB, "prod-deploy", by=ANNA, seconds=86_400)
    await instar.topics.record("customer:7", ANNAS["scope"])
    await pager.intake.put(update(DIRECT, 1, ANNAS["direct"], ANNA))
    await instar.promise(DIRECT, "Tell her about Zebra", next_update_due=kit.clock.now() + 9e4)
    await kit.advance(hours=5)
    await say(ANNA, ANNAS["waiting"])
    await instar.receive("team", "Otter-5 waits behind it", sender=BOB)
    await instar.receive(DIRECT, "Zebra will STALL here too", sender=ANNA)
    for number, (sender, text) in enumerate(
        [(ANNA, ANNAS["inbox"]), (ANNA, ANNAS["queued"]), (BOB, "Otter-6 is queued")]
    ):
        await pager.intake.put(update(GROUP, number, text, sender))
    await kit.idle()


async def test_she_is_exported_and_then_no_byte_of_her_is_left(model, tmp_path):
    pager = Pager()
    options = {"model": model, "config": EVERY_AREA, "setup": with_a_pager(pager)}
    async with Harness.open(tmp_path / "db", **options) as kit:
        await busy_day(kit, pager)
        assert "promise-due" in {notice.kind for notice in kit.notices}
        instar = kit.instar

        export = await instar.export_person(ANNA, topics=["customer:7"])
        dumped = json.dumps(export)
        assert [name for name, text in ANNAS.items() if text not in dumped] == []
        assert re.findall(".{0,99}(?:Otter|host's own)", dumped) == []
        assert {"permissions", "reviews", "hub", "tool-calls"} <= export["journals"].keys()
        assert len(export["grants"]) == 2 and {d["sender"] for d in export["drafts"]} == {ANNA}

        done = await instar.forget_person(ANNA, topics=["customer:7"])
        assert where(kit.store, "Zebra", ANNA) == []
        assert on_disk(tmp_path, "Zebra", ANNA, "customer:7", "Otter") == ["Otter"]
        assert done.erased_topics == ["customer:7", DIRECT]
        assert done.shared_topics == ["hub", GROUP, "team"]

        assert {"The host's own rule", "Otter-1 is my street"} <= set(await texts(instar, "team"))
        assert "FORBIDDEN Otter-3" in [draft.text for draft in await instar.org.drafts()]
        assert [call.sender for call in await instar.tools.waiting()] == [BOB]
        assert [grant.granted_to for grant in await instar.permissions.grants()] == [BOB]
        [promise] = await instar.beacon.commitments()
        assert "Otter-2" in promise.text
        assert [each.thread_id for each in await instar.hub.conversations()] == ["thread-1"]

        await kit.advance(hours=1)
        assert "Otter-5 waits behind it" in await texts(instar, "team")
        assert "You said Otter-6 is queued" in pager.sent
        assert (await instar.export_person(ANNA))["topics"] == []
    assert on_disk(tmp_path, "Zebra", ANNA) == []
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)


class FailingStore(MemoryStore):
    """It takes so many more writes."""

    writes_left = None

    def _count(self):
        if self.writes_left == 0:
            raise StoreError("the disk is full")
        self.writes_left = self.writes_left and self.writes_left - 1

    def commit(self, commits):
        self._count()
        return super().commit(commits)

    def erase(self, key):
        self._count()
        super().erase(key)


async def test_whichever_write_fails_the_same_call_finishes_it_with_every_area_off(model):
    pager, day = Pager(), []
    async with Harness.open(model=model, config=EVERY_AREA, setup=with_a_pager(pager)) as kit:
        await busy_day(kit, pager)
        now = kit.clock.now()
    kit.store.dump(day.append)
    for writes in range(200):
        store = FailingStore()
        store.fill(day)
        off = {"topics": {"enabled": False}}
        async with Harness.open(store, now=now, config=off, worker=False) as kit:
            store.writes_left = writes
            try:
                await kit.instar.forget_person(ANNA, topics=["customer:7"])
                break
            except StoreError:
                store.writes_left = None
                await kit.restart()
                await kit.instar.forget_person(ANNA, topics=["customer:7"])
            finally:
                store.writes_left = None
                assert where(store, "Zebra", ANNA) == [], writes
    assert 10 < writes < 199
