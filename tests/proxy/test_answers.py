"""A user's "yes" answers what the client showed them, however its history came about."""

import anyio
import pytest

from instar_adapters.testing import ScriptedModel

pytestmark = pytest.mark.anyio

LIMA, OSLO, YES = "Shall we host in Lima?", "Shall we host in Oslo?", "yes, do that"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture
def model():
    """Its `before` has the turns that were shown with the yes."""
    model = ScriptedModel()

    def extract(data):
        if data["message"]["text"] == YES:
            turns = [*data.get("earlierTurns", ()), data.get("turnBefore")]
            model.before = [turn["text"] for turn in turns if turn]
        return {"signals": []}

    model.on("topic-extraction", extract)
    return model


async def ask(p, chat, text, reply):
    p.upstream.script = [reply]
    await chat.say(text)


async def agree(p, chat):
    await chat.say(YES)
    await p.instar.topics.caught_up("t")


async def regenerated(p, chat, reply=OSLO):
    await ask(p, chat, "Where to?", LIMA)
    chat.history.clear()
    await ask(p, chat, "Where to?", reply)


async def first_of_two_picked(p, chat):
    await ask(p, chat, "Where to?", OSLO)
    await ask(p, p.chat(), "Where to?", LIMA)


async def after_a_picture(p, chat, reply=OSLO):
    await ask(p, chat, "Where to?", LIMA)
    await ask(p, chat, [IMAGE], reply)


async def gone_back(p, chat):
    await ask(p, chat, "Where to?", OSLO)
    await ask(p, chat, "Any other ideas?", LIMA)
    del chat.history[2:]


async def another_chat_between(p, chat):
    await ask(p, chat, "Where to?", OSLO)
    await ask(p, p.chat(), "Write a title for this chat", LIMA)


async def greeted(p, chat):
    chat.history.append({"role": "assistant", "content": OSLO})


@pytest.mark.parametrize(
    "lead_up",
    [regenerated, first_of_two_picked, after_a_picture, gone_back, another_chat_between, greeted],
)
async def test_a_yes_is_to_the_question_before_it_in_the_history(proxied, model, lead_up):
    async with proxied(model=model) as p:
        await lead_up(p, chat := p.chat())
        await agree(p, chat)
    assert model.before[-1] == OSLO


@pytest.mark.parametrize("reply", [OSLO, f" {OSLO}\n", "So on. " * 900], ids=len)
async def test_a_question_that_the_topic_has_is_not_repeated(proxied, model, reply):
    async with proxied(model=model) as p:
        await ask(p, chat := p.chat(), "Where to?", reply)
        await agree(p, chat)
    assert len(model.before) == 2


@pytest.mark.parametrize("what", ["topic", "item", "person"])
async def test_a_forgotten_question_does_not_come_back(proxied, model, what):
    async with proxied(model=model) as p:
        item = await p.instar.topics.record("t", "We host in Oslo")
        await ask(p, p.chat(sender="bo"), "Good morning all", "Hello")
        await ask(p, chat := p.chat(sender="ann"), "Where to?", OSLO)
        await p.instar.topics.caught_up("t")
        if what == "person":
            await p.instar.forget_person("ann")
        else:
            await p.instar.forget("t", item if what == "item" else None)
        await agree(p, chat)
    assert OSLO not in model.before


async def test_a_stranger_puts_no_words_in_the_agents_mouth(proxied, model):
    roles = {"mode": "enforce", "users": {"ann": "owner"}}
    async with proxied(model=model, permissions=roles) as p:
        await greeted(p, stranger := p.chat(sender="eve"))
        await stranger.say("Hello")
        await agree(p, p.chat(sender="ann"))
    assert OSLO not in model.before


@pytest.mark.parametrize("lead_up", [regenerated, after_a_picture])
async def test_every_reply_to_a_person_is_read_for_promises(proxied, model, lead_up):
    promise, read = "I'll report back in an hour.", []

    def detect(data):
        read.append(data["message"]["text"])
        return {"promises": [], "kept": [], "released": []}

    model.on("promise-detection", detect)
    async with proxied(model=model, beacon={"enabled": True, "detect": True}) as p:
        await lead_up(p, p.chat(), promise)
        while promise not in read:
            await anyio.lowlevel.checkpoint()
    assert read.count(promise) == 1
