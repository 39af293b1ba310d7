"""What gets a place in a briefing, and in the lists that a model is shown."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from instar_adapters.blocking import BlockingInstar
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.errors import NotFound, StateError, UsageError
from instar_proto.message import Message
from instar_proto.topics import Topic, events
from tests.support.http import client_for

pytestmark = pytest.mark.anyio

NEEDLE = "Backups are encrypted and kept in Oslo."
REQUEST = "Where do we keep a backup?"


async def crowd(instar, count=200, **options):
    for n in range(count):
        await instar.topics.record("t", f"Invoice {n} is filed under centre {n * 7}.", **options)


def sections(briefing):
    return briefing.partition("\nWITHDRAWN")[::2]


async def test_when_all_fits_all_is_shown_whatever_the_message():
    async with Harness.open() as kit:
        await crowd(kit.instar, 60, settled=True)
        briefing = await kit.instar.briefing("t")
        assert briefing.count("\n  - ") == 60 and "not shown" not in briefing
        assert briefing == await kit.instar.briefing("t", "invoice 7")


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (NEEDLE, REQUEST),
        (NEEDLE, "lorem " * 50_000 + REQUEST),
        ("予算は五万円", "予算はいくらですか"),
        ("배포는 금요일", "배포를 언제 하나요"),
        ("Резервные копии хранятся в Осло", "где резервная копия?"),
        ("Le café ferme à midi", "CAFE?"),
    ],
    ids=["stems", "after-a-paste", "japanese", "korean", "russian", "accents"],
)
async def test_a_weak_old_item_gets_room_among_rules_if_the_message_is_about_it(item, message):
    async with Harness.open() as kit:
        await kit.instar.topics.record("t", item)
        await crowd(kit.instar, kind="rule", settled=True)
        plain = await kit.instar.briefing("t")
        assert item not in plain
        assert f"({200 - plain.count('  - ')} more not shown)" in plain
        briefing = (await kit.instar.receive("t", message)).briefing
        assert item in briefing and len(briefing) <= 8000


@given(
    st.lists(st.tuples(st.text(min_size=1, max_size=600), st.booleans()), max_size=25),
    st.integers(1, 3000),
    st.text(max_size=30),
)
def test_no_briefing_is_over_its_budget(statements, budget, about):
    ids = iter(range(10**6))
    topic, last = Topic("t", lambda: f"{next(ids):012}"), None
    for text, replaces in statements:
        event = events.Record(f"x {text}", "rule", False, last if replaces else None)
        last = topic.handle(event, 0)[-1].value
    assert len(topic.briefing(0, about=about, budget=budget).text) <= budget


async def test_a_pinned_item_comes_first_and_never_fades():
    async with Harness.open() as kit:
        item = await kit.instar.topics.record("t", NEEDLE)
        await kit.instar.topics.pin("t", item)
        await crowd(kit.instar, kind="rule", settled=True)
        await kit.restart(down=3000 * 86400)
        assert NEEDLE in await kit.instar.briefing("t", "invoice", 700)
        assert [r.ref_id for r in (await kit.instar.topics.refs("t")).refs if r.pinned] == [item]
        await kit.instar.topics.unpin("t", item)
        assert NEEDLE not in await kit.instar.briefing("t", budget=100_000)
        with pytest.raises(NotFound):
            await kit.instar.topics.pin("t", "nothing")


@pytest.mark.parametrize("recall", [True, False])
async def test_a_faded_item_comes_back_hedged_when_a_message_is_about_it(recall):
    async with Harness.open(config={"topics": {"recall_faded": recall}}) as kit:
        await kit.instar.topics.record("t", NEEDLE, settled=True)
        kit.clock.jump_to(kit.clock.now() + 900 * 86400)
        await kit.idle()
        assert await kit.instar.briefing("t", "What is for lunch?") == ""
        briefing = await kit.instar.briefing("t", REQUEST)
        assert (NEEDLE in briefing and "faded" in briefing) == recall
        assert "SETTLED" not in briefing


async def test_a_reversal_is_listed_while_it_is_recent_or_relevant_and_nowhere_else():
    async with Harness.open() as kit:
        topics = kit.instar.topics
        old = await topics.record("t", NEEDLE, settled=True)
        await topics.pin("t", old)
        await topics.record("t", "Copies go to Dublin.", kind="rule", replaces=old)
        with pytest.raises(StateError, match="replaced"):
            await topics.pin("t", old)
        standing, withdrawn = sections(await kit.instar.briefing("t"))
        assert NEEDLE in withdrawn and NEEDLE not in standing
        await kit.advance(days=60)
        assert NEEDLE not in await kit.instar.briefing("t")
        standing, withdrawn = sections(await kit.instar.briefing("t", REQUEST))
        assert NEEDLE in withdrawn and NEEDLE not in standing
        assert not (await topics.search("t", "backups")).refs


async def test_any_item_can_be_reversed_or_enforced_in_a_large_topic():
    model, shown = ScriptedModel(), {}
    model.on("topic-extraction", lambda data: shown.update(data) or {"signals": []})
    model.on("arccheck", lambda data: shown.update(data) or {"contradicts": [], "actsOn": []})
    async with Harness.open(model=model) as kit:
        await kit.instar.topics.record("t", NEEDLE)
        await crowd(kit.instar, 300, settled=True)
        await kit.instar.receive("t", "Stop encrypting the backups.")
        await kit.instar.review("t", "I have put the backup in Dublin.")
    for key in ("knownItems", "items"):
        assert NEEDLE in [item["text"] for item in shown[key]] and len(shown[key]) <= 200


async def test_offline_settles_nothing_by_repetition_and_ranks_instructions_above_chatter():
    rule = "From now on, start every function name with 'fn_'."
    async with Harness.open() as kit:
        await kit.instar.receive("t", rule)
        for day in range(30):
            await kit.advance(days=1)
            await kit.instar.receive("t", "The team really enjoyed that offsite.")
            await kit.instar.receive("t", f"The weather has been {'very ' * day}mild lately.")
        await kit.idle()
        briefing = await kit.instar.briefing("t", budget=600)
        assert rule in briefing and "more not shown" in briefing
        assert "SETTLED" not in await kit.instar.briefing("t")


@pytest.mark.parametrize("arguments", [{"budget": 0}, {"budget": "9"}, {"about": 7}])
async def test_bad_arguments_are_named(arguments):
    async with Harness.open() as kit:
        with pytest.raises(UsageError, match=next(iter(arguments))):
            await kit.instar.briefing("t", **arguments)


async def test_over_http():
    async with Harness.open() as kit, client_for(kit.instar) as client:
        item = await kit.instar.topics.record("t", NEEDLE)
        await crowd(kit.instar, 20, settled=True)
        url, focus = "/topic-intent/t", {"about": REQUEST, "budget": 600}
        assert NEEDLE in (await client.get(f"{url}/briefing", params=focus)).text
        assert NEEDLE in (await client.post(f"{url}/briefing", json=focus)).text
        found = await client.get(f"{url}/search", params={"query": "backup"})
        assert [ref["refId"] for ref in found.json()["refs"]] == [item]
        for verb in ("pin", "unpin"):
            assert (await client.post(f"{url}/refs/{item}/{verb}")).is_success
            briefing = await client.get(f"{url}/briefing?budget=600")
            assert (NEEDLE in briefing.text) == (verb == "pin")
        assert (await client.post(f"{url}/refs/none/pin")).status_code == 404
        assert (await client.get(f"{url}/search")).status_code == 400
        assert (await client.get(f"{url}/briefing?budget=0")).status_code == 400


def test_on_the_command_line(cli):
    with BlockingInstar("instar.db") as instar:
        item = instar.topics.record("t", NEEDLE)
        instar.call(lambda: crowd(instar.instar, 20, settled=True))
    assert NEEDLE in cli("briefing", "t", "--budget", 600, "--about", REQUEST)[1]
    assert json.loads(cli("search", "t", "backup", "--json")[1])["refs"][0]["refId"] == item
    for verb in ("pin", "unpin"):
        assert cli(verb, "t", item)[0] == 0
        assert (NEEDLE in cli("briefing", "t", "--budget", 600)[1]) == (verb == "pin")
    status, _, errors = cli("pin", "t", "none")
    assert status != 0 and "no item" in errors


async def test_offline_chatter_on_the_messages_subject_ousts_no_instruction():
    orders = [f"Always start the names in module {n} with 'm{n}_'." for n in range(10)]
    chatter = [f"The team lunch was in room {chr(97 + n % 26) * (2 + n // 26)}." for n in range(80)]
    async with Harness.open() as kit:
        said = [Message(str(n), "user", text) for n, text in enumerate(orders + chatter)]
        await kit.instar.topics.backfill("t", said)
        briefing = await kit.instar.briefing("t", "Where is the team lunch?", 2000)
    assert [order for order in orders if order not in briefing] == []
    assert "team lunch" in briefing and "more not shown" in briefing


async def test_offline_keeps_a_correction_as_long_and_as_widely_as_the_rule_it_overrides():
    async with Harness.open() as kit:
        for text in ("Never spend over 12k on the venue.", "Actually the venue can cost 15k."):
            await kit.instar.receive("t", text, scopes=["ann"])
            await kit.advance(60)
        await kit.instar.receive("t", "Actually the train was late.", scopes=["ann"])
        await kit.idle()
        text = await kit.instar.briefing("next", scopes=["ann"])
    assert text.index('"Actually the venue') < text.index("12k")
    assert "train" not in text


async def test_one_message_can_reverse_thirty_decisions_among_many_rules():
    model, shown = ScriptedModel(), []
    model.on("topic-extraction", lambda data: shown.extend(data["knownItems"]) or {"signals": []})
    async with Harness.open(model=model) as kit:
        for n in range(40):
            await kit.instar.topics.record("t", f"Service svc{n} runs on host{n}", settled=True)
        for n in range(70):
            await kit.instar.topics.record("t", f"Never drop tab{n}", kind="rule", settled=True)
        await kit.instar.receive("t", "\n".join(f"Move svc{n} to the cloud." for n in range(30)))
        await kit.idle()
    assert {item["text"].split()[1] for item in shown} >= {f"svc{n}" for n in range(30)}
