import anyio
import pytest

from instar_adapters.testing import Harness
from instar_proto.errors import TooLarge, UsageError
from tests.support.http import client_for

pytestmark = pytest.mark.anyio

DECISION = "We store everything in Postgres"
KEY = "sk-" + "a1B2" * 10


async def test_with_nothing_to_check_against_no_model_is_asked(model, roles):
    async with Harness.open(model=model, config=roles) as h:
        verdict = await h.instar.check_action("t", "refund", {"euros": 900}, sender="owner")
    assert verdict and verdict.checked and not model.prompts


@pytest.mark.parametrize(
    ("sender", "tool", "is_allowed"),
    [
        ("owner", "refund", True),
        ("member", "refund", False),
        (None, "refund", False),
        ("member", "find_order", True),
        ("stranger", "find_order", False),
        ("member", "deleteProductionDatabase", False),
    ],
)
async def test_authority(model, roles, sender, tool, is_allowed):
    async with Harness.open(model=model, config=roles) as h:
        verdict = await h.instar.check_action("t", tool, {}, sender=sender)
    assert (bool(verdict), bool(verdict.feedback)) == (is_allowed, not is_allowed)


@pytest.mark.parametrize(
    ("arguments", "outcome", "words"),
    [
        ({"engine": "MySQL"}, "contradicts-settled", DECISION),
        ({"euros": 900}, "breaks-rule", "over 500 euros"),
        ({"euros": 20}, "pass", ""),
    ],
)
async def test_decisions_and_rules(model, rules, arguments, outcome, words):
    async with Harness.open(model=model, config=rules) as h:
        await h.instar.topics.record("t", DECISION, settled=True)
        verdict = await h.instar.check_action("t", "act", arguments)
    assert (bool(verdict), verdict.outcome) == (outcome == "pass", outcome)
    assert words in verdict.feedback


async def test_a_decision_in_a_scope_stops_a_call(model):
    async with Harness.open(model=model) as h:
        await h.instar.topics.record("team", DECISION, settled=True)
        tool = h.instar.tool(lambda engine: "created", name="create")

        async def agent(context, text):
            return (await tool("MySQL")).outcome

        assert await h.instar.check_action("t", "act", {"engine": "MySQL"})
        assert not await h.instar.check_action("t", "act", {"engine": "MySQL"}, scopes=["team"])
        turn = await h.instar.reply("t", "Go on", agent, scopes=["team"])
    assert turn.text == "contradicts-settled"


async def test_a_call_leaves_the_days_question_to_the_reply(model):
    async with Harness.open(model=model) as h:
        await h.instar.topics.record("t", DECISION, settled=True)
        await h.instar.check_action("t", "act", {"engine": "MySQL"})
        assert (await h.instar.review("t", "I will use MySQL")).arc.proposes_asking


async def test_the_two_questions_are_asked_side_by_side(model, rules):
    asked = {"arccheck": anyio.Event(), "value-alignment": anyio.Event()}

    async def once_both_are_asked(prompt):
        asked[prompt.name].set()
        for event in asked.values():
            await event.wait()
        return await model(prompt)

    async with Harness.open(model=once_both_are_asked, config=rules) as h:
        await h.instar.topics.record("t", DECISION, settled=True)
        with anyio.fail_after(30):
            assert (await h.instar.check_action("t", "act", {})).outcome == "pass"
    assert len(model.prompts) == 2


@pytest.mark.parametrize(
    ("has_rules", "action", "outcome"),
    [
        (False, "low-write", "pass-unchecked"),
        (False, "money-movement", "unchecked"),
        (True, "low-write", "unchecked"),
    ],
)
async def test_how_it_fails(model, rules, has_rules, action, outcome):
    model.is_down = True
    async with Harness.open(model=model, config=rules if has_rules else {}) as h:
        await h.instar.topics.record("t", DECISION, settled=True)
        verdict = await h.instar.check_action("t", "act", {}, action=action)
    assert (verdict.outcome, verdict.checked) == (outcome, False)
    assert bool(verdict) == (outcome == "pass-unchecked")


def nested(depth):
    return {"a": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ([1], UsageError),
        ({"a": object()}, UsageError),
        ({"a": float("nan")}, UsageError),
        ({1: 2}, UsageError),
        ({"a": "\ud800"}, UsageError),
        ({"a": 10**5000}, UsageError),
        ({"a": "x" * 70_000}, TooLarge),
        (nested(500), TooLarge),
    ],
    ids=range(8),
)
async def test_bad_arguments(model, rules, arguments, error):
    async with Harness.open(model=model, config=rules) as h:
        with pytest.raises(error):
            await h.instar.check_action("t", "act", arguments)
    assert not model.prompts


async def test_the_reviewer_sees_the_message_and_no_secret(model, rules):
    async with Harness.open(model=model, config=rules) as h:
        await h.instar.receive("t", "Please log in for me")
        arguments = {"password": "hunter2", "note": f"use {KEY}"}
        await h.instar.check_action("t", "log_in", arguments, evidence=[{"api_key": "hunter3"}])
    assert "Please log in for me" in str(model.shown)
    assert not any(secret in str(model.prompts) for secret in ("hunter2", "hunter3", KEY))


async def test_the_route(model, roles):
    async with Harness.open(model=model, config=roles) as h, client_for(h.instar) as client:
        body = {"name": "refund", "arguments": {"euros": 5}, "sender": "member"}
        refused = await client.post("/topic-intent/t/check-action", json=body)
        bad = await client.post("/topic-intent/t/check-action", json=body | {"arguments": 3})
    assert (refused.json()["allowed"], refused.json()["outcome"]) == (False, "unauthorised")
    assert bad.status_code == 400
