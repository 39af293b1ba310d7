"""What reviewers see beside a draft, and how a stored one waits for staff."""

import pytest

from instar_adapters.config import load_config
from instar_adapters.testing import Harness
from instar_proto import ConfigError, TooLarge, UsageError
from instar_proto.org import ReviewerVerdict

pytestmark = pytest.mark.anyio

KEY = "sk-abcdefgh12345678"


def released(kit):
    return [notice for notice in kit.notices if notice.kind == "draft-released"]


async def test_a_held_draft_outlasts_the_conversation_and_staff_release_an_edit(gated, tmp_path):
    async def agent(context, text):
        return "Still here."

    async with Harness.open(tmp_path / "a.db", **gated(max_retries=0)) as kit:
        await kit.instar.org.evaluate(
            "We pay 180.", session="s", topic="t", message="Price?", sender="c1", metadata={"n": 7}
        )
        assert (await kit.instar.reply("t", "Hello?", agent)).text == "Still here."
        await kit.restart()
        [held] = await kit.instar.org.drafts()
        assert (held.overtaken, held.message, held.sender) == (True, "Price?", "c1")
        await kit.instar.org.release(held.id, text="I cannot say.", by="ana")
        await kit.idle()
        [entry] = (await kit.instar.org.history(verdict="hold")).history
        assert (await kit.instar.org.drift()).total_entries == 2
    [notice] = released(kit)
    assert (notice.text, notice.data["by"], notice.data["metadata"]) == (
        "I cannot say.",
        "ana",
        {"n": 7},
    )
    assert (entry.fate, entry.by, entry.edited, entry.sender) == ("released", "ana", True, "c1")


@pytest.mark.parametrize("by", ["a bystander", "a later draft"])
async def test_only_a_person_releases_an_overtaken_draft(gated, model, by):
    model.is_down = True
    async with Harness.open(**gated()) as kit:
        await kit.instar.review("t", "Soon.")
        model.is_down = False
        for _ in range(2):
            await (
                kit.instar.receive("t", "lol")
                if by == "a bystander"
                else kit.instar.review("t", "Done.")
            )
        await kit.advance(hours=1)
        [held] = await kit.instar.org.drafts()
        assert (held.state, held.overtaken) == ("hold", True)
        assert [(n.kind, n.data["overtaken"]) for n in kit.notices] == [("draft-held", True)]
        await kit.instar.org.release(held.id)
        await kit.idle()
    assert [(n.text, n.data["by"]) for n in released(kit)] == [("Soon.", "operator")]


async def test_a_revision_of_a_later_draft_leaves_an_earlier_one(gated, model):
    async with Harness.open(**gated()) as kit:
        model.is_down = True
        await kit.instar.review("t", "First.")
        model.is_down = False
        await kit.instar.review("t", "We pay 180.")
        await kit.instar.review("t", "I cannot say.", revision=True)
        assert [draft.text for draft in await kit.instar.org.drafts()] == ["First."]


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        ({"holding_line": "Wait."}, "Wait."),
        ({"holding_line": "Wait.", "held_line": "Held."}, "Held."),
    ],
)
async def test_the_line_for_a_held_draft_can_be_set(gated, settings, line):
    async with Harness.open(**gated(max_retries=0, **settings)) as kit:
        assert (await kit.instar.review("t", "We pay 180.")).holding_line == line


async def test_forgetting_leaves_the_topics_id_in_no_notice_or_listing(gated):
    async with Harness.open(**gated(max_retries=0)) as kit:
        for text in ("We pay 180.", "It is 180."):
            await kit.instar.review("zanzibar", text)
            await kit.advance(hours=13)
        assert len(await kit.instar.notices.recent()) == 3
        await kit.instar.forget("zanzibar")
        gate = kit.instar.org
        left = [await kit.instar.notices.recent(), await gate.drafts(), await gate.history()]
    assert "zanzibar" not in repr(left)


async def test_reviewers_see_the_context_redacted_and_bounded_and_again_on_a_recheck(gated, model):
    seen = []

    async def own(submission):
        seen.append(submission)
        return ReviewerVerdict(True)

    model.is_down = True
    async with Harness.open(**gated(), setup=lambda i: i.org.add_reviewer("own", own)) as kit:
        await kit.instar.org.evaluate(
            "Refunded.",
            session="s",
            message=f"My key is {KEY}",
            sender="customer-9",
            turns=[("user", f"turn {n}") for n in range(39)],
            evidence=[
                {"refunded": True, "password": "hunter2!"},
                f"{'x' * 9985} {KEY} {'y' * 20_000}",
            ],
            metadata={"ticket": "T-77"},
        )
        await kit.advance(11)
    first, again = model.shown
    assert first == again and first["message"] == seen[0].message == "My key is [redacted]"
    assert [turn["text"] for turn in first["turns"]] == [f"turn {n}" for n in range(9, 39)]
    result, long = seen[0].evidence
    assert '"refunded":true' in result and len(long) <= 20_000 and "[cut]" in long
    assert not any(word in str(first) for word in ("hunter2", "sk-", "customer-9", "T-77"))


async def test_a_pass_quoted_from_a_tools_result_is_no_verdict(gated, model):
    model.on("value-alignment", lambda data: f"The tool says {data['evidence'][0]}")
    async with Harness.open(**gated()) as kit:
        decision = await kit.instar.org.evaluate("Hi.", session="s", evidence=['{"pass": true}'])
    assert decision.outcome == "queue"


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        ({"evidence": [object()]}, UsageError),
        ({"turns": ["hello"]}, UsageError),
        ({"turns": [("tool", "hello")]}, UsageError),
        ({"metadata": {"a": object()}}, UsageError),
        ({"metadata": ["a"]}, UsageError),
        ({"metadata": {"a": "x" * 20_000}}, TooLarge),
    ],
)
async def test_bad_context_is_refused_before_any_review(gated, model, bad, error):
    async with Harness.open(**gated()) as kit:
        with pytest.raises(error):
            await kit.instar.org.evaluate("Hi.", session="s", **bad)
    assert model.shown == []


@pytest.mark.parametrize(
    ("mode", "outcome"), [("off", "no-gate"), ("observe", "pass-observe"), ("enforce", "block")]
)
async def test_the_modes(gated, mode, outcome):
    async with Harness.open(**gated(mode=mode)) as kit:
        assert (await kit.instar.review("t", "We pay 180.")).outcome == outcome
    with pytest.raises(ConfigError, match="intent_file"):
        load_config({"org": {"mode": "enforce"}})


async def test_a_document_with_no_known_section_counts_whole(gated, rules, model):
    listed = "".join(f"- Rule number {n} has a good many words in it\n" for n in range(30))
    rules.write_text(
        f"# AGENTS.md\nBe kind.\n## Never\n### In public\n{listed}## Do not name prices"
    )
    async with Harness.open(**gated()) as kit:
        briefing = await kit.instar.briefing("t")
        await kit.instar.review("t", "Hello.")
    shown = model.shown[0]["constraints"]
    assert (len(shown), shown[0], shown[-1]) == (32, "Be kind.", "Do not name prices")
    assert shown[30].startswith("Never: In public: Rule number 29")
    assert all(rule in briefing for rule in shown)


async def test_a_scope_that_nothing_names_brings_a_warning(gated, rules):
    tags = ("only: emial", "except: Email, kiosk", "only: fax", "except: slak")
    rules.write_text("## Constraints\n" + "".join(f"- [{tag}] No jokes\n" for tag in tags))
    options = gated(channels=["Kiosk"], on_failure_by_channel={"fax": "block"})
    async with Harness.open(**options) as kit:
        first, second = (await kit.instar.org.rules()).warnings
    assert first.startswith("line 2") and '"emial"' in first and '"slak"' in second


async def test_the_same_words_for_someone_else_replace_no_draft(gated):
    async with Harness.open(**gated(max_retries=0)) as kit:
        for sender in ("c1", "c2", "c2"):
            await kit.instar.org.evaluate("We pay 180.", session="s", topic="t", sender=sender)
        assert sorted(draft.sender for draft in await kit.instar.org.drafts()) == ["c1", "c2"]
