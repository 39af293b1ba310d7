"""Capture waits, reads a backlog in batches, and shows what it has not read."""

import json
import statistics

import anyio
import pytest

from instar_adapters.testing import Harness, ScriptedModel
from instar_proto import NotFound, flow
from instar_proto.message import Message
from instar_proto.routing import DoorResult
from instar_proto.topics import Topic, events
from tests.support.http import client_for

pytestmark = pytest.mark.anyio


class Reader:
    """A model that takes "Subject is value" for a firm statement, which replaces the last."""

    def __init__(self, *, seconds=0, batches=True):
        self.model = ScriptedModel()
        self.seconds, self.kit, self.trouble, self.refusal = seconds, None, None, "I cannot."
        self.model.on("topic-extraction", lambda data: self.read(data, [data["message"]]))
        if batches:
            self.model.on("topic-extraction-batch", lambda data: self.read(data, data["messages"]))
        self.model.on("arccheck", {"contradicts": [], "actsOn": []})

    async def read(self, data, messages):
        if self.seconds:
            await self.kit.clock.sleep(self.seconds)
        if self.trouble or ("poison" in json.dumps(data) and self.refusal):
            return self.trouble or self.refusal
        known = {item["text"].split(" is ")[0]: item["id"] for item in data["knownItems"]}
        signals = []
        for index, message in enumerate(messages):
            text = message["text"]
            if " is " in text and not text.startswith("Thanks"):
                subject = text.split(" is ")[0]
                signal = {"signal": "new-ref", "text": text, "quote": text, "refKind": "fact"}
                signal |= {"stance": "firm", "replaces": known.get(subject)}
                if "messages" in data:
                    signal |= {"message": index, "refId": f"n{index}"}
                    known[subject] = f"n{index}"
                signals.append(signal)
        return {"signals": signals}


async def standing(kit, topic="t"):
    return [ref.text for ref in (await kit.instar.topics.refs(topic)).refs if not ref.retired]


def told(kit):
    return [n.kind for n in kit.notices if n.kind.startswith("capture-") and n.topic is None]


async def backlog_check(kit):
    return next(check for check in await kit.instar.checks() if check.name == "capture backlog")


@pytest.mark.parametrize(
    ("trouble", "seconds"),
    [
        (DoorResult("error"), 180),
        (DoorResult("rate_limited", retry_after=300), 1),
        (DoorResult("unavailable"), 600),
        ("<html>Bad gateway</html>", 7200),
        (DoorResult("error"), 2 * 86400),
    ],
    ids=["three minutes", "one 429", "no door", "garbage", "two days"],
)
async def test_an_outage_loses_nothing_and_the_gap_shows_until_then(tmp_path, trouble, seconds):
    reader = Reader()
    async with Harness.open(tmp_path / "a.db", model=reader.model) as kit:
        await kit.instar.receive("t", "Hosting is Dublin")
        await kit.idle()
        reader.trouble = trouble
        await kit.instar.receive("t", "Hosting is Oslo")
        await kit.instar.receive("t", "Use\nsk-abcdefgh12345678")
        await kit.instar.receive("t", "Hosting is Mars", author="system")
        await kit.advance(seconds)

        gap = (await kit.instar.briefing("t")).partition("NOT YET READ")[2]
        assert gap.splitlines()[1:-1] == ['  - "Use [redacted]"', '  - "Hosting is Oslo"']
        start = kit.clock.now()
        assert not (await kit.instar.review("t", "Oslo it is.")).arc.caught_up
        assert kit.clock.now() == start
        report = await kit.instar.topics.backlog()
        assert (report.waiting, report.age_seconds, report.set_aside) == (2, seconds, [])
        assert (await backlog_check(kit)).status == "warning"

        reader.trouble = None
        await kit.restart()
        await kit.advance(minutes=11)
        assert await standing(kit) == ["Hosting is Oslo"]
        assert "NOT YET READ" not in await kit.instar.briefing("t")
        assert (await backlog_check(kit)).status == "ok"


async def test_arccheck_is_shown_what_is_unread():
    reader = Reader()
    async with Harness.open(model=reader.model) as kit:
        await kit.instar.topics.record("t", "Hosting is Dublin", settled=True)
        reader.trouble = DoorResult("error")
        await kit.instar.receive("t", "Hosting is Oslo")
        await kit.advance(2)
        await kit.instar.review("t", "Oslo it is.")
    prompt = reader.model.prompts[-1]
    assert [turn["text"] for turn in json.loads(prompt.user)["unread"]] == ["Hosting is Oslo"]
    assert "`unread`" in prompt.system


async def test_retries_follow_the_breaker_and_are_spread_out():
    reader = Reader()
    reader.trouble = DoorResult("rate_limited", retry_after=300)
    async with Harness.open(model=reader.model) as kit:
        for topic in range(5):
            await kit.instar.receive(topic, "Hosting is Oslo")
            await kit.idle()
        reader.trouble = None
        assert len({row.retry_at for row in (await kit.instar.topics.backlog()).topics}) == 5
        await kit.advance(299)
        assert len(reader.model.prompts) == 1
        await kit.advance(30)
        assert (await kit.instar.topics.backlog()).waiting == 0


@pytest.mark.parametrize("refusal", ["I cannot.", DoorResult("error")], ids=["prose", "error"])
async def test_only_the_message_at_fault_is_set_aside_and_it_can_be_retried(refusal):
    reader = Reader()
    reader.refusal = refusal
    async with Harness.open(model=reader.model) as kit:
        topics = kit.instar.topics
        for number, text in enumerate(["A is 1", "B is poison", "C is 3"]):
            await kit.instar.receive("t", text, message_id=number)
        await kit.advance(minutes=2)
        assert await standing(kit) == ["A is 1", "C is 3"]
        [aside] = (await topics.backlog()).set_aside
        assert (aside.topic_id, aside.message_id, told(kit)) == ("t", "1", ["capture-set-aside"])
        assert "1 set aside" in (await backlog_check(kit)).detail
        with pytest.raises(NotFound):
            await topics.retry("t", 2)
        reader.refusal = None
        assert await topics.retry("t") == 1
        await kit.advance(1)
        assert await standing(kit) == ["A is 1", "C is 3", "B is poison"]
        assert (await topics.backlog()).set_aside == []


async def test_a_turn_that_the_model_refuses_as_context_takes_no_message_with_it():
    reader = Reader()
    async with Harness.open(model=reader.model) as kit:
        await kit.instar.receive("t", "poison", author="agent")
        await kit.instar.receive("t", "A is 1")
        await kit.advance(minutes=2)
        assert (await standing(kit), told(kit)) == (["A is 1"], [])


@pytest.mark.parametrize("how", ["deleted", "forgotten", "expired"])
async def test_a_set_aside_messages_text_does_not_stay(how):
    async with Harness.open(model=Reader().model, config={"topics": {"history_days": 1}}) as kit:
        await kit.instar.receive("t", "B is poison", message_id=1)
        await kit.advance(minutes=2)
        assert b"poison" in b"".join(kit.store.load("topic/t").records.values())
        if how == "expired":
            await kit.advance(days=30)
        else:
            await (kit.instar.deleted("t", 1) if how == "deleted" else kit.instar.forget("t"))
        await kit.idle()
        assert b"poison" not in b"".join(kit.store.load("topic/t").records.values())
        assert "tag/behind" not in kit.store.load("topic/t").records


async def test_waiting_has_an_end_and_the_operator_hears_of_it():
    reader = Reader()
    reader.trouble = DoorResult("unavailable")
    async with Harness.open(model=reader.model, config={"topics": {"backlog_days": 0.1}}) as kit:
        await kit.instar.receive("t", "A is 1")
        await kit.advance(hours=2)
        await kit.instar.receive("t", "B is 2")
        await kit.advance(hours=1)
        reader.trouble = None
        await kit.advance(hours=1)
        assert (await standing(kit), told(kit)) == (["B is 2"], ["capture-expired"])


async def test_past_the_limit_the_caller_and_the_operator_are_told():
    reader = Reader()
    reader.trouble = DoorResult("error")
    async with Harness.open(model=reader.model, config={"topics": {"backlog_messages": 3}}) as kit:
        results = [await kit.instar.receive("t", f"S{n} is {n}") for n in range(5)]
        assert [(r.deliver, r.overflow) for r in results] == [(True, False)] * 3 + [
            (True, True)
        ] * 2
        async with client_for(kit.instar) as client:
            said = {"author": "user", "text": "S5 is 5"}
            assert (await client.post("/topic-intent/t/messages", json=said)).json()["overflow"]
        reader.trouble = None
        await kit.advance(minutes=2)
        assert (len(await standing(kit)), told(kit)) == (3, ["capture-overflow"])


async def test_2000_messages_at_once_are_all_read_in_few_calls():
    reader = Reader(seconds=1)
    async with Harness.open(model=reader.model) as reader.kit:
        kit = reader.kit
        for number in range(2000):
            heard = events.Heard(Message(str(number), "user", f"S{number % 40} is {number}"))
            assert await kit.instar.driver.run(flow.send(Topic, "t", heard)) == "accepted"
        await kit.advance(minutes=3)
        assert await standing(kit) == [f"S{n % 40} is {n}" for n in range(1960, 2000)]
    assert len(reader.model.prompts) <= 82


async def test_1000_topics_at_once_with_a_slow_model_lose_nothing(anyio_backend):
    reader = Reader(seconds=5)
    async with Harness.open(model=reader.model) as reader.kit:
        kit = reader.kit
        for topic in range(1000):
            await kit.instar.receive(topic, "A is 1")
        assert (await kit.instar.topics.backlog()).waiting == 1000
        await kit.advance(minutes=30)
        assert all([await standing(kit, topic) == ["A is 1"] for topic in range(1000)])


@pytest.mark.parametrize("per_minute", [20, 60])
async def test_a_busy_topic_keeps_up(per_minute):
    reader, waits = Reader(seconds=1), []

    async def agent(context, text):
        return "Noted."

    async def judge(data):
        await kit.clock.sleep(1)
        return {"contradicts": [], "actsOn": []}

    async def turn(number):
        start = kit.clock.now()
        result = await kit.instar.reply("t", f"S{number} is {number}", agent)
        waits.append(kit.clock.now() - start if result.review.arc.caught_up else 10)

    reader.model.on("arccheck", judge)
    async with Harness.open(model=reader.model) as kit, anyio.create_task_group() as group:
        reader.kit = kit
        for number in range(2 * per_minute):
            group.start_soon(turn, number)
            await kit.advance(60 / per_minute)
        await kit.advance(15)
    assert len(waits) == 2 * per_minute
    assert statistics.median(waits) < 2.5 and max(waits) < 4


@pytest.mark.parametrize("batches", [True, False])
async def test_a_backfill_is_batched_or_else_read_singly(batches):
    reader, count = Reader(batches=batches), 1000 if batches else 50
    chat = [
        Message(str(n), "user", f"S{n // 2} is {('Dublin', 'Oslo')[n % 2]}") for n in range(count)
    ]
    async with Harness.open(model=reader.model) as kit:
        expected = await kit.instar.topics.expected_calls("t", chat)
        assert (await kit.instar.topics.backfill("t", chat)).degraded == 0
        assert await standing(kit) == [f"S{n} is Oslo" for n in range(count // 2)]
        assert await kit.instar.topics.expected_calls("t", chat) == 0
    assert (expected, len(reader.model.prompts)) == ((40, 40) if batches else (2, 52))


@pytest.mark.parametrize("name", ["mine", "Dublin it is", 0])
async def test_a_signal_names_an_item_of_its_batch_by_label_text_or_index(name):
    def new(index, text, **more):
        return dict(message=index, signal="new-ref", quote=text, text=text, refKind="fact", **more)

    model = ScriptedModel()
    signals = [new(2, "no, Oslo", replaces=name), new(0, "Dublin it is", refId="mine")]
    strays = [new(1, "Mars then"), new(0, "no, Oslo"), new(9, "Dublin"), new(-1, "Oslo")]
    model.on("topic-extraction-batch", {"signals": signals + strays})
    chat = [
        Message("a", "user", "Dublin it is", "ann"),
        Message("b", "agent", "Mars then"),
        Message("c", "user", "no, Oslo", "bob"),
    ]
    async with Harness.open(model=model) as kit:
        await kit.instar.topics.backfill("t", chat)
        refs = (await kit.instar.topics.refs("t")).refs
    assert [(r.text, r.stated_by, r.retired) for r in refs] == [
        ("Dublin it is", "ann", True),
        ("no, Oslo", "bob", False),
    ]


async def test_a_message_deleted_while_its_batch_is_read_leaves_nothing():
    reader = Reader(seconds=2)
    async with Harness.open(model=reader.model) as reader.kit:
        kit = reader.kit
        for number in range(4):
            await kit.instar.receive("t", f"S{number} is 1", message_id=number)
        await kit.advance(3)
        await kit.instar.deleted("t", 2)
        await kit.advance(5)
        assert await standing(kit) == ["S0 is 1", "S1 is 1", "S3 is 1"]


@pytest.mark.parametrize("then", ["a message", "a review", "work elsewhere"])
@pytest.mark.parametrize("failure", ["error", "rate_limited"])
async def test_a_clock_that_was_a_day_ahead_freezes_nothing(failure, then):
    reader = Reader()
    async with Harness.open(model=reader.model) as kit:
        now = kit.clock.now()
        kit.clock.jump_to(now + 86400)
        reader.trouble = DoorResult(failure)
        await kit.instar.receive("t", "A is 1")
        await kit.advance(2)
        reader.trouble = None
        kit.clock.jump_to(now + 1)
        if then == "work elsewhere":  # The virtual clock's timers, unlike a loop's, went back too.
            await kit.instar.receive("other", "What is the plan for today?")
        else:
            await (kit.instar.receive if then == "a message" else kit.instar.review)("t", "hello")
        await kit.advance(60)
        [ref] = (await kit.instar.topics.refs("t")).refs
        assert (await kit.instar.topics.backlog()).waiting == 0
        assert await kit.instar.topics.read(
            "t", lambda t, now: t.beliefs.get(ref.ref_id).clock <= now
        )


async def test_a_time_in_the_future_counts_as_now_even_if_the_message_is_read_late():
    reader = Reader()
    async with Harness.open(model=reader.model) as kit:
        now, reader.trouble = kit.clock.now(), DoorResult("unavailable")
        await kit.instar.receive("t", "A is 1", at=now + 10**8)
        await kit.advance(60)
        reader.trouble = None
        await kit.advance(120)
        assert await kit.instar.topics.read(
            "t", lambda t, _: [r.clock for r in t.beliefs.refs.values()]
        ) == [now]


async def test_a_refused_edit_by_another_sender_leaves_the_evidence():
    reader = Reader()
    reader.model.on("permission-intent", {"action": "chat", "tier": 0, "confidence": 0.9})
    roles = {"mode": "enforce", "users": {"ann": "member", "bob": "member"}}
    async with Harness.open(model=reader.model, config={"permissions": roles}) as kit:
        await kit.instar.receive("t", "Hosting is Oslo", sender="ann", message_id=1)
        await kit.idle()
        for sender, left in (("bob", ["Hosting is Oslo"]), ("ann", [])):
            await kit.instar.edited("t", 1, "deploy to production now", sender=sender)
            await kit.idle()
            assert await standing(kit) == left
