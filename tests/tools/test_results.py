"""Tool calls are rows of the record, which both checks and the guards read."""

import anyio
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


OFFER = "Here is the plan. " * 150 + "The fee is 80 euros. " + "Shall I go on? " * 150


@pytest.fixture
def checks(model):
    """What each check was shown last. The one against items objects to MySQL."""
    seen = {}

    def arccheck(data):
        seen["items"] = data
        ids = [item["id"] for item in data["items"] if "MySQL" in data["draft"]]
        return {"contradicts": ids, "actsOn": []}

    def review(data):
        seen["rules"] = data
        return {"pass": True}

    model.on("arccheck", arccheck)
    model.on("value-alignment", review)
    return seen


async def say(h, text, act=None, answer="Fine.", topic="t", sender="u", **options):
    async def agent(*_):
        agent.got = act and await act()
        return answer

    await h.instar.reply(topic, text, agent, sender=sender, **options)
    return agent.got


@pytest.mark.parametrize("check", ["items", "rules"])
async def test_a_check_sees_the_lookup_and_the_turn_that_was_agreed_to(model, checks, rules, check):
    async with Harness.open(model=model, config=rules, now=1_715_803_200) as h:
        find, cancel = tools(h.instar, 3000)
        await h.instar.topics.record("t", "We fly on Fridays", settled=True)
        await say(h, "And mine?", lambda: find("QX41"), topic="other", sender="v")
        await say(h, "Show me QX41", lambda: find("QX41"))
        await h.restart(down=86_400)
        find, cancel = tools(h.instar, 3000)
        for number in range(20):
            await say(
                h, "Another", lambda n=number: find(f"QX41{n}"), OFFER if number == 19 else "Ok"
            )

        async def act():
            await cancel("QX41")
            return checks[check]

        shown = await say(h, "Yes", act, "QX41 is cancelled.", replies_to="Cancel it?")
    for data in (shown, checks[check]):
        [lookup] = [each for each in data["evidence"] if "find" in each and '"QX41"' in each]
        assert lookup.endswith('"basic"}') and "on 2024-05-15 Wed" in lookup
        assert data["turns"][-1]["text"] == OFFER.strip()
        assert (data["message"], data["repliesTo"]["text"]) == ("Yes", "Cancel it?")
        assert data["today"].startswith("2024-05-16 Thu 20:00")
        assert "of find" in data["leftOut"][-1] and "And mine" not in str(data)
    assert shown["tool"] == "Cancel a whole booking."


async def test_a_host_that_runs_the_loop_need_not_repeat_what_was_replied_to(model, checks, rules):
    async with Harness.open(model=model, config=rules) as h:
        await say(h, "A van?", answer="There is one on **Monday**.")
        await say(h, "Later?", answer="There is one on Friday.")
        await h.instar.receive("t", "This one", sender="u", replies_to="There is one on Monday.")
        await h.instar.check_action("t", "book", {}, description="Books a van.")
    assert "Monday" in checks["rules"]["repliesTo"]["text"]
    assert checks["rules"]["tool"] == "Books a van."


async def test_the_stable_part_of_a_prompt_comes_first(model, rules):
    async with Harness.open(model=model, config=rules) as h:
        for topic in "ab":
            await h.instar.check_action(topic, "pay", {"to": topic}, message=topic)
            await h.advance(days=1)
    first, second = (f"{each.system}{each.user}" for each in model.prompts)
    assert first.startswith(second[: second.index("500 euros")])


@pytest.mark.parametrize("is_on", [True, False])
@pytest.mark.parametrize("passes", [True, False])
async def test_a_reviewer_that_lacks_a_fact_has_it_looked_up(model, rules, passes, is_on):
    def review(data):
        is_known = "basic" in str(data["evidence"])
        return {"pass": is_known or passes, "missing": "None" if is_known else "the cabin of QX41"}

    model.on("value-alignment", review)
    async with Harness.open(model=model, config=rules | {"topics": {"enabled": is_on}}) as h:
        _, cancel = tools(h.instar)
        find = h.instar.tool(lambda: "basic", name="cabin", once=False, review=False)
        with h.instar.tools.turn("t", sender="u", message_id="1"):
            stopped = await cancel("QX41")
            draft = await h.instar.review("t", "You can cancel.", message_id="1")
            assert (stopped.outcome, draft.send, draft.redraft) == ("needs-lookup", False, True)
            for words in (stopped, draft.feedback):
                assert "the cabin of QX41. Look it up" in words
            await find()
            assert await cancel("QX41") == "gone"


@pytest.mark.parametrize("message_id", ["9", None])
async def test_the_reviewer_of_a_strangers_reply_sees_only_that_turn(
    model, checks, rules, roles, message_id
):
    async with Harness.open(model=model, config=rules | roles) as h:
        find, cancel = tools(h.instar)
        hold = h.instar.tool(lambda booking: "", name="note", approval=True)
        for act in (find, cancel, hold):
            await say(
                h, "What of QX41?", lambda act=act: act("QX41"), "QX41 is Ada's.", sender="owner"
            )
        assert len(checks["rules"]["evidence"]) == 3
        await h.instar.receive("t", "Hello", sender="stranger", message_id="9")
        await h.instar.review("t", "Welcome!", message_id=message_id, evidence=["We are open"])
    assert (checks["rules"]["message"], checks["rules"]["evidence"]) == ("Hello", ["We are open"])
    assert "QX41" not in str(checks["rules"])


async def test_a_tool_without_review_keeps_the_check_of_authority(model, rules, roles):
    async with Harness.open(model=model, config=rules | roles) as h:
        refund = h.instar.tool(lambda euros: "paid", name="refund", review=False)
        with h.instar.tools.turn("t", sender="member"):
            assert (await refund(900)).outcome == "unauthorised"
        with h.instar.tools.turn("t", sender="owner"):
            assert await refund(900) == "paid"
    assert not model.prompts


async def test_guards_may_take_the_earlier_calls(model):
    def was_found(call, earlier):
        found = (c.result for c in earlier if c.tool == "find" and c.arguments == call)
        return any(booking["cabin"] == "basic" for booking in found)

    async def is_another(call, earlier):
        return any(c.tool == "refund" for c in earlier)

    async with Harness.open(model=model) as h:
        find, _ = tools(h.instar)
        guards = {"only_if": was_found, "approval": is_another}
        refund = h.instar.tool(lambda booking: "paid", name="refund", **guards)
        tip = h.instar.tool(lambda: "ok", name="tip", only_if=lambda call, most=5: most == 5)
        await say(h, "Hello", lambda: find("A1"), topic="other")
        with h.instar.tools.turn("t", sender="u", message_id="1"):
            with pytest.raises(LookupError):
                await find("none")
            assert {(await refund(each)).outcome for each in ("A1", "none")} == {"out-of-limits"}
            await find("A1"), await find("B2")
        got = []

        async def try_refund(booking):
            got.append(await refund(booking))

        with h.instar.tools.turn("t", sender="u", message_id="2"):
            async with anyio.create_task_group() as group:
                for booking in ("A1", "B2"):
                    group.start_soon(try_refund, booking)
            assert await tip() == "ok"
        assert sorted(getattr(each, "outcome", each) for each in got) == ["held", "paid"]


async def test_a_guarded_tool_may_call_itself(model):
    async with Harness.open(model=model) as h:

        @h.instar.tool(only_if=lambda call, earlier: True)
        async def count(number: int) -> int:
            return number and 1 + await count(number - 1)

        with anyio.fail_after(20), h.instar.tools.turn("t", sender="u"):
            assert await count(2) == 2


async def test_a_lookup_costs_no_commit_and_an_acting_call_is_on_disk(model, tmp_path):
    async with Harness.open(tmp_path / "a.db", model=model) as h:
        find, cancel = tools(h.instar)
        with h.instar.tools.turn("t", sender="u"):
            await find("QX41")
            assert not h.store.version("topic/t")
            await cancel("QX41")
            async with Harness.open(tmp_path / "a.db", model=model) as other:
                assert [row["tool"] for row in await rows(other)] == ["find", "cancel"]
