"""Tool calls are rows of the record, which both checks and the guards read."""

import pytest

from instar_adapters.testing import Harness

pytestmark = pytest.mark.anyio


def tools(instar, size=0):
    @instar.tool(once=False)
    async def find(booking: str) -> dict:
        if booking == "none":
            raise LookupError(booking)
        return {"booking": booking, "token": "hunter2", "notes": "x" * size, "cabin": "basic"}

    @instar.tool
    async def cancel(booking: str) -> str:
        """Cancel a whole booking."""
        return "gone"

    return find, cancel


async def rows(h, person="u"):
    topics = (await h.instar.export_person(person))["topics"]
    return [call for topic in topics for call in topic["calls"]]


@pytest.mark.parametrize("is_on", [True, False])
async def test_each_call_that_ends_is_kept_for_30_days(model, is_on):
    async with Harness.open(model=model, config={"topics": {"enabled": is_on}}) as h:
        find, cancel = tools(h.instar, 19_000)
        held = h.instar.tool(lambda: "paid", name="pay", approval=True)
        with h.instar.tools.turn("t", sender="u", message_id="1"):
            await find("QX41")
            with pytest.raises(LookupError):
                await find("none")
            await cancel("QX41"), await cancel("QX41")
            await h.instar.tools.approve((await held()).call_id)
        await h.idle()
        await h.restart()
        await h.advance(days=29)
        found, failed, cancelled, paid = await rows(h)
        assert found["result"].endswith('"basic"}') and "hunter2" not in found["result"]
        assert failed["has_failed"]
        assert (cancelled["result"], paid["result"]) == ('"gone"', '"paid"')
        await h.advance(days=2)
        assert await rows(h) == []


@pytest.mark.parametrize("once", [True, False])
@pytest.mark.parametrize("what", ["topic", "person"])
async def test_a_result_that_comes_after_forgetting_is_not_kept(model, once, what):
    async with Harness.open(model=model) as h:

        @h.instar.tool(once=once)
        async def slow() -> str:
            await (h.instar.forget("t") if what == "topic" else h.instar.forget_person("u"))
            return "12 Elm Road"

        for sender in ("v", "u"):
            await h.instar.receive("t", "Hello", sender=sender, message_id=sender)
        with h.instar.tools.turn("t", sender="u"):
            await slow()
        await h.advance(minutes=1)
        assert await rows(h) == []
