"""What the operator is told about a model: outages, and the daily probe."""

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.routing import DoorResult
from tests.routing.questions import PLAIN

pytestmark = pytest.mark.anyio

DOWN = DoorResult("error", detail="HTTP 503: the service failed")


class Model:
    def __init__(self, reply="{}"):
        self.reply = reply

    async def __call__(self, prompt):
        return self.reply


async def ask(instar, times=1):
    for _ in range(times):
        await instar.models.ask(PLAIN)


async def kinds(harness):
    await harness.idle()
    return [notice.kind for notice in harness.notices]


async def problems(instar):
    return {check.name: check.detail for check in await instar.checks() if check.status != "ok"}


async def test_each_outage_is_told_once_and_outlasts_a_restart():
    model = Model(DOWN)
    async with Harness.open(model=model) as harness:
        for _ in range(2):
            await ask(harness.instar, 10)
            await harness.restart(down=3600)
        assert await kinds(harness) == ["model-down"]
        assert "HTTP 503" in (await problems(harness.instar))["outage of callable"]
        for model.reply in ("{}", DOWN, "{}"):
            await ask(harness.instar, 5)
        assert await kinds(harness) == ["model-down", "model-back"] * 2
        assert "outage of callable" not in await problems(harness.instar)


async def test_two_processes_tell_of_one_outage_once(tmp_path):
    model, db = Model(DOWN), tmp_path / "a.db"
    async with (
        Harness.open(db, model=model) as harness,
        Instar.open(db, model=model, worker=False, clock=harness.clock) as other,
    ):
        for model.reply in (DOWN, "{}"):
            for instar in (harness.instar, other):
                await ask(instar, 5)
                await harness.idle()
        assert await kinds(harness) == ["model-down", "model-back"]


async def test_a_blip_or_a_refusal_is_no_outage_and_stores_nothing():
    async def model(prompt):
        await harness.clock.sleep(1)
        return reply

    async with Harness.open(model=model) as harness:
        for reply in (DOWN, "{}", *[DoorResult("error", rejected=True)] * 3):  # noqa: B007
            async with anyio.create_task_group() as group:
                for _ in range(10):
                    group.start_soon(ask, harness.instar)
                await harness.advance(2)
        assert (await kinds(harness), harness.store.keys("door-health")) == ([], [])


async def test_a_long_rate_limit_is_told_at_once():
    async with Harness.open(model=Model(DoorResult("rate_limited", retry_after=300))) as harness:
        await ask(harness.instar)
        assert await kinds(harness) == ["model-down"]


def catching():
    def extract(data):
        text = data["message"]["text"]
        return {"signals": [{"signal": "new-ref", "quote": text[:20], "text": text}]}

    model = ScriptedModel(strict=True)
    model.on("topic-extraction", extract)
    model.on("arccheck", lambda data: {"contradicts": [data["items"][0]["id"]], "actsOn": []})
    return model


async def test_the_probe_is_off_by_default():
    model = catching()
    async with Harness.open(model=model) as harness:
        await harness.advance(days=2)
    assert not model.prompts


async def test_the_probe_tells_once_when_catching_stops_and_once_when_it_resumes():
    model = catching()
    async with Harness.open(model=model, config={"models": {"daily_probe": True}}) as harness:
        await harness.restart()
        assert (len(model.prompts), await kinds(harness)) == (4, [])
        model.on("arccheck", lambda data: DOWN)
        await harness.advance(days=1)
        assert await kinds(harness) == []
        model.on("arccheck", {"contradicts": [], "actsOn": []})
        await harness.advance(days=3)
        assert await kinds(harness) == ["daily-probe"]
        assert "drifts from the goal" in (await problems(harness.instar))["daily probe"]
        await harness.restart(model=catching())
        await harness.advance(days=2)
        assert [len(notice.data["missed"]) for notice in harness.notices] == [2, 0]
