"""Promises that are noticed, kept and closed, from `Instar` to a fake Telegram."""

import re
from datetime import datetime, timedelta

import anyio
import pytest

from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.errors import StateError, StoreError, UsageError
from instar_proto.sim._host import START
from instar_proto.times import DAY, HOUR, iso
from tests.support.http import client_for
from tests.support.telegram import FORUM, USER, fake_telegram

pytestmark = pytest.mark.anyio

DETECT = {"beacon": {"detect": True}}
QUESTION = "promise-detection"
PROMISE = "I'll report back in 20 minutes."


def reader(data):
    """Reads "I'll … in N minutes", "is done" and "never mind", and names no `amends`."""
    message, ids = data["message"], [one["id"] for one in data["openPromises"]]
    text, promises = message["text"], []
    if found := re.search(r"I'll [^.]*?(?: in (\d+) minutes)?\.", text):
        said = datetime.fromisoformat(message["sentAt"])
        due = found[1] and (said + timedelta(minutes=int(found[1]))).isoformat()
        promises = [{"quote": found[0], "text": "Report on the import", "due": due}]
    return {
        "promises": promises,
        "kept": ids if "is done" in text else [],
        "released": ids if "never mind" in text.lower() else [],
    }


def unreachable(data):
    raise ConnectionError


@pytest.fixture
def model():
    scripted = ScriptedModel()
    scripted.on(QUESTION, reader)
    return scripted


@pytest.fixture
async def kit(model, anyio_backend):
    async with Harness.open(model=model, config=DETECT) as harness:
        yield harness


async def say(kit, text, topic="t", message_id=None):
    await kit.instar.sent(await kit.instar.review(topic, text), message_id=message_id)
    await kit.idle()


async def only(kit):
    [commitment] = await kit.instar.beacon.commitments()
    return commitment


def kinds(kit):
    return [notice.kind for notice in kit.notices if notice.kind.startswith(("promise", "beacon"))]


async def test_the_agent_is_woken_once_then_the_operator_and_never_the_user(kit):
    await say(kit, PROMISE)
    assert (await only(kit)).next_report_at == START + 1200
    assert f"due {iso(START + 1200)[:16]}" in (await kit.instar.receive("t", "ok")).briefing
    await kit.advance(1199)
    assert kinds(kit) == []
    await kit.restart()
    await kit.advance(1)
    assert kinds(kit) == ["promise-due"]
    assert "overdue since" in (await kit.instar.receive("t", "well?")).briefing
    await kit.advance(days=61)
    assert [(notice.kind, notice.topic) for notice in kit.notices] == [
        ("promise-due", "t"),
        ("promise-overdue", None),
    ]
    assert (await only(kit)).status == "expired"


@pytest.mark.parametrize(
    ("author", "text", "status"),
    [("agent", "The import is done.", "delivered"), ("user", "Never mind that", "withdrawn")],
)
async def test_a_promise_that_is_kept_or_released_is_silent(kit, author, text, status):
    await say(kit, PROMISE)
    await kit.instar.receive("t", text, author=author)
    await kit.advance(days=2)
    closed = await only(kit)
    assert (closed.status, closed.closed_by, kinds(kit)) == (status, author, [])
    assert "CMT" not in (await kit.instar.receive("t", "hello")).briefing


async def test_a_message_closes_a_promise_that_the_host_recorded(kit):
    await kit.instar.promise("t", "I'll tell you when the import ends")
    await say(kit, "The import is done.")
    await kit.advance(hours=2)
    assert ((await only(kit)).status, kinds(kit)) == ("delivered", [])


async def test_a_promise_made_again_or_put_off_amends_the_open_one(kit):
    await say(kit, PROMISE)
    await say(kit, "I'll report back.")
    assert (await only(kit)).due_at == START + 1200
    await say(kit, "I'll have it in 90 minutes.")
    await kit.advance(minutes=89)
    assert ((await only(kit)).due_at, kinds(kit)) == (START + 5400, [])


@pytest.mark.parametrize("due", [None, "", "Friday", "2001-01-01T00:00:00Z", "9999-12-31", 7, {}])
async def test_a_due_time_that_is_past_or_unreadable_gets_the_default(kit, model, due):
    model.on(QUESTION, {"promises": [{"quote": PROMISE, "text": "Report", "due": due}], "kept": []})
    await say(kit, PROMISE)
    assert (await only(kit)).due_at == START + 4 * HOUR


async def test_an_invented_quote_or_id_changes_nothing(kit, model):
    await kit.instar.promise("other", "Report")
    invented = {"quote": "I'll refund you", "text": "Refund", "due": None}
    model.on(QUESTION, {"promises": [invented, 3], "kept": ["CMT-001", None]})
    await say(kit, PROMISE)
    assert (await only(kit)).status == "pending"


async def test_a_redelivered_message_does_not_revive_its_promise(kit):
    await say(kit, PROMISE, message_id="m1")
    await say(kit, "The import is done.")
    await kit.restart()
    await say(kit, PROMISE, message_id="m1")
    assert (await only(kit)).status == "delivered"


async def test_an_outage_delays_detection_and_loses_none(kit, model):
    model.on(QUESTION, lambda data: 1 / 0)
    await say(kit, PROMISE, "kept")
    await say(kit, "The import is done.", "kept")
    await say(kit, PROMISE, "owed")
    await kit.advance(hours=2)
    await kit.restart()
    model.on(QUESTION, reader)
    await kit.advance(minutes=30)
    found = await kit.instar.beacon.commitments()
    assert {one.topic: one.status for one in found} == {"kept": "delivered", "owed": "pending"}
    assert [notice.topic for notice in kit.notices if notice.kind == "promise-due"] == ["owed"]


async def test_a_message_that_no_reply_fits_is_given_up_aloud(kit, model):
    model.on(QUESTION, lambda data: "Hm." if "odd" in data["message"]["text"] else reader(data))
    await say(kit, "I'll do something odd.")
    await say(kit, "I'll report back.")
    await kit.advance(hours=1)
    assert kinds(kit) == ["promise-detection-failed"]
    assert (await only(kit)).quote == "I'll report back."


async def test_only_a_possible_promise_or_another_language_costs_a_call(kit, model):
    await say(kit, "The file is in the docs folder.")
    await kit.instar.receive("t", "Never mind")
    await kit.idle()
    assert model.asked(QUESTION) == 0
    await say(kit, "Ich melde mich.")
    await say(kit, "明日ご連絡します。")
    assert model.asked(QUESTION) == 2


async def test_forgetting_drops_what_waits_to_be_read(kit, model):
    model.on(QUESTION, lambda data: 1 / 0)
    await say(kit, PROMISE)
    await kit.instar.forget("t")
    model.on(QUESTION, reader)
    await kit.advance(days=1)
    assert await kit.instar.beacon.commitments() == []


async def test_a_promise_with_a_source_is_reported_on(kit):
    kit.instar.beacon.watch("t", lambda: "waiting")
    await say(kit, PROMISE)
    await kit.advance(minutes=10)
    assert [notice.text for notice in kit.notices] == [
        f'Still on it, no new output: "{PROMISE}" (CMT-001)'
    ]


async def test_a_host_has_its_agent_reminded_every_few_days(kit):
    await kit.instar.promise("t", "Chase the supplier", wake_agent=True, cadence=3 * DAY)
    await kit.advance(days=2.9)
    assert kinds(kit) == []
    await kit.advance(days=30)
    assert kinds(kit) == ["promise-due", "promise-overdue", *["promise-due"] * 3]


@pytest.mark.parametrize(
    ("answer", "wakes", "is_unkept"),
    [("The import is done.", 1, False), ("I'll have it in 5 minutes.", 3, True), ("", 1, True)],
)
async def test_a_chat_wakes_its_agent_by_a_system_turn(
    monkeypatch, model, answer, wakes, is_unkept
):
    authors = []

    async def agent(context, text):
        return answer if "PROMISE DUE" in text else PROMISE

    def setup(instar):
        async def handle(update):
            authors.append(update.author)
            await instar.chats.reply(update, agent)

        instar.chats.on_message(handle)

    async with fake_telegram(monkeypatch) as telegram:
        config = DETECT | {"telegram": telegram.settings()}
        async with Harness.open(model=model, config=config, setup=setup) as kit:
            telegram.now = kit.clock.now
            await telegram.say("Import it")
            await kit.advance(days=2)
            assert authors == ["user", *["system"] * wakes]
            assert telegram.texts() == [PROMISE, *filter(None, [answer] * wakes)]
            assert kinds(kit) == ["promise-due"] * wakes + ["promise-overdue"] * is_unkept


async def test_a_wake_up_is_skipped_if_the_turn_before_it_kept_the_promise(monkeypatch, model):
    heard, is_due = [], anyio.Event()

    async def agent(context, text):
        heard.append(text)
        if text == "Import it":
            return "I'll report back in 1 minutes."
        await is_due.wait()
        return "The import is done."

    def setup(instar):
        instar.chats.answer_with(agent)
        instar.notices.subscribe(lambda notice: notice.kind == "promise-due" and is_due.set())

    async with fake_telegram(monkeypatch) as telegram:
        config = DETECT | {"telegram": telegram.settings()}
        async with Harness.open(model=model, config=config, setup=setup) as kit:
            await telegram.say("Import it")
            await kit.idle()
            await telegram.say("Any news?")
            await kit.advance(hours=3)
            assert heard == ["Import it", "Any news?"] and kinds(kit) == ["promise-due"]


async def test_the_operator_hears_once_that_reports_go_to_a_deleted_topic(monkeypatch, model):
    async with fake_telegram(monkeypatch) as telegram:
        config = DETECT | {"telegram": telegram.settings(operator_chat=USER)}
        async with Harness.open(model=model, config=config) as kit:
            await kit.instar.promise(f"telegram:{FORUM}:77", "Report")
            await kit.advance(hours=2)
    [told] = telegram.texts(USER)
    assert f"telegram:{FORUM}:77" in told and "thread not found" in told


async def test_the_operator_finds_what_is_overdue_and_closes_it(kit, monkeypatch):
    beacon = kit.instar.beacon
    for topic, hours in (("a", 2), ("b", 1), ("c", 9), ("d", 1)):
        await beacon.promise(topic, "Report", enabled=False, next_update_due=START + hours * HOUR)
    assert await beacon.overdue() == []
    await beacon.amend("CMT-004", next_update_due=START + DAY)
    await beacon.amend("CMT-003", next_update_due=START + 3 * HOUR)
    await kit.advance(hours=4)
    monkeypatch.setattr("instar_proto.flow.names", None)  # No scan from here on.
    async with client_for(kit.instar) as client:
        listed = (await client.get("/commitments?status=overdue")).json()["commitments"]
        assert [(one["topicId"], one["overdue"]) for one in listed] == [(t, True) for t in "bac"]
        closed = await client.post("/commitments/CMT-002/deliver", json={"by": "operator"})
        assert closed.json()["commitment"]["closedBy"] == "operator"
    with pytest.raises(UsageError, match="by must be"):
        await beacon.withdraw("CMT-001", "Stale", by="me")
    assert (await beacon.withdraw("CMT-001", "Stale", by="operator")).closed_by == "operator"
    assert [one.topic for one in await beacon.overdue()] == ["c"]


async def test_a_retried_post_makes_one_commitment(kit):
    body = {"userRequest": "Import it", "agentResponse": "Will do", "topicId": 7}
    async with client_for(kit.instar) as client:
        first = await client.post("/commitments", json=body, headers={"Idempotency-Key": "k"})
    await kit.restart()
    async with client_for(kit.instar) as client:
        again = await client.post("/commitments", json=body | {"idempotencyKey": "k"})
    assert first.json() == again.json() and again.status_code == 201
    with pytest.raises(StateError, match="CMT-001"):
        await kit.instar.beacon.promise(7, "Something else", idempotency_key="k")
    assert (await only(kit)).id == "CMT-001"


@pytest.mark.parametrize(
    ("verdict", "is_sent"),
    [
        ({"pass": True}, True),
        ({"pass": False, "severity": "block", "issue": "It names a price"}, False),
        (lambda data: 1 / 0, False),
    ],
)
async def test_a_models_line_passes_the_gate_or_fixed_words_go(tmp_path, model, verdict, is_sent):
    rules = tmp_path / "ORG-INTENT.md"
    rules.write_text("# Constraints\n- Never name a supplier's price.\n")
    model.on("beacon-status", {"line": "Acme charges 4 euros", "verdict": "working"})
    model.on("value-alignment", verdict)
    config = DETECT | {"org": {"intent_file": str(rules)}}
    async with Harness.open(model=model, config=config) as kit:
        await kit.instar.promise("t", "Compare offers")
        kit.instar.beacon.watch("t", lambda: "offer 1 read")
        await kit.advance(minutes=11)
    [report] = [notice.text for notice in kit.notices if notice.kind == "beacon"]
    assert report.startswith("Making progress") and ("Acme" in report) == is_sent


@pytest.mark.parametrize(
    "text",
    [
        "Running the migration. Results in ten.",
        "Checking with the warehouse.",
        "Our team will review your case.",
        "Will send the invoice over.",
        "The report lands in your inbox Thursday.",
        "I'll look at the logs. Here is what I know so far: nothing.",
        "I can do that after the deploy.",
        "It's on my to-do list.",
        "OK, te aviso.",
        "The revised figures are in order, and the rest is my job.",
        "We have opened a ticket, and an engineer replies here.",
        "The deploy is running.",
    ],
)
async def test_a_promise_in_other_words_reaches_the_model(kit, model, text):
    await say(kit, text)
    assert model.asked(QUESTION) == 1


async def test_forgetting_one_person_leaves_the_other_waiting_messages_in_order(kit, model):
    model.on(QUESTION, unreachable)
    for text in (PROMISE, "The import is done.", "I'll send the invoice in 600 minutes."):
        await kit.instar.receive("t", "Any news?", sender="bob")
        await say(kit, text)
        await kit.instar.receive("t", "Never mind that.", sender="ann")
    await kit.instar.forget_person("ann")
    model.on(QUESTION, reader)
    await kit.advance(minutes=15)
    assert [one.status for one in await kit.instar.beacon.commitments()] == ["delivered", "pending"]


@pytest.mark.parametrize(
    ("sender", "directed", "status"),
    [
        ("mia", True, "withdrawn"),
        ("mia", False, "pending"),
        ("gus", True, "pending"),
        ("a stranger", True, "pending"),
    ],
)
async def test_a_bystander_releases_the_agent_from_nothing(model, sender, directed, status):
    model.on("permission-intent", {"action": "discussion", "tier": 0, "confidence": 1})
    roles = {"permissions": {"mode": "enforce", "users": {"mia": "member", "gus": "guest"}}}
    async with Harness.open(model=model, config=DETECT | roles) as kit:
        await say(kit, PROMISE)
        inbound = await kit.instar.receive("t", "Oh, never mind", sender=sender, directed=directed)
        await kit.idle()
        assert inbound.deliver and (await only(kit)).status == status


@pytest.mark.parametrize("text", ["It works now, thanks", "you can let that one go", "It arrived!"])
async def test_a_release_in_other_words_reaches_the_model(kit, model, text):
    await say(kit, PROMISE)
    await kit.instar.receive("t", text)
    await kit.idle()
    assert model.asked(QUESTION) == 2


async def test_the_agent_is_told_times_on_the_users_clock(model):
    config = {"beacon": {"detect": True, "time_zone": "Asia/Tokyo"}}
    async with Harness.open(model=model, config=config) as kit:
        await say(kit, PROMISE)
        told = [await kit.instar.briefing("t"), (await kit.instar.beacon.active_context()).snippet]
        await kit.advance(minutes=20)
    assert all("due 2026-01-01T21:20+09:00" in text for text in (*told, kit.notices[-1].text))


async def test_the_operator_is_not_told_that_a_promise_was_broken_while_messages_wait(kit, model):
    await say(kit, PROMISE)
    model.on(QUESTION, unreachable)
    await say(kit, "The import is done.")
    await kit.advance(hours=2)
    [told] = [notice.text for notice in kit.notices if notice.kind == "promise-overdue"]
    assert "has not kept" not in told and "no model has read yet" in told


THREAD, OTHER_THREAD = "slack:C1:1.5", "slack:C1:2.5"


@pytest.mark.parametrize(
    ("made_in", "answered_in"),
    [(THREAD, OTHER_THREAD), ("slack:D1", "slack:D1:2.5"), ("slack:D1:2.5", "slack:D1")],
)
@pytest.mark.parametrize(
    ("author", "text", "status"),
    [("agent", "It is done.", "delivered"), ("user", "Never mind that", "withdrawn")],
)
async def test_a_promise_is_briefed_and_closed_anywhere_in_its_slack_channel(
    kit, made_in, answered_in, author, text, status
):
    await say(kit, PROMISE, made_in)
    await kit.restart()
    assert "Report on the import" in (await kit.instar.receive(answered_in, "News?")).briefing
    await kit.instar.receive(answered_in, text, author=author)
    await kit.advance(days=1)
    assert ((await only(kit)).status, kinds(kit)) == (status, [])
    assert await kit.instar.briefing(answered_in) == ""


@pytest.mark.parametrize("outside", ["slack:C2:1.5", "slack:C11:1.5", "slack:D1", "telegram:1"])
async def test_a_promise_stays_in_its_channel(kit, outside):
    await say(kit, PROMISE, THREAD)
    assert await kit.instar.briefing(outside) == ""
    assert await kit.instar.briefing(OTHER_THREAD, scopes=[]) == ""
    await say(kit, "I'll add that it is done.", outside)
    assert (await kit.instar.beacon.commitments(THREAD))[0].status == "pending"
    await kit.instar.forget(THREAD)
    assert await kit.instar.briefing(OTHER_THREAD) == ""


async def test_the_same_words_in_another_thread_are_a_new_promise_unless_they_amend(kit, model):
    await say(kit, PROMISE, THREAD)
    await say(kit, PROMISE, OTHER_THREAD)

    def put_off(data):
        assert [one["inOtherThread"] for one in data["openPromises"]] == [True, True]
        return {"promises": [reader(data)["promises"][0] | {"amends": "CMT-001"}]}

    model.on(QUESTION, put_off)
    await say(kit, "I'll have it in 90 minutes.", "slack:C1:3.5")
    owed = [(one.topic, one.due_at - START) for one in await kit.instar.beacon.commitments()]
    assert owed == [(THREAD, 5400), (OTHER_THREAD, 1200)]


async def test_after_an_outage_a_channels_messages_are_read_in_their_order(kit, model):
    model.on(QUESTION, unreachable)
    await say(kit, "I'll report back in 600 minutes.", OTHER_THREAD)
    await kit.advance(hours=1)
    await say(kit, "It is done.", THREAD)
    model.on(QUESTION, reader)
    await kit.advance(days=1)
    assert ((await only(kit)).status, kinds(kit)) == ("delivered", [])


async def test_a_promise_whose_reading_was_put_off_is_not_passed_by_the_next(kit, monkeypatch):
    commit = kit.store.commit

    def failing(commits):
        if any(each.key == "beacon/t" for each in commits):
            raise StoreError("the disk is full")
        return commit(commits)

    monkeypatch.setattr(kit.store, "commit", failing)
    await say(kit, PROMISE)
    monkeypatch.undo()
    await say(kit, "The import is done.")
    await say(kit, "I'll send the invoice in 90 minutes.")
    await kit.advance(minutes=1)
    made = {each.quote: each.status for each in await kit.instar.beacon.commitments()}
    assert made == {PROMISE: "delivered", "I'll send the invoice in 90 minutes.": "pending"}
