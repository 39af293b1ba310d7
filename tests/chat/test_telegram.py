"""The Telegram adapter, from `Instar` to a fake Bot API on loopback."""

import pytest

from instar_adapters.chat import Button
from instar_adapters.testing import Harness
from instar_proto import flow
from instar_proto.machine import Notice
from tests.support.telegram import FORUM, USER

pytestmark = pytest.mark.anyio


async def echo(context, text):
    return f"You said: {text}"


def echoing(instar):
    instar.chats.answer_with(echo)


def bot(telegram, db=":memory:", setup=echoing, **settings):
    return Harness.open(db, config={"telegram": telegram.settings(**settings)}, setup=setup)


async def test_a_bot_answers_in_the_topic_and_goes_on_after_a_restart(telegram, tmp_path):
    async with bot(telegram, tmp_path / "a.db") as kit:
        await telegram.say("one")
        await kit.idle()
        await kit.restart()
        await telegram.say("@instar_bot two", chat=FORUM, thread=7)
        await kit.idle()
        assert await kit.instar.topics.names() == [f"telegram:{FORUM}:7", f"telegram:{USER}"]
    assert [(sent.chat, sent.thread, sent.text) for sent in telegram.sent] == [
        (USER, None, "You said: one"),
        (FORUM, 7, "You said: @instar_bot two"),
    ]


@pytest.mark.parametrize("operator", [None, 9])
async def test_a_notice_goes_to_its_topic_or_with_none_to_the_operator(telegram, operator):
    notices = [Notice("n", "yours", "telegram:5"), Notice("n", "ops"), Notice("n", "web", "launch")]
    async with bot(telegram, operator_chat=operator) as kit:
        await kit.instar.driver.run(flow.publish(*notices))
        await kit.idle()
    expected = {(5, "yours"), (9, "ops")} if operator else {(5, "yours")}
    assert {(sent.chat, sent.text) for sent in telegram.sent} == expected


async def test_buttons_work_with_no_message_handler_and_messages_wait_for_one(telegram):
    presses = []

    async def pressed(press):
        presses.append(press)
        return "Granted."

    async with bot(telegram, setup=lambda instar: instar.chats.on_press("tc:", pressed)) as kit:
        chats, topic = kit.instar.chats, f"telegram:{USER}"
        message_id = await chats.send(topic, "May I?", buttons=[Button("Yes", "tc:g:nonce")])
        await telegram.say("hello")
        assert await telegram.press(telegram.sent[0], 0, user=7) == "Granted."
        assert "no longer" in await telegram.press(telegram.sent[0], "other")
        for _ in range(2):
            await chats.remove_buttons(topic, message_id)
        await kit.restart(setup=echoing)
    assert [(p.topic, p.message_id, p.sender, p.data) for p in presses] == [
        (topic, message_id, "7", "tc:g:nonce")
    ]
    assert telegram.sent[0].buttons == []
    assert telegram.texts() == ["May I?", "You said: hello"]


async def test_forum_topics_are_learnt_renamed_created_and_forgotten(telegram):
    async with bot(telegram) as kit:
        launch = await telegram.open_topic("Lunch")
        await telegram.say(None, chat=FORUM, thread=launch, forum_topic_edited={"name": "Launch"})
        await telegram.say("this still replies to the old name", chat=FORUM, thread=launch)
        await telegram.say("in a topic older than the bot", chat=FORUM, thread=7)
        await kit.advance(1)
        created = await kit.instar.chats.create_topic(f"telegram:{FORUM}:7", " Peer\nreview ")
        await kit.restart()
        known = await kit.instar.chats.topics(f"telegram:{FORUM}")
        assert known[0] == created and telegram.topics[FORUM, created.number] == "Peer review"
        assert {(t.number, t.name) for t in known[1:]} == {(launch, "Launch"), (7, "Topic 7")}
        await kit.instar.forget(created.id)
        assert await kit.instar.chats.topics(created.id) == known[1:]
