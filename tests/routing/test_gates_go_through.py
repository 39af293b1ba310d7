"""Load, a blip or a bad first door costs no customer a checked answer, with default settings."""

from pathlib import Path

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness, ScriptedModel
from tests.support.models import fake_models

pytestmark = pytest.mark.anyio

ORG = {"intent_file": str(Path(__file__).parents[2] / "examples" / "ORG-INTENT.md")}
PASS = {"issue": "", "suggestion": "", "severity": "none", "pass": True}


async def test_a_hundred_turns_at_once_behind_waiting_captures():
    model, told = ScriptedModel(), []

    def slowly(reply):
        async def answer(data):
            await kit.clock.sleep(4)
            return reply

        return answer

    async def agent(context, text):
        return "It ships on Monday."

    async def customer(number):
        turn = await kit.instar.reply(f"c{number}", "Where is my order?", agent, channel="email")
        told.append((turn.text, turn.review.outcome))

    model.on("topic-extraction", slowly({"signals": []}))
    model.on("value-alignment", slowly(PASS))
    async with Harness.open(model=model, config={"org": ORG}) as kit:
        for number in range(150):
            await kit.instar.receive(number, "We will use Postgres for storage.")
        async with anyio.create_task_group() as group:
            for number in range(100):
                group.start_soon(customer, number)
            await kit.advance(20)
            assert told == [("It ships on Monday.", "pass")] * 100
        assert (await kit.instar.topics.backlog()).waiting == 0


async def test_one_529_from_the_only_door():
    async with fake_models() as fake:
        fake.always(lambda data: 529 if len(fake.requests) == 1 else PASS)
        async with Instar.open(":memory:", config={"org": ORG, "models": fake.settings()}) as it:
            assert (await it.review("t", "It ships on Monday.")).outcome == "pass"
    assert len(fake.requests) == 2


async def test_a_first_door_that_reviews_in_prose():
    async with fake_models() as chatty, fake_models() as sound:
        chatty.always("That looks fine to me.")
        sound.always(PASS)
        models = {"order": ["a", "b"], "doors": {"a": chatty.door(), "b": sound.door()}}
        async with Instar.open(":memory:", config={"org": ORG, "models": models}) as instar:
            assert (await instar.review("t", "It ships on Monday.")).outcome == "pass"
            rows = (await instar.models.usage()).rows
    assert [(row.door, row.attempts, row.failures) for row in rows] == [("a", 1, 1), ("b", 1, 0)]
