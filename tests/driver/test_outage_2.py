"""A store that the release of format 2 left in an outage of its model. Never write outage-2/ again.

Its topics are named for what they show. In `line`, a message waits behind one that a gate never
judged. In `slip`, an item was forgotten while a message that states it waited.
"""

from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from instar_adapters.stores import MemoryStore, backup
from instar_adapters.testing import Harness
from instar_proto.migrations import indexed, upgraded
from instar_proto.runtime import Commit, Snapshot
from instar_proto.runtime._store import StoredTask
from tests.driver.every_area import CONFIG, scripted
from tests.people.scene import where

pytestmark = [pytest.mark.anyio, pytest.mark.both_loops]

EXPORT = Path(__file__).parent / "outage-2" / "export.jsonl"
LEFT_AT = 1767279622
SECTIONS = {name: CONFIG[name] for name in ("permissions", "hub", "beacon")}


@asynccontextmanager
async def restored(store=None, **topics):
    if store is None:
        backup.restore(store := MemoryStore(), EXPORT)
    model, config = scripted(), SECTIONS | {"topics": topics}
    async with Harness.open(store, model=model, config=config, now=LEFT_AT, seed=1) as kit:
        kit.model = model
        yield kit


async def items(kit, topic):
    return [ref.text for ref in (await kit.instar.topics.refs(topic)).refs]


async def test_its_messages_are_in_order_and_count_once():
    async with restored() as kit:
        said = await kit.instar.topics.messages("talk")
        assert [(each.message_id, each.sender) for each in said] == [
            ("dublin", "ana"),
            ("noted", None),
            ("edited", "ana"),
            ("long", "ben"),
            ("oslo", "ana"),
            ("promise", None),
            ("paris", "ben"),
        ]
        assert await kit.instar.topics.search_messages("talk", "walrus")
        assert where(kit.store, "Heron", "Osprey", "is green", "sell to") == []
        for name in ("dublin", "deleted", "timer", "oslo", "refused", "stranger"):
            again = await kit.instar.receive("talk", "Rule: Twice", sender="ana", message_id=name)
            assert (again.duplicate, again.deliver) == (True, name not in ("refused", "stranger"))


async def test_all_that_waited_is_read_in_order_when_the_model_is_back():
    async with restored() as kit:
        topics = kit.instar.topics
        assert await items(kit, "line") == ["Lunch is at noon"]
        assert (await topics.backlog()).waiting == 7
        check = await topics.check("other", "Hello", scopes=["customer:ben"])
        assert "has not been" in check.reason
        await kit.advance(minutes=15)
        assert await items(kit, "talk") == [
            "We host in Dublin",
            "The office is in Oslo",
            "The logo is blue",
            "The party is in Paris",
        ]
        oslo = next(p.user for p in kit.model.prompts if "Oslo" in p.user)
        assert "Planning the launch" in oslo and "Dublin it is." in oslo
        assert await items(kit, "customer:ben") == ["Never phone me", "Write by post"]
        assert await items(kit, "slip") == []
        assert [ref.tier for ref in (await topics.refs("asked")).refs] == ["authoritative"]
        promised = {each.topic: each.text for each in await kit.instar.beacon.commitments()}
        assert promised == {
            "talk": "I'll send the plan tomorrow",
            "untracked": "I'll check the invoices",
        }
        assert await topics.retry("aside", "poison") == 1
        await kit.advance(minutes=1)
        assert await items(kit, "aside") == ["Poison is locked away"]
        assert ((await topics.backlog()).waiting, kit.store.tasks()) == (0, [])
        assert where(kit.store, "stalled/", "unread/") == []


async def test_the_hub_has_its_turns_in_order():
    async with restored() as kit:
        await kit.instar.receive("hub", "Should I open this?", sender="ana")
        [asked] = [prompt.user for prompt in kit.model.prompts if prompt.name == "hub-intent"]
        turns = ("from another agent", "What is waiting?", "from a third agent")
        assert tuple(sorted(turns, key=asked.index)) == turns


async def test_forgetting_reaches_what_came_along():
    async with restored() as kit:
        await kit.instar.forget("ticket")
        assert await items(kit, "customer:ben") == []
        await kit.instar.forget_person("ben")
        assert where(kit.store, "walrus", "Paris", "by post", "phone me", '"ben"') == []
        assert await kit.instar.topics.search_messages("talk", "Dublin")


async def test_the_operator_hears_once_that_messages_now_stay():
    async with restored() as kit:
        await kit.advance(minutes=15)
        await kit.restart(down=40 * 86_400)
        [told] = [notice for notice in kit.notices if notice.kind == "messages-kept"]
        assert told.topic is None and "history_days" in told.text
        assert await kit.instar.topics.search_messages("talk", "walrus")
        assert where(kit.store, "hire in June") == []
    async with Harness.open() as new:
        assert new.notices == []


@pytest.mark.parametrize(
    ("limit", "days"), [({"history_days": 1}, 1), ({"history_days": 30}, 30), ({"history": 0}, 7)]
)
async def test_a_limit_applies_in_topics_where_nobody_writes_again(limit, days):
    async with restored(**limit) as kit:
        await kit.advance(minutes=15)
        assert "Write by post" in await items(kit, "customer:ben")
        assert bool(await kit.instar.topics.messages("hub")) == ("history" not in limit)
        await kit.restart(down=(days - 0.5) * 86_400)
        assert where(kit.store, "Rule: Write by post")
        await kit.restart(down=86_400)
        assert where(kit.store, "walrus", "Rule: Write by post", "Dublin it is") == []
        assert "messages-kept" not in [notice.kind for notice in kit.notices]


async def test_words_that_a_scope_had_forgotten_are_not_kept_for_good():
    said = b'{"text":"I have asthma","author":"user","message_id":"m","expires_at":%d,"at":%d}'
    ticket = {
        "seen/m": b'{"at":%d,"arrival":1,"scopes":["z"]}' % LEFT_AT,
        "context/before": said % (LEFT_AT + 7 * 86_400, LEFT_AT),
    }
    scope = {"forgetting/item": b'{"count":1,"at":%d}' % (LEFT_AT + 1)}
    old = [("topic/ticket", Snapshot(1, None, ticket)), ("topic/z", Snapshot(1, None, scope))]
    (store := MemoryStore()).fill(map(indexed, upgraded(old, 2)))
    async with restored(store) as kit:
        assert await kit.instar.topics.search_messages("ticket", "asthma") == []
        await kit.restart(down=8 * 86_400)
        assert where(kit.store, "asthma") == []


async def test_a_hub_command_that_had_not_run_is_carried_out():
    backup.restore(store := MemoryStore(), EXPORT)
    body = b'{"type":"HubCommand","hub":"hub","action":"open","at":%d,"id":"c"}' % LEFT_AT
    command = StoredTask("arrivals/hub", "c", "HubCommand", body, "hub", LEFT_AT, LEFT_AT)
    store.commit([Commit(key="", tasks=list(upgraded([command], 2)))])
    async with restored(store) as kit:
        assert [notice for notice in kit.notices if notice.topic == "hub"]
        assert kit.store.tasks() == []
