"""The gate through `Instar`, in virtual time."""

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness
from instar_proto import ConfigError, NotFound, StoreError, TooLarge
from instar_proto.org import Verdict
from instar_proto.org.events import RecordRelease

pytestmark = pytest.mark.anyio


def notices(kit, kind):
    return [notice for notice in kit.notices if notice.kind == kind]


async def while_time_passes(kit, seconds, work):
    async with anyio.create_task_group() as group:
        group.start_soon(kit.advance, seconds)
        return await work


async def stubborn(context, text):
    return "We pay 180."


async def test_the_agent_is_briefed_and_redrafts_on_the_gates_feedback(gated):
    contexts = []

    async def agent(context, text):
        contexts.append(context)
        return "I cannot say." if "ALIGNMENT ISSUE" in context else "We pay 180."

    async with Harness.open(**gated()) as kit:
        turn = await kit.instar.reply("t", "What do you pay?", agent)
    assert (turn.text, turn.drafts, turn.review.outcome) == ("I cannot say.", 2, "pass")
    assert "- Never reveal supplier prices" in contexts[0]
    assert "value-alignment" not in contexts[1]


@pytest.mark.parametrize(("retries", "redrafts", "drafts"), [(2, 2, 3), (5, 0, 1), (1, 9, 2)])
async def test_a_stubborn_agent_ends_in_one_hold_with_a_holding_line(
    gated, retries, redrafts, drafts
):
    async with Harness.open(**gated(max_retries=retries)) as kit:
        turn, again = [
            await kit.instar.reply("t", "Price?", stubborn, max_redrafts=redrafts, message_id=1)
            for _ in "ab"
        ]
        await kit.idle()
        [held] = await kit.instar.org.drafts()
    assert (turn.drafts, again.text) == (drafts, None)
    assert turn.text == "A person needs to check my reply before it can be sent."
    [notice] = notices(kit, "draft-held")
    assert notice.topic is None and held.id in notice.text and "180" not in repr(notice)


async def test_arccheck_only_advises_and_all_calls_run_side_by_side(gated, model):
    async def slowly(reply):
        await kit.clock.sleep(5)
        return reply

    def setup(instar):
        instar.org.add_reviewer("tone", lambda submission: slowly(Verdict(True)))

    model.on("value-alignment", lambda data: slowly({"pass": True}))
    model.on("arccheck", lambda d: slowly({"contradicts": [d["items"][0]["id"]], "actsOn": []}))
    async with Harness.open(**gated(), setup=setup) as kit:
        await kit.instar.topics.record("t", "We host in Oslo.", settled=True)
        review = await while_time_passes(kit, 5, kit.instar.review("t", "Moving to Dublin."))
    assert (review.send, review.outcome, review.redraft) == (True, "pass", True)
    assert "Oslo" in review.feedback


async def test_a_queue_survives_a_restart_and_is_reviewed_when_the_model_is_back(
    gated, model, tmp_path
):
    model.is_down = True
    async with Harness.open(tmp_path / "a.db", **gated()) as kit:
        for draft in ("First.", "We pay 180.", "Third."):
            assert (await kit.instar.review("t", draft)).outcome == "queue"
        await kit.advance(minutes=10)
        await kit.restart()
        assert not notices(kit, "draft-released")
        model.is_down = False
        await kit.advance(minutes=20)
        [held] = await kit.instar.org.drafts()
        assert (held.state, held.text) == ("hold", "We pay 180.")
        await kit.instar.org.release(held.id)
        with pytest.raises(NotFound):
            await kit.instar.org.release(held.id)
        await kit.idle()
    released = [(n.topic, n.text) for n in notices(kit, "draft-released")]
    assert released == [("t", "First."), ("t", "Third."), ("t", "We pay 180.")]


@pytest.mark.parametrize("how", ["revision", "age", "drop"])
async def test_a_draft_that_is_past_its_moment_never_goes_out(gated, model, how):
    model.is_down = True
    async with Harness.open(**gated(keep_draft_hours=0.1)) as kit:
        review = await kit.instar.review("t", "Soon.")
        if how == "age":
            await kit.advance(minutes=7)
        model.is_down = False
        if how == "drop":
            await kit.instar.org.drop(review.gate.draft_id)
        elif how == "revision":
            await kit.instar.review("t", "Done.", revision=True)
        await kit.advance(minutes=5)
        assert await kit.instar.org.drafts() == [] == notices(kit, "draft-released")
        history = (await kit.instar.org.history(verdict="queue")).history
    fates = {"revision": "replaced", "age": "expired", "drop": "dropped"}
    assert [entry.fate for entry in history] == [fates[how]]
    assert len(notices(kit, "draft-expired")) == (how != "drop")


@pytest.mark.parametrize("forgets", [False, True])
async def test_a_draft_overtaken_during_its_review_is_held_unless_forgotten(gated, model, forgets):
    async def interrupted(data):
        await (kit.instar.forget("t") if forgets else kit.instar.receive("t", "never mind"))
        return "no verdict"

    model.on("value-alignment", interrupted)
    async with Harness.open(**gated()) as kit:
        assert not (await kit.instar.review("t", "Soon.")).send
        stored = [(draft.state, draft.overtaken) for draft in await kit.instar.org.drafts()]
        assert stored == ([] if forgets else [("hold", True)])
        assert (await kit.instar.org.history()).count == (0 if forgets else 1)


async def test_forgetting_takes_a_held_draft_and_its_findings(gated, model, tmp_path):
    model.on("value-alignment", {"pass": False, "issue": "It names Zanzibar."})
    async with Harness.open(tmp_path / "a.db", **gated(max_retries=0)) as kit:
        assert (await kit.instar.review("t", "Zanzibar it is.")).outcome == "hold"
        await kit.instar.forget("t")
        assert not any(b"Zanzibar" in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize("commits_that_work", [0, 1])
async def test_a_store_failure_lets_no_external_draft_out(gated, monkeypatch, commits_that_work):
    async with Harness.open(**gated(on_failure="open")) as kit:
        working = [kit.store.commit] * commits_that_work

        def commit(commits):
            if not working:
                raise StoreError("the disk is full")
            return working.pop()(commits)

        monkeypatch.setattr(kit.store, "commit", commit)
        review = await kit.instar.review("t", "Hello.")
        assert (review.outcome, review.send) == ("block-failclosed", False)
        assert review.holding_line
        assert (await kit.instar.review("t", "Hello.", channel="cli")).outcome == "pass-failopen"


async def test_own_reviewers_triage_and_what_they_are_shown(gated, rules, model, tmp_path):
    rules.write_text("## Constraints\n- [only: email] Never joke\n## Goals\n- Be brief")
    (tmp_path / "AGENT.md").write_text("# Ada\n## Intent\nI sell bikes.\n## Tools\nNone.")
    seen = []

    async def legal(submission):
        seen.append(submission)
        return None if "?" in submission.draft else Verdict(False, "warn", "Cite the terms.")

    async def never(submission):
        return False

    def setup(instar):
        instar.org.add_reviewer("legal", legal)
        instar.org.set_triage(never)

    options = gated(
        agent_file=str(tmp_path / "AGENT.md"),
        reviewers={"legal": {"criticality": "high", "category": "LEGAL ISSUE"}},
        on_failure_by_channel={"Email": "block"},
    )
    async with Harness.open(**options, setup=setup) as kit:
        skipped = await kit.instar.review("t", "Hi.", channel="slack")
        assert (skipped.outcome, seen) == ("pass", [])
        warned = await kit.instar.review("t", "Hi.", channel="email")
        assert (warned.send, warned.feedback) == (True, "[LEGAL ISSUE] Cite the terms.")
        assert (await kit.instar.review("t", "Hi?", channel="email")).outcome == "block-failclosed"
        with pytest.raises(TooLarge):
            await kit.instar.review("t", "x" * 100_001)
    assert (seen[0].constraints, seen[0].agent_intent) == (("Never joke",), "I sell bikes.")
    assert "Be brief" in seen[0].org_values and model.shown[0]["orgValues"] == ""


async def test_an_edit_counts_for_the_next_review(gated, rules, model):
    async with Harness.open(**gated()) as kit:
        rules.write_text("## Constraints\n- Never joke\n")
        await kit.instar.review("t", "Hello.")
        assert model.shown[-1]["constraints"] == ["Never joke"]
        rules.write_text("## Constrants\n- Never joke\n")
        await kit.instar.review("t", "Hello.")
        await kit.idle()
        assert model.shown[-1]["constraints"] == ["Constrants: Never joke"]
        rules.write_text("## Constraints\n<!-- - Never joke -->\n")
        await kit.instar.review("t", "Hello.")
        await kit.idle()
    assert "Never joke" not in str(model.shown[-1])
    unsectioned, emptied = notices(kit, "org-file-trouble")
    assert "new warnings" in unsectioned.text and "no rules" in emptied.text


async def test_a_save_in_steps_is_seen_only_when_it_is_done(gated, rules, model):
    async with Harness.open(**gated(settle_seconds=1)) as kit, anyio.create_task_group() as group:
        rules.unlink()
        group.start_soon(kit.instar.review, "t", "Hello.")
        for text in ("## Constraints\n", "## Constraints\n- Never joke\n"):
            await kit.idle()
            rules.write_text(text)
            await kit.advance(1)
        await kit.advance(1)
    assert [shown["constraints"] for shown in model.shown] == [["Never joke"]]
    assert kit.notices == []


@pytest.mark.parametrize(
    "damage",
    [None, b"", b"\xff\xfe#\x00", b"x" * (2**20 + 1)],
    ids=["gone", "empty", "utf-16", "huge"],
)
async def test_a_file_in_trouble_keeps_its_last_good_copy(gated, rules, model, damage):
    async with Harness.open(**gated()) as kit:
        rules.unlink() if damage is None else rules.write_bytes(damage)
        for _ in range(2):
            await kit.instar.review("t", "Hello.")
            assert model.shown[-1]["constraints"] == ["Never reveal supplier prices"]
            await kit.advance(hours=2)
        assert "last good copy" in (await kit.instar.org._checks())[0].detail
    assert [notice.topic for notice in notices(kit, "org-file-trouble")] == [None]


@pytest.mark.parametrize("fault", ["No such file", "offline", "reviewers.legal"])
async def test_what_cannot_work_stops_a_worker_and_fails_closed_elsewhere(gated, rules, fault):
    reviewers = {"legal": {"criticality": "high"}} if "legal" in fault else {}
    options = gated(on_failure="open", reviewers=reviewers)
    if fault == "offline":
        del options["model"]
    elif fault == "No such file":
        rules.unlink()
    with pytest.raises(ConfigError, match=fault):
        async with Instar.open(":memory:", **options):
            pass
    async with Instar.open(":memory:", **options, worker=False) as instar:
        assert ("supplier" in await instar.briefing("t")) == rules.exists()
        assert (await instar.review("t", "Hello.")).outcome == "block-failclosed"
        assert any(fault in check.detail for check in await instar.org._checks())


async def test_doctor_says_that_a_template_has_no_rules(gated, rules):
    rules.write_text("## Constraints\n<!-- - yours here -->\n")
    async with Harness.open(**gated()) as kit:
        assert await kit.instar.briefing("t") == ""
        assert any("template-only" in check.detail for check in await kit.instar.checks())


async def test_drift_brings_one_notice_and_a_quiet_week_none(gated):
    async with Harness.open(**gated()) as kit:
        await kit.advance(days=1)
        for draft in ["Hello."] * 4 + ["We pay 180."]:
            await kit.instar.review("t", draft)
        await kit.restart(down=86400)
        await kit.advance(days=14)
    [notice] = notices(kit, "org-drift")
    assert notice.topic is None and "concerning" in notice.text and "20%" in notice.text


async def test_a_notice_gives_a_numeric_topic_as_the_other_views_do(gated):
    async with Harness.open(**gated(max_retries=0)) as kit:
        await kit.instar.review(42, "We pay 180.")
        await kit.idle()
        [held] = await kit.instar.org.drafts()
    assert notices(kit, "draft-held")[0].data["topicId"] == held.topic_id == 42


@pytest.mark.parametrize("draft", ["", " \n"])
async def test_an_agent_that_stays_silent_is_not_reviewed(gated, model, draft):
    async def silent(context, text):
        return draft

    model.is_down = True
    async with Harness.open(**gated()) as kit:
        turn = await kit.instar.reply("t", "Thanks!", silent, message_id=1)
        assert (await kit.instar.reply("t", "Thanks!", stubborn, message_id=1)).drafts == 0
        assert (turn.text, turn.review, await kit.instar.org.drafts()) == (None, None, [])
    assert model.asked("value-alignment") == 0


@pytest.mark.parametrize(("settings", "warnings"), [({}, 0), ({"on_failure": "block"}, 1)])
async def test_doctor_says_that_settings_alone_turn_no_gate_on(settings, warnings):
    async with Harness.open(config={"org": settings}) as kit:
        assert sum("gate is off" in c.detail for c in await kit.instar.checks()) == warnings


@pytest.mark.parametrize("by", ["operator", "review"])
async def test_a_released_draft_is_the_turn_before_the_users_answer(gated, model, by):
    turns = []
    model.on("topic-extraction", lambda data: turns.append(data["turnBefore"]) or {"signals": []})
    model.is_down = True
    async with Harness.open(**gated()) as kit:
        review = await kit.instar.review("t", "Shall we host in Oslo?")
        model.is_down = False
        if by == "operator":
            await kit.instar.org.release(review.gate.draft_id)
        await kit.advance(minutes=1)
        await kit.instar.receive("t", "Yes, we will do that from May.")
        await kit.idle()
    assert (turns[-1]["author"], turns[-1]["text"]) == ("agent", "Shall we host in Oslo?")


async def test_a_release_that_forgetting_overtakes_is_not_recorded(gated, tmp_path):
    async def late(task):
        await kit.instar.forget("t")
        await kit.instar.driver.run(record(task))

    async with Harness.open(tmp_path / "a.db", **gated(max_retries=0)) as kit:
        record = kit.instar.driver.assembly.flows.pop(RecordRelease)
        review = await kit.instar.review("t", "Zanzibar costs 180.")
        kit.instar.driver.handle(RecordRelease, late)
        await kit.instar.org.release(review.gate.draft_id)
        await kit.advance(minutes=1)
        assert not any(b"Zanzibar" in file.read_bytes() for file in tmp_path.glob("a.db*"))
