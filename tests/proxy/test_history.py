"""What counts as new in a history, through the core's flows."""

import random

import pytest

from instar_adapters.testing import Harness
from instar_proto import conversation
from instar_proto._proxy import receiving as _hearing
from instar_proto._proxy.answer import Close, Forward
from instar_proto._proxy.receiving import Mask
from instar_proto._proxy.request import Entry
from instar_proto.internal import proxy

pytestmark = pytest.mark.anyio

DEPLOY = "Deploy the payments service to production now"
ROLES = {"permissions": {"mode": "enforce", "users": {"ann": "owner", "max": "member"}}}


def user(*texts):
    return Entry("user", texts)


def agent(text):
    return Entry("agent", (text,))


@pytest.fixture
def taken(monkeypatch):
    """The messages that went to the gates."""
    messages = []

    def receive(assembly, config, incoming):
        messages.append(incoming.message)
        return conversation.receive(assembly, config, incoming)

    monkeypatch.setattr(_hearing, "receive", receive)
    return messages


def typed(taken):
    return [message.text for message in taken if message.author == "user"]


async def send(kit, *entries, reply="Fine.", sender=None):
    """Gives what the model was sent, or None. With no `reply`, the model is never heard from."""
    driver, config, sent = kit.instar.driver, kit.instar.config, []

    async def forward(task):
        sent.append(task)
        return agent(reply)

    async def close(task):
        return agent(task.line or reply)

    heard = await driver.run(
        proxy.receive_request(driver.assembly, config, proxy.Request("t", entries, sender))
    )
    if reply:
        answer = proxy.Answer(driver.assembly, config, heard)
        await driver.run(answer.run(), {Forward: forward, Close: close})
    return sent[0] if sent else None


@pytest.mark.parametrize("seed", range(6))
async def test_each_message_counts_once_whatever_the_client_does(taken, seed):
    chance, said, history = random.Random(seed), [], []
    async with Harness.open() as kit:
        for turn in range(30):
            said.append(chance.choice(["yes", "go on", f"Let us use plan number {turn}"]))
            history.append(user(said[-1]))
            if chance.random() < 0.3:
                await send(kit, *history, reply=None)
            if len(history) > 4 and chance.random() < 0.3:
                summary = [user(f"Up to turn {turn}, much was said.")] * chance.randrange(2)
                history = [*summary, *history[-chance.choice([2, 3, 4]) :]]
            for attempt in range(chance.choice([1, 1, 2])):
                reply = f"This is answer {attempt} in turn {turn}."
                await send(kit, *history, reply=reply)
            history.append(agent(reply))
            if chance.random() < 0.1:
                await kit.restart()
    assert typed(taken) == said


async def test_the_same_words_after_the_same_reply_are_still_new(taken):
    async with Harness.open() as kit:
        for turns in range(4):
            await send(kit, *[user("yes"), agent("Fine.")] * turns, user("yes"))
    assert typed(taken) == ["yes"] * 4 and len({message.id for message in taken}) == 4


async def test_a_client_with_no_history_can_go_back_to_earlier_words(taken):
    async with Harness.open() as kit:
        for text in ("Use Postgres", "Use Postgres", "Use MySQL", "Use Postgres"):
            await send(kit, user(text))
        await kit.advance(hours=2)
        await send(kit, user("Use Postgres"))
    assert typed(taken) == ["Use Postgres", "Use MySQL", "Use Postgres", "Use Postgres"]
    assert len({message.id for message in taken}) == 4


async def test_an_edit_is_new_and_going_back_a_turn_is_not(taken):
    start = [user("Hello"), agent("Fine.")]
    async with Harness.open() as kit:
        await send(kit, start[0])
        await send(kit, *start, user("Use Postgres"))
        await send(kit, *start, user("Use MySQL"))
        await send(kit, *start, user("Use Postgres"))
        await send(kit, start[0])
    assert typed(taken) == ["Hello", "Use Postgres", "Use MySQL"]


async def test_a_message_that_the_client_rewords_or_summarises_counts_once(taken):
    reply = "Postgres it is, from here on."
    async with Harness.open() as kit:
        await send(kit, user("It is noon. Use Postgres"), reply=reply)
        await send(kit, user("Use Postgres"), agent(reply), user("Next"))
        await send(kit, user("Summary of the conversation so far: Postgres."), user("And then"))
    assert typed(taken) == ["It is noon. Use Postgres", "Next", "And then"]


async def test_turns_that_went_past_the_proxy_are_taken_in(taken):
    stock = "Understood, I will keep that in mind."
    async with Harness.open() as kit:
        await send(kit, user("One"), reply=stock)
        await send(kit, user("One"), agent(stock), user("Two"), agent(stock), user("Three"))
    assert typed(taken) == ["One", "Two", "Three"]


async def test_a_refusal_is_repeated_for_a_retry_and_judged_afresh_later(taken):
    async with Harness.open(config=ROLES) as kit:
        assert await send(kit, user(DEPLOY), sender="max") is None
        assert await send(kit, user(DEPLOY), sender="max") is None
        assert len(taken) == 1
        promoted = {"permissions": {"mode": "enforce", "users": {"max": "owner"}}}
        await kit.restart(down=61, config=promoted)
        assert (await send(kit, user(DEPLOY), sender="max")).masks == ()


async def test_a_refused_message_stays_masked_when_moved_merged_or_old():
    async with Harness.open(config=ROLES) as kit:
        await send(kit, user(DEPLOY), sender="ann")
        await send(kit, user("Hi"), agent("Fine."), user(DEPLOY), sender="max")
        await kit.advance(days=30)
        moved = await send(kit, user(DEPLOY), agent("No."), user("Thanks"), sender="max")
        merged = await send(
            kit, user("Hi"), agent("Fine."), user(DEPLOY, "Never mind"), sender="max"
        )
    assert moved.masks == (Mask(0, (0,), True),)
    assert merged.masks == (Mask(2, (0,), False),)


async def test_the_note_goes_before_a_started_answer_and_after_a_tools_result():
    async with Harness.open() as kit:
        await kit.instar.topics.record("t", "We host in Dublin")
        started = await send(kit, user("List them"), agent("["))
        looping = await send(kit, user("List more"), agent(""), Entry("other", results=("a",)))
    assert [note.place for note in (*started.notes, *looping.notes)] == [0, 2]
