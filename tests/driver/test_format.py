"""Data of store format 1 opens whole. Never write the files in format-1/ again."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from instar_adapters.chat import Platform
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.hub.views import AUDIT
from instar_proto.machine import NOTICES
from instar_proto.org._matrix import HISTORY
from instar_proto.permissions.views import LEDGER
from instar_proto.routing._usage import ATTEMPTS
from instar_proto.runtime._stepper import decode_rows
from instar_proto.runtime._store import LogQuery
from instar_proto.sim._host import START
from instar_proto.tunnel._stored_fields import recall
from tests.people.scene import where
from tests.support.stores import assert_no_field_is_dropped, lay_out

pytestmark = [pytest.mark.anyio, pytest.mark.both_loops]

FIXTURE = Path(__file__).parent / "format-1"
RULES = "# Constraints\n- Never name a price."
CONFIG = {
    "models": {"bench_refresh": True},
    "org": {"intent_file": "rules.md", "settle_seconds": 0},
    "permissions": {"mode": "enforce", "users": {"1": "owner", "2": "member"}},
    "hub": {"mode": "live", "topic": "hub"},
    "beacon": {"enabled": True},
}


class Pager(Platform):
    name = "pager"

    async def send(self, topic, text, buttons=()):
        return "1"


@pytest.fixture(params=["store.sqlite", "export.jsonl"])
async def kit(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules.md").write_text(RULES)
    lay_out(FIXTURE / request.param, "a.db")
    async with Harness.open("a.db", config=CONFIG, model=ScriptedModel(), now=START + 60) as kit:
        yield kit


async def test_every_area_has_what_it_stored(kit):
    instar = kit.instar
    refs = (await instar.topics.refs("launch")).refs
    assert [(ref.text, ref.confidence) for ref in refs] == [
        ("We host everything in Dublin", 0.9),
        ("We ship in May", 0.4),
    ]
    assert (await instar.topics.pending("launch")).outstanding.ref_id == refs[1].ref_id
    assert (
        await instar.receive("old", "The codename is Heron", sender="1", message_id="m1")
    ).duplicate
    assert not (await instar.receive("support", "again", sender="2", message_id="m2")).deliver
    assert await instar.authorize("2", "money-movement")
    assert [c.subject for c in await instar.hub.conversations()] == ["Joint release notes"]
    assert "It costs 9 euros." in repr(await instar.org.drafts())
    assert (await instar.promise("build", "Another")).id == "CMT-002"
    assert (await instar.access.credentials()).token == "a-token-for-tests-only"
    assert [topic.name for topic in await instar.chats.topics("pager:1")] == ["Outages"]
    assert (await instar.driver.run(recall(""))).refusals == 1
    assert "value-alignment" in [row.component for row in (await instar.models.usage()).rows]
    for journal in (NOTICES, ATTEMPTS, HISTORY, LEDGER, AUDIT):
        assert decode_rows(journal, kit.store.log(LogQuery(journal.name, 100))), journal.name


async def test_its_unfinished_work_and_timers_go_on(kit):
    pages = []

    async def handle(update):
        pages.append(update.text)

    kit.instar.chats.add(Pager())
    kit.instar.chats.on_message(handle)
    await kit.advance(minutes=10)
    assert pages == ["Page one", "Page two"]
    assert "Invoices are never deleted" in await kit.instar.briefing("later")
    assert [notice.kind for notice in kit.notices] == ["hello", "messages-kept", "beacon"]
    assert kit.store.tasks() == []


async def test_no_stored_field_is_dropped_in_reading(kit):
    assert_no_field_is_dropped(kit, FIXTURE)


async def test_its_items_have_their_dates_and_its_turns_their_senders(kit):
    dublin = (await kit.instar.topics.refs("launch")).refs[0]
    stated = await kit.instar.topics.read("launch", lambda t, _: t.beliefs.get(dublin.ref_id))
    assert (stated.stated_at, stated.stated_by) == (START, "1")
    [found] = await kit.instar.topics.search_messages("launch", "hosting")
    assert (found.text, found.sender) == ("We host everything in Dublin", "1")


async def test_words_that_may_be_anyones_do_not_come_along(tmp_path):
    old = shutil.copy(FIXTURE / "store.sqlite", tmp_path / "old.db")
    with closing(sqlite3.connect(old)) as db, db:
        for table in ("records", "machines"):  # As without gates, which alone named the senders.
            db.execute(f"DELETE FROM {table} WHERE key LIKE 'arrivals/%'")
    async with Harness.open(old, now=START + 60, worker=False) as kit:
        assert where(kit.store, '"thanks"', "open this?") == []
        [review] = kit.store.log(LogQuery("reviews", 9))
        assert b"hold" in review.body and b"price" not in review.body
        assert (await kit.instar.receive("hub", "Hello", message_id="m3")).duplicate
