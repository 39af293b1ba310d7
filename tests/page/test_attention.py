"""What needs a person comes first, and can be dealt with where it is shown."""

from datetime import timedelta

import pytest

from instar_adapters.testing import Harness, ScriptedModel
from tests.page.visitor import href, logged_in, press, words
from tests.tools.test_held_calls import hold

pytestmark = pytest.mark.anyio

LONG = "\n" + "All is well.\n" * 200 + "We pay 180."


async def held(kit, text=LONG, topic="t"):
    about = {"topic": topic, "channel": "email", "message": "Your price?", "sender": "c1"}
    await kit.instar.org.evaluate(text, session=topic, **about)


@pytest.mark.parametrize(
    ("button", "typed", "sent", "fate"),
    [
        ("Release", {}, [LONG], "released by the operator."),
        ("Release this text", {}, [LONG], "released by the operator."),
        ("Release this text", {"text": "No.\r\nSorry."}, ["No.\nSorry."], "operator, with an edit"),
        ("Drop", {}, [], "dropped by the operator."),
    ],
)
async def test_a_held_draft_is_shown_whole_and_dealt_with(gated, button, typed, sent, fate):
    async with Harness.open(**gated(max_retries=0)) as kit, logged_in(kit.instar) as client:
        await held(kit)
        page = await client.get("/dashboard")
        shown = words(page, "Held drafts")
        assert words(page).startswith("Needs you Held drafts")
        for part in ("We pay 180.", "for email", "c1 wrote Your price?", "a supplier's price"):
            assert part in shown
        assert words(await client.get(href(page, "t<")), "Held drafts")
        after = await press(client, page, button, **typed)
        await kit.idle()
        assert "Nothing needs you" in words(after)
        log = words(await client.get("/dashboard-logs?log=reviews&q=held"))
    assert [n.text for n in kit.notices if n.kind == "draft-released"] == sent
    assert "It was later" in log and fate in log


async def test_a_draft_that_waits_for_a_reviewer_says_why_in_words(gated):
    model = ScriptedModel()
    model.on("value-alignment", "No idea.")
    async with Harness.open(**gated() | {"model": model}) as kit, logged_in(kit.instar) as client:
        await held(kit)
        shown = words(await client.get("/dashboard"), "Held drafts")
    assert "waits for a reviewer" in shown and "answer could not be read" in shown


async def test_a_draft_that_goes_against_an_item_leads_to_it():
    model, config = ScriptedModel(), {"org": {"hold_contradictions": True}}
    model.on("arccheck", lambda data: {"contradicts": [data["items"][0]["id"]], "actsOn": []})
    async with Harness.open(model=model, config=config) as kit, logged_in(kit.instar) as client:
        item = await kit.instar.topics.record("t", "We host in Dublin.", settled=True)
        await kit.instar.review("t", "We host in Oslo.", final=True)
        page = await client.get("/dashboard")
    assert "goes against a settled item: We host in Dublin." in words(page, "Held drafts")
    assert href(page, "We host in Dublin") == f"dashboard?topic=t&item={item}#{item}"


async def test_an_edit_that_comes_too_late_is_not_lost(gated):
    async with Harness.open(**gated(max_retries=0)) as kit, logged_in(kit.instar) as client:
        await held(kit)
        page = await client.get("/dashboard")
        assert (await press(client, page, "Release this text", text=" ")).status_code == 400
        await press(client, page, "Drop")
        for _ in range(2):
            late = await press(client, page, "Release this text", text="My careful words.")
            assert late.status_code == 404 and "My careful words." in words(late)


async def test_many_drafts_leave_room_for_the_rest(gated):
    async with Harness.open(**gated(max_retries=0)) as kit, logged_in(kit.instar) as client:
        for number in range(52):
            await held(kit, f"We pay 180, draft {number}.", f"t{number}")
        front = await client.get("/dashboard")
        first = await client.get(href(front, "Show all 52"))
        last = await client.get(href(first, "Next"))
        after = await press(client, last, "Drop")
    pages = (front, first, last, after)
    assert [words(page).count("The agent would send") for page in pages] == [3, 50, 2, 1]


@pytest.mark.parametrize(("button", "runs"), [("Approve", [("A1", 80)]), ("Refuse", [])])
async def test_a_held_call_is_decided(button, runs):
    ran = []
    async with Harness.open() as kit, logged_in(kit.instar) as client:
        await hold(kit.instar, ran)
        page = await client.get("/dashboard")
        assert "refund needs a person's approval. order A1 euros 80" in words(page, "Held calls")
        for _ in range(2):
            await press(client, page, button)
            await kit.advance(minutes=1)
        log = words(await client.get("/dashboard-logs?log=calls"))
    assert ran == runs and f"refund was {button.lower()}d by the operator" in log


async def test_a_call_with_a_warning_is_approved_only_knowingly():
    ran = []
    async with Harness.open() as kit, logged_in(kit.instar) as client:
        await hold(kit.instar, ran)
        stale = await client.get("/dashboard")
        await kit.instar.receive("t", "<b>Stop</b>, don't refund it", sender="u")
        assert "has a warning" in words(await press(client, stale, "Approve"))
        page = await client.get("/dashboard")
        assert "&lt;b&gt;Stop" in page.text and not ran
        await press(client, page, "Approve despite the warning")
        await kit.advance(minutes=1)
        log = words(await client.get("/dashboard-logs?log=calls"))
    assert ran and "Overrode the warning" in log


async def test_an_overdue_promise_says_so_and_can_be_withdrawn():
    config = {"beacon": {"enabled": True}}
    async with Harness.open(config=config) as kit, logged_in(kit.instar) as client:
        await kit.instar.promise("t", "The quote, in an hour.", soft_deadline=timedelta(hours=1))
        page = await client.get("/dashboard")
        assert "Nothing needs you" in words(page) and "next report in" in words(page, "Promises")
        await kit.advance(hours=4)
        page = await client.get("/dashboard")
        assert "overdue t due 3 hours ago" in words(page, "Overdue promises")
        await press(client, page, "Withdraw")
        shown = words(await client.get("/dashboard?topic=t"), "Promises")
    assert "withdrawn closed just now by the operator" in shown


@pytest.mark.parametrize(("button", "tries"), [("Retry", 6), ("Drop", 5)])
async def test_parked_work_is_retried_or_dropped(gated, button, tries):
    calls = []

    def on_notice(notice):
        calls.append(notice)
        if len(calls) <= 5:
            raise OSError

    async with Harness.open(on_notice=on_notice, **gated(max_retries=0)) as kit:
        await held(kit)
        await kit.advance(hours=3)
        async with logged_in(kit.instar) as client:
            page = await client.get("/dashboard")
            assert "Delivering a notice failed 5 times" in words(page, "Parked work")
            after = await press(client, page, button, about=calls[0].id)
            assert not words(after, "Parked work")
            await kit.advance(minutes=1)
    assert sum(notice.id == calls[0].id for notice in calls) == tries


async def test_a_rules_file_that_has_vanished_is_named(gated, rules):
    async with Harness.open(**gated()) as kit, logged_in(kit.instar) as client:
        assert not words(await client.get("/dashboard"), "Rules file")
        rules.unlink()
        await kit.advance(minutes=1)
        shown = words(await client.get("/dashboard"), "Rules file")
    assert "ORG-INTENT.md" in shown and "last good copy is in force" in shown


async def test_an_overtaken_draft_shows_what_was_said_since(gated):
    async with Harness.open(**gated(max_retries=0)) as kit, logged_in(kit.instar) as client:
        await kit.instar.receive("t", "Your price?", sender="c1")
        await kit.instar.review("t", "We pay 180.", channel="email")
        assert "latest message" not in words(await client.get("/dashboard"), "Held drafts")
        await kit.instar.receive("t", "I have bought it elsewhere.", sender="c1")
        await kit.idle()
        shown = words(await client.get("/dashboard"), "Held drafts")
    assert "Later, c1 wrote I have bought it elsewhere." in shown


async def test_a_detected_promise_shows_the_agents_words_and_who_will_hear_of_it():
    model = ScriptedModel()
    model.on("promise-detection", {"promises": [{"quote": "I'll look", "text": "The refund"}]})
    opening = Harness.open(model=model, config={"beacon": {"detect": True}})
    async with opening as kit, logged_in(kit.instar) as client:
        await kit.instar.sent(await kit.instar.review("t", "Sorry. I'll look into it."))
        await kit.idle()
        shown = words(await client.get("/dashboard"), "Promises")
        await kit.advance(hours=4)
        log = words(await client.get("/dashboard-logs?log=notices&person=+"))
    assert "The refund I'll look" in shown and "the agent is woken in 4 hours" in shown
    assert "Promise due t for the agent" in log


@pytest.mark.parametrize(("title", "name"), [("", ""), ("# Organizational Intent: Ada", " of Ada")])
async def test_the_rules_are_named_only_if_their_file_has_a_title(tmp_path, title, name):
    (tmp_path / "rules.md").write_text(f"{title}\n## Constraints\n- Never quote a price.\n")
    config = {"org": {"intent_file": str(tmp_path / "rules.md")}}
    opening = Harness.open(model=ScriptedModel(), config=config)
    async with opening as kit, logged_in(kit.instar) as client:
        assert f"<summary>The rules{name}</summary>" in (await client.get("/dashboard")).text


async def test_a_draft_names_its_person_until_they_are_forgotten(gated):
    async with Harness.open(**gated(max_retries=0)) as kit, logged_in(kit.instar) as client:
        await kit.instar.receive("t", "Hello", sender="c1", sender_name="Ada <b>(boss)")
        await held(kit)
        assert "Ada b boss (c1) wrote" in words(await client.get("/dashboard"), "Held drafts")
        await kit.instar.receive("t", "Hello", sender="c2")
        await kit.instar.forget_person("c1")
        await held(kit)
        assert words(await client.get("/dashboard"), "Held drafts").count(" c1 wrote") == 1


async def test_a_draft_is_not_released_unasked_once_the_customer_has_written_again(gated):
    async with Harness.open(**gated(max_retries=0)) as kit, logged_in(kit.instar) as client:
        await kit.instar.receive("t", f"Your price? {'Do tell. ' * 900}The end.", message_id="1")
        await kit.instar.review("t", "We pay 180.", channel="email")
        page = await client.get("/dashboard")
        assert "more characters" in words(page) and "The end." in words(page, "Held drafts")
        for text in ("Never mind.", "I mean it."):
            await kit.instar.receive("t", text)
            button = "Release all the same" if page.status_code == 409 else "Release this text"
            page = await press(client, page, button, text="It is 320.")
            assert page.status_code == 409 and text in words(page) and "It is 320." in words(page)
        assert "as edited" in words(await press(client, page, "Release all the same"))
        await kit.idle()
    assert [n.text for n in kit.notices if n.kind == "draft-released"] == ["It is 320."]


async def test_a_release_is_told_as_it_went(gated):
    async with Harness.open(**gated(max_retries=0)) as kit, logged_in(kit.instar) as client:

        async def down(notice):
            raise ConnectionError

        kit.instar.notices.subscribe(down)
        await held(kit)
        page = await press(client, await client.get("/dashboard"), "Release this text")
        await kit.idle()
        assert "Released the draft." in words(page)
        assert "edited" not in words(await client.get("/dashboard-logs?log=operator"))
        log = words(await client.get("/dashboard-logs?log=notices&q=released"))
        assert "Its delivery waits, after 1 attempt." in log


async def test_a_held_call_shows_all_that_bears_on_it_and_its_failure_needs_a_person(gated, model):
    model.on("arccheck", {"contradicts": [], "actsOn": []})
    async with Harness.open(**gated()) as kit, logged_in(instar := kit.instar) as client:

        @instar.tool(approval=True)
        async def write(lines: list[str]) -> str:
            raise TimeoutError

        async def agent(context, text):
            await write(["مرحبا\nشكرا <b>"])
            return "Soon."

        await instar.reply("t", "Greet them.", agent, sender="u")
        await instar.receive("t", "Thanks", sender="u")
        page = await client.get("/dashboard")
        shown = words(page, "Held calls")
        assert "u asked Greet them. Later, u wrote Thanks" in shown and "rules" in shown
        assert '<bdi dir="rtl">مرحبا</bdi>\n<bdi dir="rtl">شكرا &lt;b&gt;</bdi>' in page.text
        await press(client, page, "Approve")
        await kit.advance(minutes=1)
        page = await client.get("/dashboard")
        assert "ended with TimeoutError" in words(page, "Failed calls")
        log = words(await client.get("/dashboard-logs?log=calls"))
        assert "error. TimeoutError" in log and "مرحبا شكرا" in log
        assert not words(await press(client, page, "Dismiss"), "Failed calls")


async def test_a_stopped_call_names_its_item_and_its_rule(gated, model):
    model.on("arccheck", lambda data: {"contradicts": [data["items"][0]["id"]], "actsOn": []})
    async with Harness.open(**gated()) as kit, logged_in(instar := kit.instar) as client:
        await instar.topics.record("shop", "Never mail customers.", settled=True)
        await instar.receive(
            "t", "Tell them.", scopes=["shop"], sender="c1", sender_name="Ida Voss"
        )
        await instar.topics.set_title("t", "Wheel upgrade")
        assert not await instar.tools.check_action(
            "t", "mail", {"text": "We pay 180."}, scopes=["shop"], sender="c1"
        )
        for asked in ({"q": "price supplier"}, {"topic": "Wheel upgrade"}, {"person": "ida"}):
            log = words(await client.get("/dashboard-logs", params={"log": "calls", **asked}))
            assert "Never mail customers." in log and "a supplier's price" in log
        unknown = await client.get("/dashboard-logs?topic=No+such+thing")
        assert "No topic is called" in words(unknown) and 'value="No such thing"' in unknown.text


async def test_a_topic_whose_first_message_was_refused_has_a_page():
    config = {"permissions": {"mode": "enforce", "users": {"ana": "owner"}}}
    async with Harness.open(config=config) as kit, logged_in(kit.instar) as client:
        assert not (await kit.instar.receive("t", "Deploy to production", sender="x")).deliver
        log = await client.get("/dashboard-logs?log=permissions")
        assert (await client.get(href(log, "t<"))).status_code == 200


@pytest.mark.parametrize("zero", ["０", "٠"])
async def test_a_pin_may_be_typed_in_other_digits(zero):
    async with Harness.open() as kit:
        pin = (await kit.instar.access.credentials()).pin
        assert (await kit.instar.access.log_in("".join(chr(ord(zero) + int(d)) for d in pin))).key


async def test_a_dropped_drafts_text_is_in_the_log_until_it_is_forgotten(gated):
    async with Harness.open(**gated(max_retries=0)) as kit, logged_in(kit.instar) as client:
        await kit.instar.receive("t", "Your price?", message_id="1")
        await kit.instar.review("t", "We pay 180.", channel="email")
        await press(client, await client.get("/dashboard"), "Drop")
        assert "by the operator. We pay 180." in words(await client.get("/dashboard-logs"))
        await kit.instar.deleted("t", "1")
        assert "We pay" not in words(await client.get("/dashboard-logs"))
