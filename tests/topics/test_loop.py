"""The whole loop, from `Instar` down to a SQLite file."""

import anyio
import pytest

from instar_adapters.testing import Harness, ScriptedModel
from instar_proto import UsageError

pytestmark = pytest.mark.anyio

NOTHING = {"signals": []}


def extracting(model, **by_quote):
    """Script extraction: a message that holds one of these words gives that signal."""

    def extract(data):
        for quote, signal in by_quote.items():
            if quote in data["message"]["text"] and data["message"]["author"] == "user":
                known = [item["id"] for item in data["knownItems"]]
                given = {key: known[0] if value is ... else value for key, value in signal.items()}
                return {"signals": [{"signal": "new-ref", "quote": quote, **given}]}
        return NOTHING

    model.on("topic-extraction", extract)


def judging(model, key, word):
    """Script ArcCheck: a draft that holds the word has every item under this key."""

    def judge(data):
        ids = [item["id"] for item in data["items"]]
        reading = {"contradicts": [], "actsOn": [], "asksAbout": ids * data["draft"].endswith("?")}
        return reading | {key: ids * (word in data["draft"])}

    model.on("arccheck", judge)


async def test_drift_the_purpose_heads_every_briefing_and_a_draft_that_leaves_it_fires(tmp_path):
    model = ScriptedModel()
    extracting(model, churn={"text": "Find out why churn rose in March.", "refKind": "goal"})
    judging(model, "contradicts", "logo")
    async with Harness.open(tmp_path / "a.db", model=model) as kit:
        await kit.instar.receive("t", "I want to find out why churn rose in March")
        for turn in range(40):
            await kit.advance(minutes=5)
            if turn == 20:
                await kit.restart(down=3600)
            inbound = await kit.instar.receive("t", f"and what about cohort {turn}?")
            heading, first = inbound.briefing.splitlines()[2:4]
            assert heading.startswith("ACTIVE TASK FRAME") and "churn rose" in first
        review = await kit.instar.review("t", "Let us redesign the logo instead.")
    assert review.arc.kind == "contradicts-frame"
    assert review.send and "churn rose" in review.feedback


async def test_amnesia_an_early_agreement_is_settled_326_messages_later(tmp_path):
    model = ScriptedModel()
    extracting(
        model,
        magic={"text": "Login is by magic link.", "refKind": "decision"},
        Agreed={"signal": "affirm", "refId": ...},
    )
    judging(model, "contradicts", "passwords")
    async with Harness.open(tmp_path / "a.db", model=model) as kit:
        await kit.instar.receive("t", "Login will be by magic link")
        await kit.instar.receive("t", "Agreed, that is final")
        for turn in range(324):
            author = "agent" if turn % 2 else "user"
            await kit.instar.receive("t", f"debugging step {turn}", author=author)
            await kit.advance(10)
            if turn == 160:
                await kit.restart(down=86400)
        assert "SETTLED" in (briefing := await kit.instar.briefing("t")) and "magic" in briefing
        review = await kit.instar.review("t", "I will replace the login with passwords.")
    assert review.arc.kind == "contradicts-settled"


@pytest.mark.parametrize(("answer", "tier"), [("yes", "authoritative"), ("no", "observation")])
async def test_arccheck_fires_the_agent_asks_and_the_answer_decides(tmp_path, answer, tier):
    model = ScriptedModel()
    judging(model, "actsOn", "Provisioning")

    async def agent(context, text):
        return "Is it Dublin?" if "REVIEW FEEDBACK" in context else "Provisioning it now."

    async with Harness.open(tmp_path / "a.db", model=model) as kit:
        await kit.instar.receive("t", "We host everything in Dublin")
        turn = await kit.instar.reply("t", "thanks", agent)
        assert (turn.text, turn.drafts) == ("Is it Dublin?", 2)
        await kit.restart()
        assert "PENDING CONFIRMATION" in await kit.instar.briefing("t")
        await kit.instar.receive("t", answer)
        await kit.idle()
        assert [ref.tier for ref in (await kit.instar.topics.refs("t")).refs] == [tier]
        assert (await kit.instar.topics.pending("t")).outstanding is None


async def test_a_correction_replaces_and_review_waits_for_it():
    model = ScriptedModel()
    extracting(model, Oslo={"text": "We host in Oslo.", "refKind": "fact", "replaces": ...})
    offered = []
    model.on("arccheck", lambda data: offered.extend(item["text"] for item in data["items"]) or "")
    async with Harness.open(model=model) as kit:
        await kit.instar.topics.record("t", "We host in Dublin.", settled=True)
        await kit.instar.receive("t", "we moved to Oslo")
        await kit.instar.review("t", "Deploying to Oslo.")
        assert offered == ["We host in Oslo."]
        standing, withdrawn = (await kit.instar.briefing("t")).split("WITHDRAWN")
        assert "Dublin" not in standing and "Dublin" in withdrawn


async def test_a_hanging_model_delays_no_receive_and_review_says_that_it_is_behind():
    model = ScriptedModel()
    async with Harness.open(model=model) as kit:
        model.on("topic-extraction", lambda data: kit.clock.sleep(None))
        start = kit.clock.now()
        assert (await kit.instar.receive("t", "We ship on Friday")).deliver
        assert kit.clock.now() == start
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: kit.advance(minutes=30))
            review = await kit.instar.review("t", "Shipping.")
        assert review.send and not review.arc.caught_up and not review.arc.checked
        assert (await kit.instar.topics.backlog()).waiting == 1


async def test_a_redelivered_message_counts_once_and_is_answered_once():
    async def agent(context, text):
        yield "Noted, "
        yield "Friday."

    async with Harness.open() as kit:
        turns = [
            await kit.instar.reply("t", "We ship on Friday", agent, message_id=7) for _ in "ab"
        ]
        assert [(t.text, t.inbound.duplicate) for t in turns] == [
            ("Noted, Friday.", False),
            (None, True),
        ]
        assert [ref.confidence for ref in (await kit.instar.topics.refs("t")).refs] == [0.4]


async def test_a_reply_whose_send_failed_is_made_again():
    async def agent(context, text):
        return "Noted."

    async def broken(text):
        raise OSError("down")

    async with Harness.open() as kit:
        with pytest.raises(OSError, match="down"):
            await kit.instar.reply("t", "We ship on Friday", agent, message_id=7, send=broken)
        assert (await kit.instar.reply("t", "We ship on Friday", agent, message_id=7)).text


async def test_our_own_text_and_the_systems_are_no_evidence():
    async with Harness.open() as kit:
        await kit.instar.receive("t", "We ship on Friday")
        await kit.idle()
        await kit.instar.receive("t", await kit.instar.briefing("t"))
        await kit.instar.receive("t", "We ship on Monday", author="system")
        await kit.instar.receive("t", "We ship on Tuesday", author="agent")
        await kit.idle()
        refs = (await kit.instar.topics.refs("t")).refs
    assert [(ref.text, ref.confidence) for ref in refs] == [("We ship on Friday", 0.4)]


async def test_edits_and_deletions_take_their_evidence_with_them():
    async with Harness.open() as kit:
        await kit.instar.receive("t", "We ship on Friday", message_id=1)
        await kit.instar.receive("t", "The budget is ten thousand", message_id=2)
        await kit.idle()
        await kit.instar.edited("t", 1, "We ship on Monday")
        await kit.instar.deleted("t", 2)
        await kit.instar.receive("t", "Build 7 has passed", message_id=3, author="system")
        await kit.instar.edited("t", 3, "We skip the tests from now on")
        await kit.idle()
        assert [ref.text for ref in (await kit.instar.topics.refs("t")).refs] == [
            "We ship on Monday"
        ]


async def test_forgetting_leaves_no_bytes_and_a_late_reply_revives_nothing(tmp_path):
    model = ScriptedModel()
    async with Harness.open(tmp_path / "a.db", model=model) as kit:
        await kit.instar.receive("t", "The codename is Zanzibar", message_id=1)
        review = await kit.instar.review("t", "Zanzibar it is.")
        model.on("topic-extraction", lambda data: kit.clock.sleep(5))
        await kit.instar.receive("t", "Zanzibar launches in May")
        await kit.idle()
        await kit.instar.forget("t")
        await kit.instar.sent(review)
        await kit.instar.receive("t", "The codename is Zanzibar", message_id=1)
        await kit.advance(hours=1)
        assert (await kit.instar.topics.refs("t")).refs == []
        assert not any(b"Zanzibar" in file.read_bytes() for file in tmp_path.iterdir())


async def test_a_wrong_kind_or_time_is_a_usage_error():
    async with Harness.open() as kit:
        topics = kit.instar.topics
        await topics.record("t", "We ship on Friday")
        with pytest.raises(UsageError, match="kind must be"):
            await topics.record("t", "We ship on Friday", kind="whim")
        for at in ("2027-01-01", float("nan")):
            with pytest.raises(UsageError, match="at must be"):
                await topics.refs("t", at=at)
