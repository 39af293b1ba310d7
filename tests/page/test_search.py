"""One search across topics, and exporting or erasing whom it finds."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from instar_adapters.testing import Harness
from instar_proto._terms import codes_of_name
from tests.page.visitor import href, logged_in, press, words
from tests.support.search import found

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["memory", "sqlite"])
async def instar(request, anyio_backend, tmp_path):
    async with Harness.open(tmp_path / "a.db" if request.param == "sqlite" else ":memory:") as kit:
        yield kit.instar


async def say(instar, topic, text, sender="c-17", name="Zofia Wren", id=None):
    await instar.receive(topic, text, sender=sender, sender_name=name, message_id=id)


MATCHES = {
    "Kuber": ("We moved to Kubernetes.", ["Kubernetes"]),
    "order-229": ("Where is order-2291?", ["order", "2291"]),
    "Will": ("Will has the keys.", ["Will"]),
    "東京の配送": ("配送は東京から始めます", ["配送", "東京"]),
    "deploym": ("The deployment failed.", ["deployment"]),
    "hoping parcels": ("I hope the parcel comes.", ["hope", "parcel"]),
    "strasse CAFE": ("Das Cafe\u0301 in der Straße", ["Café", "Straße"]),
    "моск": ("Серверы в Москве", ["Моск"]),
    "Ки": ("Офис в Киеве", ["Ки"]),
    "شحن": ("أين الشحنة؟", ["شحن"]),
    "서울": ("서울에서 배송", ["서울"]),
    "inv20260": ("Pay INV2026000123 <b>now</b>", ["INV2026000123"]),
    "alpha omega": (f"Alpha. {'So it goes on. ' * 90}Omega.", ["Alpha", "Omega"]),
}


async def test_a_message_is_found_by_words_or_beginnings_in_any_script(instar):
    for number, (text, _) in enumerate(MATCHES.values()):
        await instar.receive(f"t{number}", text, author="agent")
    await instar.receive("t0", "It will be order-1229, in Cuba.", author="agent")
    async with logged_in(instar) as client:
        for number, (query, (_, marks)) in enumerate(MATCHES.items()):
            page = await client.get("/dashboard", params={"q": query})
            assert re.findall("<mark>(.*?)</mark>", page.text) == marks, query
            assert f"dashboard-conversation?topic=t{number}&amp;seq=1#here" in page.text
            assert "<b>now" not in page.text and len(words(page, "Messages")) < 400


async def test_a_common_word_hides_no_kind_and_no_topic(instar, monkeypatch):
    monkeypatch.setattr("instar_proto.topics._search._CANDIDATES", 70)
    await instar.topics.set_title("old", "Parcels")
    await instar.receive("short", "One parcel", author="agent")
    for number in range(75):
        await instar.receive("long" if number < 60 else "new", f"Parcel {number}", author="agent")
    async with logged_in(instar) as client:
        page = await client.get("/dashboard?q=parcel")
        assert "Parcels (old)" in words(page, "Topics")
        assert "Parcel 59" in words(page) and "Parcel 74" in words(page)
        first = await client.get(href(page, "More messages"))
        last = await client.get(href(first, "More messages"))
        assert len(set(re.findall(r"Parcel \d+", words(first) + words(last)))) == 70
        assert "There may be more" in words(last)


async def test_a_person_is_found_for_as_long_as_a_message_has_their_name(instar):
    for id in ("m1", "m2"):
        await say(instar, "t", "Greetings", id=id)
    await say(instar, "u", "Greetings", "c-2", "An Do")
    for query in ("c-17", "zof", "wren zofia"):
        assert await found(instar, query) == ["Zofia Wren (c-17)"]
    assert await found(instar, "an do") == ["An Do (c-2)"]
    await instar.deleted("t", "m1")
    assert await found(instar, "zofia") == ["Zofia Wren (c-17)"]
    await instar.deleted("t", "m2")
    assert await found(instar, "zofia") == []
    await say(instar, "u", "Greetings again", "c-2", "An Tran")
    assert (await found(instar, "tran"), await found(instar, "do")) == (["An Tran (c-2)"], [])


async def test_a_pin_sees_no_message_and_no_export(instar):
    await instar.receive("t", "The walrus sings.", author="agent")
    await say(instar, "t", "Greetings")
    async with logged_in(instar, by_pin=True) as client:
        for query in ("q=walrus", "q=walrus&kind=message"):
            assert "sings" not in (await client.get(f"/dashboard?{query}")).text
        for path in ("data?person=c-17", "data?topic=t", "export?person=c-17", "export?topic=t"):
            assert (await client.get(f"/dashboard-{path}")).status_code == 403


async def test_a_person_is_found_exported_and_erased_to_the_last_byte(tmp_path):
    async with Harness.open(tmp_path / "a.db") as kit, logged_in(instar := kit.instar) as client:
        await say(instar, "own", "My walrus is ill.")
        await say(instar, "group", "Greetings from the walrus.")
        await say(instar, "group", "Greetings from Bo.", "bo", "Bo")
        await kit.idle()
        stale = await client.get(href(await client.get("/dashboard?q=zofia"), "<mark>Zofia"))
        assert "group would stay, without them 1 message" in words(stale)
        assert "own would go whole 1 message" in words(stale)
        export = await client.get(href(stale, "Export as JSON"))
        assert "attachment" in export.headers["content-disposition"]
        assert "walrus is ill" in export.text and "from Bo" not in export.text
        await say(instar, "third", "Another walrus.")
        await kit.idle()
        assert (await press(client, stale, "Erase for good")).status_code == 409
        page = await press(client, await client.get(stale.url), "Erase for good")
        assert "Erased the person." in words(page) and "c-17" not in str(page.url)
        assert await found(instar, "greetings", ["message"]) == ["Greetings from Bo."]
        assert (await client.get(stale.url)).status_code == 404
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert not any(word in stored for word in (b"c-17", b"Zofia", b"walrus"))
        with closing(sqlite3.connect(tmp_path / "a.db")) as db:
            terms = {term for (term,) in db.execute("SELECT term FROM terms")}
        assert not terms.intersection(codes_of_name("Zofia Wren 17 walrus"))


async def test_a_conversation_is_exported_and_erased(instar):
    await say(instar, "t", "Greetings there")
    await say(instar, "u", "Greetings elsewhere")
    await instar.topics.record("t", "We host in Oslo.")
    async with logged_in(instar) as client:
        page = await client.get(href(await client.get("/dashboard?topic=t"), "Export or erase"))
        assert "1 message, 1 item" in words(page) and "We host in Oslo." in words(page)
        [topic] = json.loads((await client.get(href(page, "Export as JSON"))).text)["topics"]
        assert [(m["sender"], m["text"]) for m in topic["messages"]] == [
            ("c-17", "Greetings there")
        ]
        assert "Erased the topic." in words(await press(client, page, "Erase for good"))
    assert await found(instar, "greetings") == ["Greetings elsewhere"]
