"""The gate lets the right people through, and the wrong ones cost little."""

import anyio
import pytest

from instar_adapters.testing import Harness, ScriptedModel
from instar_proto import permissions

pytestmark = pytest.mark.anyio

USERS = {"olga": "owner", "otto": "operator", "mia": "member", "gus": "guest"}
GERMAN = "Bitte erstatte die Bestellung 4411"
KAFKA = "Can we all agree that we use Kafka?"


def running(tier=0, reading=None, **settings):
    def extract(data):
        text = data["message"]["text"]
        return {"signals": [{"signal": "new-ref", "quote": text, "text": text, "refKind": "fact"}]}

    model = ScriptedModel()
    model.on("permission-intent", {"action": "x", "tier": tier, "confidence": 1} | (reading or {}))
    model.on("topic-extraction", extract)
    config = {"permissions": {"mode": "enforce", "users": USERS, **settings}}
    return Harness.open(model=model, config=config), model


async def items(kit):
    await kit.idle()
    return [ref.text for ref in (await kit.instar.topics.refs("t")).refs]


@pytest.mark.parametrize("text", ["Release version 2.1", GERMAN, "deploy it"])
async def test_a_floor_role_passes_with_a_request_that_nothing_names(text):
    async with running(4)[0] as kit:
        assert (await kit.instar.receive("t", text, sender="olga")).deliver
        odd = await kit.instar.receive("t", text, sender="olga", anomaly=0.9)
        other = await kit.instar.receive("t", text, sender="otto")
    assert odd.reason == "anomaly-stepup"
    assert not other.deliver and "the owner role" in other.reply


@pytest.mark.parametrize(
    "text",
    [
        "Release version 2.1 to npm",
        "publish the package on PyPI",
        "can you ship the new build to the App Store?",
    ],
)
async def test_a_release_to_the_public_is_refused_to_others_and_needs_no_restating(text):
    async with running(4)[0] as kit:
        assert (await kit.instar.receive("t", text, sender="olga")).deliver
        assert (await kit.instar.receive("t", text, sender="otto")).reason == "floor-no-grant"


@pytest.mark.parametrize("named", [{"floorAction": "money-movement"}, {"action": "money-movement"}])
async def test_a_floor_action_that_only_the_model_names_words_the_refusal_and_takes_no_grant(named):
    async with running(4, named)[0] as kit:
        await kit.instar.permissions.grant("mia", "money-movement", by="olga")
        refused = await kit.instar.receive("t", GERMAN, sender="mia")
        [row] = await kit.instar.permissions.ledger()
    assert refused.reply.startswith("Moving money needs the owner role")
    assert "grant" not in refused.reply
    assert (row.entry.decision, row.entry.action) == ("refuse", "money-movement")


@pytest.mark.parametrize("tier", range(5))
@pytest.mark.parametrize(
    ("sender", "settings"),
    [
        ("otto", {"clarify_threshold": 0.8}),
        ("olga", {"clarify_threshold": 0.8}),
        ("mia", {"floor_roles": ["member"]}),
    ],
)
async def test_no_reading_allows_what_the_heuristic_alone_refuses(tier, sender, settings):
    opening, model = running(tier, **settings)
    async with opening as kit:
        inbound = await kit.instar.receive("t", "run the nightly backfill job", sender=sender)
    assert not inbound.deliver and model.asked("permission-intent") == 0


async def test_a_strangers_flood_costs_few_calls_and_the_next_day_starts_afresh():
    opening, model = running(4)
    async with opening as kit:
        for _ in range(20):
            await kit.instar.receive("t", "summarize the thread", sender="eve")
        assert model.asked("permission-intent") == 0
        async with anyio.create_task_group() as group:
            for _ in range(50):
                group.start_soon(lambda: kit.instar.receive("t", GERMAN, sender="eve"))
        assert model.asked("permission-intent") == 10
        assert {row.entry.basis for row in await kit.instar.permissions.ledger()} == {
            "unregistered"
        }
        assert (await kit.instar.receive("t", GERMAN, sender="olga")).deliver
        await kit.advance(days=1)
        await kit.instar.receive("t", GERMAN, sender="eve")
        assert model.asked("permission-intent") == 12


async def test_only_refusals_count_against_a_member_and_only_for_an_hour():
    opening, model = running(sender_cap=2)
    async with opening as kit:

        async def reasons(times, **options):
            say = kit.instar.receive
            return [(await say("t", GERMAN, sender="mia", **options)).reason for _ in range(times)]

        assert await reasons(3) == [None] * 3
        model.on("permission-intent", {"action": "refund", "tier": 4})
        assert await reasons(3, directed=False) == ["overheard"] * 3
        assert await reasons(3) == ["floor-no-grant", "floor-no-grant", "sender-cap"]
        await kit.advance(hours=1)
        assert await reasons(1) == ["floor-no-grant"]


@pytest.mark.parametrize(("mode", "is_briefed"), [("enforce", False), ("observe", True)])
async def test_a_stranger_gets_no_briefing(mode, is_briefed):
    async with running(mode=mode)[0] as kit:
        await kit.instar.receive("t", "We host in Dublin", sender="olga")
        await kit.idle()
        for _ in range(2):
            inbound = await kit.instar.receive("t", "hello", sender="eve", message_id="m")
            assert inbound.deliver and ("Dublin" in inbound.briefing) == is_briefed
        assert "Dublin" in (await kit.instar.receive("t", "hello", sender="gus")).briefing


async def test_where_asking_is_free_only_actions_are_gated():
    opening, model = running(4, ask_freely=True)
    async with opening as kit:
        for text in ("I want my money back", "refund order 4411", "delete my account", GERMAN):
            assert (await kit.instar.receive("t", text, sender="mia")).deliver
        assert (await kit.instar.authorize("mia", "money-movement")).blocks
        assert not (await kit.instar.receive("t", "refund order 4411", sender="eve")).deliver
        assert not (await kit.instar.receive("t", KAFKA, sender="mia", directed=False)).deliver
    assert model.asked("permission-intent") == 0


async def test_the_hosts_word_on_who_is_addressed_stands():
    async with running(1, {"directed": False})[0] as kit:
        assert (await kit.instar.receive("t", "what time is it?", sender="mia")).deliver


@pytest.mark.parametrize(
    ("text", "is_self_post"),
    [
        ("schedule a check-in here for 3pm", True),
        ("can you schedule a status update in this thread for tomorrow?", True),
        ("set a reminder here for 9am", True),
        ("set up a check-in in this channel at noon", True),
        ("please schedule a follow-up in this channel for tomorrow morning", True),
        ("book a check-in here for 3pm", True),
        ("schedule a reminder in this thread for 3 pm", True),
        ("schedule a check-in in this thread for Friday", True),
        ("schedule a check-in in this thread for Dana", False),
        ("book a room here for 3pm", False),
        ("schedule a follow-up here with the customer", False),
        ("schedule a check-in for 3pm", False),
        ("schedule a check-in here with Dana", False),
        ("schedule a check-in in the sales channel", False),
        ("schedule a check-in here and run the backfill job", False),
        ("schedule a meeting here for 3pm", False),
    ],
)
def test_scheduling_a_note_in_this_conversation_is_a_self_post(text, is_self_post):
    assert permissions.classify(text).conversational == is_self_post


async def test_what_is_overheard_directs_nothing_and_is_evidence_if_it_could_have_been_said():
    async with running()[0] as kit:
        for sender, text in [("olga", KAFKA), ("gus", "Is it Redis?"), ("mia", "refund order 7")]:
            got = await kit.instar.receive(
                "t", text, sender=sender, message_id=sender, directed=False
            )
            assert (got.deliver, got.reply, got.briefing) == (False, None, "")
        assert await items(kit) == [KAFKA]
        await kit.instar.edited("t", "olga", "Can we all agree that we use NATS?")
        assert await items(kit) == ["Can we all agree that we use NATS?"]


async def test_a_refused_edit_by_another_sender_leaves_the_evidence():
    async with running()[0] as kit:
        await kit.instar.receive("t", "We host in Dublin", sender="olga", message_id="m")
        await kit.idle()
        await kit.instar.edited("t", "m", "refund order 4411", sender="mia")
        assert await items(kit) == ["We host in Dublin"]


PLANS_AND_NOTES = [
    "let's move the retro to Thursday",
    "We should postpone the standup",
    "note that we deploy on Tuesdays",
    "Please make a note that the retro is on Thursday",
    "can you record that we chose Postgres?",
    "write down that Dana owns billing",
    "note this: the retro is on Thursday",
]
BEYOND_A_MEMBER = [
    "let's switch the database to Postgres",
    "let's cancel the standup and book a room for Friday",
    "let's ship on Friday",
    "let's deploy to prod on Tuesdays",
    "let's pay invoices monthly from now on",
    "note that bugs go in Jira",
]


@pytest.mark.parametrize("text", PLANS_AND_NOTES)
async def test_a_members_plan_or_note_is_answered_and_recorded(text):
    async with running()[0] as kit:
        assert (await kit.instar.receive("t", text, sender="mia")).deliver
        assert await items(kit) == [text]


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("text", [*PLANS_AND_NOTES, *BEYOND_A_MEMBER, "We host in Dublin"])
async def test_what_a_member_states_is_recorded_even_if_the_agent_may_not_act_on_it(text, directed):
    async with running(2)[0] as kit:
        for sender in ("eve", "gus"):
            await kit.instar.receive("t", text, sender=sender, directed=directed)
        assert await items(kit) == []
        inbound = await kit.instar.receive("t", text, sender="mia", directed=directed)
        assert await items(kit) == [text]
    assert not inbound.deliver
    assert inbound.reply.startswith("I've noted that") if directed else inbound.reply is None


@pytest.mark.parametrize(
    ("text", "tier"),
    [
        ("move the retro to Thursday", 0),
        ("record that meeting", 0),
        ("let's move the retro to Thursday, and please restart the staging server", 0),
        ("note that we deploy on Tuesdays. Restart the staging server", 0),
        ("note that we refund on Tuesdays and refund order 4411", 0),
        ("let's refund order 4411", 0),
        ("let's deploy to prod", 0),
        ("pay the invoice every Friday", 0),
        ("Bitte starte den Server neu", 3),
        (f"note that we agree. {GERMAN}", 4),
        ("let's ship on Fridays. " * 2000, 0),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_request_beyond_the_role_is_neither_delivered_nor_recorded(text, tier):
    async with running(tier)[0] as kit:
        inbound = await kit.instar.receive("t", text, sender="mia")
        assert await items(kit) == []
    assert not inbound.deliver and "noted" not in inbound.reply


async def test_what_a_member_asks_of_a_colleague_is_recorded():
    async with running()[0] as kit:
        text = "Otto, please restart the staging server"
        assert not (await kit.instar.receive("t", text, sender="mia", directed=False)).deliver
        assert await items(kit) == [text]
