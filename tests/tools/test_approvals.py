"""A held call is checked again, a refusal stands, and a customer's tickets do not pay twice."""

import json
import re

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.errors import StateError
from tests.people.scene import where
from tests.support.http import client_for
from tests.tools.test_tool import refund_tool

pytestmark = pytest.mark.anyio

STOP = "Stop, don't refund it"
BAN = "Don't refund anything to my card"
CHATTER = ("where is my parcel?", "```\nERROR 502\n```\nyour site again", "ugh, Mondays")


@pytest.fixture
def model():
    """It reads `BAN` alone as an item, and a refund goes against any "don't refund"."""
    model = ScriptedModel()
    model.is_down, model.shown = False, []

    def read(data):
        ban = {"signal": "new-ref", "refKind": "rule", "text": BAN, "quote": BAN, "stance": "firm"}
        return {"signals": [ban] * (data["message"]["text"] == BAN)}

    def arccheck(data):
        ids = [item["id"] for item in data["items"] if "don't refund" in item["text"].lower()]
        against = ids * ("tool refund" in data["draft"])
        return "No idea." if model.is_down else {"contradicts": against, "actsOn": []}

    def review(data):
        model.shown.append(data)
        return {"pass": "No refunds" not in str(data["constraints"]), "issue": "Refunds are off."}

    model.on("topic-extraction", read)
    model.on("arccheck", arccheck)
    model.on("value-alignment", review)
    model.on("permission-intent", "{}")
    return model


class Shop:
    def __init__(self, instar, ran=None, **options):
        self.instar, self.tools, self.ran = instar, instar.tools, [] if ran is None else ran
        self.refund = refund_tool(instar, self.ran, **options)

    async def ask(self, topic="t", text="Refund A1", *, sender="u", euros=80, **options):
        got = []

        async def agent(context, _):
            self.briefing = context
            got.append(await self.refund("A1", euros))
            return "Noted."

        await self.instar.reply(topic, text, agent, sender=sender, **options)
        return got[0]


async def change(instar, how):
    match how:
        case "message":
            await instar.receive("t", STOP, sender="u")
        case "edit":
            await instar.edited("t", "1", "Refund B2", sender="u")
        case "deletion":
            await instar.deleted("t", "1")
        case "other ticket":
            await instar.receive("t2", BAN, sender="u", scopes=["c"])
        case "item":
            await instar.topics.record("c", BAN, settled=True)


@pytest.mark.parametrize(
    ("how", "shown"),
    [
        ("message", STOP),
        ("edit", "edited"),
        ("deletion", "deleted"),
        ("other ticket", BAN),
        ("item", BAN),
    ],
)
@pytest.mark.parametrize("is_listed_first", [True, False])
async def test_a_change_is_shown_and_must_be_overridden(model, how, shown, is_listed_first):
    async with Harness.open(model=model) as h:
        shop = Shop(h.instar, approval=True)
        held = await shop.ask(message_id="1", scopes=["c"])
        await change(h.instar, how)
        if is_listed_first:
            await h.idle()
            assert (await shop.tools.waiting())[0].warnings
        for override in (None, "yes"):
            with pytest.raises(StateError, match="warning") as refusal:
                await shop.tools.approve(held.call_id, override=override)
        [call] = await shop.tools.waiting()
        assert shown in call.warnings[0] and call.warning_id in str(refusal.value)
        assert "refund" not in str(refusal.value) and not shop.ran
        await shop.tools.approve(call.id, by="fin", override=call.warning_id)
        await h.advance(minutes=1)
        [row] = [r.entry for r in await shop.tools.history() if r.entry.outcome == "approved"]
    assert shop.ran == [("A1", 80)] and row.by == "fin" and call.warning_id in row.note


@pytest.mark.parametrize("how", ["message", "other ticket"])
async def test_staff_are_told_unasked_even_after_a_crash(model, how, tmp_path):
    async with Harness.open(tmp_path / "db", model=model) as h:
        await Shop(h.instar, approval=True).ask(scopes=["c"])
        await change(h.instar, how)
        await h.restart()
        await h.advance(minutes=1)
    [told] = [notice for notice in h.notices if notice.kind == "call-warning"]
    assert told.topic is None and "goes against" in told.text and "on't" not in repr(told)


@pytest.mark.parametrize("is_refused_there", [False, True])
async def test_calling_off_a_call_in_one_ticket_warns_of_its_copy_in_another(
    model, is_refused_there
):
    async with Harness.open(model=model) as h:
        shop = Shop(h.instar, approval=True)
        first, second = await shop.ask("t"), await shop.ask("t2")
        await h.instar.receive("t2", STOP, sender="u")
        if is_refused_there:
            await shop.tools.refuse(second.call_id)
        with pytest.raises(StateError, match="warning"):
            await shop.tools.approve(first.call_id)
        assert STOP in (await shop.tools.waiting("t"))[0].warnings[0] and not shop.ran


async def test_talk_that_calls_nothing_off_needs_no_override(model):
    async with Harness.open(model=model) as h:
        shop = Shop(h.instar, approval=True)
        held = await shop.ask(scopes=["c"])
        for text in CHATTER:
            await h.instar.receive("t", text, sender="u", scopes=["c"])
        await h.instar.receive("theirs", BAN, sender="v", scopes=["d"])
        await h.advance(minutes=1)
        asked = model.asked("arccheck")
        assert not (await shop.tools.waiting())[0].warnings and model.asked("arccheck") == asked
        await shop.tools.approve(held.call_id)
        await h.idle()
    assert shop.ran


@pytest.mark.parametrize("how", ["message", "item", "thanks"])
async def test_a_check_that_cannot_be_made_warns_only_after_a_change(model, how):
    async with Harness.open(model=model) as h:
        await h.instar.topics.record("c", "Write in English", settled=True)
        shop = Shop(h.instar, approval=True)
        held = await shop.ask(scopes=["c"])
        model.is_down = True
        await h.instar.receive("t", "Thanks!", sender="u", scopes=["c"])
        await change(h.instar, how)
        if how != "thanks":
            with pytest.raises(StateError, match="could not be checked"):
                await shop.tools.approve(held.call_id)
        else:
            await shop.tools.approve(held.call_id)
        await h.idle()
    assert bool(shop.ran) == (how == "thanks")


async def test_with_topics_off_a_later_message_is_a_warning():
    async with Harness.open(config={"topics": {"enabled": False}}) as h:
        shop = Shop(h.instar, approval=True)
        held = await shop.ask()
        await change(h.instar, "message")
        with pytest.raises(StateError, match="later message"):
            await shop.tools.approve(held.call_id)


async def test_an_override_covers_only_what_was_seen(model):
    async with Harness.open(model=model) as h:
        shop = Shop(h.instar, approval=True)
        await shop.ask(scopes=["c"])
        await change(h.instar, "item")
        [seen] = await shop.tools.waiting()
        await change(h.instar, "message")
        with pytest.raises(StateError, match="another warning"):
            await shop.tools.approve(seen.id, override=seen.warning_id)


async def test_a_warning_goes_with_its_cause_and_keeps_no_copy(model, tmp_path):
    async with Harness.open(tmp_path / "db", model=model) as h:
        shop = Shop(h.instar, approval=True)
        held = await shop.ask()
        await h.instar.receive("t", f"{STOP}, Zanzibar", sender="u", message_id="2")
        await h.advance(minutes=1)
        await h.instar.deleted("t", "2")
        await shop.tools.approve(held.call_id)
        await h.idle()
    assert shop.ran and not any(b"Zanzibar" in p.read_bytes() for p in tmp_path.iterdir())


async def test_a_new_rule_is_found_at_approval(model, rules, tmp_path):
    async with Harness.open(model=model, config=rules) as h:
        shop = Shop(h.instar, approval=True)
        with shop.tools.turn("t", sender="u"):
            held = await shop.refund("A1")
        (tmp_path / "ORG-INTENT.md").write_text("## Constraints\n- No refunds this week\n")
        await h.advance(minutes=1)
        with pytest.raises(StateError, match="organisation's rules"):
            await shop.tools.approve(held.call_id)
        assert "Refunds are off." in (await shop.tools.waiting())[0].warnings[0]


async def test_a_lost_role_is_found_by_the_process_that_has_the_tool(model, roles, tmp_path):
    ran = []
    async with Harness.open(tmp_path / "db", model=model, config=roles) as h:
        held = await Shop(h.instar, approval=True).ask(sender="owner")
        await h.restart(config={})  # As a command with no settings.
        await h.instar.tools.approve(held.call_id)
        roles["permissions"]["users"] = {"boss": "owner", "owner": "member"}
        await h.restart(config=roles, setup=lambda instar: Shop(instar, ran))
        await h.advance(minutes=1)
        assert not ran and h.notices[-1].kind == "call-warning"
        await h.restart(config={}, setup=None)
        with pytest.raises(StateError, match="may no longer"):
            await h.instar.tools.approve(held.call_id)
        [call] = await h.instar.tools.waiting()
        await h.instar.tools.approve(call.id, override=call.warning_id)
        await h.restart(config=roles, setup=lambda instar: Shop(instar, ran))
        await h.advance(minutes=1)
    assert ran == [("A1", 80)]


async def test_a_process_without_the_directory_takes_no_role_for_lost(model, roles, tmp_path):
    async def role_of(user):
        return "owner"

    async with Harness.open(tmp_path / "db", model=model, config=roles) as h:
        h.instar.permissions.use_roles(role_of)
        held = await Shop(h.instar, approval=True).ask()
        await h.restart()
        await h.instar.tools.approve(held.call_id)
        assert [call.state for call in await h.instar.tools.waiting()] == ["approved"]


async def test_a_stop_between_approval_and_running_holds_it_again(model, tmp_path):
    async with Harness.open(tmp_path / "db", model=model) as h:
        held = await Shop(h.instar, approval=True).ask()
        await h.restart()
        await h.instar.tools.approve(held.call_id)
        await change(h.instar, "message")
        shop = Shop(h.instar)
        await h.advance(minutes=1)
        [call] = await shop.tools.waiting()
        assert (call.state, shop.ran) == ("held", [])
        await shop.tools.approve(call.id, override=call.warning_id)
        await h.advance(minutes=1)
    assert len(shop.ran) == 1


async def test_an_approved_call_has_its_scopes(model):
    async with Harness.open(model=model) as h:
        shop, got = Shop(h.instar), []

        @h.instar.tool(approval=True)
        async def close(order: str):
            await h.instar.topics.record("c", BAN, settled=True)
            got.extend([h.instar.tools.current.scopes, (await shop.refund(order)).outcome])

        with shop.tools.turn("t", sender="u", scopes=["c"]):
            held = await close("A1")
        await shop.tools.approve(held.call_id)
        await h.idle()
    assert got == [("c",), "contradicts-settled"]


async def test_the_route_takes_an_override(model):
    async with Harness.open(model=model) as h, client_for(h.instar) as client:
        shop = Shop(h.instar, approval=True)
        path = f"/calls/{(await shop.ask()).call_id}/approve"
        await change(h.instar, "message")
        [call] = (await client.get("/calls")).json()["calls"]
        plain = await client.post(path, json={})
        knowing = await client.post(path, json={"override": call["warningId"]})
        await h.idle()
    assert (plain.status_code, knowing.status_code) == (409, 200)
    assert STOP in call["warnings"][0] and shop.ran


def test_the_commands_have_no_model_and_still_warn(cli, model, tmp_path):
    db = str(tmp_path / "db")

    async def held():
        async with Instar.open(db, model=model) as instar:
            words = await Shop(instar, approval=True).ask()
            await change(instar, "message")
            await instar.topics.caught_up("t")
            return words.call_id

    call_id = anyio.run(held)
    listed = cli("calls", "list", "--db", db)[1]
    [warning] = re.findall(r"--override (\w+)", listed)
    assert STOP in listed and warning in cli("calls", "approve", call_id, "--db", db)[2]
    assert cli("calls", "approve", call_id, "--override", warning, "--db", db)[0] == 0
    history = json.loads(cli("calls", "history", "--db", db, "--json")[1])["history"]
    assert warning in history[-1]["note"]


@pytest.mark.parametrize("topic", ["t", "t2"])
@pytest.mark.parametrize("retry", ["wake-up", "no message", "thanks", "earlier message"])
async def test_a_refused_call_waits_for_a_person_to_ask_anew(model, retry, topic):
    async with Harness.open(model=model) as h:
        shop = Shop(h.instar, approval=True)
        held = await shop.ask(scopes=["c"])
        await h.instar.receive(topic, "Hurry up", sender="u", message_id="2", scopes=["c"])
        await h.advance(minutes=1)
        await shop.tools.refuse(held.call_id, reason="No receipt")
        await h.advance(days=8)
        if retry == "thanks":
            again = await shop.ask(topic, "ok, thanks")
        else:
            sender = None if retry == "wake-up" else "u"
            message_id = {"wake-up": "w", "earlier message": "2"}.get(retry)
            await h.instar.receive(topic, "Follow up", author="system", message_id="w")
            with shop.tools.turn(topic, sender=sender, message_id=message_id, scopes=["c"]):
                again = await shop.refund("A1", 80)
        assert again.outcome == "refused" and not await shop.tools.waiting()
        assert (await shop.ask(topic, "Here is the receipt. Refund A1")).outcome == "held"
        [call] = await shop.tools.waiting()
        assert call.refused_before and not call.warnings


async def test_a_redraft_cannot_reword_a_refused_call():
    async with Harness.open() as h:
        shop = Shop(h.instar, approval=True)
        with shop.tools.turn("t", sender="u", message_id=1):
            await shop.tools.refuse((await shop.refund("A1")).call_id)
        with shop.tools.turn("t", sender="u", message_id=1):
            assert (await shop.refund("A1", note="please")).outcome == "refused"


@pytest.mark.parametrize("sender", ["u", None])
async def test_a_second_ticket_does_not_pay_twice(model, rules, sender):
    async with Harness.open(model=model, config=rules) as h:
        shop = Shop(h.instar)
        await shop.ask("a", sender=sender, scopes=["c"])
        for number in range(110):  # It is filed away, and its conversation is no longer the latest.
            with shop.tools.turn("a" if number < 100 else number, sender=sender, scopes=["c"]):
                await shop.refund(f"B{number}")
        shop.ran.clear()
        second = await shop.ask("b", sender=sender, scopes=["c"])
        assert second.outcome == "held" and "another conversation of this user's has run" in second
        assert (await shop.ask("b", "Do it", sender=sender, scopes=["c"])).outcome == "held"
        with pytest.raises(StateError, match="already been made"):
            await shop.tools.approve(second.call_id)
        [call] = await shop.tools.waiting()
        assert "@a has run" in call.warnings[0] and not shop.ran


async def test_a_draft_that_waits_keeps_nothing_of_a_forgotten_ticket(model, rules):
    async with Harness.open(model=model, config=rules) as h:
        shop = Shop(h.instar)
        await shop.ask("a", euros=7719)
        model.on("value-alignment", "No idea.")
        await shop.ask("b")
        await h.instar.forget("a")
        assert await h.instar.org.drafts() and where(h.store, ":7719") == []


async def test_only_the_customers_own_agent_and_reviewer_hear_of_it(model, rules):
    async with Harness.open(model=model, config=rules) as h:
        shop = Shop(h.instar, key="order")
        await shop.ask("a", euros=77, scopes=["shared"])
        await h.instar.receive("group", "Hi all", sender="w")
        for topic, sender, is_shown in [("b", "v", False), ("group", "u", False), ("c", "u", True)]:
            model.shown.clear()
            words = await shop.ask(topic, sender=sender, scopes=["shared"])
            assert ("77" in shop.briefing, ":77" in str(model.shown)) == (is_shown, is_shown)
            assert ":77" not in str(words)
        with shop.tools.turn("d", sender=None, scopes=["shared"]):
            await shop.refund("A1", 5)
    assert shop.ran == [("A1", 77), ("A1", 80), ("A1", 5)]


async def test_of_two_held_copies_the_second_needs_an_override():
    async with Harness.open() as h:
        shop = Shop(h.instar, approval=True)
        first, second = await shop.ask("a"), await shop.ask("b")
        same = {call.id: call.same_as for call in await shop.tools.waiting()}
        assert same == {first.call_id: (second.call_id,), second.call_id: (first.call_id,)}
        await shop.tools.approve(first.call_id)
        with pytest.raises(StateError, match="already been made"):
            await shop.tools.approve(second.call_id)
        [call] = await shop.tools.waiting("b")
        await shop.tools.approve(call.id, override=call.warning_id)
        await h.advance(minutes=1)
    assert len(shop.ran) == 2


async def test_a_user_who_was_told_may_repeat_a_harmless_call():
    async with Harness.open() as h:
        shop = Shop(h.instar, action="low-write")
        await shop.ask("a")
        for text in ("Refund A1", "thanks", "No, don't"):
            assert (await shop.ask("b", text)).outcome == "held"
        await shop.ask("b", "Yes, once more")
        assert len(shop.ran) == 2 and not await shop.tools.waiting()


@pytest.mark.parametrize("end", ["week", "forget"])
async def test_a_call_is_a_duplicate_only_while_the_first_is_kept(end):
    async with Harness.open() as h:
        shop = Shop(h.instar)
        await shop.ask("a")
        await (h.advance(days=8) if end == "week" else h.instar.forget("a"))
        await shop.ask("b")
    assert len(shop.ran) == 2 and "other conversation" not in shop.briefing


async def test_a_call_that_a_crash_left_in_doubt_is_not_made_in_another_ticket(tmp_path):
    async with Harness.open(tmp_path / "db") as h:

        @h.instar.tool
        async def refund(order: str, euros: float = 20, note: str = ""):
            scope.cancel()
            await anyio.sleep_forever()

        with anyio.CancelScope() as scope, h.instar.tools.turn("a", sender="u"):
            await refund("A1", 80)
        await h.restart(down=60)
        await h.advance(minutes=1)
        assert "may or may not have acted" in await Shop(h.instar).ask("b")


async def test_two_processes_at_once_pay_at_most_once(tmp_path):
    ran = []

    async def pay(shop, topic, number):
        with shop.tools.turn(f"{topic}{number}", sender="u"):
            await shop.refund(f"A{number}")

    async with Instar.open(tmp_path / "db") as one, Instar.open(tmp_path / "db") as two:
        shops = {"a": Shop(one, ran), "b": Shop(two, ran)}
        for number in range(10):
            async with anyio.create_task_group() as tasks:
                for topic, shop in shops.items():
                    tasks.start_soon(pay, shop, topic, number)
        held = await one.tools.waiting()
    assert len(set(ran)) == len(ran) == 20 - len(held)
