"""The logs give reasons in words, and routine rows push nothing out of reach."""

from typing import get_args

import pytest

from instar_adapters.starlette._page import logs, wording
from instar_adapters.testing import Harness
from instar_proto._tools.check import ActionOutcome
from instar_proto.org._matrix import ReviewOutcome
from instar_proto.permissions import FloorAction, PermissionVerdict
from instar_proto.permissions._gate import Basis
from instar_proto.topics.settings import EvidenceKind
from tests.page.visitor import href, words
from tests.support.http import client_for

pytestmark = pytest.mark.anyio

GATE = {"permissions": {"mode": "enforce", "default_role": "member"}}
DEPLOY = "Deploy to production now."


async def test_a_refusal_outlasts_overheard_talk_and_says_why():
    async with Harness.open(config=GATE) as kit, client_for(kit.instar) as client:
        await kit.instar.receive("ops", DEPLOY, sender="mia")
        for _ in range(60):
            await kit.instar.receive("ops", DEPLOY, sender="bo", directed=False)
        for path in ("/dashboard", "/dashboard-logs?log=permissions"):
            shown = words(await client.get(path), "Permissions")
            assert "Refused ops mia" in shown and "asked for a change to production" in shown
            assert "floor-no-grant" not in shown and "Overheard" not in shown
        first = await client.get("/dashboard-logs?log=permissions&show=all")
        second = await client.get(href(first, "Older"))
    assert [words(page).count("Overheard") for page in (first, second)] == [50, 10]
    assert "Refused" in words(second) and "Older" not in words(second)


async def test_filters_combine():
    async with Harness.open(config=GATE) as kit, client_for(kit.instar) as client:
        for topic, sender in (("a", "mia"), ("a", "auth0|1+x"), ("b", "mia")):
            await kit.instar.receive(topic, DEPLOY, sender=sender)
        await kit.instar.receive("b", "Refund order 7.", sender="mia")

        async def found(**query):
            page = await client.get("/dashboard-logs", params={"log": "permissions", **query})
            return words(page).count("Refused")

        assert [await found(), await found(topic="a"), await found(person="auth0|1+x")] == [4, 2, 1]
        assert [await found(topic="b", person="mia"), await found(q="MONEY", topic="")] == [2, 1]
        for query, status in (("log=hub", 404), ("before=x", 400), (f"before={'9' * 30}", 400)):
            assert (await client.get(f"/dashboard-logs?{query}")).status_code == status


async def test_a_long_search_stops_and_can_be_taken_up(monkeypatch):
    monkeypatch.setattr(logs, "_CHUNK", 2)
    monkeypatch.setattr(logs, "_MOST_READ", 4)
    async with Harness.open(config=GATE) as kit, client_for(kit.instar) as client:
        for text in (DEPLOY, *["Hello."] * 5):
            await kit.instar.receive("t", text, sender="mia")
        first = await client.get("/dashboard-logs?log=permissions")
        assert "Nothing in this stretch" in words(first)
        assert "Refused" in words(await client.get(href(first, "Older")))


async def test_a_blocked_draft_names_its_topic_whatever_passed_since(gated):
    async with Harness.open(**gated()) as kit, client_for(kit.instar) as client:
        for text in ("We pay 180.", *["Hello."] * 12):
            await kit.instar.review("sales", text, channel="slack")
        shown = words(await client.get("/dashboard"), "Review gate")
    assert "Sent back to the agent sales for slack" in shown and "supplier's price" in shown


def test_every_code_has_words():
    assert set(wording.REVIEW_OUTCOMES) == set(get_args(ReviewOutcome))
    assert set(wording.CALL_OUTCOMES) >= set(get_args(ActionOutcome))
    assert set(wording._EVIDENCE) == set(get_args(EvidenceKind))
    said = {
        wording.permission(PermissionVerdict(decision="refuse", basis=basis, floor_action=action))
        for basis in get_args(Basis)
        for action in (None, *FloorAction)
    }
    assert len(said) == len(get_args(Basis)) * (len(FloorAction) + 1)
