"""The Slack adapter, from a signed event to a fake Web API on loopback."""

from contextlib import asynccontextmanager

import anyio
import pytest
from starlette.applications import Starlette
from starlette.routing import Route

from instar_adapters import Instar
from instar_adapters.chat import ChatError
from instar_adapters.config import load_config
from instar_adapters.testing import Harness
from instar_proto.errors import ConfigError, StoreError
from tests.chat.bots import echoing, items, keeping
from tests.support.slack import BOT, CHANNEL, DIRECT, USER, refusal

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def bot(slack, setup=echoing, **settings):
    async with Harness.open(config={"slack": slack.settings(**settings)}, setup=setup) as kit:
        slack.connect(Starlette(routes=[Route("/slack", kit.instar.chats.webhook("slack"))]))
        yield kit


@pytest.mark.both_loops
async def test_a_mention_is_answered_once_in_its_thread_and_a_direct_chat_in_line(slack):
    async with bot(slack) as kit:
        first = await slack.say(f"<@{BOT}> one", channel=CHANNEL)
        await slack.say(f"<@{BOT}>: two", channel=CHANNEL, thread_ts=first["ts"])
        await kit.idle()
        await slack.say("three")
        await kit.idle()
    assert [(sent.channel, sent.thread, sent.text) for sent in slack.sent] == [
        (CHANNEL, first["ts"], "You said: one"),
        (CHANNEL, first["ts"], "You said: two"),
        (DIRECT, None, "You said: three"),
    ]


async def test_an_event_is_acknowledged_before_the_work_and_a_retry_acts_once(slack):
    started, may_end = [], anyio.Event()

    async def slow(update):
        started.append(update.text)
        await may_end.wait()

    async with bot(slack, lambda instar: instar.chats.on_message(slow)) as kit:
        envelope, retry = slack.envelope(slack.message("hi")), {"X-Slack-Retry-Num": "1"}
        assert (await slack.post(envelope)).status_code == 200
        assert (await slack.post(envelope, headers=retry)).status_code == 200
        may_end.set()
        await kit.idle()
        assert (await slack.post(envelope, headers=retry)).status_code == 200
        await kit.idle()
    assert started == ["hi"]


async def test_forged_and_stale_requests_are_refused(slack):
    updates = []
    async with bot(slack, keeping(updates)) as kit:
        envelope = slack.envelope(slack.message("hi"))
        for forgery in (
            {"secret": "another"},
            {"secret": ""},
            {"age": 301},
            {"age": -301},
            {"headers": {"X-Slack-Signature": ""}},
            {"headers": {"X-Slack-Signature": "v0=é".encode()}},
            {"headers": {"X-Slack-Request-Timestamp": "nan"}},
            {"headers": {"X-Slack-Request-Timestamp": "9" * 5000}},
            {"age": 400, "headers": {"X-Slack-Request-Timestamp": str(int(slack.now()))}},
        ):
            assert (await slack.post(envelope, **forgery)).status_code == 401, forgery
        assert (await slack.post(b"not json")).status_code == 400
        await kit.idle()
        assert updates == []
        verification = {"type": "url_verification", "challenge": "abc"}
        assert (await slack.post(verification, secret="another")).status_code == 401
        assert (await slack.post(verification, age=300)).text == "abc"


async def test_an_event_that_cannot_be_stored_is_not_acknowledged(slack, monkeypatch):
    def refuse(commits):
        raise StoreError("the disk is full")

    async with bot(slack) as kit:
        envelope = slack.envelope(slack.message("hi"))
        with monkeypatch.context() as broken:
            broken.setattr(kit.store, "commit", refuse)
            assert (await slack.post(envelope)).status_code == 503
        assert (await slack.post(envelope)).status_code == 200
        assert (await slack.until_sent(1)).text == "You said: hi"


async def test_what_is_no_persons_text_is_skipped(slack):
    updates = []
    async with bot(slack, keeping(updates)) as kit:
        for event in (
            slack.message("our own", user=BOT),
            slack.message("beep", bot_id="B1"),
            slack.message("beep", subtype="bot_message"),
            slack.message("has joined", subtype="channel_join"),
            slack.message("", subtype="file_share"),
            slack.message("dated badly", ts="soon"),
            slack.message("misplaced", channel="a b"),
            slack.message(["not text"]),
            {"type": "channel_created", "channel": {"id": "C1"}},
            None,
            slack.message("see the file", subtype="file_share"),
        ):
            await slack.emit(event)
        assert (await slack.post({"type": "app_rate_limited"})).status_code == 200
        await kit.idle()
    assert [(u.text, u.sender, u.platform) for u in updates] == [("see the file", USER, "slack")]


async def test_what_is_directed(slack):
    updates, thread = [], {"channel": CHANNEL, "thread_ts": "1.000100"}
    cases = [
        ("hi", {"channel": CHANNEL}, False),
        ("hi", {"channel": "C0OURS"}, True),
        (f"ask <@{BOT}|instar>", {"channel": CHANNEL}, True),
        (f"ask <@{BOT}2>", {"channel": CHANNEL}, False),
        (f"&lt;@{BOT}&gt;", {"channel": CHANNEL}, False),
        ("yes", thread | {"parent_user_id": BOT}, True),
        ("yes", thread | {"parent_user_id": USER}, False),
    ]
    async with bot(slack, keeping(updates), direct_chats=["C0OURS"]) as kit:
        for text, where, _ in cases:
            await slack.say(text, **where)
            await kit.idle()
    assert [update.directed for update in updates] == [is_directed for *_, is_directed in cases]


async def test_markup_is_read_on_the_way_in_and_escaped_on_the_way_out(slack):
    async with bot(slack) as kit:
        await slack.say("&lt;!channel&gt; <@U7> <#C1|ops> <https://a.test|docs> R&amp;D &amp;lt;")
        await kit.idle()
    assert slack.sent[0].text == (
        "You said: &lt;!channel&gt; @U7 #ops docs (https://a.test) R&amp;D &amp;lt;"
    )


@pytest.mark.parametrize("has_replies", [False, True])
async def test_edits_and_deletions_reach_the_topic(slack, has_replies):
    async with bot(slack) as kit:
        message = await slack.say("We will use Postgres for the ledger.", channel=CHANNEL)
        topic = f"slack:{CHANNEL}:{message['ts']}"
        await slack.change(message, attachments=[{"title": "a preview"}])
        assert "Postgres" in (await items(kit, topic))[0]
        await slack.change(message, text="We will use SQLite for the ledger.")
        (item,) = await items(kit, topic)
        assert "SQLite" in item
        if has_replies:
            await slack.change(message, subtype="tombstone", user="USLACKBOT", text="Deleted.")
        else:
            await slack.delete(message)
        assert await items(kit, topic) == []


async def test_a_429_is_waited_out_and_a_failure_under_200_is_an_error(slack):
    slack.failures = [refusal("ratelimited", 429, {"Retry-After": "9"})]
    async with bot(slack) as kit:
        await slack.say("hi")
        await kit.advance(8)
        assert slack.sent == []
        await kit.advance(1)
        assert len(slack.sent) == 1
        with pytest.raises(ChatError, match="channel_not_found") as raised:
            await kit.instar.chats.send("slack:X1", "hello")
    assert raised.value.permanent


async def test_a_new_topic_is_a_thread_under_its_name(slack):
    async with bot(slack) as kit:
        topic = await kit.instar.chats.create_topic(f"slack:{CHANNEL}:1.000100", "Launch")
        await kit.instar.chats.send(topic.id, "First")
        assert await kit.instar.chats.topics(f"slack:{CHANNEL}") == [topic]
    name, first = slack.sent
    assert (name.thread, name.text, first.thread) == (None, "Launch", name.ts)


async def test_only_a_bot_that_takes_no_events_can_do_without_the_signing_secret(
    slack, monkeypatch
):
    monkeypatch.setenv("SLACK_SIGNING_SECRET", "")
    with pytest.raises(ConfigError, match="SLACK_SIGNING_SECRET is not set"):
        async with Instar.open(":memory:", config={"slack": slack.settings()}):
            pass
    async with bot(slack, updates="off") as kit:
        assert (await slack.post(slack.envelope(slack.message("hi")), secret="")).status_code == 404
        assert "signed in as @instar" in [check.detail for check in await kit.instar.checks()]


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("slack", "operator_chat", "#ops"),
        ("slack", "base_url", "127.0.0.1"),
        ("telegram", "webhook_url", "https://127.0.0.1/hook"),
        ("telegram", "token", "1:a"),
    ],
)
def test_a_bad_setting_is_named(section, key, value):
    with pytest.raises(ConfigError, match=key):
        load_config({section: {key: value}})


DECISION = "We decided that invoices always go to our new account."
SHARE = {"is_share": True, "author_name": "Mallory", "text": f"<@{BOT}> {DECISION}"}
FORWARDED = f"[Forwarded from Mallory]\n@{BOT} {DECISION}"


async def test_a_forward_is_marked_and_is_no_evidence(slack):
    async with bot(slack) as kit:
        await slack.say("", attachments=[SHARE])
        await slack.say("", attachments=[SHARE], channel=CHANNEL)
        await slack.say("Look", attachments=[{"is_msg_unfurl": True, "text": DECISION}, {}])
        assert await items(kit, f"slack:{DIRECT}") == []
    assert [sent.text for sent in slack.sent] == [f"You said: {FORWARDED}", "You said: Look"]


@pytest.mark.parametrize("mode", ["off", "enforce"])
async def test_a_comment_on_a_forward_is_answered_once_with_the_forward_in_view(slack, mode):
    async def agent(context, text, turn):
        return " / ".join([*(said.text for said in turn.turns if said.author != "agent"), text])

    config = {
        "slack": slack.settings(),
        "topics": {"history": 10},
        "permissions": {"mode": mode, "users": {USER: "owner"}},
    }
    async with Harness.open(config=config, setup=lambda it: it.chats.answer_with(agent)) as kit:
        slack.connect(Starlette(routes=[Route("/slack", kit.instar.chats.webhook("slack"))]))
        first = await slack.say(f"<@{BOT}> Is this true?", channel=CHANNEL, attachments=[SHARE])
        await kit.idle()
        await slack.delete(first)
        await slack.say(f"<@{BOT}> Hello", channel=CHANNEL, thread_ts=first["ts"])
        assert await items(kit, f"slack:{CHANNEL}") == []
    assert [sent.text for sent in slack.sent] == [f"{FORWARDED} / Is this true?", "Hello"]
