"""The Telegram adapter, from `Instar` to a fake Bot API on loopback."""

import logging
import os
import subprocess
import sys
import traceback

import anyio
import httpx
import pytest

from instar_adapters import Instar
from instar_adapters.chat import Button, ChatError
from instar_adapters.testing import Harness, VirtualClock
from instar_proto import flow
from instar_proto.errors import ConfigError, StoreError, TooLarge
from instar_proto.machine import Notice
from tests.chat.bots import echoing, items, keeping, stored_bytes
from tests.conftest import DEAD_END
from tests.support.telegram import BOT, FORUM, TOKEN, USER

pytestmark = pytest.mark.anyio

PRIVATE = f"telegram:{USER}"
SECRET_HEADER = {"X-Telegram-Bot-Api-Secret-Token": "hook-secret"}


def bot(telegram, db=":memory:", setup=echoing, **settings):
    return Harness.open(db, config={"telegram": telegram.settings(**settings)}, setup=setup)


@pytest.mark.both_loops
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
        (FORUM, 7, "You said: two"),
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


async def test_a_press_is_neither_stored_nor_logged_even_if_its_handler_fails(
    telegram, tmp_path, caplog
):
    async def pressed(press):
        logging.getLogger("host").info("got %r", press)
        raise KeyError(press.data)

    caplog.set_level(logging.DEBUG)
    async with bot(telegram, tmp_path / "a.db") as kit:
        kit.instar.chats.on_press("tc:", pressed)
        await kit.instar.chats.send(PRIVATE, "May I?", buttons=[Button("Yes", "tc:g:n0nce")])
        assert "went wrong" in await telegram.press(telegram.sent[0], 0)
        with pytest.raises(TooLarge, match="64 bytes"):
            await kit.instar.chats.send(PRIVATE, "May I?", buttons=[Button("Yes", "é" * 33)])
        assert b"n0nce" not in stored_bytes(tmp_path)
    assert "KeyError" in caplog.text and "n0nce" not in caplog.text


async def test_nothing_is_fetched_until_somebody_wants_it(telegram):
    async with bot(telegram, setup=None) as kit:
        await kit.instar.chats.send(PRIVATE, "hello")
        await kit.restart(setup=echoing, worker=False)
        await kit.instar.chats.send(PRIVATE, "again")
    assert [method for method, _ in telegram.calls] == ["sendMessage"] * 2


async def test_only_one_process_polls(telegram, tmp_path):
    options = {"config": {"telegram": telegram.settings()}, "clock": VirtualClock()}
    async with Instar.open(tmp_path / "a.db", setup=echoing, **options):
        await telegram.say("one")
        async with Instar.open(tmp_path / "a.db", setup=echoing, **options):
            await telegram.say("two")
            await telegram.say("three")
            await telegram.until_sent(3)
    # Only a poller that has just started asks with no offset.
    assert sum(m == "getUpdates" and "offset" not in given for m, given in telegram.calls) == 1


async def test_what_is_directed_and_which_topic_it_is_in(telegram):
    updates, group = [], {"chat": FORUM}
    ours = {"message_id": 5, "chat": {"id": FORUM}, "from": BOT}
    cases = [
        ("hi", {}, True),
        ("hi", {"chat": -5}, True),
        ("hi", group, False),
        ("😀😀 ask @Instar_Bot", group, True),
        ("@instar_bot_two hi", group, False),
        ("mail me@instar_bot", group, False),
        ("/status", group, True),
        ("/status@other_bot", group, False),
        ("look in /tmp", group, False),
        ("yes", group | {"reply_to_message": ours, "message_thread_id": 5}, True),
        ("in a topic that the bot made", group | {"thread": 7}, False),
    ]
    async with bot(telegram, setup=keeping(updates), direct_chats=[-5]) as kit:
        for text, where, _ in cases:
            await telegram.say(text, **where)
            await kit.idle()
    assert [(u.text, u.directed) for u in updates] == [(text, is_) for text, _, is_ in cases]
    assert [u.topic for u in updates[-2:]] == [f"telegram:{FORUM}", f"telegram:{FORUM}:7"]


async def test_the_bots_name_is_dropped_from_the_start_of_a_request(telegram):
    updates = []
    async with bot(telegram, setup=keeping(updates)) as kit:
        for text in ("@instar_bot, refund it", "/deploy@instar_bot now", "@instar_bot"):
            await telegram.say(text, chat=FORUM)
        await kit.idle()
    assert [u.text for u in updates] == ["refund it", "/deploy now", "@instar_bot"]


async def test_group_talk_is_heard_but_not_answered(telegram):
    async with bot(telegram) as kit:
        await telegram.say("We will use Postgres for the ledger.", chat=FORUM)
        assert len(await items(kit, f"telegram:{FORUM}")) == 1
    assert telegram.sent == []


async def test_what_is_no_persons_text_is_skipped_and_holds_nothing_up(telegram):
    updates, stand_in = [], {"from": {"id": 1087968824, "is_bot": True}}
    async with bot(telegram, setup=keeping(updates)) as kit:
        telegram.queue(poll={"id": "1"})
        telegram.queue(message={"message_id": "x", "chat": None})
        telegram.queue(message=telegram.message(new_chat_title="Vans"))
        telegram.queue(message=telegram.message("dated badly", date=-1))
        telegram.queue(message=telegram.message("beep", **{"from": {"id": 8, "is_bot": True}}))
        telegram.queue(message=telegram.message("post", is_automatic_forward=True))
        telegram.queue(message=telegram.message(caption="a caption", photo=[]))
        await telegram.say("an anonymous admin", sender_chat={"id": FORUM}, **stand_in)
        await kit.idle()
    assert [(u.text, u.sender) for u in updates] == [
        ("a caption", str(USER)),
        ("an anonymous admin", str(FORUM)),
    ]


async def test_half_an_emoji_does_not_stop_the_poller(telegram):
    async with bot(telegram) as kit:
        await telegram.deliver(message=telegram.message() | {"text": "cut \ud83d, whole 😀"})
        await kit.idle()
    assert telegram.texts() == ["You said: cut ?, whole 😀"]


async def test_an_edit_replaces_what_the_message_said(telegram):
    async with bot(telegram) as kit:
        message = await telegram.say("We will use Postgres for the ledger.")
        await kit.idle()
        await telegram.edit(message, "We will use SQLite for the ledger.")
        (item,) = await items(kit, PRIVATE)
    assert "SQLite" in item and len(telegram.sent) == 1


async def test_an_update_is_not_confirmed_until_it_is_stored(telegram, monkeypatch, caplog):
    def refuse(commits):
        raise StoreError("the disk is full")

    async with bot(telegram) as kit:
        with monkeypatch.context() as broken:
            broken.setattr(kit.store, "commit", refuse)
            update = telegram.queue(message=telegram.message("hello"))
            await until_logged(caplog, "disk is full")
        assert telegram.unconfirmed == [update]
        await kit.advance(1)
        assert (await telegram.until_sent(1)).text == "You said: hello"


async def test_a_redelivered_update_acts_once_even_after_a_restart(telegram, tmp_path):
    updates = []
    async with bot(telegram, tmp_path / "a.db", keeping(updates)) as kit:
        message = await telegram.say("hello")
        await kit.idle()
        await kit.restart(down=86400)
        await telegram.deliver(message=message)
        await kit.idle()
    assert len(updates) == 1


async def test_a_long_answer_is_split_and_a_failed_part_repeats_nothing_else(telegram):
    answer, turns = " ".join(["😀 word"] * 1500), []

    async def agent(context, text):
        turns.append(text)
        return answer

    async def fail_once(**arguments):
        del telegram._sendMessage
        telegram.fail("sendMessage", 502)
        return await telegram._sendMessage(**arguments)

    telegram._sendMessage = fail_once
    async with bot(telegram, setup=lambda instar: instar.chats.answer_with(agent)) as kit:
        await telegram.say("go")
        await kit.idle()
        assert len(telegram.sent) == 1
        await kit.restart(down=60)
    assert "".join(telegram.texts()) == answer and len(telegram.sent) == 3 and turns == ["go"]


async def test_a_429_is_waited_out(telegram):
    telegram.fail("sendMessage", 429, "Too Many Requests", retry_after=17)
    async with bot(telegram) as kit:
        await telegram.say("hi")
        await kit.advance(16)
        assert telegram.sent == []
        await kit.advance(1)
    assert telegram.texts() == ["You said: hi"]


async def test_a_send_that_can_never_work_does_not_hold_up_the_topic(telegram, caplog):
    telegram.fail("sendMessage", 403, "Forbidden: bot was blocked by the user")
    async with bot(telegram) as kit:
        await telegram.say("one")
        await telegram.say("two")
        await kit.idle()
    assert telegram.texts() == ["You said: two"] and "blocked by the user" in caplog.text


async def test_a_group_that_became_a_supergroup_still_gets_its_message(telegram):
    telegram.fail("sendMessage", 400, "group chat was upgraded", migrate_to_chat_id=FORUM)
    async with bot(telegram) as kit:
        await kit.instar.chats.send("telegram:-5", "hello")
    assert telegram.texts(FORUM) == ["hello"]


async def test_the_token_reaches_no_log_or_exception(telegram, caplog):
    async def failure(kit):
        with pytest.raises(ChatError) as raised:
            await kit.instar.chats.send(PRIVATE, "hello")
        assert raised.value.__context__ is None
        return "".join(traceback.format_exception(raised.value))

    caplog.set_level(logging.DEBUG)
    async with bot(telegram) as kit:
        await telegram.say("hi")
        await kit.idle()
        telegram.fail("sendMessage", 404, f"Not Found: /bot{TOKEN}/sendMessage")
        shown = await failure(kit)
        await kit.restart(config={"telegram": telegram.settings(base_url=DEAD_END)})
        shown += await failure(kit) + repr(await kit.instar.checks())
    assert "/bot[redacted]/sendMessage" in caplog.text and "ConnectError" in shown
    assert TOKEN.partition(":")[2] not in caplog.text + shown


@pytest.mark.parametrize(("token", "problem"), [("", "not set"), ("my secret", "malformed")])
async def test_a_bad_token_stops_a_bot_but_not_a_command(telegram, monkeypatch, token, problem):
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", token)
    config = {"telegram": telegram.settings()}
    with pytest.raises(ConfigError, match=f"TELEGRAM_BOT_TOKEN is {problem}") as raised:
        async with Instar.open(":memory:", config=config):
            pass
    assert "my secret" not in str(raised.value)
    async with Instar.open(":memory:", config=config, worker=False) as instar:
        assert ("telegram", "error") in [(c.name, c.status) for c in await instar.checks()]


async def test_the_webhook_is_registered_and_takes_only_what_telegram_sent(telegram, monkeypatch):
    monkeypatch.setenv("TELEGRAM_WEBHOOK_SECRET", "hook-secret")
    update = {"update_id": 1, "message": telegram.message("hi")}
    async with bot(telegram, updates="webhook", webhook_url="https://127.0.0.1/hook") as kit:
        await telegram.until(lambda: telegram.webhook)
        transport = httpx.ASGITransport(kit.instar.chats.webhook("telegram"))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:

            async def status(headers=SECRET_HEADER, **body):
                return (await client.post("/hook", headers=headers, **body)).status_code

            assert await status({}, json=update) == 401
            assert await status(dict.fromkeys(SECRET_HEADER, "é".encode()), json=update) == 401
            for junk in (b"", b"[]", b"\xff", b'{"a":' * 100_000):
                assert await status(content=junk) == 400
            assert await status(content=b" " * 2_000_000) == 413
            assert (await client.get("/hook")).status_code == 405
            await kit.idle()
            assert telegram.sent == []
            assert await status(json={"update_id": 2, "poll": {}}) == 200
            assert [await status(json=update), await status(json=update)] == [200, 200]
            await kit.restart()
            assert await status(json={"update_id": 3, "message": telegram.message("late")}) == 503
    assert telegram.texts() == ["You said: hi"]
    assert telegram.webhook["secret_token"] == "hook-secret"


async def test_a_polling_bot_has_no_webhook(telegram):
    async with bot(telegram) as kit:
        transport = httpx.ASGITransport(kit.instar.chats.webhook("telegram"))
        async with httpx.AsyncClient(transport=transport) as client:
            response = await client.post("http://127.0.0.1/", json={"update_id": 1})
    assert response.status_code == 404


async def test_a_bot_api_on_this_machine_takes_no_proxy(telegram, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ALL_PROXY", DEAD_END)
    async with bot(telegram, updates="off") as kit:
        await kit.instar.chats.send(PRIVATE, "Hello")
    assert [sent.text for sent in telegram.sent] == ["Hello"]


def test_httpx_is_not_imported_until_it_is_needed():
    code = "import sys, instar_adapters.chat._telegram, instar_adapters.areas.chats;"
    subprocess.run([sys.executable, "-c", code + "sys.exit('httpx' in sys.modules)"], check=True)


async def until_logged(caplog, text):
    with anyio.fail_after(30):
        while text not in caplog.text:
            await anyio.lowlevel.checkpoint()
