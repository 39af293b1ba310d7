import json

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness
from instar_proto._tools.events import RunApproved
from instar_proto._tools.running import Invoke, run_approved
from instar_proto.errors import NotFound, StateError
from tests.support.http import client_for
from tests.tools.test_tool import drafting, refund_tool

pytestmark = pytest.mark.anyio


async def hold(instar, ran, *, topic="t", sender="u", message_id="1", order="A1"):
    refund = refund_tool(instar, ran, approval=lambda call: call["euros"] > 50)
    agent = drafting(["A colleague will look"], lambda _: refund(order, 80))
    await instar.reply(topic, "Refund me", agent, sender=sender, message_id=message_id)
    assert agent.got[0].outcome == "held" and not ran
    return agent.got[0].call_id


async def test_an_approved_call_waits_for_a_process_that_has_the_tool(tmp_path):
    ran = []
    async with Harness.open(tmp_path / "db") as h:
        call_id = await hold(h.instar, ran)
        await h.restart()
        await h.instar.tools.approve(call_id, by="finance")
        await h.advance(hours=1)
        assert not ran and [c.state for c in await h.instar.tools.waiting()] == ["approved"]
        refund_tool(h.instar, ran)
        await h.advance(minutes=1)
        with pytest.raises(StateError, match="has run"):
            await h.instar.tools.approve(call_id)
        history = [(row.entry.outcome, row.entry.by) for row in await h.instar.tools.history("t")]
        assert "has run" in await h.instar.briefing("t")
    assert ran == [("A1", 80)]
    assert history == [("held", None), ("approved", "finance"), ("done", "finance")]
    held, done = h.notices
    assert (held.kind, held.topic, done.kind, done.topic) == ("call-held", None, "call-done", "t")
    assert done.data["result"] == {"confirmed": "A1"}


@pytest.mark.parametrize("change", ["message", "message elsewhere", "edit", "deletion"])
async def test_it_is_overtaken_and_still_waits(change):
    ran = []
    async with Harness.open() as h:
        await hold(h.instar, ran)
        assert [call.overtaken for call in await h.instar.tools.waiting()] == [False]
        if change == "message elsewhere":
            await h.restart()
        if change == "edit":
            await h.instar.edited("t", "1", "Do not refund me", sender="u")
        elif change == "deletion":
            await h.instar.deleted("t", "1")
        else:
            await h.instar.receive("t", "Hello?", sender="u")
        assert [(c.state, c.overtaken) for c in await h.instar.tools.waiting()] == [("held", True)]


async def test_an_edit_that_changes_no_text_overtakes_nothing():
    async with Harness.open() as h:
        await h.instar.receive("t", "Refund me", sender="u", message_id="1")
        await hold(h.instar, [])
        await h.instar.edited("t", "1", "Refund me", sender="u")
        assert [call.overtaken for call in await h.instar.tools.waiting()] == [False]


async def test_asking_again_holds_no_second_call():
    ran = []
    async with Harness.open() as h:
        first = await hold(h.instar, ran)
        assert await hold(h.instar, ran, message_id="2") == first
        assert len(await h.instar.tools.waiting("t")) == 1


@pytest.mark.parametrize("end", ["refused", "expired"])
async def test_the_user_hears_of_a_call_that_will_not_run(end):
    ran = []
    async with Harness.open() as h:
        call_id = await hold(h.instar, ran)
        if end == "refused":
            await h.instar.tools.refuse(call_id, by="finance", reason="No receipt")
        await h.advance(days=7, seconds=1)
        with pytest.raises((StateError, NotFound)):
            await h.instar.tools.approve(call_id)
    assert not ran and (h.notices[-1].kind, h.notices[-1].topic) == (f"call-{end}", "t")


async def test_a_refused_repeat_is_no_news_to_the_user_or_the_agent():
    ran = []
    async with Harness.open() as h:
        refund = refund_tool(h.instar, ran)
        for order in ("A1", "a1"):
            with h.instar.tools.turn("t", sender="u", message_id="1"):
                words = await refund(order)
        await h.instar.tools.refuse(words.call_id)
        await h.idle()
        assert "refused" not in await h.instar.briefing("t")
    assert [notice.topic for notice in h.notices] == [None, None]


async def test_forgetting_the_topic_erases_its_calls(tmp_path):
    ran = []
    async with Harness.open(tmp_path / "db") as h:
        call_id = await hold(h.instar, ran, order="Zanzibar")
        await h.instar.forget("t")
        assert not await h.instar.tools.waiting() and not await h.instar.tools.history()
        with pytest.raises(NotFound):
            await h.instar.tools.approve(call_id)
    assert not any(b"Zanzibar" in path.read_bytes() for path in tmp_path.iterdir())


async def test_forgetting_a_person_erases_their_calls_alone():
    ran = []
    async with Harness.open() as h:
        for number, (topic, sender) in enumerate([("a", "u"), ("a", "v"), ("b", "u")]):
            await hold(h.instar, ran, topic=topic, sender=sender, message_id=number)
        await h.instar.forget_person("u")
        assert [call.sender for call in await h.instar.tools.waiting()] == ["v"]


async def test_the_routes():
    ran = []
    async with Harness.open() as h, client_for(h.instar) as client:
        first, second = [await hold(h.instar, ran, topic=topic) for topic in ("a", "b")]
        [listed] = (await client.get("/calls?topicId=a")).json()["calls"]
        answers = [
            await client.post(f"/calls/{first}/approve", json={"arguments": {"euros": 1}}),
            await client.post(f"/calls/{first}/approve", json={"by": "finance"}),
            await client.post(f"/calls/{second}/refuse", json={"reason": "No receipt"}),
            await client.post(f"/calls/{second}/approve", json={}),
            await client.post("/calls/none/approve", json={}),
        ]
        await h.idle()
        history = (await client.get("/calls/history?topicId=b")).json()["history"]
    assert (listed["id"], listed["arguments"]["euros"], ran) == (first, 80, [("A1", 80)])
    assert [answer.status_code for answer in answers] == [400, 200, 200, 409, 404]
    assert (history[-1]["outcome"], history[-1]["note"]) == ("refused", "No receipt")


def test_the_commands(cli, tmp_path):
    db = str(tmp_path / "db")

    async def held():
        async with Instar.open(db) as instar:
            return await hold(instar, [])

    call_id = anyio.run(held)
    assert f"{call_id}  held" in cli("calls", "list", "--db", db)[1]
    assert cli("calls", "approve", call_id, "--by", "finance", "--db", db)[0] == 0
    assert "yet to run" in cli("calls", "approve", call_id, "--db", db)[2]
    assert cli("calls", "refuse", call_id, "--db", db)[0] == 0
    history = json.loads(cli("calls", "history", "--db", db, "--json")[1])["history"]
    assert [row["outcome"] for row in history] == ["held", "approved", "refused"]
    assert "finance" in cli("calls", "history", "--db", db)[1]


async def test_a_later_message_corrects_a_held_call():
    ran = []
    async with Harness.open() as h:
        refund = refund_tool(h.instar, ran, key="order", approval=lambda call: call["euros"] > 50)

        async def ask(message_id, euros):
            with h.instar.tools.turn("t", sender="u", message_id=message_id):
                return await refund("A1", euros)

        first = await ask(1, 800)
        assert (await ask(2, 800.0)).call_id == first.call_id
        await ask(3, 80)
        assert [call.arguments["euros"] for call in await h.instar.tools.waiting()] == [80]
        with pytest.raises(StateError, match="gave way"):
            await h.instar.tools.approve(first.call_id)
        await ask(4, 30)
        assert (await ask(1, 800)).outcome == "replaced"
        assert not await h.instar.tools.waiting()
    assert ran == [("A1", 30)]


async def test_a_call_inside_an_approved_one_is_no_redraft():
    ran = []
    async with Harness.open() as h:
        refund = refund_tool(h.instar, ran)

        @h.instar.tool(approval=True)
        async def cancel(order: str):
            return await refund(order, 20)

        with h.instar.tools.turn("t", sender="u", message_id=1):
            await refund("A1", 20)
            held = await cancel("B2")
        await h.instar.tools.approve(held.call_id)
        await h.idle()
    assert ran == [("A1", 20), ("B2", 20)]


@pytest.mark.parametrize("timers_run", [True, False])
async def test_an_approved_call_that_could_not_start_within_its_day_never_does(timers_run):
    ran = []
    async with Harness.open() as h:
        call_id = await hold(h.instar, ran)
        await h.restart(worker=timers_run)
        await h.instar.tools.approve(call_id)
        await h.advance(days=1, seconds=1)
        # The task and the timer are then due together, and either may come first.
        await h.instar.driver.run(
            run_approved(RunApproved("t", "refund", id=call_id)),
            {Invoke: lambda task: ran.append(task)},
        )
        await h.restart(worker=True, setup=lambda instar: refund_tool(instar, ran))
        await h.advance(hours=1)
    assert not ran and h.notices[-1].kind == "call-expired"


async def test_a_held_call_stands_for_every_message_that_asked_for_it():
    ran = []
    async with Harness.open() as h:
        refund = refund_tool(h.instar, ran, approval=lambda call: call["euros"] > 50)

        async def ask(message_id, euros=80):
            with h.instar.tools.turn("t", sender="u", message_id=message_id):
                return await refund("A1", euros)

        [call_id] = {(await ask(number)).call_id for number in range(30)}
        await h.instar.tools.approve(call_id, by="finance")
        await h.idle()
        for number in range(100, 160):
            await h.instar.tools.refuse((await ask(number, number)).call_id)
        assert [await ask(number) for number in range(30)] == [{"confirmed": "A1"}] * 30
        await h.instar.forget_person("finance")
        assert b"finance" not in b"".join(h.store.load("calls/t").records.values())
    assert ran == [("A1", 80)]


async def test_the_held_calls_of_all_topics_are_listed():
    async with Harness.open() as h:
        refund = refund_tool(h.instar, [], approval=True)
        for topic in range(1001):
            with h.instar.tools.turn(topic, sender="u"):
                await refund("A1")
        assert len(await h.instar.tools.waiting()) == 1001
