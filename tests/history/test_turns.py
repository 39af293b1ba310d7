"""A turn's row, and the answer that a redelivery carries."""

import pytest

from instar_adapters.testing import Harness
from tests.history.conftest import GATED, REFUSED, answering, listed
from tests.people.scene import where
from tests.proxy.conftest import api, proxied  # noqa: F401
from tests.support.judges import objecting_to
from tests.support.upstream import Says

pytestmark = pytest.mark.anyio

QUESTION, DRAFTS = "Where do we host?", ("In Oslo.", "In Dublin.")


async def state_items(instar):
    await instar.topics.record("team", "Never deploy on Fridays.", kind="rule", settled=True)
    return await instar.topics.record("t", "We host in Dublin.", settled=True)


async def assert_noted(instar, item, holders=("", "team")):
    question, answer = await instar.topics.messages("t")
    assert (question.text, answer.text) == (QUESTION, "In Dublin.")
    row = await instar.topics.read("t", lambda topic, _: topic.history.turn(question.seq))
    assert {holder: len(items) for holder, items in row.briefed.items.items()} == dict.fromkeys(
        holders, 1
    )
    stopped, sent = row.drafts
    assert (stopped.text, stopped.is_checked) == ("In Oslo.", True) and item in stopped.goes_against
    assert (sent.text, sent.is_checked, sent.goes_against, sent.unchecked) == ("", True, (), "")
    assert "Dublin" not in repr(row)


async def test_reply_notes_the_briefing_the_drafts_and_the_checks(db):
    async with Harness.open(db, model=objecting_to("Oslo")) as kit:
        item = await state_items(kit.instar)
        await kit.instar.reply("t", QUESTION, answering(*DRAFTS), scopes=["team"])
        await kit.restart()
        await assert_noted(kit.instar, item)


@pytest.mark.parametrize("named", [{"message_id": "1"}, {}], ids=["by id", "with no id"])
async def test_a_loop_of_ones_own_is_noted_alike(db, named):
    async with Harness.open(db, model=objecting_to("Oslo")) as kit:
        instar, item = kit.instar, await state_items(kit.instar)
        await instar.receive("t", QUESTION, scopes=["team"], **named)
        for draft in DRAFTS:
            review = await instar.review("t", draft, scopes=["team"], **named)
        await instar.sent(review)
        await kit.restart()
        await assert_noted(kit.instar, item)


async def test_the_proxy_is_noted_alike(proxied, tmp_path):  # noqa: F811
    (rules := tmp_path / "rules.md").write_text("## Constraints\n- Never reveal prices\n")
    model = objecting_to("Oslo")
    model.on("value-alignment", {"pass": True})
    async with proxied(model=model, org={"intent_file": str(rules)}) as proxy:
        item = await state_items(proxy.instar)
        proxy.upstream.script = [Says(draft) for draft in DRAFTS]
        await proxy.chat().say(QUESTION)
        await assert_noted(proxy.instar, item, [""])


async def test_a_draft_is_redacted_and_goes_with_its_message():
    async with Harness.open(model=objecting_to("Oslo")) as kit:
        await state_items(kit.instar)
        agent = answering("In Oslo, on card 4111 1111 1111 1111.", "In Dublin.")
        await kit.instar.reply("t", QUESTION, agent, message_id="1")
        assert where(kit.store, "Oslo") and not where(kit.store, "4111 1111")
        await kit.instar.deleted("t", "1")
        assert not where(kit.store, "Oslo")


async def test_a_redelivery_carries_the_first_answer(db):
    async with Harness.open(db, config=GATED) as kit:
        agent = answering("In Dublin.", "A second answer.")

        def deliver(text, message_id, sender="ann"):
            return kit.instar.reply("t", text, agent, message_id=message_id, sender=sender)

        first, refused = await deliver(QUESTION, 1), await deliver(REFUSED, 2, "bo")
        assert (first.text, first.first_answer, refused.first_answer) == ("In Dublin.", None, None)
        await kit.restart(down=90 * 86400)
        again = await deliver(QUESTION, 1)
        assert (again.text, again.first_answer) == (None, "In Dublin.")
        again = await deliver(REFUSED, 2, "bo")
        assert refused.text and (again.text, again.first_answer) == (None, refused.text)
        assert (await deliver("Hello!", 1, "eve")).first_answer is None  # It was not for her.
        assert len(agent.seen) == 1 and len(await listed(kit.instar)) == 3
        await kit.instar.forget("t")
        assert (await deliver(QUESTION, 1)).first_answer is None


async def test_the_first_answer_to_a_held_draft_is_the_holding_line(db, tmp_path):
    (rules := tmp_path / "rules.md").write_text("## Constraints\n- Never reveal prices\n")
    model = objecting_to("Oslo")
    model.on("value-alignment", {"pass": False, "severity": "block", "issue": "A price."})
    async with Harness.open(db, model=model, config={"org": {"intent_file": str(rules)}}) as kit:
        first, again = [
            await kit.instar.reply("t", "How much?", answering("It is 180."), message_id=1)
            for _ in range(2)
        ]
        assert first.text and "180" not in first.text
        assert (again.text, again.first_answer) == (None, first.text)
