"""Finding a topic, seeing why an item is believed, and putting it right."""

import re

import httpx
import pytest

from instar_adapters.starlette._page.html import in_order, quoting
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.routing import DoorResult
from tests.page.visitor import href, press, words
from tests.support.http import client_for
from tests.topics.test_statements import Chat, id_of, stating

pytestmark = pytest.mark.anyio

ARABIC = "Kafka هو ما نستخدمه مع Postgres"


@pytest.fixture
async def chat(anyio_backend):
    model = ScriptedModel()
    async with Harness.open(model=model) as kit:
        yield Chat(kit, model)


@pytest.fixture
async def client(chat):
    async with client_for(chat.kit.instar) as operator:
        yield operator


def listed(page):
    return re.findall(r'class="name" href="dashboard\?topic=(.*?)"', page.text)


def opened(page):
    item = re.search(r'<details class="item" id="[^"]*" open>.*?Id: ', page.text, re.S)
    return words(httpx.Response(200, text=f"<main>{item[0]}"))


async def test_topics_come_latest_first_and_each_once(chat, client):
    names = [f"t{number}" for number in range(70)]
    for name in names:
        await chat.topics.record(name, f"The colour of {name} is green.")
    await chat.kit.advance(minutes=5)
    await chat.topics.set_title("t7", "予算\nplan")
    await chat.kit.instar.receive("t7", "ok")
    page = await client.get("/dashboard")
    assert "予算 plan t7 1 item · just now The colour of t7 is green." in words(page, "Topics")
    seen = listed(page)
    while "Older" in words(page):
        page = await client.get(href(page, "Older"))
        seen += listed(page)
    assert seen[0] == "t7" and sorted(seen) == sorted(names)


async def test_a_search_leads_to_the_item(chat, client):
    for number in range(60):
        await chat.topics.record("big", f"Filler {number}.", settled=True)
    await chat.topics.record("big", "Invoices are paid in euros.")
    await chat.topics.record("other", "Invoices go to Mia.")
    found = await client.get("/dashboard?q=euro+invoice")
    assert "Mia" not in found.text
    page = await client.get(href(found, "<mark>Invoices</mark> are paid in <mark>euros"))
    assert "Page 2 of 2" in words(page) and "paid in euros" in opened(page)
    for query in ("the", "\x00%", "zebra"):
        assert "Nothing has" in words(await client.get("/dashboard", params={"q": query}))
    filtered = words(await client.get("/dashboard?topic=big&show=settled&q=ler+59"), "Items")
    assert filtered.count("Id: ") == 1


async def test_a_list_loads_no_topic_and_a_search_only_those_that_match(chat, monkeypatch):
    for number in range(30):
        await chat.topics.record(f"t{number}", f"Sent by {'van' if number % 10 else 'zebra'}.")
    await chat.kit.restart()
    loaded, store = set(), chat.kit.store

    def noting(read):
        return lambda key, *rest: loaded.add(key) or read(key, *rest)

    for name in ("load", "changes"):
        monkeypatch.setattr(store, name, noting(getattr(store, name)))

    def topics():
        return {found[1] for key in loaded if (found := re.search(r"\b(t\d+)$", key))}

    async with client_for(chat.kit.instar) as client:
        assert len(listed(await client.get("/dashboard"))) == 15 and not topics()
        assert words(await client.get("/dashboard?q=sent+zebra")).count("Sent by") == 3
    assert topics() == {"t0", "t10", "t20"}


async def test_an_item_opens_to_who_said_what_and_what_it_replaced(chat, client):
    await chat.say("We host in Dublin.", stating("We host in Dublin."), sender="ana")
    await chat.kit.advance(days=1)

    def oslo(items):
        return stating("We host in Oslo.", "move to Oslo", replaces=id_of(items, "Dublin"))

    await chat.say("We move to Oslo.", oslo, sender="bo", message_id="m2")
    page = await client.get("/dashboard?topic=t")
    assert "bo said it firmly 2026-01-02 12:00 UTC message m2 +0.80 move to Oslo" in words(page)
    assert "It replaced We host in Dublin." in words(page)
    old = opened(await client.get(href(page, "We host in Dublin")))
    assert "Replaced by We host in Oslo." in old and "ana said it firmly" in old


async def test_the_operator_confirms_pins_corrects_retracts_and_forgets(chat, client):
    await chat.say("Maybe Dublin.", stating("We host in Dublin.", "Maybe Dublin", stance="hedged"))
    page = await press(client, await client.get("/dashboard?topic=t"), "Confirm")
    assert await chat.standing() == {"We host in Dublin.": 0.9}
    assert "The operator confirmed it" in words(page) and "user confirmed" not in words(page)
    page = await press(client, page, "Pin")
    assert "pinned" in words(page, "Items")
    for _ in range(2):
        corrected = await press(client, page, "Replace the item", text="We host in Oslo.")
    assert list(await chat.standing()) == ["We host in Oslo."]
    assert re.findall(r"(\w+)\. \w+ pinned", words(corrected, "Items")) == ["Oslo"]
    stale = await press(client, page, "Replace the item", text="We host in Rome.")
    assert stale.status_code == 409 and "We host in Rome." in words(stale)
    page = await press(client, corrected, "Retract")
    assert await chat.standing() == {} and "The operator retracted it" in words(page)
    page = await press(client, page, "Forget for good")
    assert "Oslo" not in page.text
    log = words(await client.get("/dashboard-logs?log=operator&topic=t"))
    assert re.findall(r"(\w+) the item", log) == [
        *("Forgot", "Retracted", "Corrected", "Pinned", "Confirmed")
    ]


async def clash(chat, *pairs):
    ids = {place: await chat.topics.record("t", place, settled=True) for p in pairs for place in p}
    signals = [
        {"signal": "conflict", "quote": "both", "refId": one, "conflictsWith": other}
        for one, other in pairs
    ]
    await chat.say("We cannot have both.", *signals)
    return ids


@pytest.mark.parametrize(
    ("button", "left"), [("Confirm", "Oslo"), ("Retract", "Dublin"), ("Forget for good", "Dublin")]
)
async def test_one_decision_ends_a_clash_and_no_other(chat, client, button, left):
    ids = await clash(chat, ("Dublin", "Oslo"), ("Red", "Green"))
    assert words(await client.get("/dashboard"), "Disputes").count("items clash") == 2
    page = await press(client, await client.get("/dashboard?topic=t"), button, about=ids["Oslo"])
    assert words(page, "Disputes").count("items clash") == 1
    standing = await chat.standing()
    assert standing.pop(left) >= 0.9 and standing == {"Red": 0.3, "Green": 0.3}


async def test_two_operators_never_settle_both_sides(chat, client):
    ids = await clash(chat, ("Dublin", "Oslo"))
    stale = await client.get("/dashboard")
    await press(client, stale, "Confirm", about=ids["Oslo"])
    late = await press(client, stale, "Confirm", about=ids["Dublin"])
    assert late.status_code == 409 and list(await chat.standing()) == ["Oslo"]
    await press(
        client, await client.get("/dashboard?topic=t"), "Restore, in place of the later one"
    )
    assert list(await chat.standing()) == ["Dublin"]


async def test_a_correction_changes_the_item_or_says_why_not(chat, client):
    await chat.topics.record("t", "wehost in oslo.")
    page = await client.get("/dashboard?topic=t")
    for text, why in (("wehost in oslo.", "already"), ("x" * 1001, "1,000 characters, not 1,001")):
        refused = await press(client, page, "Replace the item", text=text)
        assert refused.status_code == 400 and why in words(refused) and text in words(refused)
    for text in ("We host in Oslo.", "wehost in oslo.", "We host in OSLO."):
        page = await press(client, page, "Replace the item", text=text)
        assert list(await chat.standing()) == [text]
    assert "oslo" not in await chat.kit.instar.briefing("t")


@pytest.mark.parametrize("winner", ["Postgres", "MongoDB"])
async def test_a_dispute_shows_both_sides_and_the_operator_decides_it(winner):
    model, roles = ScriptedModel(), {"permissions": {"users": {"ana": "owner", "bo": "member"}}}
    model.on("permission-intent", {"action": "discussion", "tier": 0, "confidence": 1})
    async with Harness.open(model=model, config=roles) as kit, client_for(kit.instar) as client:
        chat = Chat(kit, model)
        await chat.say("We use Postgres.", stating("We use Postgres."), sender="ana")

        def rival(items):
            return stating("We use MongoDB.", replaces=id_of(items, "Postgres"))

        await chat.say("We use MongoDB.", rival, sender="bo")
        page = await client.get("/dashboard")
        assert re.search("Postgres. ana .* stands meanwhile .*MongoDB. bo", words(page, "Disputes"))
        assert "Postgres" in words(page, "Topics") and "MongoDB" not in words(page, "Topics")
        [chosen] = [ref for ref in (await chat.topics.refs("t")).refs if winner in ref.text]
        page = await press(client, page, "Confirm", about=chosen.ref_id)
        assert "Nothing needs you" in words(page)
        assert list(await chat.standing()) == [chosen.text]
        assert winner in words(page, "Topics")


async def test_what_comes_through_the_api_is_not_shown_as_the_users_word(chat, client):
    ref_id = await chat.topics.record("t", "We host in Oslo.")
    await client.post(f"/topic-intent/t/refs/{ref_id}/confirm")
    shown = words(await client.get("/dashboard?topic=t"), "Items")
    assert "The operator's program confirmed it" in shown and "user" not in shown


async def test_unread_messages_and_their_cause_are_shown_and_tried_again(chat, client):
    chat.model.on("topic-extraction", lambda _: DoorResult("error"))
    await chat.kit.instar.receive("t", "We host in Oslo.")
    await chat.kit.advance(minutes=30)
    page = await client.get("/dashboard")
    assert "callable went down" in words(page, "Model trouble")
    for each in (page, await client.get("/dashboard?topic=t")):
        assert "1 message not yet read, after 30 minutes" in words(each, "Unread messages")
    chat.model.on("topic-extraction", {"signals": [stating("We host in Oslo.")]})
    await press(client, page, "Try now")
    await chat.kit.advance(0.01)
    assert "Nothing needs you" in words(await client.get("/dashboard"))


async def test_the_box_shows_the_briefing_for_a_message(chat, client):
    await chat.topics.record("t", "Invoices are paid in euros.")
    for number in range(400):
        await chat.topics.record("t", f"Colour {number} of the palette is fixed.", settled=True)
    plain = words(await client.get("/dashboard?topic=t"), "Briefing")
    about = words(await client.get("/dashboard?topic=t&about=Pay+this+invoice"), "Briefing")
    assert "euros" not in plain and "euros" in about


async def test_the_box_takes_scopes_and_outlives_a_bad_one(chat, client):
    await chat.topics.record("t", "The frame is red.")
    await chat.topics.record("customer:c1", "They pay by invoice.")
    assert "invoice" not in words(await client.get("/dashboard?topic=t"), "Briefing")
    scoped = await client.get("/dashboard?topic=t&scopes=customer:c1,+shop")
    assert "They pay by invoice." in words(scoped, "Briefing")
    bad = await client.get("/dashboard?topic=t&scopes=<b>")
    assert "invalid scope" in words(bad, "Briefing") and 'value="&lt;b&gt;"' in bad.text


async def test_a_mistyped_or_forgotten_topic_does_not_look_real(chat, client):
    await chat.topics.record("launch", "We host in Oslo.")
    assert (await client.get("/dashboard?topic=launch")).status_code == 200
    await chat.kit.instar.forget("launch")
    for name in ("lanuch", "launch"):
        page = await client.get(f"/dashboard?topic={name}")
        assert page.status_code == 404 and "no such topic" in words(page)
    assert listed(await client.get("/dashboard")) == []


async def test_a_question_stays_asked_when_another_queues(chat, client):
    for text in ("We host in Oslo.", "We ship on Fridays."):
        await chat.topics.ask("t", await chat.topics.record("t", text))
    shown = words(await client.get("/dashboard?topic=t"), "Pending question")
    assert "Oslo. Asked just now. Another question has come since" in shown


async def test_a_figure_is_never_rounded_up_into_the_next_tier(chat, client):
    await chat.topics.record("t", "We host in Oslo.")
    await chat.kit.advance(days=107)
    [item] = (await chat.topics.refs("t")).refs
    assert f"{item.confidence:.2f}" == "0.30"
    assert "observed 0.29" in words(await client.get("/dashboard?topic=t"))


@pytest.mark.parametrize("length", [1000, 5000])
async def test_long_items_that_differ_late_stay_apart_and_show_their_cut(chat, client, length):
    start = "Long words. " * (length // 12 + 1)
    ids = [await chat.topics.record("t", start + end) for end in ("Oslo.", "Rome.", "Oslo.")]
    assert ids[0] == ids[2] != ids[1]
    assert words(await client.get("/dashboard?topic=t"), "Items").count("… [cut ") >= 2


def test_right_to_left_text_is_isolated_whole_and_stays_text():
    assert (
        in_order(f"<b>\n{ARABIC}")
        == f'<bdi dir="ltr">&lt;b&gt;</bdi>\n<bdi dir="rtl">{ARABIC}</bdi>'
    )
    line = quoting(f"  - [<i>] {ARABIC} (today)", [ARABIC])
    assert line == f'  - [&lt;i&gt;] <bdi dir="rtl">{ARABIC}</bdi> (today)'


async def test_an_item_that_a_date_has_replaced_is_restored_only_knowingly(chat, client):
    old = await chat.topics.record("t", "We open at 9.", settled=True)
    await chat.topics.record("t", "We open at 8.", settled=True, replaces=old, from_="2026-01-02")
    stale = await client.get("/dashboard?topic=t")
    await chat.kit.advance(hours=20)
    assert (await press(client, stale, "Confirm", about=old)).status_code == 409
    await press(client, await client.get(stale.url), "Restore, in place of the later one")
    assert list(await chat.standing()) == ["We open at 9."]
