"""`instar.chats` with a platform of the host's own, and with the gates on."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from instar_adapters.chat import ChatError, Platform, Update
from instar_adapters.chat._platform import split
from instar_adapters.testing import Harness
from instar_proto.errors import FeatureOff, StoreError, UsageError
from tests.chat.bots import echo, items, stored_bytes

pytestmark = pytest.mark.anyio

TOPIC = "pager:1"
ENFORCED = {"permissions": {"mode": "enforce", "users": {"ada": "member"}}}


class Pager(Platform):
    name = "pager"

    def __init__(self):
        self.sent, self.is_down = [], False

    async def listen(self, intake):
        self.intake = intake

    async def send(self, topic, text, buttons=()):
        if self.is_down:
            raise ChatError("the pager is down")
        self.sent.append(text)
        return str(len(self.sent))

    async def hear(self, number, text, **more):
        number = str(number)
        update = Update(id=number, topic=TOPIC, message_id=number, text=text, sender="ada", **more)
        await self.intake.put(update)


def bot(pager, handler, db=":memory:", **options):
    def setup(instar):
        instar.chats.add(pager)
        instar.chats.on_message(lambda update: handler(instar, update), timeout=60)

    return Harness.open(db, setup=setup, **options)


async def replying(instar, update):
    await instar.chats.reply(update, echo)


async def own_loop(instar, update):
    if (await instar.chats.receive(update)).deliver:
        review = await instar.review(update.topic, "Done.", channel=update.platform)
        await instar.sent(review, message_id=await instar.chats.send(update.topic, "Done."))


@pytest.mark.parametrize("handler", [replying, own_loop])
async def test_a_refusal_is_sent_once_though_the_handler_and_the_platform_fail(handler):
    pager, attempts = Pager(), []

    async def flaky(instar, update):
        attempts.append(update.id)
        if len(attempts) == 1:  # As if it died between the verdict and the refusal.
            await instar.receive(TOPIC, update.text, sender="ada", message_id=update.message_id)
        else:
            await handler(instar, update)
        if len(attempts) < 3:
            raise RuntimeError

    async with bot(pager, flaky, config=ENFORCED) as kit:
        pager.is_down = True
        await pager.hear(1, "Refund order 4411.")
        await kit.advance(6)
        await kit.restart()
        pager.is_down = False
        await kit.advance(hours=1)
        assert len(attempts) == 3 and len(pager.sent) == 1 and "owner" in pager.sent[0]
        await pager.hear(2, "Refund order 4412.", directed=False)
        await pager.hear(3, "Thanks")
        await kit.idle()
    assert pager.sent[1:] in (["Done."], ["You said: Thanks"])


async def test_a_stored_answer_is_not_drafted_again():
    pager, drafts = Pager(), []

    async def agent(context, text):
        drafts.append(text)
        return "Refunded."

    async def handler(instar, update):
        if (await instar.chats.reply(update, agent)).text:
            raise StoreError("and then this went wrong")

    async with bot(pager, handler, config={"topics": {"enabled": False}}) as kit:
        await pager.hear(1, "hi")
        await kit.advance(hours=1)
        assert kit.store.tasks() == []
    assert (drafts, pager.sent) == (["hi"], ["Refunded."])


@pytest.mark.both_loops
async def test_a_handler_that_hangs_or_is_shut_down_gets_the_message_again():
    pager, attempts = Pager(), []

    async def handler(instar, update):
        attempts.append(update.text)
        if len(attempts) < 3:
            await instar.driver.clock.sleep(None)

    async with bot(pager, handler) as kit:
        await pager.hear(1, "one")
        await pager.hear(2, "two")
        await kit.advance(70)
        assert attempts == ["one", "one"]
        await kit.restart()
    assert attempts == ["one", "one", "one", "two"]


async def test_a_handler_can_forget_its_own_topic(tmp_path):
    pager = Pager()

    async def handler(instar, update):
        if update.text == "/forget":
            await instar.forget(update.topic)
            await instar.chats.send(update.topic, "Forgotten.")
        else:
            await replying(instar, update)

    async with bot(pager, handler, tmp_path / "a.db") as kit:
        await pager.hear(1, "We will use Postgres for the ledger.")
        assert len(await items(kit, TOPIC)) == 1
        await pager.hear(2, "/forget")
        assert await items(kit, TOPIC) == [] and b"Postgres" not in stored_bytes(tmp_path)
        await pager.hear(3, "hi")
        await kit.idle()
    assert pager.sent[1:] == ["Forgotten.", "You said: hi"]


async def test_misuse_is_named():
    async with bot(Pager(), replying) as kit:
        chats = kit.instar.chats
        assert chats.owns(TOPIC) and not any(map(chats.owns, ("pager", "telegram:1", 7)))
        with pytest.raises(FeatureOff, match="in use: pager"):
            await chats.send("telegram:1", "hi")
        with pytest.raises(FeatureOff, match="slack is not in use"):
            chats.webhook("slack")
        with pytest.raises(UsageError, match="blank"):
            await chats.send(TOPIC, " \n")
        with pytest.raises(UsageError, match="already"):
            chats.answer_with(echo)
        with pytest.raises(UsageError, match="name of its own"):
            chats.add(Pager())


@given(st.text("a😀 \n", max_size=200), st.integers(2, 30))
def test_split_parts_fit_and_lose_only_blank_space(text, limit):
    parts = split(text, limit)
    assert all(part.strip() and len(part.encode("utf-16-le")) <= 2 * limit for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())


def test_split_prefers_a_paragraph_to_a_word():
    assert split("one two\n\nsix ten more", 14) == ["one two\n\n", "six ten more"]


@pytest.mark.parametrize(
    ("topic", "channel", "is_posted"),
    [(TOPIC, "Pager", True), (TOPIC, None, True), (TOPIC, "email", False), (None, "pager", False)],
)
async def test_a_released_draft_is_posted_only_where_it_was_reviewed_for(
    tmp_path, topic, channel, is_posted
):
    async def no_verdict(prompt):
        return "Hm."

    (tmp_path / "rules.md").write_text("## Constraints\n- Never name a price")
    config = {"org": {"intent_file": str(tmp_path / "rules.md")}}
    pager = Pager()
    pager.operator_topic = "pager:operator"
    async with bot(pager, replying, config=config, model=no_verdict) as kit:
        org = kit.instar.org
        queued = await org.evaluate("Dear supplier", session="s", topic=topic, channel=channel)
        await org.release(queued.draft_id)
        await kit.idle()
    assert [notice.text for notice in kit.notices] == ["Dear supplier"]
    assert pager.sent == (["Dear supplier"] if is_posted else [])
