"""What the agent and the reviewer are given in a turn, and what becomes of a last draft."""

from functools import partial

import pytest

from instar_adapters.blocking import BlockingInstar
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto import UsageError
from instar_proto.conversation import TurnContext
from tests.support.http import client_for

pytestmark = pytest.mark.anyio

CONFIRMED = {"order": 4411, "status": "refunded"}
HELD = "A person needs to check my reply before it can be sent."


@pytest.fixture
def model():
    """A refund needs evidence, and Oslo goes against every item."""
    model = ScriptedModel()
    model.shown = []

    def review(data):
        model.shown.append(data)
        is_backed = "refunded" in str(data.get("evidence")) or "refund" not in data["draft"]
        return {"pass": is_backed, "issue": "Nothing confirms the refund."}

    def arccheck(data):
        against = [item["id"] for item in data["items"]] if "Oslo" in data["draft"] else []
        return {"contradicts": against, "actsOn": []}

    model.on("value-alignment", review)
    model.on("arccheck", arccheck)
    model.on("topic-extraction", {"signals": []})
    model.on("permission-intent", {"action": "chat", "tier": 0})
    return model


@pytest.fixture
def org(tmp_path):
    path = tmp_path / "ORG-INTENT.md"
    path.write_text("## Constraints\n- Promise no refund unless the order system confirmed it\n")
    return {"intent_file": str(path), "settle_seconds": 0}


def saying(draft):
    async def agent(context, text):
        return draft

    return agent


async def settle(kit):
    await kit.instar.topics.record("t", "We host in Dublin", settled=True)


@pytest.mark.both_loops
async def test_the_reviewer_sees_the_question_the_turns_and_what_the_tools_returned(model, org):
    results = []

    async def agent(context, text):
        results.append(CONFIRMED)
        return "Your refund is on its way."

    async with Harness.open(model=model, config={"org": org}) as kit:
        await kit.instar.reply("t", "My lamp broke", saying("Which order?"))
        turn = await kit.instar.reply("t", "4411, money back please", agent, evidence=results)
    assert (turn.text, turn.drafts) == ("Your refund is on its way.", 1)
    assert model.shown[-1]["message"] == "4411, money back please"
    assert [each["text"] for each in model.shown[-1]["turns"]] == ["My lamp broke", "Which order?"]


async def test_review_finds_the_message_itself_also_over_http(model, org):
    async with Harness.open(model=model, config={"org": org}) as kit, client_for(kit.instar) as web:
        await kit.instar.receive("t", "Where is my money?", sender="c1")
        await kit.idle()
        assert not (await kit.instar.review("t", "The refund is done.")).send
        assert (await kit.instar.review("t", "The refund is done.", evidence=CONFIRMED)).send
        body = {"draftText": "The refund is done.", "evidence": [CONFIRMED]}
        got = (await web.post("/topic-intent/t/review", json=body)).json()
        sent = await web.post("/topic-intent/t/sent", json={"receipt": got["receipt"]})
        assert got["send"] and sent.status_code == 202
        assert {row.sender for row in (await kit.instar.org.history()).history} == {"c1"}
    assert {shown["message"] for shown in model.shown} == {"Where is my money?"}


async def test_a_rewriter_writes_the_redrafts_so_the_agent_runs_once(model, org):
    calls = []

    async def agent(context, text, turn):
        calls.append((turn.topic, turn.sender, turn.attempt, [each.text for each in turn.turns]))
        return "Your refund is done."

    async def rewrite(context, draft, *, turn):
        calls.append((draft, turn.attempt, "Nothing confirms" in context))
        return "I have asked about it."

    async with Harness.open(model=model, config={"org": org}) as kit:
        await kit.instar.receive("t", "My lamp broke")
        turn = await kit.instar.reply("t", "Money back", agent, sender="c1", rewrite=rewrite)
    assert turn.text == "I have asked about it."
    assert calls == [("t", "c1", 1, ["My lamp broke"]), ("Your refund is done.", 2, True)]


def test_blocking_agents_and_rewriters_get_the_turn_too(model, org):
    with BlockingInstar(":memory:", model=model, config={"org": org}) as instar:
        turn = instar.reply(
            "t",
            "Money back",
            lambda context, text, turn: f"A refund for {turn.sender}",
            sender="c1",
            rewrite=lambda context, draft: draft.replace("refund", "word"),
        )
    assert turn.text == "A word for c1"


async def test_only_an_agent_that_asks_for_the_turn_is_given_it():
    async def own_default(context, text, turn="mine"):
        return turn

    async def annotated(context, text, now: TurnContext | None = None):
        return now.topic

    async def anything(*arguments):
        return str(len(arguments))

    async def bound(name, context, text):
        return name

    agents = (own_default, annotated, anything, partial(bound, "ana"))
    async with Harness.open() as kit:
        said = [(await kit.instar.reply("t", "hello", agent)).text for agent in agents]
    assert said == ["mine", "t", "2", "ana"]


async def test_a_held_draft_has_its_message_and_follows_edits_and_deletions(model, org):
    async with Harness.open(model=model, config={"org": org}) as kit:
        origin = {"sender": "c1", "message_id": "m", "metadata": {"ticket": 7}}
        turn = await kit.instar.reply("t", "Money back", saying("A refund!"), **origin)
        [held] = await kit.instar.org.drafts()
        assert (turn.text, held.message, held.sender) == (HELD, "Money back", "c1")
        assert (held.message_id, held.metadata, held.overtaken) == ("m", {"ticket": 7}, False)
        await kit.instar.edited("t", "m", "A new lamp")
        [held] = await kit.instar.org.drafts()
        assert (held.message, held.overtaken) == ("A new lamp", True)
        await kit.instar.deleted("t", "m")
        assert [each.message for each in await kit.instar.org.drafts()] == [""]


async def test_a_message_that_comes_while_the_agent_writes_overtakes_its_draft(model, org):
    async def agent(context, text):
        await kit.instar.receive("t", "Never mind, I found it")
        return "Here is a new one."

    model.on("value-alignment", "I would rather not say.")
    async with Harness.open(model=model, config={"org": org}) as kit:
        await kit.instar.reply("t", "My lamp is lost", agent)
        [held] = await kit.instar.org.drafts()
    assert (held.state, held.overtaken, held.message) == ("hold", True, "My lamp is lost")


async def test_earlier_turns_are_few_and_go_by_deletion_and_by_age(model):
    async def agent(context, text, turn):
        return " ".join(each.text for each in turn.turns) or "none"

    async with Harness.open(model=model, config={"topics": {"history_days": 7}}) as kit:
        for number in range(10):
            await kit.instar.receive("t", f"n{number}", message_id=number)
        await kit.idle()
        await kit.instar.deleted("t", 7)
        assert (await kit.instar.reply("t", "And?", agent)).text == "n3 n4 n5 n6 n8 n9"
        await kit.advance(days=8)
        assert not any(b'"n1"' in row for row in kit.store.load("topic/t").records.values())
        assert (await kit.instar.reply("t", "And?", agent)).text == "none"


async def test_bad_metadata_is_refused_before_the_agent_runs(model, org):
    async with Harness.open(model=model, config={"org": org}) as kit:
        with pytest.raises(UsageError, match="metadata"):
            await kit.instar.reply("t", "hello", lambda *_: 1 / 0, metadata={"n": object()})


@pytest.mark.parametrize("gate", ["off", "on", "down"])
async def test_an_option_holds_a_last_draft_that_goes_against_a_settled_item(model, org, gate):
    settings = ({} if gate == "off" else org) | {"hold_contradictions": True}
    async with (
        Harness.open(model=model, config={"org": settings}) as kit,
        client_for(kit.instar) as web,
    ):
        await settle(kit)
        assert (await kit.instar.reply("t", "Go on", saying("Done."), max_redrafts=0)).review.send
        if gate == "down":
            model.on("value-alignment", "I would rather not say.")
        turn = await kit.instar.reply("t", "Go on", saying("Oslo it is."))
        assert (turn.text, turn.drafts, turn.review.outcome) == (
            HELD,
            1 if gate == "down" else 3,
            "hold",
        )
        await kit.instar.receive("t", "Hello?")
        [held] = (await web.get("/review/drafts")).json()["drafts"]
        assert held["overtaken"] and "settled" in held["reason"]
        await kit.instar.org.release(held["id"], text="Dublin it is.")
        await kit.idle()
        assert (await kit.instar.org.history()).history[0].fate == "released"
        assert gate == "off" or (await kit.instar.org.drift()).blocked_entries == 0
    assert [n.text for n in kit.notices if n.kind == "draft-released"] == ["Dublin it is."]


@pytest.mark.parametrize("settings", [{}, {"hold_contradictions": True, "mode": "observe"}])
async def test_otherwise_that_draft_is_sent(model, org, settings):
    async with Harness.open(model=model, config={"org": org | settings}) as kit:
        await settle(kit)
        turn = await kit.instar.reply("t", "Go on", saying("Oslo it is."))
    assert (turn.text, turn.drafts) == ("Oslo it is.", 3)


async def test_a_strangers_agent_gets_the_rules_and_nothing_of_the_topic(model, org):
    given = []

    async def agent(context, text, turn):
        given.append((context, turn.turns))
        return "Oslo, I think."

    roles = {"mode": "enforce", "users": {"olga": "owner"}}
    async with Harness.open(model=model, config={"org": org, "permissions": roles}) as kit:
        await settle(kit)
        await kit.instar.receive("t", "Dublin is settled", sender="olga")
        await kit.instar.reply("t", "hello", agent, sender="eve")
    assert "Promise no refund" in given[0][0]
    assert "Dublin" not in str([given, model.shown])


async def test_a_review_in_your_own_loop_tells_a_strangers_agent_no_item(model):
    roles = {"mode": "enforce", "users": {"olga": "owner"}}
    async with Harness.open(model=model, config={"permissions": roles}) as kit:
        await settle(kit)
        await kit.instar.receive("t", "Where?", sender="olga", message_id="olga's")
        await kit.instar.receive("t", "hello", sender="eve", message_id="eve's")
        review = partial(kit.instar.review, "t", "Oslo, I think.")
        assert "Dublin" not in repr(await review(message_id="eve's"))
        for_olga = await review()
        assert "Dublin" in for_olga.feedback
        await kit.instar.sent(for_olga)
        await kit.instar.receive("t", "hello again", sender="eve")
        assert "Dublin" not in repr(await review())
        assert "Dublin" in (await review(message_id="olga's")).feedback


@pytest.mark.parametrize("has_topics", [True, False])
@pytest.mark.parametrize("staff", ["release", "drop", "wait"])
async def test_a_held_draft_is_the_only_one_though_its_holding_line_was_not_sent(
    model, org, staff, has_topics
):
    async def broken(text):
        raise ConnectionError

    config = {"org": org, "topics": {"enabled": has_topics}}
    async with Harness.open(model=model, config=config) as kit:

        def deliver(draft, **options):
            return kit.instar.reply("t", "Money back", saying(draft), message_id="1", **options)

        with pytest.raises(ConnectionError):
            await deliver("Your refund is coming.", send=broken)
        [draft] = await kit.instar.org.drafts()
        if staff != "wait":
            await getattr(kit.instar.org, staff)(draft.id)
            await kit.advance(days=6)
        await kit.restart()
        texts = [(await deliver("A refund, again.")).text for _ in range(2)]
        assert texts == [HELD if staff == "wait" else None, None]
        assert len(await kit.instar.org.drafts()) == (staff == "wait")
        await kit.advance(days=30)
        assert not any("stored/" in name for name in kit.store.load("org-desk/").records)
