"""What holds today: items' dates, time zones, and the ways in which an item changes."""

import json
import re
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest

from instar_adapters.evaluation import load_conversations, question_classes
from instar_adapters.starlette import Service
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.errors import ConfigError, UsageError
from instar_proto.message import Message
from instar_proto.times import from_iso
from instar_proto.topics._search import latest

pytestmark = pytest.mark.anyio

LA = "America/Los_Angeles"
RANKS = {"permissions": {"users": {"boss": "owner", "ann": "member"}}}
NAMING = ("refId", "replaces", "revises", "doubt", "forget", "restore", "conflictsWith")


def new(text, kind="fact", start=None, on=None, **more):
    stated = {"signal": "new-ref", "text": text, "refKind": kind, "stance": "firm"}
    return stated | {"from": start or on, "until": on} | more


def about(signal, word, **more):
    return {"signal": signal, "refId": word, **more}


def reply_to(text, signals, data):
    """Signals name an item by a word of its text, and can name only one that the model is shown."""
    items = [*reversed(data["knownItems"]), *reversed(data.get("retiredItems", []))]

    def named(word):
        if isinstance(word, list):
            return list(map(named, word))
        return next((item["id"] for item in items if word in item["text"]), word)

    return [
        {"quote": text[:200], **signal, **{k: named(signal[k]) for k in NAMING if k in signal}}
        for signal in signals
    ]


class Chat:
    """One topic, in which each message comes with the model's signals for it."""

    def __init__(self, kit, model, scopes):
        self.kit, self.model, self.scopes, self.script = kit, model, scopes, {}
        self.holder = scopes[0] if scopes else "t"
        model.on("topic-extraction", self._read)

    def _read(self, data):
        self.shown, text = data, data["message"]["text"]
        return {"signals": reply_to(text, self.script.get(text, ()), data)}

    async def say(self, text, *signals, sender="ann", **options):
        lasting = {"lasting": True} if self.scopes else {}
        self.script[text] = [signal | lasting for signal in signals or [new(text)]]
        inbound = await self.kit.instar.receive(
            "t", text, sender=sender, scopes=self.scopes, **options
        )
        await self.kit.advance(1)
        return inbound.message_id

    async def go_to(self, moment):
        await self.kit.idle()
        self.kit.clock.jump_to(from_iso(moment, "moment"))
        await self.kit.idle()

    async def text(self, about=None):
        return await self.kit.instar.briefing("t", about, scopes=self.scopes)

    async def sections(self, day=None):
        """The items' texts, by the first word of their heading."""
        if day:
            await self.go_to(day if "T" in day else f"{day}T20:00")
        found, heading = {}, None
        for line in (await self.text()).splitlines():
            if item := re.match(r"  - \[\w+\] (.*?) \((?:said )?\d{4}", line):
                found.setdefault(heading, set()).add(item[1])
            elif not line.startswith(" "):
                heading = "AGED" if "BY AGE" in line else line.split()[0]
        return found

    async def holding(self, day=None):
        found = await self.sections(day)
        return found.get("SETTLED", set()) | found.get("AGED", set())

    async def item(self, word):
        refs = (await self.kit.instar.topics.refs(self.holder)).refs
        return next((ref for ref in refs if word in ref.text), None)


@asynccontextmanager
async def chatting(scopes=None, db=":memory:", **options):
    model, now = ScriptedModel(), from_iso("2026-01-05T12:00", "now")
    async with Harness.open(db, model=model, now=now, **options) as kit:
        yield Chat(kit, model, scopes)


@pytest.fixture(params=[None, ["user:ann"]], ids=["topic", "scope"])
async def chat(request):
    async with chatting(request.param) as made:
        yield made


async def bank_changes(chat, **options):
    await chat.say("Bank is ABN", **options)
    return await chat.say("ING from April", new("Bank is ING", start="2026-04-01", replaces="ABN"))


async def bus_in_february(chat):
    await chat.say("Cycles to work")
    february = new("Takes the bus", start="2026-02-01", until="2026-02-28", replaces=["Cycles"])
    return await chat.say("The bus in February", february)


async def test_what_is_replaced_from_a_date_holds_until_then(chat):
    await bank_changes(chat)
    before = await chat.sections("2026-03-31T23:59")
    assert (before["AGED"], before["UPCOMING"]) == ({"Bank is ABN"}, {"Bank is ING"})
    after = await chat.sections("2026-04-01T00:00")
    assert after == {"SETTLED": {"Bank is ING"}, "WITHDRAWN": {"Bank is ABN"}}


async def test_what_is_replaced_for_a_time_comes_back_and_time_writes_nothing(tmp_path):
    async with chatting(db=tmp_path / "a.db") as chat:
        await bus_in_february(chat)
        topics = chat.kit.instar.topics
        stored = await topics.read("t", lambda topic, _: repr(topic.beliefs.refs))
        assert await chat.sections("2026-02-28T23:59") == {"SETTLED": {"Takes the bus"}}
        assert (await chat.item("Cycles")).phase == "paused"
        await chat.kit.restart()
        assert await chat.sections("2026-03-01T00:00") == {"SETTLED": {"Cycles to work"}}
        topics = chat.kit.instar.topics
        [found] = (await topics.search("t", "bus")).refs
        assert (found.phase, found.retired, found.until) == ("ended", False, "2026-02-28")
        assert await topics.read("t", lambda topic, _: repr(topic.beliefs.refs)) == stored


@pytest.mark.parametrize(
    ("change", "march", "june"),
    [
        (about("contradict", "ING"), "ABN", "ABN"),
        (about("restore", "ABN"), "ABN", "ABN"),
        (new("Bank is ABN", replaces="ING"), "ABN", "ABN"),
        (new("Bank stays ABN", replaces="ING"), "ABN", "ABN"),
        (new("Bank will be ING", start="2026-06-01", replaces="ING"), "ABN", "ING"),
        (new("Bank is ING", start="2026-06-01"), "ABN", "ING"),
        (new("Bank is ING now", replaces="ING"), "ING", "ING"),
        (new("Bank is ABN Amro", revises="ABN"), "Amro", "ING"),
    ],
)
async def test_an_upcoming_change_is_called_off_postponed_or_hurried(chat, change, march, june):
    await bank_changes(chat)
    await chat.say(change.get("text", "Scrap that"), change)
    for day, bank in (("2026-03-31", march), ("2026-06-01", june)):
        holding = await chat.holding(day)
        assert holding and all(bank in text for text in holding)


@pytest.mark.parametrize(
    ("change", "days"),
    [
        (new("Bus to mid-March", until="2026-03-15", replaces="bus"), (True, True, False)),
        (new("Takes the bus", until="2026-03-15"), (True, True, False)),
        (
            new("Bus in March", start="2026-03-01", until="2026-03-15", replaces="bus"),
            (True, True, False),
        ),
        (new("Always the bus", replaces="bus"), (True, True, True)),
        (new("Takes the bus", revises="bus"), (True, True, True)),
        (about("contradict", "bus"), (False, False, False)),
        (about("restore", "Cycles"), (False, False, False)),
    ],
)
async def test_a_temporary_change_is_extended_made_permanent_or_cut_short(chat, change, days):
    await bus_in_february(chat)
    await chat.go_to("2026-02-20")
    await chat.say(f"News: {change.get('text')}", change)
    for day, is_bus in zip(("2026-02-25", "2026-03-10", "2026-03-20"), days, strict=True):
        [text] = await chat.holding(day)
        assert ("bus" in text.lower()) == is_bus, day


@pytest.mark.parametrize("key", ["replaces", "revises"])
async def test_an_extension_keeps_its_start_and_withdraws_nothing(chat, key):
    await bus_in_february(chat)
    longer = new("Takes the bus until 15 March", until="2026-03-15", **{key: "bus"})
    await chat.say("The bus for longer", longer)
    assert await chat.sections() == {"SETTLED": {"Cycles to work"}, "UPCOMING": {longer["text"]}}
    assert await chat.holding("2026-03-16") == {"Cycles to work"}


@pytest.mark.parametrize(
    ("said", "dates", "days"),
    [
        ("From February no eggs", {"start": "2026-02-01"}, ["No nuts", "No nuts or eggs"]),
        ("For now no eggs either", {"until": "2026-01-31"}, ["No nuts or eggs", "No nuts"]),
        ("That diet, eggs included, ends", {"until": "2026-01-31"}, ["No nuts or eggs", None]),
    ],
)
async def test_a_dated_revision_leaves_no_gap(chat, said, dates, days):
    await chat.say("No nuts")
    await chat.say(said, new("No nuts or eggs", revises="nuts", **dates))
    for day, text in zip(("2026-01-31", "2026-02-01"), days, strict=True):
        assert await chat.holding(day) == {text} - {None}
        assert "WITHDRAWN" not in await chat.text("No nuts")


@pytest.mark.parametrize("named", ["900", "950", ["900", "950"]])
@pytest.mark.parametrize(("said", "may"), [("And then", "950"), ("No, actually", "900")])
async def test_a_second_planned_change_follows_the_first_or_corrects_it(chat, named, said, may):
    await chat.say("Rent is 900")
    await chat.say("Rent goes up", new("Rent is 950", start="2026-04-01", replaces="900"))
    await chat.say(f"{said} 990", new("Rent is 990", start="2026-06-01", replaces=named))
    for day, rent in (("2026-03-31", "900"), ("2026-05-01", may), ("2026-06-01", "990")):
        assert await chat.holding(day) == {f"Rent is {rent}"}


async def test_a_time_that_is_over_is_recalled_only_for_a_question_about_the_past(chat):
    await chat.say("At the Avenida hotel", new("Stays at the Avenida", until="2026-01-19"))
    await chat.go_to("2026-03-01")
    assert "Avenida" not in await chat.text("Send the parcel to my hotel")
    assert 'is over): "At the Avenida' in await chat.text("Which hotel did we stay at?")


async def test_one_message_makes_two_exceptions_and_repeats_what_they_replace(chat):
    await chat.say("Cycles to work")
    await chat.say(
        "Bus on 1 February, tram on 1 March",
        about("reref", "Cycles"),
        about("contradict", "Cycles"),
        new("Bus", on="2026-02-01", replaces="Cycles"),
        new("Tram", on="2026-03-01", replaces="Cycles"),
    )
    days = ("2026-02-01", "2026-02-02", "2026-03-01")
    assert [await chat.holding(day) for day in days] == [{"Bus"}, {"Cycles to work"}, {"Tram"}]


async def test_a_trip_within_a_stay_only_pauses_it(chat):
    await chat.say("In Berlin", new("In Berlin", start="2026-01-01", until="2026-06-30"))
    await chat.say("In Paris", new("In Paris", on="2026-03-03", replaces="Berlin"))
    days = ("2026-03-02", "2026-03-03", "2026-03-04")
    assert [await chat.holding(d) for d in days] == [{"In Berlin"}, {"In Paris"}, {"In Berlin"}]


@pytest.mark.parametrize("first", ["2026-01-05", "2026-01-07"])
async def test_a_moved_meeting_is_gone_at_once(chat, first):
    await chat.say("Meet Bo", new("Meet Bo", on=first))
    await chat.say("Meet Bo later", new("Meet Bo later", on="2026-01-09", replaces="Bo"))
    assert await chat.sections() == {"UPCOMING": {"Meet Bo later"}, "WITHDRAWN": {"Meet Bo"}}


async def test_a_task_lasts_to_its_changed_deadline_and_is_then_overdue_for_a_while(chat):
    await chat.say("File taxes", new("File taxes", "task", until="2026-04-15"))
    await chat.say("File taxes later", new("File taxes", "task", until="2026-05-31"))
    await chat.say("Or maybe June?", new("File taxes", "task", until="2026-06-30", stance="hedged"))
    assert await chat.sections("2026-05-31") == {"SETTLED": {"File taxes"}}
    assert "OVERDUE" not in await chat.text()
    await chat.go_to("2026-06-10")
    assert "OVERDUE: it was due 2026-05-31" in await chat.text()
    assert await chat.sections("2026-06-20") == {}


@pytest.mark.parametrize(
    ("first", "last", "kept"),
    [
        ("soon", "2026-02-30", (None, None)),
        ("2026-03-01", "2026-02-01", ("2026-03-01", None)),
        (20260301, ["2026-03-02 Mon"], ("2026-03-01", "2026-03-02")),
        ("2026-02", "2026-02", ("2026-02-01", "2026-02-28")),
        ("2026/3/1", "2026-03-01T24:00", ("2026-03-01", "2026-03-01T23:59")),
        ("2026-03-01 Sun 10:00 Europe/Oslo", "2026-13", ("2026-03-01T09:00", None)),
        (True, {"a": 1, "b": 2.5}, (None, None)),
        ("0001-01-01", "9999-12-31", (None, None)),
        ({"date": "2026-03-01T10:00+02:00"}, None, ("2026-03-01T08:00", None)),
    ],
)
async def test_an_item_is_kept_whatever_its_dates(first, last, kept):
    async with chatting() as chat:
        await chat.say("A party", new("A party", start=first, until=last))
        item = await chat.item("party")
        assert (item.from_, item.until) == kept


async def test_the_date_is_the_users_own_and_their_zone_is_remembered():
    async with chatting() as chat:
        await chat.go_to("2026-03-08T02:00")
        await chat.say("Hello there, assistant", time_zone=LA)
        await chat.kit.restart()
        await chat.say("A party tomorrow", new("A party", on="2026-03-08"))
        assert chat.shown["message"]["date"] == "2026-03-07 Sat"
        assert chat.shown["knownItems"][0]["date"] == "2026-03-07"
        assert f"Today is 2026-03-07 Sat ({LA})." in await chat.text()
        chat.model.on("arccheck", {"contradicts": [], "actsOn": []})
        await chat.kit.instar.topics.check("t", "See you at the party.")
        prompt = chat.model.prompts[-1]
        assert f"2026-03-07 Sat 18:00 {LA}" in prompt.user and '"from":"2026-03-08"' in prompt.user
        assert "its deadline" in prompt.system + prompt.user
        # The clocks go forward, so the day has 23 hours.
        times = ("2026-03-08T07:59", "2026-03-08T08:00", "2026-03-09T06:59", "2026-03-09T07:00")
        held = ["A party" in await chat.holding(moment) for moment in times]
        assert held == [False, True, True, False]
        with pytest.raises(UsageError, match="time_zone"):
            await chat.say("Hi", time_zone="../etc")


async def test_the_top_level_zone_serves_users_and_quiet_hours():
    quiet = {"beacon": {"quiet_hours": ["22:00", "08:00"]}}
    async with chatting(config=quiet | {"time_zone": "Pacific/Auckland"}) as chat:
        await chat.say("Bank is ABN")
        assert "Today is 2026-01-06 Tue" in await chat.text()
    with pytest.raises(BaseException) as raised:
        async with chatting(config=quiet):
            pass
    assert raised.errisinstance(ConfigError) or raised.group_contains(ConfigError)


@pytest.mark.parametrize("day", ["2026-06-01", "2026-06-12"], ids=["finished", "upcoming"])
async def test_a_full_calendar_leaves_room_for_an_allergy(day):
    async with chatting() as chat:
        await chat.say("Allergic to penicillin")
        await chat.go_to("2026-06-10")
        for number in range(103):
            text = f"The user meets client {number} in the large room to go through the contract"
            await chat.kit.instar.topics.record("t", text, settled=True, from_=day, until=day)
        text = await chat.text()
        assert "penicillin" in text and ("meets client" in text) == (day > "2026-06-10")


async def test_no_check_list_or_question_takes_an_ended_or_paused_item_as_standing():
    async with chatting() as chat:
        topics = chat.kit.instar.topics
        await bus_in_february(chat)
        await chat.go_to("2026-01-31T22:00")
        party = await topics.record("t", "A party", until="2026-01-31")
        await topics.ask("t", party)
        await chat.go_to("2026-02-01T02:00")
        assert "PENDING" not in await chat.text()
        assert (await topics.pending("t")).outstanding is None
        cycles = (await chat.item("Cycles")).ref_id
        chat.model.on("arccheck", {"contradicts": [cycles, party], "actsOn": [party]})
        verdict = await topics.check("t", "Take the bus, and skip the party.")
        assert not (verdict.fire or verdict.goes_against)
        [listed] = await chat.kit.instar.driver.run(latest(5))
        assert (listed.items, listed.preview) == (1, "Takes the bus")


async def test_a_faded_firm_statement_is_old_and_not_unconfirmed_and_keeps_its_rank():
    async with chatting(config=RANKS) as chat:
        await chat.say("Bank is ABN", sender="boss")
        assert await chat.sections("2026-07-01") == {"AGED": {"Bank is ABN"}}
        await chat.say("Pay the rent", about("reref", "nothing"))
        chat.model.on("arccheck", {"contradicts": [], "actsOn": ["Bank is ABN"]})
        for _ in range(2):
            verdict = await chat.kit.instar.topics.check("t", "I paid from ABN.")
            assert (
                verdict.fire and "confirmed" not in verdict.reason + verdict.suggested_rewrite_hint
            )
        await chat.say("Bank is ING", new("Bank is ING", replaces="ABN"))
        assert await chat.holding() == {"Bank is ABN"}


async def test_a_list_is_replaced_and_a_hedge_retires_nothing_settled(chat):
    for text in ("Yoga weekly", "Pottery weekly"):
        await chat.say(text)
    await chat.say("Or maybe chess?", new("Chess", stance="hedged", replaces=["Yoga", "Pottery"]))
    assert await chat.holding() == {"Yoga weekly", "Pottery weekly"}
    await chat.say("Swims", new("Swims", replaces=["Yoga", "Pottery"]))
    assert await chat.holding() == {"Swims"}
    await chat.say("Back to both", about("restore", ["Yoga", "Pottery"]))
    assert await chat.holding() == {"Yoga weekly", "Pottery weekly"}
    await chat.say("Runs, rows", new("Runs", replaces="Yoga"), new("Rows", replaces="Yoga"))
    await chat.say("Back again", about("restore", "Yoga"))
    assert await chat.holding() == {"Yoga weekly", "Pottery weekly"}


@pytest.mark.parametrize("start", [None, "2026-02-01"])
async def test_a_hedged_change_is_made_once_it_is_confirmed(chat, start):
    await chat.say("Host in Dublin")
    maybe = new("Host in Oslo", start=start, stance="hedged", replaces="Dublin")
    await chat.say("Or maybe Oslo?", maybe)
    said = await chat.say("Yes, Oslo it is", about("affirm", "Oslo"))
    assert await chat.holding() == {"Host in Dublin" if start else "Host in Oslo"}
    assert await chat.holding("2026-02-01") == {"Host in Oslo"}
    await chat.kit.instar.deleted("t", said)
    assert await chat.holding() == {"Host in Dublin"}
    await chat.kit.instar.topics.confirm(chat.holder, (await chat.item("Oslo")).ref_id)
    assert await chat.holding() == {"Host in Oslo"}


@pytest.mark.parametrize(
    "signal",
    [
        new("No nuts or eggs", revises="nuts"),
        new("No nuts or eggs", revises=["nuts"]),
        new("No nuts or eggs") | about("revises", "nuts"),
    ],
)
async def test_what_is_revised_goes_without_being_withdrawn(chat, signal):
    await chat.say("No nuts")
    await chat.say("No eggs either", signal)
    assert await chat.sections() == {"SETTLED": {"No nuts or eggs"}}


@pytest.mark.parametrize("signal", [about("restore", "Dublin"), {"restore": "Dublin"}])
async def test_going_back_retires_whatever_came_since_and_a_deletion_undoes_it(chat, signal):
    await chat.say("Host in Dublin")
    await chat.say("Host in Oslo", new("Host in Oslo", replaces="Dublin"))
    await chat.say("Host in Rome", new("Host in Rome", replaces="Oslo"))
    await chat.say("Perhaps go back?", about("restore", "Dublin", stance="hedged"))
    assert await chat.holding() == {"Host in Rome"}
    said = await chat.say("Go back to the first", signal)
    assert await chat.holding() == {"Host in Dublin"}
    await chat.kit.instar.deleted("t", said)
    assert await chat.holding() == {"Host in Rome"}


@pytest.mark.parametrize(
    "signals",
    [
        (new("Moved house"), about("reref", "Cycles"), about("doubt", "Cycles")),
        (new("Moved house", doubt=["Cycles"]),),
    ],
)
async def test_a_doubt_lasts_until_the_user_speaks_of_the_item(chat, signals):
    await chat.say("Cycles to work")
    await chat.say("Moved house", *signals)
    assert (await chat.sections())["TENTATIVE"] == {"Cycles to work"}
    assert 'in doubt after "Moved house"' in await chat.text()
    await chat.say("My ride was windy", about("reref", "Cycles"))
    assert await chat.holding() == {"Cycles to work", "Moved house"}


async def test_edits_and_deletions_undo_dates_and_doubts(chat):
    said = await bank_changes(chat)
    doubting = await chat.say("We emigrate", about("doubt", "ABN"))
    await chat.kit.instar.deleted("t", doubting)
    chat.script["ING from May"] = [new("Bank is ING", start="2026-05-01", replaces="ABN")]
    await chat.kit.instar.edited("t", said, "ING from May")
    assert await chat.holding("2026-04-02") == {"Bank is ABN"}
    assert await chat.holding("2026-05-02") == {"Bank is ING"}
    await chat.kit.instar.deleted("t", said)
    assert await chat.sections() == {"AGED": {"Bank is ABN"}}


@pytest.mark.parametrize(
    "signal",
    [
        new("Bank is Bunq", start="2026-01-06", replaces="ING"),
        new("Bank is ING or Bunq", revises="ING"),
        *(about("restore", "ABN"), about("doubt", "ING"), about("forget", "ING")),
    ],
)
@pytest.mark.parametrize("scopes", [None, ["team"]])
async def test_no_new_way_to_change_gets_round_rank(signal, scopes):
    async with chatting(scopes, config=RANKS) as chat:
        await chat.say("Bank is ABN", sender="boss")
        await chat.say("Bank is ING", new("Bank is ING", replaces="ABN"), sender="boss")
        await chat.say("Bunq, or some other bank", signal)
        assert await chat.holding("2026-01-07") == {"Bank is ING"}


async def test_a_dated_change_that_is_approved_waits_for_its_date():
    async with chatting(config=RANKS) as chat:
        await bank_changes(chat, sender="boss")
        await chat.say("Agreed, ING", about("affirm", "ING"), sender="boss")
        assert await chat.sections() == {"SETTLED": {"Bank is ABN"}, "UPCOMING": {"Bank is ING"}}
        assert await chat.holding("2026-04-01") == {"Bank is ING"}


async def test_a_dispute_ends_with_its_item():
    async with chatting(config=RANKS) as chat:
        await chat.say("A party", new("A party", on="2026-01-06"), sender="boss")
        await chat.say("No party", about("contradict", "party"))
        assert await chat.kit.instar.topics.disputes()
        await chat.go_to("2026-01-07")
        assert not (await chat.kit.instar.topics.disputes() or "DISPUTED" in await chat.text())


async def test_a_conflict_counts_when_one_side_is_tentative(chat):
    await chat.say("Eats no meat")
    await chat.say("Steak, perhaps", new("Wants steak", stance="hedged"))
    await chat.say("Both of those", about("conflict", "meat", conflictsWith="steak"))
    assert (await chat.text()).count("CONFLICT") == 2


async def test_forgetting_takes_earlier_forms_the_request_and_a_late_answer(chat):
    instar = chat.kit.instar
    await chat.say("My ex Tobias lives in Leeds")
    await chat.say("He has my piano", new("Tobias, in Leeds, has the piano", revises="Tobias"))
    request = "Forget what I said about Tobias"
    await chat.say(request, about("forget", "piano"), new("Wants Tobias forgotten"))
    await instar.sent(await instar.review("t", "I have forgotten Tobias, Leeds and the piano."))
    await chat.kit.idle()
    kept = [await instar.topics.messages("t"), await instar.topics.refs(chat.holder)]
    assert not re.search("Tobias|Leeds|piano", f"{kept} {await chat.text('Tobias piano')}")


async def test_forgetting_needs_the_authors_own_words_and_takes_ten(chat):
    names = ["Ash", "Birch", "Cedar", "Elm", "Fir", "Hazel", "Larch", "Maple", "Oak", "Pine", "Yew"]
    for name in names:
        await chat.say(name, new(name))
    await chat.say("Forget Ash", about("forget", "Ash"), sender="bob")
    await chat.say("Look:\n> Forget Ash", about("forget", "Ash", quote="Forget Ash"))
    await chat.say('Bo said "forget Ash", so what now', about("forget", "Ash"))
    assert await chat.holding() == set(names)
    await chat.say("Bo said I should move on. Forget what he said of trees", about("forget", names))
    assert await chat.sections() == {"SETTLED": {"Yew"}}


@pytest.mark.parametrize("scopes", [None, ["user:ann"]])
async def test_a_batch_goes_by_each_messages_own_date_and_zone(scopes):
    signals = [
        new("Cycles to work", refId="n0"),
        new("Takes the bus", refId="n1", until="2025-06-30", replaces=["n0"]),
        new("Host in Dublin", refId="n2"),
        new("Host in Oslo", refId="n3", replaces=["n2"]),
        about("restore", "n2"),
        new("Secret hobby", refId="n5"),
        about("forget", "n5"),
    ]
    texts = [signal.get("text", f"Please {signal['signal']} that") for signal in signals]
    start = from_iso("2025-06-02T02:00", "at")
    messages = [
        Message(str(n), "user", text, "ann", start + n * 86400, time_zone=LA)
        for n, text in enumerate(texts)
    ]
    reply = [signal | {"message": n, "quote": texts[n]} for n, signal in enumerate(signals)]
    async with chatting(scopes) as chat:
        chat.model.on("topic-extraction-batch", {"signals": reply})
        await chat.kit.instar.topics.backfill("t", messages, scopes=scopes)
        await chat.kit.idle()
        assert '"date":"2025-06-01 Sun"' in chat.model.prompts[0].user
        assert await chat.holding() == {"Cycles to work", "Host in Dublin"}
        assert await chat.item("Secret") is None


async def test_dates_and_zones_pass_through_http_and_reach_the_page():
    async with chatting() as chat:
        transport = httpx.ASGITransport(Service.around(chat.kit.instar))
        headers = {"Authorization": f"Bearer {(await chat.kit.instar.access.credentials()).token}"}
        async with httpx.AsyncClient(
            transport=transport, base_url="http://localhost", headers=headers
        ) as client:
            said = {"author": "user", "text": "Hello there", "timeZone": "Pacific/Auckland"}
            item = {"text": "A party", "from": "2026-02-01", "until": "2026-02-02"}
            posts = [("messages", said), ("messages", said | {"timeZone": "Mars"})]
            posts += [("refs", item), ("refs", item | {"until": "soon"})]
            answers = [await client.post(f"/topic-intent/t/{to}", json=body) for to, body in posts]
            assert [answer.status_code for answer in answers] == [202, 400, 201, 400]
            [ref] = (await client.get("/topic-intent/t/refs")).json()["refs"]
            assert ref.items() >= (item | {"phase": "upcoming"}).items()
            assert "Today is 2026-01-06" in (await client.get("/topic-intent/t/briefing")).text
            page = (await client.get("/dashboard", params={"topic": "t"})).text
            assert "<span>from 2026-02-01</span>" in page and "Upcoming (1)" in page


async def test_the_reviewer_and_promise_detection_go_by_the_users_zone(tmp_path):
    (rules := tmp_path / "rules.md").write_text("# Constraints\n- Never work on Sundays.\n")
    async with chatting(config={"org": {"intent_file": rules}, "beacon": {"detect": True}}) as chat:
        chat.model.on("value-alignment", {"pass": True})
        chat.model.on("promise-detection", {"promises": [], "kept": [], "released": []})
        await chat.say("Please find me a plumber", time_zone="Pacific/Auckland")
        instar = chat.kit.instar
        await instar.sent(await instar.review("t", "I'll get back to you tomorrow."))
        await chat.kit.idle()
        asked = {prompt.name: prompt.user for prompt in chat.model.prompts}
        assert "2026-01-06 Tue 01:00 Pacific/Auckland" in asked["value-alignment"]
        assert "2026-01-06T01:00:01+13:00" in asked["promise-detection"]


@pytest.mark.parametrize("question", question_classes())
def test_no_schema_has_more_unions_than_providers_allow(question):
    schema = json.dumps(question.schema)
    assert schema.count('"anyOf"') + schema.count('"type": [') <= 16


STORY = load_conversations(None, None)["personal-assistant"]
REPLIES = json.loads((Path(__file__).parent / "personal-assistant-replies.json").read_text())
ALWAYS = "penicillin marathon Greenbox"
TRUE_ON = {
    # What holds, what is upcoming, and what is in question.
    "2026-01-06": ("penicillin Greenbox Redwood cycles Oakland dentist", "", ""),
    "2026-01-25": (f"{ALWAYS} Redwood cycles Oakland April Tobias", "Summit ferry teacher", ""),
    "2026-02-18": (f"{ALWAYS} Redwood ferry Oakland April Tobias", "Summit", "Pantrygo"),
    "2026-03-10": (f"{ALWAYS} Redwood ferry Oakland April", "Summit", "Pantrygo"),
    "2026-04-16": (
        f"{ALWAYS} Redwood Sacramento May yoga pottery",
        "Summit Lisbon",
        "Pantrygo cycles",
    ),
    "2026-06-03": (f"{ALWAYS} Summit cycles Sacramento tax swims Fridays", "", ""),
    "2026-07-02": (f"{ALWAYS} Summit cycles Sacramento swims Fridays", "", ""),
}


async def test_six_months_with_an_assistant_are_briefed_truly(chat):
    events = [(turn.at, turn) for turn in STORY] + [(f"{day}T22:00", None) for day in TRUE_ON]
    for at, turn in sorted(events, key=lambda event: event[0]):
        await chat.go_to(at)
        if turn:
            signals = REPLIES.get(turn.user) or [about("reref", "nothing")]
            await chat.say(turn.user, *signals, time_zone=turn.time_zone)
            await chat.kit.instar.receive("t", turn.agent, author="agent")
            continue
        found = await chat.sections()
        shown = (await chat.holding(), found.get("UPCOMING", ()), found.get("TENTATIVE", ()))
        for texts, words in zip(shown, map(str.split, TRUE_ON[at[:10]]), strict=True):
            assert len(texts) == len(words), (at, texts)
            assert all(any(word in text for text in texts) for word in words), (at, texts)
    assert "Tobias" not in str(await chat.kit.instar.topics.messages("t", limit=100))
