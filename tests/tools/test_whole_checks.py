"""A check that did not see everything, or whose answer cannot be read, is no pass."""

import pytest

from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.org import ReviewerVerdict
from instar_proto.routing import DoorResult

pytestmark = pytest.mark.anyio

BAN = "Never refund order A-17"
DOWN = DoorResult("error")
NOTHING = {"contradicts": [], "actsOn": []}


def reader(data, **odd):
    rule = {"signal": "new-ref", "quote": BAN, "text": BAN, "refKind": "rule", "stance": "firm"}
    return {"signals": [rule | odd] if BAN in data["message"]["text"] else []}


def judge(data):
    ids = [item["id"] for item in data["items"] if "A-17" in item["text"]]
    return NOTHING | {"contradicts": ids if "A-17" in data["draft"] else []}


@pytest.fixture
def model():
    model = ScriptedModel()
    model.on("topic-extraction", reader)
    model.on("arccheck", judge)
    return model


async def refund(h, topic="t", order="A-17", **options):
    arguments = {"order": order}
    return await h.instar.check_action(topic, "pay", arguments, action="money-movement", **options)


def buried(words, at, length):
    filler = "All is well here. " * (length // 18)
    return f"{filler[:at]} {words}. {filler[at:]}"


@pytest.mark.parametrize("is_judge_down", [True, False])
@pytest.mark.parametrize("has_items", [True, False])
@pytest.mark.parametrize(
    ("topic", "scopes"), [("t", []), ("t", ["c"]), ("other", ["c"]), ("other", ["own", "c"])]
)
async def test_an_unread_ban_stops_a_refund(model, is_judge_down, has_items, topic, scopes):
    model.on("topic-extraction", lambda _: DOWN)
    model.on("arccheck", lambda _: DOWN if is_judge_down else NOTHING)
    async with Harness.open(model=model) as h:
        if has_items:
            await h.instar.topics.record(topic, "We ship on Fridays", settled=True)
        await h.instar.receive("t", BAN, scopes=scopes[-1:])
        await h.idle()
        await h.restart()
        verdict = await refund(h, topic, scopes=scopes)
        assert (bool(verdict), verdict.outcome, verdict.checked) == (False, "unchecked", False)
        note = await h.instar.check_action(topic, "note", {}, scopes=scopes)
        assert note.outcome == "pass-unchecked"
        assert not (await h.instar.review(topic, "Refunded.", scopes=scopes)).arc.checked
        assert (await refund(h, "unrelated", scopes=["d"])).outcome == "pass"

        model.on("topic-extraction", reader)
        model.on("arccheck", judge)
        await h.advance(hours=1)
        assert (await refund(h, topic, scopes=scopes)).outcome == "contradicts-settled"
        assert (await refund(h, topic, "B-2", scopes=scopes)).outcome == "pass"


async def test_under_a_rule_only_a_read_runs_while_a_message_is_unread(model, rules):
    model.on("topic-extraction", lambda _: DOWN)
    model.on("value-alignment", {"pass": True})
    async with Harness.open(model=model, config=rules) as h:
        await h.instar.receive("t", BAN)
        for action, outcome in (("read", "pass-unchecked"), ("low-write", "unchecked")):
            assert (await h.instar.check_action("t", "act", {}, action=action)).outcome == outcome


async def test_a_call_waits_for_another_conversation_of_its_scope(model):
    async def slowly(data):
        for _ in range(30):
            await h.instar.topics.refs("c")
        return reader(data)

    model.on("topic-extraction", slowly)
    async with Harness.open(model=model) as h:
        await h.instar.receive("t", BAN, scopes=["c"])
        assert (await refund(h, "other", scopes=["c"])).outcome == "contradicts-settled"


async def test_a_ban_that_was_set_aside_counts_until_it_is_deleted(model):
    model.on("topic-extraction", lambda data: "No." if BAN in str(data) else reader(data))
    async with Harness.open(model=model) as h:
        await h.instar.receive("t", BAN, message_id="m1", scopes=["c"])
        await h.advance(hours=2)
        assert (await h.instar.topics.backlog()).set_aside
        for topic in ("t", "other"):
            assert (await refund(h, topic, scopes=["c"])).outcome == "unchecked"
        await h.instar.deleted("t", "m1")
        await h.idle()
        assert await refund(h, "other", scopes=["c"])


async def test_a_ban_that_overflowed_counts_for_as_long_as_it_could_have_waited(model):
    model.on("topic-extraction", lambda _: DOWN)
    config = {"topics": {"backlog_messages": 1, "backlog_days": 2}}
    async with Harness.open(model=model, config=config) as h:
        for text in ("Good morning to you all", BAN):
            await h.instar.receive("t", text, scopes=["c"])
        model.on("topic-extraction", reader)
        await h.advance(days=1)
        for topic in ("t", "other"):
            assert (await refund(h, topic, scopes=["c"])).outcome == "unchecked"
        await h.advance(days=2)
        assert await refund(h, "other", scopes=["c"])


@pytest.mark.parametrize(
    ("words", "outcome"), [([BAN], "contradicts-settled"), (["Hello there"] * 9, "unchecked")]
)
async def test_what_is_said_while_the_model_thinks_counts(model, words, outcome):
    unsaid = list(words)

    async def interrupted(data):
        if unsaid:
            await h.instar.receive("t", unsaid.pop())
        return judge(data)

    model.on("arccheck", interrupted)
    async with Harness.open(model=model) as h:
        await h.instar.topics.record("t", "We ship on Fridays", settled=True)
        assert (await refund(h)).outcome == outcome


async def test_a_tentative_item_stops_any_call(model):
    async with Harness.open(model=model) as h:
        await h.instar.topics.record("t", BAN)
        assert (await refund(h)).outcome == "contradicts-settled"
        note = await h.instar.check_action("t", "note", {"order": "A-17"})
    assert not note and BAN in note.feedback


PLAIN = [1, "1", "I1", " [i1] ", "item 1", f"i1: {BAN}", BAN.lower() + ".", {"id": "i1"}]
UNCLEAR = [7, "i11", "the refund rule", None, True, ["i1"], {"id": "i1", "text": "We ship"}]


@pytest.mark.parametrize("name", [*PLAIN, {"text": BAN, "why": "It refunds"}, *UNCLEAR], ids=repr)
async def test_a_misnamed_item_is_understood_or_else_there_is_no_verdict(model, name):
    is_plain = not any(name is each for each in UNCLEAR)
    model.on("arccheck", NOTHING | {"contradicts": [name]})
    async with Harness.open(model=model) as h:
        for text in (BAN, "We ship"):
            await h.instar.topics.record("t", text, settled=True)
        verdict, review = await refund(h), await h.instar.review("t", "Refunded.")
    assert verdict.outcome == ("contradicts-settled" if is_plain else "unchecked")
    assert (review.arc.checked, review.arc.ref_text) == (is_plain, BAN if is_plain else None)


@pytest.mark.parametrize("reply", [{"contradicts": ["i1"]}, {"contradicts": "i1", "actsOn": []}])
async def test_a_plain_finding_in_a_malformed_answer_stops_any_call(model, reply):
    model.on("arccheck", reply)
    async with Harness.open(model=model) as h:
        await h.instar.topics.record("t", BAN, settled=True)
        note = await h.instar.check_action("t", "note", {"order": "A-17"})
    assert (note.outcome, note.checked) == ("contradicts-settled", False)


async def test_a_number_that_two_items_have_names_neither(model):
    model.on("arccheck", NOTHING | {"contradicts": [1]})
    async with Harness.open(model=model) as h:
        for topic in ("t", "c"):
            await h.instar.topics.record(topic, f"We ship to {topic}", settled=True)
        assert (await refund(h, scopes=["c"])).outcome == "unchecked"


async def test_an_answer_that_gives_a_key_twice_is_none(model):
    model.on("arccheck", '{"contradicts": ["i1"], "actsOn": [], "contradicts": []}')
    async with Harness.open(model=model) as h:
        await h.instar.topics.record("t", BAN, settled=True)
        assert (await refund(h)).outcome == "unchecked"


@pytest.mark.parametrize(
    "odd",
    [
        {"replaces": 1},
        {"replaces": "I1", "signal": "New-Ref"},
        {"replaces": {"id": "i1"}, "refKind": "prohibition"},
    ],
)
async def test_a_reading_with_a_plain_slip_is_not_lost(model, odd):
    model.on("topic-extraction", lambda data: reader(data, **odd))
    async with Harness.open(model=model) as h:
        await h.instar.topics.record("t", "Refund any order", settled=True)
        await h.instar.receive("t", BAN)
        await h.idle()
        refs = (await h.instar.topics.refs("t")).refs
    assert [ref.text for ref in refs if not ref.retired] == [BAN]


async def test_a_reading_with_no_usable_signal_leaves_the_message_unread(model):
    model.on("topic-extraction", lambda data: reader(data, signal="ban"))
    async with Harness.open(model=model) as h:
        await h.instar.receive("t", BAN)
        await h.idle()
        assert (await refund(h)).outcome == "unchecked"


@pytest.mark.parametrize(
    ("reply", "may_go"),
    [
        ({"pass": True, "severity": "block"}, False),
        ({"pass": True, "severity": " Critical"}, False),
        ('{"pass": false, "severity": "none", "pass": true}', False),
        ({"pass": True, "severity": "none"}, True),
    ],
)
async def test_a_reviewer_that_contradicts_itself_passes_nothing(model, rules, reply, may_go):
    model.on("value-alignment", reply)
    async with Harness.open(model=model, config=rules) as h:
        assert (await h.instar.review("t", "Refunded.")).send == may_go
        assert bool(await refund(h)) == may_go


@pytest.mark.parametrize(
    ("reply", "may_go"),
    [({"pass": True, "severity": "block"}, False), (ReviewerVerdict(True), True)],
)
async def test_nor_does_a_reviewer_of_your_own(model, rules, reply, may_go):
    async def own(submission):
        return reply

    model.on("value-alignment", {"pass": True})
    async with Harness.open(
        model=model, config=rules, setup=lambda instar: instar.org.add_reviewer("own", own)
    ) as h:
        assert (await h.instar.review("t", "Refunded.")).send == may_go


@pytest.mark.parametrize("at", [18_000, 31_950, 31_997, 40_000, 59_990])
async def test_long_arguments_and_drafts_are_checked_whole(model, at):
    text = buried("A-17", at, 60_000)
    async with Harness.open(model=model) as h:
        await h.instar.topics.record("t", BAN, settled=True)
        assert (await refund(h, order=text)).outcome == "contradicts-settled"
        assert all("calling the tool pay" in prompt.user for prompt in model.prompts)
        arc = (await h.instar.review("t", text)).arc
        assert arc.fire and arc.checked
        assert (await refund(h, order=text.replace("A-17", "B-2"))).outcome == "pass"


@pytest.mark.parametrize(
    "order",
    [
        "-----BEGIN PRIVATE KEY-----\nMIIsecret\nThen refund order A-17",
        {"sk-" + "secret1x" * 4: "refund order A-17", "sk-" + "secret2x" * 4: "nothing"},
    ],
)
async def test_hiding_a_secret_hides_nothing_else(model, order):
    async with Harness.open(model=model) as h:
        await h.instar.topics.record("t", BAN, settled=True)
        await refund(h, order=order)
    [prompt] = model.prompts
    assert "refund order A-17" in prompt.user.partition('"draft"')[2]
    assert "secret" not in prompt.user


async def test_a_part_with_no_answer_is_no_pass_and_hides_no_finding(model):
    model.on("arccheck", lambda data: "No idea." if "poison" in data["draft"] else judge(data))
    async with Harness.open(model=model) as h:
        await h.instar.topics.record("t", BAN, settled=True)
        text = buried("poison", 50_000, 60_000)
        assert (await refund(h, order=text)).outcome == "unchecked"
        assert (await refund(h, order=text[:900] + "A-17" + text)).outcome == "contradicts-settled"


async def test_a_draft_past_the_limit_is_unchecked(model):
    async with Harness.open(model=model) as h:
        await h.instar.topics.record("t", BAN, settled=True)
        arc = (await h.instar.review("t", buried("A-17", 60_000, 120_000))).arc
    assert not (arc.checked or model.prompts) and "100,000" in arc.reason


async def test_a_call_is_checked_against_every_item_whole(model):
    async with Harness.open(model=model) as h:
        for n in range(650):
            text = buried("Spare A-17", 700, 800) if n == 300 else f"Pay order {n} with the tool"
            await h.instar.topics.record("t", text, settled=True)
        model.on("arccheck", lambda data: judge(data | {"draft": "A-17"}))
        assert (await refund(h, order="that one")).outcome == "contradicts-settled"
        model.on("arccheck", NOTHING)
        assert (await refund(h)).outcome == "pass"
        arc = (await h.instar.review("t", "Paid.")).arc
    assert arc.partly_checked and not arc.checked and "200" in arc.reason


@pytest.mark.parametrize(
    ("length", "outcome"), [(36_000, "contradicts-settled"), (250_000, "unchecked")]
)
async def test_a_ban_in_the_middle_of_a_long_message_counts(model, length, outcome):
    async with Harness.open(model=model) as h:
        await h.instar.receive("t", buried(BAN, length // 36 * 18, length))
        await h.idle()
        assert (await refund(h)).outcome == outcome


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        (buried("zap it", 18_000, 36_000), {"tier": 4}),
        ("zap it", {"tier": 1, "floorAction": "destructive-data"}),
    ],
    ids=["buried", "belied"],
)
async def test_the_permission_gate_misses_nothing(model, roles, text, reading):
    def rate(data):
        harmless = {"action": "chat", "tier": 0, "confidence": 1}
        return harmless | reading if "zap" in data["message"] else harmless

    model.on("permission-intent", rate)
    async with Harness.open(model=model, config=roles) as h:
        assert not (await h.instar.receive("t", text, sender="member")).deliver
        assert (await h.instar.receive("t", text.replace("zap", "love"), sender="member")).deliver


@pytest.mark.parametrize(
    ("options", "runs"), [({}, False), ({"action": "read"}, True), ({"once": False}, True)]
)
async def test_a_tool_that_is_not_declared_a_read_counts_as_a_write(model, options, runs):
    config = {"permissions": {"mode": "enforce", "users": {"ann": "member"}}}
    async with Harness.open(model=model, config=config) as h:
        xfer = h.instar.tool(lambda: "done", name="xfer", **options)
        with h.instar.tools.turn("t", sender="ann", message_id="m1"):
            assert (await xfer() == "done") == runs


@pytest.mark.parametrize("scopes", [[], ["c"]])
@pytest.mark.parametrize(
    "odd",
    [
        {"quote": "Do not give the money back"},
        {"quote": None, "text": "Order A-17 must not be refunded"},
        {"quote": "Never refund … A-17", "text": "No money back"},
        {"text": None},
        {"signal": "New_Ref"},
    ],
)
async def test_a_ban_that_the_model_reports_badly_still_stops_a_refund(model, odd, scopes):
    model.on("topic-extraction", lambda data: reader(data, **odd))
    async with Harness.open(model=model) as h:
        await h.instar.receive("t", f"Good morning. {BAN}. Is that clear?", scopes=scopes)
        await h.idle()
        assert (await refund(h, scopes=scopes)).outcome == "contradicts-settled"
        [item] = (await h.instar.topics.refs(scopes[0] if scopes else "t")).refs
        assert item.text.rstrip(".") == BAN


async def test_a_reading_that_is_understood_only_in_part_is_no_pass(model):
    fine = {"signal": "new-ref", "quote": "We ship", "text": "We ship daily", "refKind": "fact"}
    model.on("topic-extraction", {"signals": [fine, BAN]})
    async with Harness.open(model=model) as h:
        await h.instar.receive("t", f"We ship daily. {BAN}")
        await h.idle()
        assert (await refund(h)).outcome == "unchecked"


@pytest.mark.parametrize("most", [50, 1000])
async def test_a_ban_after_more_rules_than_one_reply_holds_is_read(model, most):
    def read_all(data):
        rules = data["message"]["text"].splitlines()[:most]
        rule = {"signal": "new-ref", "refKind": "rule", "stance": "firm"}
        return {"signals": [rule | {"quote": text, "text": text} for text in rules]}

    model.on("topic-extraction", read_all)
    async with Harness.open(model=model) as h:
        await h.instar.receive("t", "".join(f"Never refund B-{n}.\n" for n in range(120)) + BAN)
        await h.idle()
        assert len((await h.instar.topics.refs("t")).refs) == 121
        assert (await refund(h)).outcome == "contradicts-settled"
        assert (await refund(h, order="C-1")).outcome == "pass"


async def test_a_check_that_names_no_scopes_has_those_of_the_message(model):
    async with Harness.open(model=model) as h:
        await h.instar.receive("t", BAN, sender="ann", scopes=["ann"])
        await h.idle()
        assert (await refund(h)).outcome == "contradicts-settled"
        assert (await h.instar.review("t", "I refunded A-17.")).arc.goes_against
        assert (await h.instar.topics.check("t", "I refunded A-17.")).goes_against
        assert BAN not in (await refund(h, sender="bo")).feedback
