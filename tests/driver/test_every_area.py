"""Data of store formats 2 and 3 opens whole. Never write the files of a released one again."""

import pytest

from instar_adapters.integrations._shared import withheld
from instar_proto import flow
from instar_proto.runtime._stepper import decode_rows
from instar_proto.runtime._store import LogQuery
from instar_proto.topics import Topic
from instar_proto.tunnel._stored_fields import recall
from tests.chat.test_chats import Pager
from tests.driver import every_area
from tests.driver.every_area import END, REFUSED, opened, refunder, saying, scripted
from tests.people.scene import where
from tests.support.http import TOKEN
from tests.support.search import found
from tests.support.stores import FORMAT_2, FORMAT_3, assert_no_field_is_dropped, lay_out

pytestmark = pytest.mark.anyio

JOURNALS = {"notices", "model-attempts", "reviews", "permissions", "hub", "operator", "tool-calls"}


@pytest.fixture(params=[FORMAT_2, FORMAT_3], ids=lambda folder: folder.name)
def frozen(request):
    return request.param


@pytest.fixture(params=["store.sqlite", "export.jsonl"])
async def reopened(request, frozen, tmp_path, monkeypatch):
    for name, value in every_area.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    lay_out(frozen / request.param, tmp_path / "a.db")
    async with opened(tmp_path / "a.db", scripted(), now=END + 1, seed=1, worker=False) as both:
        yield both


@pytest.fixture
def kit(reopened):
    return reopened[0]


async def items(instar, topic):
    return {ref.text: ref for ref in (await instar.topics.refs(topic)).refs}


async def test_items_keep_their_authors_disputes_and_scopes(kit):
    instar = kit.instar
    launch = await items(instar, "launch")
    assert {text: (ref.confidence, ref.stated_by_name) for text, ref in launch.items()} == {
        "We host in Dublin": (0.2, "Ana"),
        "We host in Oslo": (0.8, "Ana"),
        "We host in Frankfurt": (0.3, "Ben"),
        "We ship in May": (0.4, None),
    }
    oslo = launch["We host in Oslo"]
    assert oslo.replaces == (launch["We host in Dublin"].ref_id,)
    assert await instar.topics.read("launch", lambda t, _: t.beliefs.get(oslo.ref_id).pinned)
    [dispute] = await instar.topics.disputes()
    assert (dispute.stands.ref_id, dispute.objection.sender) == (oslo.ref_id, "ben")
    question = (await instar.topics.pending("launch")).outstanding
    assert question.ref_id == launch["We ship in May"].ref_id
    assert "Never phone me" in await instar.briefing("another", scopes=["customer:ben"])
    assert (await instar.topics.backlog()).waiting == 2
    theirs = (await instar.export_person("ben"))["topics"]
    assert [topic["topicId"] for topic in theirs] == ["customer:ben", "launch", "ticket"]


async def test_every_other_area_has_what_it_stored(kit):
    instar = kit.instar
    held, queued = [d for d in await instar.org.drafts() if d.topic_id != "live"]
    assert (held.state, held.text, held.metadata) == ("hold", "We pay 9 euros.", {"n": 7})
    assert (queued.state, queued.text) == ("queue", "They are safe.")
    calls = [(call.state, call.arguments) for call in await instar.tools.waiting()]
    assert calls == [("approved", {"euros": 90}), ("held", {"euros": 500})]
    assert await instar.authorize("ben", "money-movement")
    assert [each.subject for each in await instar.hub.conversations()] == ["Joint release notes"]
    promises = [(each.id, each.quote) for each in await instar.beacon.commitments()]
    assert promises == [("CMT-001", "I'll report on the build"), ("CMT-002", None)]
    assert (await instar.access.credentials()).token == TOKEN
    assert [topic.name for topic in await instar.chats.topics("pager:1")] == ["Outages"]
    assert (await instar.driver.run(recall(""))).refusals == 1
    assert "value-alignment" in [row.component for row in (await instar.models.usage()).rows]
    journals = {journal.name: journal for journal in instar.driver.assembly.journals}
    for name in JOURNALS:
        assert decode_rows(journals[name], kit.store.log(LogQuery(name, 1000))), name


async def test_its_promises_are_found_by_id_and_by_due_time(kit):
    beacon = kit.instar.beacon
    assert [(await beacon.get(name)).topic for name in ("CMT-001", "CMT-002")] == [
        "launch",
        "build",
    ]
    assert await beacon.overdue() == []
    await kit.advance(hours=5)
    assert [each.id for each in await beacon.overdue()] == ["CMT-001"]
    assert [key for key in ("commitment-due", "commitment-page") if kit.store.keys(key)] == []


async def test_what_it_has_met_counts_once_and_the_agent_has_its_history(reopened):
    kit, proxied = reopened
    instar, refunds, seen = kit.instar, [], []
    refused = await instar.receive("launch", "Hello", sender="ben", message_id=REFUSED)
    assert (refused.deliver, refused.duplicate) == (False, True)
    assert await withheld(instar, "launch", [REFUSED]) == {REFUSED}
    forgotten = await instar.receive("old", "Hello", message_id="Decision: The codename is Heron")
    assert forgotten.reason == "forgotten"

    agent = refunder(instar, refunds)
    with instar.tools.turn("refunds", sender="ana", message_id="20 euros back, please"):
        assert (await agent("", "20"), refunds) == ("Refunded 20 euros.", [])

    await proxied("Decision: The logo is green", "Fine.", "Thanks")
    await kit.idle()
    assert len((await items(instar, "proxied"))["The logo is green"].evidence) == 1

    async def remembering(context, text, turn):
        seen.extend(message.text for message in turn.turns)
        return "Hello."

    await instar.reply("launch", "Hello", remembering, sender="ana")
    assert (len(seen), seen[0]) == (8, "Decision: We host in Dublin")


async def test_its_unfinished_work_and_timers_go_on(kit):
    await kit.restart(worker=True)
    instar, pager, refunds = kit.instar, Pager(), []
    refunder(instar, refunds)
    instar.chats.add(pager)
    instar.chats.answer_with(saying("Paged late."))
    await kit.advance(minutes=15)
    assert (sorted(pager.sent), refunds) == (["Paged late.", "Paged."], [90])
    assert list(await items(instar, "later")) == ["Invoices are never deleted"]
    assert [each.text for each in await instar.beacon.commitments("later")] == [
        "I'll check the invoices"
    ]
    kinds = {notice.kind for notice in kit.notices}
    assert {"hello", "call-done", "draft-released", "model-back", "beacon"} <= kinds
    assert kit.store.tasks() == []


async def test_its_messages_and_items_are_found_and_its_calls_are_in_the_record(kit):
    topics = kit.instar.topics
    said = await topics.search_messages("launch", "hosting")
    assert [message.sender for message in sorted(said, key=lambda m: m.seq)] == [
        "ana",
        "ana",
        "ben",
    ]
    assert await found(kit.instar, "Oslo", ["item"])
    assert await found(kit.instar, "ben", ["person"])
    assert await found(kit.instar, "outage", ["topic", "item"])
    [call] = await topics.read("refunds", lambda topic, now: list(topic.history.calls(now)))
    assert (call.tool, call.after, "Refunded 20" in call.result) == ("refund", 1, True)
    assert where(kit.store, "tag/word/", "arrivals/") == []


async def test_no_stored_field_is_dropped_in_reading(kit, frozen):
    assert_no_field_is_dropped(kit, frozen)


async def test_the_scene_still_fills_every_area(tmp_path, monkeypatch):
    for name, value in every_area.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    await every_area.fill(tmp_path / "new.db")


async def test_a_person_s_old_conversation_is_searched_from_their_new_one(kit):
    instar, ben = kit.instar, {"sender": "ben", "scopes": ["customer:ben"]}
    await instar.receive("another", "Hello", **ben)
    tag, _ = await instar.topics.read("another", lambda topic, _: topic.state.head.related)
    found = await instar.driver.run(flow.tagged(Topic, tag, 10))
    assert {name for _, name in found} == {"ticket", "another"}
