"""Scopes: what is read from them, and the ids that name them."""

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness
from instar_proto import UsageError, topic_for

pytestmark = pytest.mark.anyio

SCOPES = ["customer:c1", "team:support"]


async def test_scopes_share_the_one_budget_and_follow_the_message():
    async with Instar.open(":memory:") as instar:
        for topic in ("ticket", *SCOPES):
            for n in range(60):
                await instar.topics.record(topic, f"Note {n} of {topic} is kept", settled=True)
        await instar.topics.record("customer:c1", "Parcels go to Dublin", kind="fact")
        await instar.topics.record("customer:c2", "Parcels go to Oslo", kind="fact")
        await instar.topics.record("team:support", "Parcels are insured", kind="fact")
        text = await instar.briefing("ticket", "Where is my parcel?", 1500, scopes=SCOPES)
        assert len(text) <= 1500
        assert text.count("TOPIC BRIEFING") == 2
        [dublin] = [line for line in text.splitlines() if "Dublin" in line]
        [insured] = [line for line in text.splitlines() if "insured" in line]
        assert ("fixed" in dublin, "fixed" in insured, "Oslo" in text) == (False, True, False)
        assert "Dublin" not in await instar.briefing("ticket", "Where is my parcel?")


@pytest.mark.parametrize("scopes", ["customer:c1", {"a"}, [""], ["a b"], [None], [True], ["a"] * 9])
async def test_bad_scopes_are_refused_before_anything_is_stored(scopes):
    async with Instar.open(":memory:") as instar:
        with pytest.raises(UsageError, match="scope"):
            await instar.receive("ticket", "Always ship by air.", scopes=scopes)
        assert await instar.topics.names() == []


async def test_any_id_makes_a_scope_of_its_own():
    keys = ["c1", "C1", 7, "user+shop@example.com", "user-shop@example.com", "auth0|123", "é" * 999]
    names = [topic_for("customer", key) for key in keys]
    # Somebody who signs up under another's digest gets a scope of their own.
    names += [topic_for("customer", names[3].split(":")[1][cut:]) for cut in (0, 1)]
    assert len(set(names)) == len(names)
    assert names[0] == "customer:c1"
    async with Instar.open(":memory:") as instar:
        for name in names:
            assert (await instar.receive(name, "hi", sender="auth0|123", scopes=[name])).deliver
    for kind, key in [("a:b", "c"), ("", "c"), ("customer", ""), ("customer", None)]:
        with pytest.raises(UsageError):
            topic_for(kind, key)


@pytest.mark.parametrize(
    ("text", "lasts"),
    [
        ("Hi! My address is 12 Elm Street, Leeds.", True),
        ("Our billing email's now accounts at the new domain.", True),
        ("We've just moved to Bergen.", True),
        ("I work as a night nurse.", True),
        ("I'm based in Oslo.", True),
        ("Never call me, only email.", True),
        ("My order 4411 is broken.", False),
        ("I'm a bit late with the return.", False),
        ("Please send a new lid for my kettle.", False),
    ],
)
async def test_offline_keeps_a_persons_own_affairs_for_their_next_conversation(text, lasts):
    async with Harness.open() as kit:
        await kit.instar.receive("first", text, scopes=["customer"])
        await kit.idle()
        assert text[-15:] in await kit.instar.briefing("first", scopes=["customer"])
        assert (text[-15:] in await kit.instar.briefing("second", scopes=["customer"])) is lasts


def test_the_commands_lead_from_a_topic_to_the_items_in_its_scope(cli):
    async def write():
        async with Harness.open("instar.db") as kit:
            await kit.instar.receive("t", "Always ship to York.", scopes=["customer:ana"])
            await kit.idle()
            return (await kit.instar.topics.refs("customer:ana")).refs[0].ref_id

    ref_id = anyio.run(write)
    assert "It writes to customer:ana." in cli("show", "t")[1]
    assert cli("pin", "t", ref_id)[0] == 0 and "pinned" in cli("show", "customer:ana")[1]
    assert cli("forget", "t")[2] == ""
