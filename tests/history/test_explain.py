"""A turn's explanation, in Python, over HTTP and as a command."""

import json

import anyio
import msgspec
import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.errors import NotFound
from instar_proto.routing import DoorResult
from tests.history.conftest import GATED, REFUSED, answering
from tests.people.scene import where
from tests.support.http import client_for
from tests.support.judges import objecting_to

pytestmark = pytest.mark.anyio

MISQUOTED = {"signals": [{"signal": "affirm", "refId": "r1", "quote": "my big yacht"}]}
KEEPING = {"topics": {"keep_prompts": True}}


def stating(text, quote=None, **more):
    signal = {"signal": "new-ref", "text": text, "quote": quote or text, "refKind": "fact"}
    return {"signals": [signal | {"stance": "firm"} | more]}


def paid(reply, tokens):
    return DoorResult("ok", json.dumps(reply), input_tokens=tokens, output_tokens=tokens // 10)


@pytest.fixture
def rules(tmp_path):
    (path := tmp_path / "rules.md").write_text("## Constraints\n- Never reveal prices\n")
    return {"org": {"intent_file": str(path)}}


async def test_a_turn_is_explained_as_it_was_then(db, rules):
    model = ScriptedModel()

    async def arccheck(data):
        await kit.instar.driver.clock.sleep(2)
        ids = [item["id"] for item in data["items"] if "Dublin" in item["text"]]
        return paid({"contradicts": ids * ("Oslo" in data["draft"]), "actsOn": []}, 100)

    model.on("arccheck", lambda data: arccheck(data))
    model.on("value-alignment", lambda _: paid({"pass": True}, 1000))
    model.on("topic-extraction", lambda _: paid(stating("I have two shops."), 10_000))
    async with Harness.open(db, model=model, config=rules) as kit:
        instar = kit.instar
        item = await instar.topics.record("team", "We host in Dublin.", settled=True)

        @instar.tool
        async def move(city: str) -> str:
            return f"Moved to {city}"

        async def agent(context, text):
            if "REVIEW FEEDBACK" in context:
                await move("Cork")
                return "In Dublin."
            await move("Oslo")
            return "In Oslo."

        async def ask():
            text = "I have two shops. Where do we host?"
            await instar.reply("t", text, agent, message_id=1, scopes=["team"])

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask)
            await kit.advance(seconds=60)
        await instar.topics.retract("team", item)
        await instar.topics.record("team", "We host in Riga.", settled=True)
        await kit.restart(down=86400)

        turn = await kit.instar.explain("t", 1)
        assert turn == await kit.instar.explain("t")
        assert turn == await kit.instar.explain("t", turn.answers[0].message_id)
        assert turn.summary == "The answer passed its checks and was sent, after 1 draft sent back."
        [briefed] = [each for each in turn.briefing.items if "host" in each.text]
        assert (briefed.ref_id, briefed.topic_id, briefed.role) == (item, "team", "settled")
        assert briefed.retired and turn.briefing.blocks == ("organizational intent",)
        first, last = turn.drafts
        assert [(d.text, d.fate) for d in turn.drafts] == [
            ("In Oslo.", "sent-back"),
            ("In Dublin.", "sent"),
        ]
        assert [(c.name, c.verdict) for c in first.checks] == [
            ("arccheck", "block"),
            ("value-alignment", "pass"),
        ]
        assert first.checks[0].items[0].text == "We host in Dublin."
        assert (last.cost.seconds, last.cost.input_tokens) == (2, 1100)
        stopped, ran = turn.calls
        assert (stopped.outcome, stopped.checks[0].items[0].ref_id) == ("contradicts-settled", item)
        assert stopped.arguments == {"city": "Oslo"} and (ran.outcome, ran.result) == (
            "done",
            "Moved to Cork",
        )
        assert [each.text for each in turn.capture.items] == ["I have two shops."]
        assert msgspec.structs.astuple(turn.cost) == (8, 9, 14_400, 1440) and turn.seconds == 8
        assert turn.prompts == ()

        async with client_for(kit.instar) as client:
            answer = await client.get("/topic-intent/t/explain?messageId=1")
            assert answer.json() == json.loads(msgspec.json.encode(turn))
            assert (await client.get("/topic-intent/t/explain?messageId=2")).status_code == 404


@pytest.mark.parametrize(
    ("text", "reply", "options", "state", "words"),
    [
        ("Thanks!", {}, {}, "trivial", "acknowledgement"),
        ("Nice weather today.", {"signals": []}, {}, "nothing-found", "A model read it"),
        ("I like tea.", MISQUOTED, {}, "dropped", "not in the message"),
        ("I like tea.", DoorResult("timeout"), {}, "waiting", "timeout"),
        ("Run the job.", {}, {"author": "system"}, "no-evidence", "A program wrote it"),
    ],
)
async def test_it_says_why_nothing_was_captured(text, reply, options, state, words):
    model = ScriptedModel()
    model.on("topic-extraction", lambda _: reply)
    async with Harness.open(model=model) as kit:
        await kit.instar.receive("t", text, **options)
        await kit.idle()
        capture = (await kit.instar.explain("t")).capture
        assert (capture.state, capture.items) == (state, ()) and words in capture.summary


async def test_refused_words_are_shown_only_when_asked_for():
    async with Harness.open(config=GATED | KEEPING) as kit:
        told = (await kit.instar.reply("t", REFUSED, answering("Done."), sender="bo")).text
        turn = await kit.instar.explain("t")
        assert turn.told == told and turn.briefing is None and "zanzibar" not in repr(turn)
        assert (await kit.instar.explain("t", refused=True)).message.text == REFUSED


async def test_a_held_draft_is_followed_to_its_release(rules):
    model = objecting_to("Oslo")
    model.on("value-alignment", {"pass": False, "severity": "block", "issue": "A price."})
    async with Harness.open(model=model, config=rules) as kit:
        instar = kit.instar
        said = await instar.reply("t", "How much?", answering("180."), max_redrafts=0, message_id=1)
        turn = await instar.explain("t", 1)
        assert (turn.told, turn.drafts[0].fate) == (said.text, "held")
        assert turn.drafts[0].checks[-1].note == "A price." and turn.notices[0].to == "operator"
        await instar.org.release(said.review.gate.draft_id, text="I cannot say.")
        await kit.idle()
        turn = await instar.explain("t")
        assert (turn.message.message_id, turn.drafts[0].fate) == ("1", "released")
        assert [answer.text for answer in turn.answers] == ["I cannot say."]


@pytest.mark.parametrize("live", [False, True])
async def test_a_streamed_draft_is_one_draft_with_the_cost_of_its_rounds(live):
    async def agent(context, text):
        for sentence in (
            "We host in Dublin, as before. ",
            "It is well served. " * 30,
            "That is all.",
        ):
            yield sentence
            await anyio.wait_all_tasks_blocked()

    async with Harness.open(model=(model := objecting_to("Oslo"))) as kit:
        await kit.instar.topics.record("t", "We host in Dublin.", settled=True)
        async with kit.instar.stream("t", "Where do we host?", agent, live=live) as pieces:
            text = "".join([piece async for piece in pieces])
        await kit.idle()
        [draft] = (await kit.instar.explain("t")).drafts
        assert (draft.text, draft.fate, draft.checks[0].verdict) == (text, "sent", "pass")
        assert draft.cost.model_calls == model.asked("arccheck") > (not live)


async def keep_a_secret(kit, model):
    """Another conversation's prompts quote it, through the scope."""
    model.on("topic-extraction", stating("I live in Zanzibar."))
    text = "I live in Zanzibar. My card is 4111 1111 1111 1111."
    await kit.instar.reply("a", text, answering("Noted."), sender="ann", message_id=1, scopes=["s"])
    model.on("topic-extraction", {"signals": []})
    await kit.advance(days=2)
    await kit.instar.reply("b", "Where to?", answering("Home."), sender="bo", scopes=["s"])
    await kit.instar.reply("apart", "What time is it?", answering("Noon."))
    await kit.idle()


@pytest.mark.parametrize(
    "forget",
    [
        lambda instar, item: instar.forget("a"),
        lambda instar, item: instar.forget("a", item),
        lambda instar, item: instar.deleted("a", 1),
        lambda instar, item: instar.edited("a", 1, "Never mind."),
        lambda instar, item: instar.forget_person("ann"),
    ],
    ids=["topic", "item", "message", "edit", "person"],
)
async def test_forgetting_reaches_kept_prompts(db, forget):
    async with Harness.open(db, model=(model := objecting_to("Oslo")), config=KEEPING) as kit:
        await keep_a_secret(kit, model)
        turn = await kit.instar.explain("b")
        assert {p.name for p in turn.prompts} == {"briefing", "topic-extraction", "arccheck"}
        assert all("Zanzibar" in p.user for p in turn.prompts) and not where(kit.store, "4111 1111")
        assert '"contradicts"' in next(p.reply for p in turn.prompts if p.name == "arccheck")
        await forget(kit.instar, turn.briefing.items[0].ref_id)
        await kit.advance(seconds=10)
        assert not where(kit.store, "Zanzibar")
        assert (await kit.instar.explain("b")).briefing.removed == 1
        assert (await kit.instar.explain("apart")).prompts


@pytest.mark.parametrize(("limit", "days"), [({}, 31), ({"history_days": 5}, 3.5)])
async def test_a_prompt_outlasts_neither_its_turn_nor_what_it_quotes(db, limit, days):
    config = {"topics": KEEPING["topics"] | limit}
    async with Harness.open(db, model=(model := objecting_to("Oslo")), config=config) as kit:
        model.on("topic-extraction", {"signals": []})
        await kit.instar.reply("t", "Is Zanzibar far?", answering("Quite."), message_id=1)
        await kit.advance(days=2)
        await kit.instar.reply("t", "And how far is that?", answering("Very."), message_id=2)
        await kit.idle()
        assert "Zanzibar" in repr((await kit.instar.explain("t", 2)).prompts)
        await kit.advance(days=days)
        assert (await kit.instar.explain("t", 2)).prompts == ()
        assert not [name for name in where(kit.store, "Zanzibar") if "prompt" in str(name)]
        if limit:
            with pytest.raises(NotFound):
                await kit.instar.explain("t", 1)


def test_the_command_explains_a_turn(cli, tmp_path):
    async def talk():
        async with Instar.open(tmp_path / "i.db", model=objecting_to("Oslo")) as instar:
            await instar.topics.record("t", "We host in Dublin.", settled=True)
            agent = answering("In Oslo.\nDraft 9: fine", "In Dublin.")
            await instar.reply("t", "Where do we host?", agent, message_id="m1")

    anyio.run(talk)
    db = ("--db", str(tmp_path / "i.db"))
    status, out, _ = cli("explain", "t", "m1", *db)
    assert status == 0 and out == cli("explain", "t", "--turn", *db)[1]
    assert "Draft 1: It was sent back" in out and "\n  | Draft 9" in out
    assert "- We host in Dublin. (settled" in out
    assert json.loads(cli("explain", "t", "m1", "--json", *db)[1])["drafts"][1]["fate"] == "sent"
    assert "Where do we" not in cli("explain", "t", *db)[1]
    assert cli("explain", "t", "m2", *db)[0] == 1
