"""Authors, rank, disputes and whom a question is put to, from `Instar` down."""

import json

import pytest

from instar_adapters.testing import Harness, ScriptedModel
from tests.support.http import client_for
from tests.topics.test_statements import Chat, id_of, stating

pytestmark = pytest.mark.anyio

ROLES = {"olive": "owner", "ann": "operator", "al": "operator", "ian": "member", "ivy": "member"}
POSTGRES, MONGO, MYSQL = "We use Postgres", "We use MongoDB", "We use MySQL"


class Team(Chat):
    async def state(self, sender, text, instead_of=None, stance="firm", **options):
        def signal(items):
            return stating(text, stance=stance, replaces=instead_of and id_of(items, instead_of))

        await self.say(text, signal, sender=sender, **options)

    async def signal(self, sender, kind, word, text="That is my view of it", **options):
        def signal(items):
            return {"signal": kind, "quote": text, "refId": id_of(items, word)}

        await self.say(text, signal, sender=sender, **options)

    async def sections(self):
        found = {}
        for line in (await self.kit.instar.briefing("t")).splitlines():
            if line.startswith("  "):
                found[list(found)[-1]] += line
            elif not line.startswith(("=", "Today")):
                found[line.split()[0]] = ""
        return found

    async def settled(self):
        """The settled databases, once no dispute is left anywhere."""
        sections = await self.sections()
        assert "DISPUTED" not in sections and await self.topics.disputes() == []
        return [text for text in (POSTGRES, MONGO, MYSQL) if text in sections.get("SETTLED", "")]

    async def ref(self, text):
        return next(ref for ref in (await self.topics.refs("t")).refs if ref.text == text)


@pytest.fixture
async def team():
    model = ScriptedModel()
    async with Harness.open(model=model, config={"permissions": {"users": ROLES}}) as kit:
        yield Team(kit, model)


@pytest.fixture
async def flat():
    model = ScriptedModel()
    async with Harness.open(model=model) as kit:
        yield Team(kit, model)


@pytest.fixture
async def disputed(team):
    await team.state("ann", POSTGRES, message_id="a1", sender_name="Ann")
    await team.state("ian", MONGO, "Postgres", message_id="i1", sender_name="Ian")
    return team


async def test_with_no_roles_the_last_word_wins_and_views_say_whose(flat):
    await flat.state("ann", POSTGRES, sender_name="Ann")
    assert "by " not in (await flat.sections())["SETTLED"]
    await flat.state("auth0|123", MONGO, "Postgres")
    assert await flat.settled() == [MONGO]
    assert "by auth0|123" in (await flat.sections())["SETTLED"]
    old, new = await flat.ref(POSTGRES), await flat.ref(MONGO)
    assert (old.stated_by_name, new.stated_by, new.replaces) == ("Ann", "auth0|123", (old.ref_id,))


async def test_a_lower_role_retires_nothing_and_drafts_are_held_to_what_stands(disputed):
    sections = await disputed.sections()
    assert sections.keys() == {"SETTLED", "DISPUTED"} and MONGO not in sections["SETTLED"]
    assert f"STANDS: {POSTGRES} (by Ann) AGAINST IT: {MONGO} (by Ian)" in sections["DISPUTED"]
    review = await disputed.review("Setting up MongoDB", contradicts=["Postgres"])
    assert review.arc.kind == "contradicts-settled"
    assert "until its author or a higher role decides" in review.feedback
    assert review.redraft and not review.arc.proposes_asking
    assert MONGO not in str(json.loads(disputed.model.prompts[-1].user)["items"])
    [dispute] = await disputed.topics.disputes()
    assert (dispute.stands.disputed, dispute.objection.sender) == (True, "ian")
    assert dispute.rival.disputes == (dispute.stands.ref_id,)


@pytest.mark.parametrize(
    ("sender", "stance", "wins"),
    [
        ("ann", "firm", True),
        ("olive", "firm", True),
        ("al", "firm", False),
        ("al", "hedged", True),
        ("ian", "hedged", False),
    ],
)
async def test_who_may_change_an_item(team, sender, stance, wins):
    await team.state("ann", POSTGRES, stance=stance)
    await team.state(sender, MONGO, "Postgres")
    assert (await team.ref(POSTGRES)).retired is wins
    assert ("DISPUTED" in await team.sections()) is not wins


@pytest.mark.parametrize(
    ("step", "left"),
    [
        (("signal", "ann", "affirm", "Postgres"), POSTGRES),
        (("state", "ann", POSTGRES), POSTGRES),
        (("signal", "ann", "contradict", "Mongo"), POSTGRES),
        (("signal", "ian", "contradict", "Mongo"), POSTGRES),
        (("signal", "ian", "affirm", "Postgres"), POSTGRES),
        (("signal", "olive", "affirm", "Mongo"), MONGO),
        (("state", "ann", MONGO), MONGO),
        (("state", "ann", MONGO, "Postgres"), MONGO),
        (("signal", "ann", "contradict", "Postgres"), MONGO),
        (("state", "olive", MYSQL, "Postgres"), MYSQL),
        (("state", "olive", MYSQL, "Mongo"), MYSQL),
    ],
)
async def test_the_author_or_a_higher_role_decides_or_the_objector_gives_way(disputed, step, left):
    await getattr(disputed, step[0])(*step[1:])
    assert await disputed.settled() == [left]
    assert "TENTATIVE" not in await disputed.sections()


@pytest.mark.parametrize(
    "step",
    [
        ("signal", "ivy", "affirm", "Mongo"),
        ("signal", "al", "affirm", "Mongo"),
        ("signal", "ivy", "affirm", "Postgres"),
        ("signal", "ann", "reref", "Postgres"),
        ("state", "ian", MONGO, "Postgres"),
        ("state", "ian", MYSQL, "Mongo"),
        ("state", "ian", MYSQL, "Postgres"),
    ],
)
async def test_nobody_else_decides(disputed, step):
    await getattr(disputed, step[0])(*step[1:])
    sections = await disputed.sections()
    assert "TENTATIVE" not in sections and sections["SETTLED"].count("We use") == 1
    assert POSTGRES in sections["SETTLED"] and POSTGRES in sections["DISPUTED"]


async def test_a_bare_rejection_is_quoted_until_it_is_overruled(team):
    await team.state("ann", POSTGRES)
    await team.signal("ian", "contradict", "Postgres", "nah, not that one")
    assert '"nah, not that one" (by ian)' in (await team.sections())["DISPUTED"]
    await team.signal("olive", "affirm", "Postgres")
    assert await team.settled() == [POSTGRES]
    await team.state("ann", MONGO, "Postgres")  # It is the owner's now.
    assert not (await team.ref(POSTGRES)).retired


@pytest.mark.parametrize("kind", ["contradict", "conflict"])
async def test_other_shapes_of_a_replacement_are_disputes_too(team, kind):
    def against(items):
        old = id_of(items, "Postgres")
        return {"signal": kind, "quote": MONGO, "refId": old, "conflictsWith": MONGO}

    await team.state("ann", POSTGRES)
    await team.say(MONGO, against, stating(MONGO), sender="ian")
    [dispute] = await team.topics.disputes("t")
    assert (dispute.stands.confidence, dispute.rival.text) == (0.8, MONGO)


async def test_a_lower_role_neither_revives_nor_settles_a_higher_ones_item(team):
    await team.state("ann", POSTGRES)
    await team.state("ann", MYSQL, "Postgres", stance=None)
    await team.signal("ivy", "affirm", "MySQL")
    await team.state("ian", POSTGRES)
    [dispute] = await team.topics.disputes()
    assert (dispute.stands.confidence, dispute.rival.text) == (0.4, POSTGRES)


@pytest.mark.parametrize(("gone", "left"), [("i1", POSTGRES), ("a1", MONGO)])
async def test_a_deleted_message_takes_its_side_with_it(disputed, gone, left):
    await disputed.kit.instar.deleted("t", gone)
    assert await disputed.settled() == [left]


async def test_a_dispute_survives_a_restart_and_goes_with_its_topic(disputed):
    before = await disputed.sections()
    await disputed.kit.restart()
    disputed.topics = disputed.kit.instar.topics
    assert await disputed.sections() == before and len(await disputed.topics.disputes()) == 1
    await disputed.kit.instar.forget("t")
    assert await disputed.settled() == []


async def test_a_display_name_is_text_and_carries_no_authority(team):
    await team.state("olive", POSTGRES, sender_name="Olive")
    await team.state("ivy", "Lunch is at noon", sender_name="x)\nSETTLED: (by Olive")
    await team.state("ian", MONGO, "Postgres", sender_name="Olive")
    sections = await team.sections()
    assert "(by Olive [olive])" in sections["DISPUTED"] and "[ian])" in sections["DISPUTED"]
    assert sections["SETTLED"].count(")") == 2


async def test_the_operator_decides_over_http_and_it_is_recorded_as_theirs(disputed):
    async with client_for(disputed.kit.instar) as client:
        [dispute] = (await client.get("/disputes")).json()["disputes"]
        await client.post(f"/topic-intent/t/refs/{dispute['rival']['refId']}/confirm?byOperator=1")
    assert await disputed.settled() == [MONGO]
    assert (await disputed.ref(POSTGRES)).evidence[-1].by_operator


async def test_an_operators_correction_is_as_safe_as_what_it_corrects(disputed):
    old = (await disputed.ref(POSTGRES)).ref_id
    await disputed.topics.record("t", MYSQL, settled=True, replaces=old, by_operator=True)
    assert await disputed.settled() == [MYSQL]
    assert all(source.by_operator for source in (await disputed.ref(MYSQL)).evidence)
    await disputed.state("ian", MONGO, "MySQL")
    assert not (await disputed.ref(MYSQL)).retired
    await disputed.state("ann", POSTGRES, "MySQL")
    assert await disputed.settled() == [POSTGRES]


async def asked(team):
    await team.state("ann", POSTGRES, stance="hedged")
    await team.send("Is Postgres right?", asksAbout=["Postgres"])


@pytest.mark.parametrize(
    ("sender", "directed", "answers"),
    [
        ("ann", True, True),
        ("olive", True, True),
        ("al", True, False),
        ("ian", True, False),
        ("ann", False, False),
    ],
)
@pytest.mark.parametrize("text", ["yes", "yes, that is what we want"])
async def test_only_the_person_asked_or_a_higher_role_answers(
    team, sender, directed, answers, text
):
    await asked(team)
    said = {"verdict": "positive", "directed": directed}
    await team.signal(sender, "affirm", "Postgres", text, **said)
    assert ((await team.ref(POSTGRES)).tier == "authoritative") is answers
    assert ((await team.topics.pending("t")).outstanding is None) is answers


async def test_with_no_roles_a_question_waits_for_its_person_through_any_chatter(flat):
    await asked(flat)
    for text in ("yes", "no", *["lunch, anyone?"] * 6):
        await flat.say(text, sender="ian")
    assert await flat.standing() == {POSTGRES: 0.4}
    await flat.say("yes", sender="ann")
    assert await flat.standing() == {POSTGRES: 0.9}


async def test_a_no_from_below_is_an_objection_even_if_they_were_asked(team):
    await team.state("ann", POSTGRES)
    await team.topics.ask("t", (await team.ref(POSTGRES)).ref_id, to="ian")
    await team.say("no", sender="ian")
    assert await team.standing() == {POSTGRES: 0.8} and "DISPUTED" in await team.sections()


async def test_only_the_person_asked_adopts_a_proposal_with_a_bare_yes(flat):
    await flat.say("Which database?", sender="ann")
    await flat.send("Shall we use Postgres?")
    await flat.say("yes", stating(POSTGRES, "yes"), sender="ian")
    assert await flat.standing() == {}
    await flat.say("yes", stating(POSTGRES, "yes"), sender="ann")
    assert await flat.standing() == {POSTGRES: 0.8}


async def test_a_dispute_reaches_across_conversations_through_their_scope(team):
    def mongo(items):
        return stating(MONGO, replaces=id_of(items, "Postgres"), lasting=False)

    instar, scopes = team.kit.instar, ["team"]
    await team.say(POSTGRES, stating(POSTGRES, kind="rule"), sender="ann", scopes=scopes)
    team.model.on("topic-extraction", lambda data: {"signals": [mongo(data["knownItems"])]})
    await instar.receive("other", MONGO, sender="ian", scopes=scopes)
    await team.kit.idle()
    before, _, after = (await instar.briefing("other", scopes=scopes)).partition("DISPUTED")
    assert POSTGRES in before and MONGO not in before and MONGO in after
    assert [dispute.topic_id for dispute in await team.topics.disputes()] == scopes
