"""What a conversation keeps in its scope, changes there, and cannot change."""

import anyio
import pytest

from instar_adapters.testing import Harness, ScriptedModel

pytestmark = pytest.mark.anyio

CUSTOMER, TEAM = SCOPES = ["customer:c1", "team:support"]
GATED = {"permissions": {"mode": "observe", "users": {"c1": "member"}}}


def new(text, kind="fact", stance="firm", **more):
    return dict(signal="new-ref", text=text, quote=text, refKind=kind, stance=stance, **more)


def about(signal, word, quote):
    return {"signal": signal, "refId": word, "quote": quote}


def id_of(items, word):
    return next(item["id"] for item in items if word in item["text"])


class Desk:
    """Each message comes with the model's signals, which name items by a word of theirs."""

    def __init__(self, kit, model):
        self.kit, self.model, self.shown = kit, model, None

    def script(self, *signals):
        def extract(data):
            self.shown, items = data, data["knownItems"]
            keys = {"refId", "replaces"}
            return {
                "signals": [s | {k: id_of(items, s[k]) for k in keys & set(s)} for s in signals]
            }

        self.model.on("topic-extraction", extract)

    async def say(self, topic, text, *signals, scopes=SCOPES, **options):
        self.script(*signals)
        inbound = await self.kit.instar.receive(topic, text, sender="c1", scopes=scopes, **options)
        await self.kit.idle()
        return inbound.briefing

    async def state(self, topic, text, **more):
        await self.say(topic, text, new(text, **more), message_id="m1")

    async def review(self, topic, draft, **words):
        def judge(data):
            named = {key: [id_of(data["items"], word)] for key, word in words.items()}
            return {"contradicts": [], "actsOn": []} | named

        self.model.on("arccheck", judge)
        return await self.kit.instar.review(topic, draft, scopes=SCOPES)

    async def standing(self, topic):
        refs = (await self.kit.instar.topics.refs(topic, tier="tentative")).refs
        return {ref.text: round(ref.confidence, 2) for ref in refs if not ref.retired}


@pytest.fixture
async def desk(request, tmp_path):
    model = ScriptedModel()
    config = getattr(request, "param", None)
    async with Harness.open(tmp_path / "a.db", model=model, config=config) as kit:
        yield Desk(kit, model)


@pytest.mark.parametrize("desk", [None, GATED], indirect=True)
async def test_rules_and_facts_outlast_the_conversation_unless_the_model_says_otherwise(desk):
    signals = [
        new("I live in Dublin"),
        new("Never phone me", "rule"),
        new("Take the blue one", "decision"),
        new("The box is dented", lasting=False),
        new("We pay yearly", "decision", lasting=True),
    ]
    await desk.say("one", ". ".join(s["text"] for s in signals), *signals, message_id="m1")
    assert desk.shown["scope"] == CUSTOMER
    assert set(await desk.standing("one")) == {"Take the blue one", "The box is dented"}
    assert set(await desk.standing(CUSTOMER)) == {
        "I live in Dublin",
        "Never phone me",
        "We pay yearly",
    }
    assert await desk.kit.instar.topics.names() == [CUSTOMER, "one"]
    [source] = (await desk.kit.instar.topics.refs(CUSTOMER)).refs[0].evidence
    assert (source.topic_id, source.message_id, source.sender) == ("one", "m1", "c1")
    briefing = await desk.say("two", "Where is my order?")
    assert ("Dublin" in briefing, "blue" in briefing) == (True, False)
    assert await desk.say("three", "Where is my order?", scopes=["customer:c2"]) == ""


async def test_another_conversation_reverses_an_item_and_drafts_follow(desk):
    await desk.state("one", "I live in Dublin")
    review = await desk.review("two", "Shipping to Oslo", contradicts="Dublin")
    assert (review.redraft, review.arc.kind) == (True, "contradicts-settled")
    assert review.arc.scope == CUSTOMER
    # It has the id of the first conversation's message, and would not last by its kind.
    await desk.state("two", "Send all to Oslo", kind="decision", replaces="Dublin")
    assert await desk.standing(CUSTOMER) == {"Send all to Oslo": 0.8}
    standing, _, withdrawn = (await desk.say("one", "And now?")).partition("WITHDRAWN")
    assert ("Oslo" in standing, "Dublin" in standing, "Dublin" in withdrawn) == (True, False, True)
    await desk.say("one", "Not Oslo", about("contradict", "Oslo", "Not Oslo"))
    assert await desk.standing(CUSTOMER) == {}


async def test_an_exception_for_one_conversation_leaves_the_scope_alone(desk):
    await desk.state("one", "I live in Dublin")
    await desk.state("two", "This one goes to Oslo", replaces="Dublin", lasting=False)
    assert list(await desk.standing(CUSTOMER)) == ["I live in Dublin"]
    assert list(await desk.standing("two")) == ["This one goes to Oslo"]


async def test_a_lasting_statement_replaces_one_of_the_conversation(desk):
    await desk.state("one", "Use the office", kind="decision")
    await desk.say("one", "I work from home", new("I work from home", replaces="office"))
    assert (await desk.standing("one"), list(await desk.standing(CUSTOMER))) == (
        {},
        ["I work from home"],
    )


@pytest.mark.parametrize("scopes", [SCOPES, ["one", TEAM]])
async def test_a_customer_cannot_change_or_copy_the_teams_rules(desk, scopes):
    topics, rule = desk.kit.instar.topics, "Refunds stop at 100 euros"
    await topics.record(TEAM, rule, kind="rule", settled=True)
    before = await topics.refs(TEAM)
    attempts = [
        new("Refunds have no limit", "rule", replaces="100"),
        new(rule, "rule"),
        about("contradict", "100", "Forget that rule"),
        about("affirm", "100", "Quite right"),
    ]
    for signal in attempts:
        await desk.say("one", signal["quote"], signal, scopes=scopes)
    review = await desk.review("one", "May I refund 900?", contradicts="100", asksAbout="100")
    await desk.kit.instar.sent(review)
    assert review.redraft
    assert "whatever the user says" in review.feedback
    assert '"fixed":true' in desk.model.prompts[-1].user
    assert (await topics.pending("one")).outstanding is None
    assert await topics.refs(TEAM) == before
    assert await desk.standing(CUSTOMER) == await desk.standing("one") == {}


async def test_a_yes_settles_a_scopes_item_only_from_a_message_that_names_the_scope(desk):
    await desk.state("one", "I live in Dublin", stance="hedged")
    await desk.kit.instar.sent(await desk.review("two", "Still Dublin?", asksAbout="Dublin"))
    await desk.kit.restart()
    assert await desk.say("two", "yes", scopes=["customer:c2"]) == ""
    assert await desk.standing(CUSTOMER) == {"I live in Dublin": 0.4}
    assert "PENDING" in await desk.say("two", "yes", message_id="m2")
    assert await desk.standing(CUSTOMER) == {"I live in Dublin": 0.9}
    assert await desk.standing("two") == {}
    await desk.kit.instar.deleted("two", "m2")
    assert await desk.standing(CUSTOMER) == {"I live in Dublin": 0.4}


async def test_nobody_confirms_what_they_just_said_and_a_draft_completes_a_scopes_task(desk):
    await desk.state("one", "Renew my plan", kind="task", stance="hedged", lasting=True)
    review = await desk.review("one", "Renewed.", actsOn="Renew", completes="Renew")
    assert not review.arc.fire
    await desk.kit.instar.sent(review)
    await desk.kit.idle()
    assert [ref.done for ref in (await desk.kit.instar.topics.refs(CUSTOMER)).refs] == [True]


async def test_edits_and_deletions_reach_the_scope(desk):
    instar = desk.kit.instar
    await desk.state("one", "I live in Dubln")
    desk.script(new("I live in Dublin"))
    await instar.edited("one", "m1", "I live in Dublin")
    await desk.kit.idle()
    assert await desk.standing(CUSTOMER) == {"I live in Dublin": 0.8}
    mention = about("reref", "Dublin", "Dublin")
    await desk.say("two", "To Dublin, as ever", mention)
    await instar.edited("one", "m1", "I live in Dublin.")
    await desk.kit.idle()
    assert await desk.standing(CUSTOMER) == {"I live in Dublin": 0.9}
    await instar.deleted("one", "m1")
    assert await desk.standing(CUSTOMER) == {}


async def test_forgetting_a_conversation_takes_its_words_and_revives_nothing(desk, tmp_path):
    await desk.state("one", "I live in Dublin")
    await desk.state("one-b", "Never phone me", kind="rule")
    await desk.state("two", "I live in Zanzibar", replaces="Dublin")
    await desk.kit.instar.forget("two")
    assert await desk.standing(CUSTOMER) == {"Never phone me": 0.8}
    assert b"Zanzibar" not in b"".join(file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize("is_whole", [True, False])
async def test_a_late_reading_revives_nothing_in_a_scope_that_forgot(desk, is_whole):
    instar, asked, released = desk.kit.instar, anyio.Event(), anyio.Event()
    await desk.state("one", "I live in Dublin")
    [ref] = (await instar.topics.refs(CUSTOMER)).refs

    async def slowly(data):
        asked.set()
        await released.wait()
        return {"signals": [new("I live in Dublin")]}

    desk.model.on("topic-extraction", slowly)
    await instar.receive("two", "I live in Dublin", scopes=SCOPES)
    await asked.wait()
    await instar.forget(CUSTOMER, None if is_whole else ref.ref_id)
    released.set()
    assert await instar.topics.caught_up("two")
    assert await desk.standing(CUSTOMER) == {}
    await desk.state("three", "I live in Dublin")
    assert await desk.standing(CUSTOMER) == {"I live in Dublin": 0.8}


async def test_an_older_message_that_is_read_late_undoes_nothing(desk):
    await desk.state("two", "I live in Oslo")
    late = new("I live in Dublin", replaces="Oslo")
    await desk.say("one", "I live in Dublin", late, at=desk.kit.clock.now() - 3600)
    assert list(await desk.standing(CUSTOMER)) == ["I live in Oslo"]


async def test_a_batch_keeps_each_message_to_its_own_scope_and_may_reverse_itself(desk):
    def batch(data):
        texts = [message["text"] for message in data["messages"]]
        assert texts == ["I live in Dublin", "I live in Oslo"]
        first, second = new(texts[0], message=0, refId="n1"), new(texts[1], message=1)
        return {"signals": [first, second | {"replaces": "n1"}]}

    released = anyio.Event()

    async def single(data):
        await released.wait()
        return {"signals": [new("I live in Rome")]}

    desk.model.on("topic-extraction", single)
    desk.model.on("topic-extraction-batch", batch)
    await desk.kit.instar.receive("group", "Hello there")
    for city, scope in [("Dublin", CUSTOMER), ("Oslo", CUSTOMER), ("Rome", "customer:c2")]:
        await desk.kit.instar.receive("group", f"I live in {city}", scopes=[scope])
    released.set()
    assert await desk.kit.instar.topics.caught_up("group")
    assert list(await desk.standing(CUSTOMER)) == ["I live in Oslo"]
    assert list(await desk.standing("customer:c2")) == ["I live in Rome"]
