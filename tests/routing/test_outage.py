"""With every door down, each area takes its fallback in time, and the operator sees why."""

from pathlib import Path

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.routing import DoorResult
from tests.routing.questions import PLAIN
from tests.support.http import client_for

pytestmark = pytest.mark.anyio

ROOT = Path(__file__).parents[2]


class Doors:
    """Two doors that work until they hang."""

    def __init__(self):
        self.are_down = False

    def open(self, **sections):
        doors = {name: {"kind": "callable"} for name in "ab"}
        models = {"order": list(doors), "doors": doors}
        return Harness.open(config={"models": models, **sections}, setup=self._register)

    def _register(self, instar):
        async def model(prompt):
            if self.are_down:
                await instar.driver.clock.sleep(None)
            return await ScriptedModel()(prompt)

        for name in "ab":
            instar.models.register(name, model)


async def timed(harness, call):
    """Gives a call's result and the virtual seconds that it took."""
    start, ended = harness.clock.now(), []

    async def run():
        ended.extend([await call, harness.clock.now() - start])

    async with anyio.create_task_group() as group:
        group.start_soon(run)
        await harness.advance(300)
    return ended


async def test_capture_delays_nothing_and_arccheck_fails_open():
    doors = Doors()
    async with doors.open() as harness:
        await harness.instar.receive("t", "We will use Postgres for storage.")
        await harness.idle()
        doors.are_down = True
        review, seconds = await timed(harness, harness.instar.review("t", "I set up MongoDB."))
        assert (review.send, review.arc.fire, seconds) == (True, False, 30 + 15)
        inbound, seconds = await timed(harness, harness.instar.receive("t", "Deploy on Fridays."))
        assert (inbound.deliver, seconds) == (True, 0)


@pytest.mark.parametrize(
    ("sections", "limit"),
    [
        ({"hub": {"mode": "live", "topic": 1}}, 4),
        ({"permissions": {"mode": "enforce", "users": {"U": "owner"}}}, 8 + 5),
    ],
)
async def test_an_inbound_gate_falls_back(sections, limit):
    doors = Doors()
    doors.are_down = True
    async with doors.open(**sections) as harness:
        if "hub" in sections:
            await harness.instar.hub.surface("thread", "a peer")
        receiving = harness.instar.receive(1, "open this one", sender="U")
        inbound, seconds = await timed(harness, receiving)
    assert (inbound.deliver, seconds) == (True, limit)


async def test_the_review_gate_holds_an_external_draft():
    doors = Doors()
    doors.are_down = True
    async with doors.open(org={"intent_file": str(ROOT / "examples/ORG-INTENT.md")}) as harness:
        review, seconds = await timed(harness, harness.instar.review("t", "Hi", channel="email"))
    assert (review.send, seconds) == (False, 10 + 5)


async def test_the_beacon_reports_progress_in_fixed_words():
    doors, output = Doors(), ["starting"]
    doors.are_down = True
    async with doors.open(beacon={"enabled": True}) as harness:
        harness.instar.beacon.watch("t", lambda: output[-1])
        await harness.instar.promise("t", "I'll report back")
        await harness.idle()
        output.append("half of the rows are imported")
        await harness.advance(600 + 29)
        assert not harness.notices
        await harness.advance(1)
        [notice] = harness.notices
    assert [item["kind"] for item in notice.data["notices"]] == ["progress"]


async def test_the_service_shows_usage_and_a_shut_door():
    async def limited(prompt):
        return DoorResult("rate_limited", input_tokens=7)

    async with Harness.open(model=limited) as harness, client_for(harness.instar) as client:
        await harness.instar.models.ask(PLAIN)
        assert (await client.get("/models/usage")).json()["today"]["tokens"] == 7
        [row] = (await client.get("/models/attempts")).json()["attempts"]
        assert row["entry"]["outcome"] == "rate_limited"
        assert (await client.get("/models/usage?days=0")).status_code == 400
        assert "callable is rate limited until" in (await client.get("/dashboard")).text


@pytest.mark.parametrize("reply", [None, object(), DoorResult("ok", "{}", input_tokens=1.5)])
async def test_a_function_that_gives_nonsense_fails_and_spoils_no_count(reply):
    async def model(prompt):
        return reply

    async with Harness.open(model=model) as harness:
        assert (await harness.instar.models.ask(PLAIN)).failure == "error"
        await harness.restart()
        assert (await harness.instar.models.usage()).today.calls == 1


@pytest.mark.both_loops
async def test_a_call_that_has_returned_is_in_the_attempts():
    for _ in range(10):  # trio varies the order of tasks.
        async with Instar.open(":memory:", model=ScriptedModel()) as instar:
            await instar.models.ask(PLAIN)
            assert len(await instar.models.attempts()) == 1
