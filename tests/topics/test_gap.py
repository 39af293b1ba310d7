"""What the agent and ArcCheck are told while messages wait to be read."""

import json

import pytest

from instar_adapters.testing import Harness
from instar_proto.routing import DoorResult
from tests.topics.test_backlog import Reader

pytestmark = pytest.mark.anyio

DOWN = DoorResult("error")
GARBAGE = "<html>Bad gateway</html>"  # It opens no breaker, so ArcCheck is still asked.
ROLES = {"permissions": {"users": {"u1": "owner", "u2": "member"}}}


async def say(kit, text, topic="t", **options):
    await kit.instar.receive(topic, text, **options)
    await kit.advance(1)


async def quoted(kit, **options):
    briefing = await kit.instar.briefing("t", **options)
    return briefing.partition("NOT YET READ")[2].splitlines()[1:-1]


async def shown_to_arccheck(kit, reader, draft, **options):
    await kit.advance(minutes=2)
    await kit.instar.review("t", draft, **options)
    return json.loads([p for p in reader.model.prompts if p.name == "arccheck"][-1].user)


async def test_small_talk_does_not_bury_an_unread_correction():
    reader = Reader()
    async with Harness.open(model=reader.model) as kit:
        await say(kit, "Hosting is Dublin")
        reader.trouble = GARBAGE
        await say(kit, "Hosting is Oslo")
        for number in range(40):
            await say(kit, f"Chatter {number}")
        assert len(await quoted(kit)) == 41

        for number in range(60):
            await say(kit, f"Story {number}: " + "and so on, " * 25)
        lines = await quoted(kit, about="Where do we host it?")
        assert '"Story 59' in lines[0]
        assert lines[-2:] == ['  - "Hosting is Oslo"', f"  ({102 - len(lines)} more not shown)"]
        unread = (await shown_to_arccheck(kit, reader, "I will host it in Oslo."))["unread"]
        assert unread[0]["text"] == "Hosting is Oslo"
        assert len(unread) < 101


@pytest.mark.parametrize("first", [(), ("Hello there",)], ids=["read question", "unread question"])
async def test_an_unread_yes_comes_with_its_question(first):
    reader = Reader()
    async with Harness.open(model=reader.model) as kit:
        await say(kit, "Hosting is Dublin")
        reader.trouble = GARBAGE
        for text in first:
            await say(kit, text)
        await say(kit, "Shall we move to Oslo?", author="agent")
        await say(kit, "yes")
        await say(kit, "Moved.", author="agent")
        await say(kit, "ok")
        assert (await quoted(kit))[0] == '  - "yes" (to "Shall we move to Oslo?")'
        unread = (await shown_to_arccheck(kit, reader, "Oslo it is."))["unread"]
        said = [(turn["author"], turn["text"]) for turn in unread]
        assert said[-2:] == [("agent", "Shall we move to Oslo?"), ("user", "yes")]


@pytest.mark.parametrize(("name", "label"), [("Al", "Al"), ("Olga", "Olga [u2]")])
async def test_unread_messages_name_their_senders_as_items_do(name, label):
    reader = Reader()
    async with Harness.open(model=reader.model) as kit:
        await say(kit, "Hosting is Dublin", sender="u1", sender_name="Olga")
        reader.trouble = DOWN
        await say(kit, "Hosting is Oslo", sender="u2", sender_name=name)
        assert await quoted(kit) == [f'  - {label}: "Hosting is Oslo"']


@pytest.mark.parametrize("scopes", [[], ["team"]])
async def test_an_outage_lends_nobody_a_higher_rank(scopes):
    reader = Reader()
    reader.model.on("permission-intent", "unreadable")
    async with Harness.open(model=reader.model, config=ROLES) as kit:
        await say(kit, "Storage is Postgres", sender="u1", scopes=scopes)
        await say(kit, "Lunch is pizza", sender="u2", scopes=scopes)
        reader.trouble = GARBAGE
        await say(kit, "Storage is MongoDB", sender="u2", scopes=scopes)
        await say(kit, "Lunch is soup", sender="u1", scopes=scopes)
        items = (await shown_to_arccheck(kit, reader, "MongoDB it is.", scopes=scopes))["items"]
    guards = {item["text"]: item.get("standsAgainst") for item in items}
    assert guards == {"Storage is Postgres": ["u2"], "Lunch is pizza": None}
    assert "`standsAgainst`" in reader.model.prompts[-1].system


@pytest.mark.parametrize("end", ["read", "forget", "forget_person"])
async def test_the_next_conversation_of_a_scope_is_told_of_the_gap_but_not_its_words(tmp_path, end):
    reader, ann = Reader(), {"sender": "ann", "scopes": ["customer"]}

    async def briefing(topic, scope="customer"):
        return await kit.instar.briefing(topic, scopes=[scope])

    async with Harness.open(tmp_path / "a.db", model=reader.model) as kit:
        await say(kit, "Address is York", "first", **ann)
        reader.trouble = DOWN
        await say(kit, "Address is Hull", "second", **ann)
        await kit.restart()
        assert "ELSEWHERE" in await briefing("third")
        assert "Hull" not in await briefing("third")
        assert "ELSEWHERE" not in await briefing("second") + await briefing("third", "another")

        if end == "read":
            reader.trouble = None
            await kit.advance(minutes=11)
        elif end == "forget":
            await kit.instar.forget("second")
        else:
            await kit.instar.forget_person("ann")
        assert "ELSEWHERE" not in await briefing("third")


async def test_a_stall_stores_nothing_under_a_scope_that_has_no_items():
    reader = Reader()
    reader.trouble = DOWN
    async with Harness.open(model=reader.model) as kit:
        await say(kit, "Address is Hull", scopes=["customer"])
        assert await kit.instar.topics.names() == ["t"]


@pytest.mark.parametrize("fails", [None, "topic-extraction", "arccheck"])
async def test_a_task_that_an_unchecked_draft_may_have_finished_is_briefed_so(fails):
    def extract(data):
        text = data["message"]["text"]
        task = {"signal": "new-ref", "text": text, "quote": text, "refKind": "task"}
        return {"signals": [task | {"stance": "firm"}]}

    model = Reader().model
    model.on("topic-extraction", extract)
    async with Harness.open(model=model) as kit:
        if fails:
            model.on(fails, DOWN)
        await say(kit, "Pay Bo 100")
        await kit.instar.sent(await kit.instar.review("t", "Paid."))
        model.on("topic-extraction", extract)
        await kit.advance(minutes=11)
        await say(kit, "Pay Cy 200")
        lines = (await kit.instar.briefing("t")).splitlines()
    doubts = {line.split()[3]: "may be done" in line for line in lines if "[task]" in line}
    assert doubts == {"Bo": bool(fails), "Cy": False}
