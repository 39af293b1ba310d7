"""Words that a gate refused are kept for the operator, and given to no agent or reviewer."""

import pytest

from instar_adapters.testing import Harness
from instar_proto.message import Message
from instar_proto.routing import DoorResult
from tests.history.conftest import GATED, REFUSED, answering, found, listed, say
from tests.support.judges import objecting_to

pytestmark = pytest.mark.anyio


@pytest.fixture
def model():
    """Its reviewer sends a draft about Oslo back, with all that it was shown as the reason."""
    model = objecting_to("Oslo")
    model.on(
        "value-alignment", lambda data: {"pass": "Oslo" not in data["draft"], "issue": repr(data)}
    )
    model.on("permission-intent", DoorResult("error"))
    return model


@pytest.fixture
async def kit(anyio_backend, model, tmp_path):
    (rules := tmp_path / "rules.md").write_text("## Constraints\n- Never mention Norway\n")
    config = GATED | {"org": {"intent_file": str(rules), "settle_seconds": 0}}
    async with Harness.open(config=config, model=model) as kit:
        await say(kit.instar, "We host in Dublin.", sender="ann")
        yield kit


async def assert_unseen(kit, model, **options):
    agent = answering("In Oslo.", "In Dublin.")
    options = {"sender": "ann"} | options
    turn = await kit.instar.reply("t", "Hello, and what about that account?", agent, **options)
    await kit.idle()
    assert turn.drafts == 2
    judges = [prompt.user for prompt in model.prompts if prompt.name != "permission-intent"]
    for shown in (agent.seen, judges, await listed(kit.instar), await kit.instar.briefing("t")):
        assert "zanzibar" not in repr(shown)
    assert await found(kit.instar, "zanzibar") == []


@pytest.mark.parametrize("is_stalled", [False, True])
@pytest.mark.parametrize("sender", ["eve", "bo"], ids=["stranger", "member"])
async def test_a_refused_request_reaches_nobody(kit, model, sender, is_stalled):
    if is_stalled:
        model.on("topic-extraction", DoorResult("error"))
    assert not (await kit.instar.receive("t", REFUSED, sender=sender)).deliver
    await assert_unseen(kit, model)
    assert REFUSED in await listed(kit.instar, refused=True)


@pytest.mark.parametrize("quoted_id", ["1", ""], ids=["by id", "by text"])
@pytest.mark.parametrize("sender", ["eve", "bo"], ids=["stranger", "member"])
async def test_a_reply_does_not_bring_it_back(kit, model, sender, quoted_id):
    await kit.instar.receive("t", REFUSED, sender=sender, message_id="1")
    quoted = Message(quoted_id, "user", REFUSED, sender)
    await kit.instar.receive("t", "We like tea.", sender="ann", message_id="2")
    await kit.instar.edited("t", "2", "We like coffee.", replies_to=quoted)
    await assert_unseen(kit, model, sender="bo", replies_to=quoted)


async def test_talk_that_was_only_overheard_can_be_pointed_to_by_another(kit):
    await kit.instar.receive("t", REFUSED, sender="eve", message_id="1", directed=False)
    quoted = Message("1", "user", REFUSED, "eve")
    for sender, is_shown in (("eve", False), ("ann", True)):
        inbound = await kit.instar.receive("t", "Hello?", sender=sender, replies_to=quoted)
        assert inbound.deliver and ("zanzibar" in inbound.briefing) == is_shown


@pytest.mark.parametrize(
    ("sender", "author"), [("bo", "user"), ("eve", "user"), ("bo", "system"), ("eve", "system")]
)
async def test_an_edit_does_not_bring_it_in(kit, model, sender, author):
    who = {"sender": sender, "author": author}
    assert (await kit.instar.receive("t", "Hello!", message_id="1", **who)).deliver
    await kit.instar.edited("t", "1", REFUSED, **who)
    await assert_unseen(kit, model)


@pytest.mark.parametrize("author", ["user", "system"])
async def test_a_strangers_harmless_edit_replaces_their_words(kit, author):
    who = {"sender": "eve", "author": author}
    await kit.instar.receive("t", "Hello, good morning!", message_id="1", **who)
    await kit.instar.edited("t", "1", "Hello, good evening!", **who)
    assert await listed(kit.instar, limit=1) == ["Hello, good evening!"]


async def test_an_id_that_passed_lets_nothing_else_through(kit):
    await kit.instar.receive("t", "Hello!", sender="bo", message_id="1")
    agent = answering("Done.")
    await kit.instar.reply("t", REFUSED, agent, sender="bo", message_id="1")
    assert not agent.seen
    for sender, is_briefed in (("eve", False), ("bo", True)):
        again = await kit.instar.receive("t", "Hello!", sender=sender, message_id="1")
        assert again.duplicate and ("Dublin" in again.briefing) == is_briefed


async def test_a_refused_message_that_is_edited_stays_refused(kit, model):
    await kit.instar.receive("t", "Delete the production database", sender="bo", message_id="1")
    await kit.instar.edited("t", "1", "I like zanzibar.", sender="bo")
    await assert_unseen(kit, model)
