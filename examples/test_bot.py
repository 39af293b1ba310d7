"""Testing your own bot over 120 days, in seconds: pytest examples/test_bot.py"""

import pytest

from instar_adapters.testing import Harness

CONFIG = {"beacon": {"enabled": True}}


async def bot(instar, text):
    """The bot under test. It promises a report on anything that it is asked to migrate."""

    async def agent(context, text):
        return "Still Dublin." if "Dublin" in context else "Where do we host?"

    if "migrate" in text:
        await instar.promise("ops", "I will report on the migration")
    return (await instar.reply("ops", text, agent)).text


@pytest.mark.anyio  # On asyncio and on trio.
async def test_it_remembers_goes_quiet_and_asks_again_once_the_decision_has_faded(tmp_path):
    async with Harness.open(tmp_path / "bot.db", config=CONFIG) as kit:
        await bot(kit.instar, "We migrate everything to Dublin")
        answers = []
        for _ in range(4):
            await kit.advance(days=30)
            await kit.restart()
            answers.append(await bot(kit.instar, "Where are we again?"))
    assert answers == ["Still Dublin."] * 3 + ["Where do we host?"]
    assert len(kit.notices) == 4  # Three heartbeats and a pause, and then silence.
