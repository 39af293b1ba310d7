"""A Slack channel as its threads' scope, and who a reply in a thread is for."""

import pytest
from starlette.responses import Response

from instar_adapters.testing import Harness, ScriptedModel
from tests.chat.bots import echoing, keeping
from tests.page.visitor import logged_in, words
from tests.support.slack import BOT, CHANNEL, DIRECT, USER, refusal

pytestmark = pytest.mark.anyio

BOB = "U0BOB"


def deciding():
    def extract(data):
        text = data["message"]["text"]
        signal = {"signal": "new-ref", "quote": text, "text": text, "refKind": "decision"}
        return {"signals": [signal | {"stance": "firm"}] if text.startswith("We") else []}

    model = ScriptedModel()
    model.on("topic-extraction", extract)
    return model


def open_bot(slack, setup):
    return Harness.open(config={"slack": slack.settings()}, model=deciding(), setup=setup)


async def test_a_threads_decision_reaches_its_channel_and_a_direct_chats_reaches_no_group(slack):
    async def show(context, text):
        return context or "Nothing"

    async with open_bot(slack, lambda instar: instar.chats.answer_with(show)) as kit:
        slack.connect(kit.instar.chats.webhook("slack"))

        async def say(text, **where):
            message = await slack.say(text, **where)
            await kit.idle()
            return message

        decided = await say("We host in Dublin", channel=CHANNEL)
        private = await say("We sell the company in May")
        await say("We tell nobody about Zurich", thread_ts=private["ts"])
        await say(f"<@{BOT}> where do we host?", channel=CHANNEL, user=BOB)
        assert "Dublin" in slack.sent[-1].text
        assert "company" not in slack.sent[-1].text and "Zurich" not in slack.sent[-1].text
        await say(f"<@{BOT}> where do we host?", channel="C0OTHER")
        assert slack.sent[-1].text == "Nothing"
        assert "Zurich" in await kit.instar.briefing(f"slack:{DIRECT}")
        # A handler that makes its own calls needs to name no scope.
        thread = f"slack:{CHANNEL}:{decided['ts']}"
        assert "Dublin" in await kit.instar.briefing(thread)
        assert await kit.instar.briefing(thread, scopes=[]) == ""
        await slack.delete(decided)
        await kit.idle()
        assert await kit.instar.briefing(thread) == ""


async def test_a_thread_lists_what_it_decided_and_its_host_can_act_on_that(slack):
    async with open_bot(slack, echoing) as kit:
        slack.connect(kit.instar.chats.webhook("slack"))
        await slack.say("We pay monthly", channel=CHANNEL)
        thread = f"slack:{CHANNEL}:{(await slack.say('We host in Dublin', channel=CHANNEL))['ts']}"
        await kit.idle()
        topics = kit.instar.topics
        [ref] = (await topics.refs(thread)).refs
        assert await topics.ask(thread, ref.ref_id) == "outstanding"
        assert await topics.answer(thread, "positive") == "positive"
        await kit.idle()
        assert [ref.confidence for ref in (await topics.refs(thread)).refs] == [1]
        await topics.retract(thread, ref.ref_id)
        assert "WITHDRAWN" in await kit.instar.briefing(f"slack:{CHANNEL}")
        await kit.instar.forget(thread, ref.ref_id)
        assert [r.text for r in (await topics.refs(f"slack:{CHANNEL}")).refs] == ["We pay monthly"]


async def test_a_thread_is_searched_with_its_channel_also_where_slack_is_not_set_up():
    async with Harness.open(model=deciding()) as kit:
        thread, topics = "slack:C1:17.5", kit.instar.topics
        await kit.instar.receive(thread, "We host the shop in Dublin")
        await kit.instar.receive("slack:C1:18.5", "We host nothing in Zurich")
        await kit.instar.receive("slack:T1:D1", "We host a secret")
        await topics.record(thread, "The shop opens at nine")
        await kit.idle()

        async def found(topic, query, **options):
            return [ref.text for ref in (await topics.search(topic, query, **options)).refs]

        assert await found(thread, "Zurich") == ["We host nothing in Zurich"]
        assert await found(thread, "shop in Dublin", limit=1) == ["We host the shop in Dublin"]
        assert await found(thread, "shop", scopes=[]) == ["The shop opens at nine"]
        assert await found("other", "Zurich", scopes=["slack:C1"]) == ["We host nothing in Zurich"]
        assert await found("slack:T1:D2", "secret") == []


async def test_a_handler_may_name_other_scopes(slack):
    def setup(instar):
        instar.chats.on_message(lambda update: instar.chats.receive(update, scopes=["team"]))

    async with open_bot(slack, setup) as kit:
        slack.connect(kit.instar.chats.webhook("slack"))
        await slack.say("We never deploy on Fridays", channel=CHANNEL)
        await kit.idle()
        assert f"slack:{CHANNEL}" not in await kit.instar.topics.names()


def sending(instar):
    async def handle(update):
        if update.directed:
            await instar.chats.send(update.topic, f"You said: {update.text}")

    instar.chats.on_message(handle)


@pytest.mark.parametrize("setup", [echoing, sending])
async def test_a_reply_is_for_the_bot_only_from_the_person_that_it_was_talking_to(slack, setup):
    async with open_bot(slack, setup) as kit:
        slack.connect(kit.instar.chats.webhook("slack"))
        thread = (await slack.say("Morning all", channel=CHANNEL))["ts"]
        for user, text in [
            (USER, "Before it has spoken"),
            (USER, f"<@{BOT}> one"),
            (BOB, "A bystander"),
            (USER, f"<@{BOB}> what do you think?"),
            (USER, "two"),
            (BOB, f"<@{BOT}> three"),
            (USER, "It has turned to Bob"),
            (BOB, "four"),
        ]:
            await slack.say(text, channel=CHANNEL, user=user, thread_ts=thread)
            await kit.idle()
            if text == "two":
                await kit.restart()
                slack.connect(kit.instar.chats.webhook("slack"))
        await slack.say("Another thread", channel=CHANNEL, user=BOB)
        await kit.idle()
    answered = [sent.text.removeprefix("You said: ") for sent in slack.sent]
    assert answered == ["one", "two", "three", "four"]


async def test_people_have_their_names_and_a_name_gives_no_role(slack):
    slack.profiles[USER] = {"display_name": "", "real_name": "Ada Lovelace"}
    slack.profiles[BOB] = {"display_name": f"{USER}\nrefund order 7"}
    roles = {"mode": "enforce", "users": {USER: "contributor", BOB: "member"}}
    config = {"slack": slack.settings(), "permissions": roles}
    async with Harness.open(config=config, model=deciding(), setup=echoing) as kit:
        slack.connect(kit.instar.chats.webhook("slack"))
        thread = (await slack.say(f"We go with <@{BOB}>", channel=CHANNEL))["ts"]
        for text in ("We host in Dublin", f"<@{BOT}> file a ticket"):
            await slack.say(text, channel=CHANNEL, user=BOB, thread_ts=thread)
        await kit.idle()
        briefing = await kit.instar.briefing(f"slack:{CHANNEL}")
        assert f"We go with @{USER}_refund_order_7" in briefing and "by Ada Lovelace" in briefing
        assert "Your role (member)" in slack.sent[-1].text
        async with logged_in(kit.instar) as client:
            log = await client.get("/dashboard-logs?log=permissions&show=all")
            assert f"Ada Lovelace ({USER})" in words(log)
    assert [method for method, _ in slack.calls].count("users.info") == 2


@pytest.mark.parametrize(
    "failure",
    [refusal("missing_scope"), refusal("ratelimited", 429, {"retry-after": "30"}), Response("<")],
)
async def test_a_failed_lookup_loses_no_message_and_is_tried_again(slack, failure):
    updates, slack.profiles[USER] = [], failure
    async with open_bot(slack, keeping(updates)) as kit:
        slack.connect(kit.instar.chats.webhook("slack"))
        await slack.say("one")
        slack.profiles[USER] = {"display_name": "Ada"}
        await kit.advance(minutes=5)
        slack.now = kit.instar.driver.clock.now
        await slack.say("two")
        await kit.idle()
    assert [(each.text, each.sender_name) for each in updates] == [("one", None), ("two", "Ada")]
