"""What goes with a person, what stays, and what cannot bring them back."""

import json
import shutil

import anyio
import pytest

from instar_adapters.stores import MemoryStore, backup
from instar_adapters.testing import Harness
from instar_proto import UsageError, topic_for
from instar_proto.message import Message
from tests.chat.test_chats import Pager
from tests.people.scene import ANNA, BOB, EVERY_AREA, on_disk, saying, texts, update, where
from tests.support.http import client_for
from tests.support.stores import FORMAT_1

pytestmark = pytest.mark.anyio


@pytest.fixture
async def kit(model, anyio_backend):
    async with Harness.open(model=model) as harness:
        yield harness


async def say(kit, topic, sender, text, **options):
    inbound = await kit.instar.receive(topic, text, sender=sender, **options)
    await kit.idle()
    return inbound


@pytest.mark.parametrize(
    ("signal", "left"),
    [("affirm", ["We host in Oslo"]), ("reref", ["We host in Oslo"]), ("contradict", [])],
)
async def test_her_item_stays_only_if_someone_else_backs_it(kit, model, signal, left):
    await say(kit, "t", ANNA, "We host in Oslo")
    model.on(
        "topic-extraction",
        lambda data: {
            "signals": [{"signal": signal, "refId": data["knownItems"][0]["id"], "quote": "Oslo"}]
        },
    )
    await say(kit, "t", BOB, "About hosting in Oslo")
    await kit.instar.forget_person(ANNA)
    assert await texts(kit.instar, "t") == left and where(kit.store, ANNA) == []


async def test_what_she_replaced_stands_again(kit, model):
    await say(kit, "t", BOB, "We host in Dublin")
    new = {"signal": "new-ref", "text": "Oslo", "refKind": "fact", "quote": "Oslo"}
    model.on(
        "topic-extraction",
        lambda data: {
            "signals": [new | {"stance": "firm", "replaces": data["knownItems"][0]["id"]}]
        },
    )
    await say(kit, "t", ANNA, "No, we host in Oslo")
    assert [ref.retired for ref in (await kit.instar.topics.refs("t")).refs] == [True, False]
    await kit.instar.forget_person(ANNA)
    [ref] = (await kit.instar.topics.refs("t")).refs
    assert (ref.text, ref.retired, ref.tier) == ("We host in Dublin", False, "authoritative")


async def test_the_agents_turn_goes_with_whom_it_answered_and_not_with_who_spoke_last(kit):
    async def slow(context, text):
        await say(kit, "t", BOB, "Otter interrupts here")
        return "About Zebra"

    await kit.instar.reply("t", "Zebra is my street", slow, sender=ANNA)
    await kit.instar.reply("t", "Otter asks again", saying("About {}"), sender=BOB)
    await kit.idle()
    await kit.instar.forget_person(ANNA)
    assert where(kit.store, "Zebra") == [] and where(kit.store, "About Otter")


@pytest.mark.parametrize(
    ("topic", "other", "is_whole"),
    [
        ("conversation-1", None, True),
        ("conversation-1", "the host", False),
        ("conversation-1", "someone unnamed", False),
        (topic_for("customer", BOB), "the host", True),
        ("slack:D123", "the host", True),
        (topic_for("customer", BOB), ANNA, False),
    ],
)
async def test_which_topics_go_whole(kit, topic, other, is_whole):
    await say(kit, topic, BOB, "Otter is my street")
    if other == "the host":
        await kit.instar.topics.record(topic, "Another item")
    elif other:
        await say(kit, topic, ANNA if other == ANNA else None, "Another item")
    assert (await kit.instar.export_person(BOB))["topics"][0]["theirsAlone"] == is_whole
    await kit.instar.forget_person(BOB)
    assert await kit.instar.topics.names() == ([] if is_whole else [topic])
    assert await texts(kit.instar, topic) == ([] if is_whole else ["Another item"])


@pytest.mark.parametrize("topic", ["team", f"chat:{ANNA}"])
async def test_a_redelivery_revives_nothing_and_a_new_message_counts(kit, topic):
    await say(kit, "team", BOB, "Otter is my street")
    await say(kit, topic, ANNA, "Zebra is my street", message_id="1")
    await kit.instar.forget_person(ANNA)
    await kit.restart()
    again = await say(kit, topic, ANNA, "Zebra is my street", message_id="1")
    await kit.instar.topics.backfill(topic, [Message("1", "user", "Zebra is my street", ANNA)])
    assert (again.deliver, again.duplicate, again.reason) == (False, True, "forgotten")
    assert where(kit.store, "Zebra", ANNA) == []
    await say(kit, topic, ANNA, "I have come back", message_id="2")
    assert "I have come back" in await texts(kit.instar, topic)


@pytest.mark.parametrize("topic", ["team", f"chat:{ANNA}"])
@pytest.mark.parametrize("when", ["before the review", "after the review"])
async def test_a_late_answer_is_not_kept(kit, topic, when):
    await say(kit, "team", BOB, "Otter is my street")
    await say(kit, topic, ANNA, "Zebra is my street")
    if when == "before the review":
        await kit.instar.forget_person(ANNA)
    review = await kit.instar.review(topic, "Zebra it is")
    await kit.instar.forget_person(ANNA)
    await kit.instar.sent(review)
    await kit.advance(minutes=1)
    assert where(kit.store, "Zebra", ANNA) == []


@pytest.mark.parametrize("topic", ["pager:group", f"pager:{ANNA}"])
async def test_an_agent_can_forget_her_in_her_own_turn_and_still_answer(model, topic):
    pager = Pager()

    def setup(instar):
        async def agent(context, text):
            if "Zebra" in text:
                await instar.forget_person(ANNA)
                await instar.driver.clock.sleep(30)  # Its lease is renewed meanwhile.
            return f"Done: {text}"

        instar.chats.add(pager)
        instar.chats.answer_with(agent)

    async with Harness.open(model=model, config=EVERY_AREA, setup=setup) as kit:
        await pager.intake.put(update("pager:group", 1, "Otter is my street", BOB))
        for _ in range(2):
            await pager.intake.put(update(topic, 2, "Zebra is to be forgotten", ANNA))
            await kit.advance(minutes=1)
        assert pager.sent == ["Done: Otter is my street", "Done: Zebra is to be forgotten"]
        assert where(kit.store, "Zebra", ANNA) == []


async def test_another_process_that_is_reading_her_message_stores_nothing(model):
    store, release = MemoryStore(), anyio.Event()

    async def late(data):
        await release.wait()
        return {"signals": [{"signal": "new-ref", "text": "Zebra", "refKind": "fact"}]}

    model.on("topic-extraction", late)
    async with Harness.open(store, model=model) as bot, Harness.open(store, seed=1) as other:
        bot.patience = 0.01
        await say(bot, f"chat:{ANNA}", ANNA, "Zebra is my street")
        await other.instar.forget_person(ANNA)
        release.set()
        await bot.advance(minutes=1)
    assert model.asked("topic-extraction") == 1 and where(store, "Zebra", ANNA) == []


async def test_no_other_topic_is_read(kit, monkeypatch):
    for number in range(20):
        await say(kit, f"other-{number}", BOB, "Otter is my street")
    await say(kit, "hers", ANNA, "Zebra is my street")
    await kit.restart()
    read, changes = [], kit.store.changes
    monkeypatch.setattr(kit.store, "changes", lambda key, *a: read.append(key) or changes(key, *a))
    for scan in ("keys", "tasks", "dump"):
        monkeypatch.setattr(kit.store, scan, None)
    await kit.instar.export_person(ANNA)
    await kit.instar.forget_person(ANNA)
    assert "topic/hers" in read and not [key for key in read if "other-" in key]


@pytest.mark.parametrize("source", ["file", "export"])
async def test_data_of_format_1_is_found(tmp_path, source):
    db = MemoryStore()
    if source == "file":
        db = shutil.copy(FORMAT_1 / "store.sqlite", tmp_path / "db")
    else:
        backup.restore(db, FORMAT_1 / "export.jsonl")
    words = ["Dublin", "open this?", "Invoices", "Page one", "Page two", "9 euros", "a price"]
    async with Harness.open(db, now=1767268820, worker=False) as kit:
        export = json.dumps(await kit.instar.export_person("1"))
        assert [word for word in words[:6] if word not in export] == []
        await kit.instar.forget_person("1")
        assert where(kit.store, *words, '"thanks"', ':"1"') == []
        assert len(await texts(kit.instar, "launch")) == 1
        assert len((await kit.instar.export_person("2"))["journals"]["permissions"]) == 1
        assert on_disk(tmp_path, *words) == []


async def test_the_routes(kit):
    await say(kit, "t", "auth0|1/2", "Zebra is my street")
    await kit.instar.topics.record(7, "Zebra again")
    body = {"person": "auth0|1/2", "topics": [7]}
    async with client_for(kit.instar) as client:
        export = (await client.post("/people/export", json=body)).json()
        wrong = await client.post("/people/forget", json={"person": "auth0|1/2", "topic": 7})
        done = (await client.post("/people/forget", json=body)).json()
    assert [topic["items"][0]["text"][:7] for topic in export["topics"]] == ["Zebra a", "Zebra i"]
    assert wrong.status_code == 400 and done == {"erasedTopics": [7, "t"], "sharedTopics": []}
    assert where(kit.store, "Zebra") == []


@pytest.mark.parametrize(
    ("person", "topics"), [("", ()), (None, ()), ("\t", ()), (ANNA, "t"), (ANNA, ["t", "a b"])]
)
async def test_a_bad_argument_removes_nothing(kit, person, topics):
    await say(kit, "t", ANNA, "Zebra is my street")
    with pytest.raises(UsageError):
        await kit.instar.forget_person(person, topics=topics)
    assert await texts(kit.instar, "t") == ["Zebra is my street"]


def test_the_commands(cli, tmp_path, model):
    async def talk():
        async with Harness.open("instar.db", model=model) as kit:
            await say(kit, "t", "-42", "Zebra is my street")
            await kit.instar.topics.record("named", "Zebra again")

    anyio.run(talk)
    assert json.loads(cli("export-person", "-42")[1])["topics"][0]["topicId"] == "t"
    status, printed, _ = cli("forget-person", "-42", "--topic", "named", "--json")
    assert (status, json.loads(printed)["erasedTopics"]) == (0, ["named", "t"])
    assert on_disk(tmp_path, "Zebra") == [] and "nobody" in cli("forget-person", "-42")[2]


async def test_her_scope_goes_whole_and_a_shared_one_loses_only_her_items(kit, model):
    hers, unwritten = topic_for("customer", ANNA), topic_for("account", ANNA)
    await kit.instar.topics.record(unwritten, "Zebra is what the host knows")
    await say(kit, "z-conversation", ANNA, "Zebra is my street", scopes=[hers, unwritten])
    await say(kit, f"chat:{ANNA}", ANNA, "Zebra is our rule", scopes=["team"])
    await say(kit, "his", BOB, "Otter is our rule", scopes=["team"])
    assert await texts(kit.instar, "team") == ["Zebra is our rule", "Otter is our rule"]
    # The agent asks Bob about her rule, so his conversation has a copy of it.
    review = await kit.instar.review("his", "Does that rule hold?", scopes=["team"])
    await kit.instar.sent(review, asked=(await kit.instar.topics.refs("team")).refs[0].ref_id)
    assert any("loan/" in str(row) for row in where(kit.store, "Zebra"))
    await kit.instar.receive("z-conversation", "Zebra is on its way", sender=ANNA, scopes=[hers])

    export = await kit.instar.export_person(ANNA)
    assert "his" not in [topic["topicId"] for topic in export["topics"]]
    done = await kit.instar.forget_person(ANNA)
    await kit.advance(minutes=1)
    assert where(kit.store, "Zebra", ANNA) == [] and {hers, unwritten} <= set(done.erased_topics)
    assert await texts(kit.instar, "team") == ["Otter is our rule"]
    assert await kit.instar.topics.names() == ["his", "team"]


@pytest.mark.parametrize("gone", ["the item", "its scope", "its conversation"])
async def test_a_question_elsewhere_keeps_no_copy_of_what_is_forgotten(kit, model, gone):
    await say(kit, "hers", ANNA, "Zebra is our rule", scopes=["team"])
    await say(kit, "his", BOB, "Otter is our rule", scopes=["team"])
    ref_id = (await kit.instar.topics.refs("team")).refs[0].ref_id
    review = await kit.instar.review("his", "Does that rule hold?", scopes=["team"])
    await kit.instar.sent(review, asked=ref_id)
    assert any("topic/his" in str(row) for row in where(kit.store, "Zebra"))

    which = {"the item": ("team", ref_id), "its scope": ("team",), "its conversation": ("hers",)}
    await kit.instar.forget(*which[gone])
    assert not any("topic/his" in str(row) for row in where(kit.store, "Zebra", "borrows/"))
    await kit.instar.receive("his", "yes", sender=BOB, scopes=["team"])
    await kit.advance(5)
    assert "Zebra" not in await kit.instar.briefing("his", scopes=["team"])


@pytest.mark.parametrize(("gone", "left"), [(ANNA, "Otter hosts us"), (BOB, "Zebra hosts us")])
async def test_a_dispute_ends_with_either_party(model, gone, left):
    config = {"permissions": {"mode": "enforce", "users": {ANNA: "owner", BOB: "member"}}}
    rival = {"signal": "new-ref", "text": "Otter hosts us", "refKind": "fact", "stance": "firm"}
    async with Harness.open(model=model, config=config) as kit:
        await say(kit, "t", ANNA, "Zebra hosts us", sender_name="Ms Zebra")
        [ref] = (await kit.instar.topics.refs("t")).refs
        signal = rival | {"quote": "Otter hosts us", "replaces": ref.ref_id}
        model.on("topic-extraction", {"signals": [signal]})
        await say(kit, "t", BOB, "No, Otter hosts us", sender_name="Mr Otter")
        assert "DISPUTED" in await kit.instar.briefing("t")
        await kit.instar.forget_person(gone)
        briefing = await kit.instar.briefing("t")
        assert left in briefing and "DISPUTED" not in briefing
        assert where(kit.store, gone, "Zebra" if gone == ANNA else "Otter") == []


async def test_with_topics_off_her_chat_goes_and_is_not_answered_again():
    async with Harness.open(config={"topics": {"enabled": False}}) as kit:
        for expected in ("Hello", None):
            turn = await kit.instar.reply(ANNA, "Hi", saying("Hello"), sender=ANNA, message_id=1)
            await kit.instar.forget_person(ANNA)
            assert turn.text == expected and where(kit.store, ANNA) == []
