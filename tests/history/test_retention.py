"""How long the record keeps text, in virtual time, and on the file's own bytes."""

import sqlite3
from contextlib import closing

import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.routing import DoorResult
from tests.history.conftest import GATED, REFUSED, answering, found, listed, say
from tests.people.scene import where
from tests.support.judges import objecting_to

pytestmark = pytest.mark.anyio

HERON = "Did you see the heron?"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "instar.db"


def holds(file, word):
    return any(word.encode() in each.read_bytes() for each in file.parent.glob(f"{file.name}*"))


def indexed(file):
    with closing(sqlite3.connect(file)) as db:
        return db.execute("SELECT count(*) FROM terms WHERE document > 0").fetchone()[0]


def limited(**topics):
    return {"topics": topics}


def reader():
    """It makes no item, so only the record has a message's words. `read` lists what it read."""
    model = ScriptedModel()
    model.read, model.is_down = [], False

    def extract(data):
        if model.is_down:
            return DoorResult("unavailable")
        model.read.append(data["message"]["text"])
        return {"signals": []}

    model.on("topic-extraction", extract)
    return model


async def test_messages_are_kept_until_they_are_forgotten(db):
    async with Harness.open(db) as kit:
        await kit.instar.reply("t", HERON, answering("Only a crane."))
        await kit.advance(days=40)
        await kit.restart(down=365 * 86400)
        assert await listed(kit.instar) == [HERON, "Only a crane."]
        assert await found(kit.instar, "herons") == [HERON]


async def test_history_days_takes_each_message_in_its_time(file):
    async with Harness.open(file, config=limited(history_days=3) | GATED, model=reader()) as kit:
        await kit.instar.reply("t", HERON, answering("Only a crane."), sender="ann", message_id=1)
        await say(kit.instar, REFUSED, sender="eve")
        await kit.advance(days=2)
        await say(kit.instar, "And the stork?", sender="ann")
        await kit.advance(hours=23)
        assert len(await listed(kit.instar)) == 4 and holds(file, "heron")
        await kit.advance(hours=1, seconds=1)
        assert (
            await listed(kit.instar) == await found(kit.instar, "heron stork") == ["And the stork?"]
        )
        assert not any(holds(file, word) for word in ("heron", "crane", "zanzibar"))
        await kit.advance(days=2)
        assert not holds(file, "stork") and not indexed(file)
        again = await kit.instar.reply("t", HERON, answering("No."), sender="ann", message_id=1)
        assert (again.text, again.first_answer) == (None, None)
        await kit.instar.edited("t", 1, "Did you see the egret?")
        await kit.advance(minutes=1)
        assert not holds(file, "egret") and not indexed(file)


@pytest.mark.parametrize("limit", [{"history_days": 3}, {"history": 0}])
@pytest.mark.parametrize("enabled", [True, False], ids=["on", "topics off"])
async def test_a_limit_that_is_set_later_reaches_an_idle_topic(file, limit, enabled):
    async with Harness.open(file, model=reader()) as kit:
        await kit.instar.reply("t", HERON, answering("Only a crane."))
        assert holds(file, "heron") and indexed(file)
        await kit.restart(down=60 * 86400)
        await kit.restart(config=limited(enabled=enabled, **limit))
        await kit.advance(minutes=1)
        assert not holds(file, "heron") and not holds(file, "crane") and not indexed(file)


async def test_a_limit_that_a_command_sees_first_is_still_applied(file):
    config = limited(history_days=3)
    async with Harness.open(file, model=reader()) as kit:
        await say(kit.instar, HERON)
        await kit.restart(down=60 * 86400)
        async with Instar.open(file, config=config, clock=kit.clock, worker=False) as command:
            assert await listed(command) == await found(command, "heron") == []
        await kit.restart(config=config)
        await kit.advance(minutes=1)
        assert not holds(file, "heron")


async def test_a_limit_that_is_lifted_takes_nothing_more(file):
    async with Harness.open(file, config=limited(history_days=3)) as kit:
        await say(kit.instar, HERON)
        await kit.restart(config={})
        await kit.advance(days=10)
        assert await found(kit.instar, "heron") == [HERON]


async def test_a_long_topic_expires_whole(file):
    async with Harness.open(file, model=reader()) as kit:
        await say(kit.instar, *(f"Heron {n}" for n in range(520)), author="system")
        await kit.restart(down=5 * 86400, config=limited(history_days=3))
        await kit.advance(minutes=1)
        assert not where(kit.store, "Heron") and not indexed(file)
        # SQLite may leave a stray copy of a row that it has moved, until an idle worker vacuums.
        assert kit.store.owes_vacuum
        kit.store.vacuum()
        assert not holds(file, "Heron")


@pytest.mark.parametrize("limit", [{"history_days": 1}, {"history": 0}])
async def test_an_unread_message_outlasts_its_time_until_it_is_read(file, limit):
    model = reader()
    model.is_down = True
    async with Harness.open(file, config=limited(**limit), model=model) as kit:
        await say(kit.instar, "We ship the heron prints first.")
        await kit.restart(down=8 * 86400)
        await kit.advance(hours=1)
        assert await listed(kit.instar) == await found(kit.instar, "heron") == []
        model.is_down = False
        await kit.advance(hours=1)
        assert model.read == ["We ship the heron prints first."]
        assert not holds(file, "heron") and not indexed(file)


async def test_with_history_0_only_the_last_turns_stay_and_only_for_checks(file):
    async with Harness.open(file, config=limited(history=0), model=reader()) as kit:
        agent = answering("Only a crane.")
        await kit.instar.reply("t", HERON, agent)
        for number in range(3):
            await kit.instar.reply("t", f"And stork {number}?", agent)
        await kit.advance(minutes=1)
        assert await listed(kit.instar) == await found(kit.instar, "stork") == []
        assert not any(turn.turns for *_, turn in agent.seen) and not indexed(file)
        assert where(kit.store, "stork 2") and not where(kit.store, "heron")
        await kit.advance(days=7)
        assert not any(holds(file, word) for word in ("heron", "stork", "crane"))


async def test_with_topics_off_no_words_are_stored(file):
    async with Harness.open(file, config=limited(enabled=False) | GATED) as kit:
        turn = await kit.instar.reply("t", HERON, answering("Only a crane."), sender="ann")
        await say(kit.instar, REFUSED, sender="eve")
        await kit.advance(minutes=1)
        assert turn.text == "Only a crane."
        assert not any(holds(file, word) for word in ("heron", "crane")) and not indexed(file)
        await kit.restart(config=GATED)
        assert await listed(kit.instar, refused=True) == []


@pytest.mark.parametrize(("topics", "days"), [({}, 30), ({"history_days": 3}, 3)])
async def test_drafts_last_30_days_at_most(file, topics, days):
    async with Harness.open(file, config=limited(**topics), model=objecting_to("Oslo")) as kit:
        await kit.instar.topics.record("t", "We host in Dublin.", settled=True)
        await kit.instar.reply("t", "Where do we host?", answering("In Oslo.", "In Dublin."))
        await kit.advance(days=days - 1)
        assert where(kit.store, "Oslo")
        await kit.advance(days=1, seconds=5)
        assert not holds(file, "Oslo")
        assert await listed(kit.instar) == ([] if topics else ["Where do we host?", "In Dublin."])


@pytest.mark.parametrize(("topics", "days"), [({}, 30), ({"history_days": 3}, 3)])
async def test_a_tools_result_lasts_30_days_at_most(file, topics, days):
    async with Harness.open(file, config=limited(**topics), model=objecting_to("Oslo")) as kit:

        @kit.instar.tool(action="read", once=False)
        async def look_up() -> str:
            return "rack-seventeen"

        async def agent(context, text):
            await look_up()
            return "In Dublin."

        await kit.instar.reply("t", "Where do we host?", agent)
        await kit.advance(days=days - 1)
        assert where(kit.store, "rack-seventeen")
        await kit.advance(days=1, seconds=5)
        assert not holds(file, "rack-seventeen")
