"""A conversation on the page, its turns, and the last week's figures."""

import re
from html import unescape

import pytest

from instar_adapters.testing import Harness
from instar_proto.times import iso
from tests.history.conftest import answering
from tests.page.visitor import href, logged_in, press, words
from tests.support.judges import objecting_to

pytestmark = pytest.mark.anyio

MARKUP = "<script>alert(1)</script>"


def figure(page, label):
    return re.search(rf"(\S+) {label}", words(page, "Last week"))[1]


async def follow(client, page, label):
    found = re.search(rf'<a [^>]*href="([^"]*)"[^>]*>(?:(?!</a>).)*{label}', page.text, re.S)
    return await client.get("/" + unescape(found[1]))


async def test_from_the_overview_to_why_an_answer_went_out(tmp_path):
    (rules := tmp_path / "rules.md").write_text("## Constraints\n- Never reveal prices\n")
    model = objecting_to("Oslo")
    model.on("value-alignment", {"pass": True})
    async with Harness.open(model=model, config={"org": {"intent_file": str(rules)}}) as kit:
        instar = kit.instar
        await instar.topics.record("t", "We host in Dublin.", settled=True)
        await instar.reply("t", "Is it long ago?", answering("In Oslo."), max_redrafts=0)
        await kit.advance(days=8)
        await instar.reply("t", "Where do we host?", answering("In Oslo.", "In Dublin."))
        await instar.reply("t", f"Sure? {MARKUP}", answering(f"Oslo! {MARKUP}"), max_redrafts=1)
        await instar.receive("u", "Is anyone there?")
        await instar.receive("u", "I am.", author="agent")
        async with logged_in(instar) as client, logged_in(instar, by_pin=True) as reader:
            front = await client.get("/dashboard")
            labels = ("Turns", "Drafts sent back", "Went out unchecked", "Sent against a check")
            assert [figure(front, label) for label in labels] == ["3", "2", "1", "1"]
            listed = await follow(client, front, "Went out unchecked")
            assert "Is anyone there?" in words(listed) and "host" not in words(listed)

            assert "Needs you" in words(front) and MARKUP not in front.text
            turn = await follow(client, front, "Explain")
            assert "went out although it goes against what a user has said, after 1" in words(turn)
            assert "It goes against 1 item. We host in Dublin." in words(turn)
            assert MARKUP in words(turn) and MARKUP not in turn.text

            log = words(await client.get("/dashboard-logs?log=reviews"))
            assert (log.count("Sent back to the agent"), log.count("Sent against an")) == (2, 2)
            log = words(await client.get("/dashboard-logs?log=reviews&show=all"))
            assert len(re.findall(r"Sent t\b", log)) == 1

            for address in (
                "/dashboard",
                "/dashboard?topic=t",
                "/dashboard?topic=t&about=long+ago",
            ):
                page = await reader.get(address)
                assert "Is it long" not in page.text
                assert "Sure?" not in page.text and "dashboard-conversation" not in page.text
            for address in (turn.url, listed.url):
                assert (await reader.get(address)).status_code == 403

            front = await press(client, front, "Mark as seen")
            assert "Nothing needs you" in words(front) and figure(front, labels[3]) == "1"
            await instar.forget("t")
            assert figure(await client.get("/dashboard"), "Turns") == "1"


async def test_paging_and_dates(tmp_path):
    async with Harness.open(tmp_path / "instar.db") as kit:
        instar, dates = kit.instar, []

        @instar.tool(once=False)
        async def look_up(number: int) -> str:
            return f"Result {number}."

        async def agent(context, text):
            await look_up(len(dates))
            return f"Answer {len(dates)}."

        for number in range(70):
            await instar.reply("t", f"Question {number}?", agent, message_id=number)
            dates.append(iso(instar.driver.clock.now())[:10])
            await kit.advance(hours=8)
        async with logged_in(instar) as client:
            page = await follow(client, await client.get("/dashboard?topic=t"), "Read the conv")
            said = []
            while True:
                said[:0] = re.findall(r"(?:Question|Result|Answer) \d+", words(page))
                if ">Earlier<" not in page.text:
                    break
                page = await follow(client, page, "Earlier")
            assert said == [f"{k} {n}" for n in range(70) for k in ("Question", "Result", "Answer")]
            for date in (dates[0], dates[40], dates[-1]):
                page = await client.get(f"/dashboard-conversation?topic=t&date={date}")
                assert f"Question {dates.index(date)}?" in page.text.partition('id="here"')[2][:600]
            bad = {"date=soon": 400, "before=0": 400, "turn=x": 404, "message=x": 404}
            for query, status in bad.items():
                answer = await client.get(f"/dashboard-conversation?topic=t&{query}")
                assert answer.status_code == status


async def test_a_figures_turns_are_paged():
    async with Harness.open() as kit:
        for number in range(70):
            await kit.instar.receive(f"t{number % 3}", f"Question {number}?")
        async with logged_in(kit.instar) as client:
            page, found = await client.get("/dashboard-turns"), []
            for _ in range(3):
                found += re.findall(r"Question (\d+)", words(page))
                page = await follow(client, page, "More") if ">More<" in page.text else None
            assert page is None and sorted(map(int, found)) == list(range(70))


async def test_a_conversation_and_its_scope_lead_to_each_other():
    async with Harness.open() as kit:
        await kit.instar.receive("chat", "Always ship by van.", scopes=["team"], message_id="m 1")
        await kit.idle()
        async with logged_in(kit.instar) as client:
            page = await client.get("/dashboard?topic=chat")
            assert "ship by van" in words(page, "Briefing")
            scope = await client.get("/" + href(page, "team"))
            assert href(scope, "chat") == "dashboard?topic=chat"
            message = await follow(client, scope, "message <bdi>")
            assert "Always ship by van." in message.text.partition('id="here"')[2]
