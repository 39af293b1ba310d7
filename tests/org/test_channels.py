"""A channel's rules hold in its topic, also where a later call names no channel."""

import pytest

from instar_adapters.testing import Harness

pytestmark = pytest.mark.anyio

RULE, SLIP = "Never reveal supplier prices", "We pay 180."
SCOPES = ["customer:ana", "shop:larch"]


@pytest.fixture
async def instar(gated, rules, model):
    model.on("value-alignment", lambda data: {"pass": not data["constraints"], "issue": "A price."})
    rules.write_text(f"## Constraints\n- [only: larch, direct] {RULE}\n")
    async with Harness.open(**gated()) as kit:
        await kit.instar.topics.record("customer:ana", "Ana lives in York", settled=True)
        yield kit.instar


async def woken(instar, **options):
    briefed = []

    async def agent(context, text):
        briefed.append(context)
        return SLIP

    return await instar.reply("t", "A promise is due.", agent, author="system", **options), briefed[
        0
    ]


async def test_a_wake_up_has_the_channel_and_scopes_of_its_topic(instar):
    await instar.receive("t", "Where is it?", sender="ana", channel="larch", scopes=SCOPES)
    turn, context = await woken(instar)
    assert RULE in context and "York" in context and turn.review.outcome == "hold"
    turn, context = await woken(instar, channel="birch", scopes=["shop:birch"])
    assert RULE not in context and "York" not in context and turn.text == SLIP


async def test_a_wake_up_has_no_scope_that_only_some_of_a_group_named(instar):
    await instar.receive("t", "Hello", sender="ben", scopes=["customer:ben"])
    await instar.receive("t", "Where is it?", sender="ana", scopes=SCOPES)
    assert "York" not in (await woken(instar))[1]


async def test_a_briefing_and_the_checks_take_the_channel_of_the_message(instar):
    await instar.receive("t", "What do you pay?", channel="larch", message_id=1)
    assert RULE in await instar.briefing("t")
    assert (await instar.review("t", SLIP)).outcome == "block"
    assert (await instar.check_action("t", "send", {"text": SLIP})).outcome == "breaks-rule"
    await instar.receive("t", "And now?", message_id=2)
    assert RULE not in await instar.briefing("t") and (await instar.review("t", SLIP)).send
    assert not (await instar.review("t", SLIP, message_id=1)).send


async def test_a_held_call_keeps_that_channel_for_its_later_checks(instar):
    @instar.tool(action="low-write", approval=True, review=False)
    async def refund(euros: int) -> str:
        return "Refunded."

    await instar.receive("t", "Refund me", channel="larch", message_id=1)
    with instar.tools.turn("t", sender="ana", message_id=1):
        await refund(9)
    assert [call.channel for call in await instar.tools.waiting()] == ["larch"]


async def test_an_internal_channel_is_not_taken_over(instar):
    await instar.receive("t", "What do we pay?", channel="direct")
    assert (await instar.review("t", "Hello")).draft.channel is None
