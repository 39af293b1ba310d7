"""The permission gate, as a host and an operator meet it."""

import json

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.config import load_config
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto import ConfigError, FeatureOff, NotFound, UsageError
from tests.support.http import client_for

pytestmark = pytest.mark.anyio

USERS = {"U1": "owner", "U2": "member"}
REFUND = "refund order 4411"


def config(mode="enforce", **more):
    return {"permissions": {"mode": mode, "users": USERS, **more}}


def reading(tier, action="chat"):
    model = ScriptedModel()
    model.on("permission-intent", {"action": action, "tier": tier, "confidence": 0.9})
    return model


async def test_a_members_check_in_needs_no_model_and_each_refusal_says_what_to_do():
    model = reading(0)
    async with Harness.open(model=model, config=config()) as kit:

        async def say(text):
            return await kit.instar.receive("t", text, sender="U2")

        assert (await say("post a check-in note here in 5 minutes")).deliver
        assert "give you a prod-deploy grant" in (await say("deploy main to production")).reply
        assert "give you a money-movement grant" in (await say(REFUND)).reply
        assert model.asked("permission-intent") == 0
        assert "someone with the contributor role" in (await say("file a ticket for this")).reply


async def test_observing_delivers_and_says_nothing_but_records_the_refusal():
    async with Harness.open(config={"permissions": {"users": USERS}}) as kit:
        inbound = await kit.instar.receive("t", REFUND, sender="U2", channel="slack")
        [row] = await kit.instar.permissions.ledger()
    assert (inbound.deliver, inbound.reply, inbound.reason) == (True, None, None)
    assert (row.entry.decision, row.entry.enforced, row.entry.channel) == ("refuse", False, "slack")


async def test_an_overheard_request_is_dropped_in_silence_and_an_odd_one_steps_up():
    async with Harness.open(config=config()) as kit:
        overheard = await kit.instar.receive("t", REFUND, sender="U1", directed=False)
        odd = await kit.instar.receive("t", REFUND, sender="U1", anomaly=0.9)
    assert (overheard.deliver, overheard.reply, overheard.reason) == (False, None, "overheard")
    assert (odd.deliver, odd.reason) == (False, "anomaly-stepup")


async def test_what_only_the_model_finds_is_refused_and_a_hung_model_changes_nothing():
    model = reading(4)
    async with Harness.open(model=model, config=config()) as kit:
        assert (await kit.instar.receive("t", "hm", sender="U2")).reason == "floor-no-grant"
        model.on("permission-intent", lambda data: kit.clock.sleep(1000))
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: kit.instar.receive("t", "hm", sender="U1"))
            await kit.advance(8)
        verdict = (await kit.instar.permissions.ledger())[-1].entry
    assert (verdict.decision, verdict.degrade) == ("allow", "error")


async def test_a_secret_in_the_models_label_stays_out_of_the_ledger_and_forget_clears_it():
    async with Harness.open(model=reading(1, "read sk-abcdefgh12345678"), config=config()) as kit:
        await kit.instar.receive("t", "hm", sender="U2")
        assert [r.entry.action for r in await kit.instar.permissions.ledger()] == [
            "read [redacted]"
        ]
        await kit.instar.forget("t")
        assert await kit.instar.permissions.ledger() == []


@pytest.mark.parametrize(("default_role", "reason"), [(None, "unregistered"), ("member", None)])
async def test_strangers_are_served_only_by_opting_in(default_role, reason):
    async with Harness.open(config=config(default_role=default_role)) as kit:
        assert (await kit.instar.receive("t", "summarize my order", sender=7)).reason == reason
        assert not (await kit.instar.receive("t", REFUND, sender=7)).deliver


@pytest.mark.parametrize(
    ("sender", "basis"),
    [
        ("boss", "within-authority"),
        ("U2", "floor-no-grant"),
        ("nobody", "unregistered"),
        ("typo", "gate-error"),
        ("raises", "gate-error"),
    ],
)
async def test_roles_come_from_a_callback_which_fails_closed(sender, basis):
    async def role_of(user):
        return {"boss": "owner", "U2": "owner", "nobody": None, "typo": "root"}[user]

    def setup(instar):
        instar.permissions.use_roles(role_of)

    async with Harness.open(config=config(), setup=setup) as kit:
        inbound = await kit.instar.receive("t", REFUND, sender=sender)
        verdict = await kit.instar.permissions.authorize(sender, "money-movement")
    assert verdict.basis == basis
    assert inbound.deliver == bool(verdict) == (sender == "boss")


async def test_a_bare_yes_is_delivered_but_the_tool_needs_a_live_grant(tmp_path):
    settings = config(tools={"refund": "money-movement"})
    async with Harness.open(tmp_path / "a.db", config=settings) as kit:

        async def may_refund():
            return await kit.instar.permissions.authorize("U2", "refund")

        assert (await kit.instar.receive("t", "yes", sender="U2")).deliver
        assert not await may_refund()
        await kit.instar.permissions.grant("U2", "money-movement", by="U1", seconds=60)
        await kit.restart()
        assert (await may_refund()).basis == "floor-granted"
        assert (await kit.instar.receive("t", REFUND, sender="U2")).deliver
        assert not await kit.instar.permissions.authorize("U2", "prod-deploy")
        await kit.advance(60)
        assert not await may_refund()
        grant = await kit.instar.permissions.grant("U2", "money-movement", by="U1")
        await kit.instar.permissions.revoke(grant.id)
        assert not await may_refund()
        assert len(await kit.instar.permissions.grants(ended=True)) == 2
        await kit.restart(down=91 * 86400)
        assert await kit.instar.permissions.grants(ended=True) == []


async def test_mistakes_are_named():
    async with Harness.open() as kit:
        gate = kit.instar.permissions
        with pytest.raises(FeatureOff):
            await gate.authorize("U2", "read")
        with pytest.raises(ConfigError, match="mode"):
            gate.use_roles(None)
        with pytest.raises(NotFound):
            await gate.revoke("nope")
        for scope, by, seconds, named in [
            ("refunds", "U1", 1, "scope"),
            ("prod-deploy", "U2", 1, "someone other"),
            ("prod-deploy", "U1", float("nan"), "must last"),
        ]:
            with pytest.raises(UsageError, match=named):
                await gate.grant("U2", scope, by=by, seconds=seconds)
        await kit.restart(config=config())
        with pytest.raises(UsageError, match=r"permissions\.tools"):
            await kit.instar.permissions.authorize("U1", "launch")


@pytest.mark.parametrize(
    "bad",
    [
        {"default_role": "owner"},
        {"ceilings": {"member": 5}},
        {"tools": {"refund": "money"}},
        {"users": {"U2": "queen"}},
        {"clarify_threshold": 2},
        {"max_message_chars": 0},
        {"sender_cap": 0},
    ],
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        load_config({"permissions": bad})


async def test_the_routes_and_the_panel():
    async with Harness.open(config=config("observe")) as kit, client_for(kit.instar) as client:
        for sender in ("<i>U9", "U2", "U1"):
            await kit.instar.receive("t", REFUND, sender=sender)
        page = (await client.get("/permissions/ledger?stopped=true&after=0&limit=1")).json()
        assert (page["summary"]["wouldBlock"], page["summary"]["allowed"]) == (2, 1)
        assert [row["userId"] for row in page["records"]] == ["<i>U9"]
        assert (await client.get("/permissions/ledger?since=soon")).status_code == 400

        call = {"sender": "U2", "action": "money-movement"}
        wanted = {"scope": "money-movement", "grantedTo": "U2", "authorizedBy": "U1"}
        grant = (await client.post("/permissions/grants", json=wanted)).json()
        assert (await client.get("/permissions/grants")).json() == {"grants": [grant]}
        assert (await client.post("/permissions/authorize", json=call)).json()["allowed"]
        shown = (await client.get("/dashboard")).text
        assert "&lt;i&gt;U9" in shown and "Active grants" in shown
        await client.delete(f"/permissions/grants/{grant['id']}")
        assert not (await client.post("/permissions/authorize", json=call)).json()["allowed"]


def test_the_command_line(cli):
    async def observe():
        async with Instar.open("instar.db", config=config("observe")) as instar:
            for sender in ("U2", "U2", "U1"):
                await instar.receive("t", REFUND, sender=sender)

    assert "no verdicts" in cli("permissions", "ledger")[1]
    anyio.run(observe)
    _, out, _ = cli("permissions", "ledger", "--stopped")
    assert "Enforcing would have stopped: 2" in out and "U1" not in out
    assert out.splitlines()[-1].split() == ["U2", "member", "floor-no-grant", "2"]
    assert len(json.loads(cli("permissions", "ledger", "--json", "--limit", 2)[1])["records"]) == 2

    grant = json.loads(cli("permissions", "grant", "U2", "prod-deploy", "--by", "U1", "--json")[1])
    assert grant["id"] in cli("permissions", "list")[1]
    assert "revoked" in cli("permissions", "revoke", grant["id"])[1]
    assert "no active grants" in cli("permissions", "list")[1]
    status, _, error = cli("permissions", "grant", "U2", "everything", "--by", "U1")
    assert status == 1 and "money-movement" in error


async def test_a_message_too_long_to_read_is_possibly_sensitive(monkeypatch):
    padded = REFUND.rjust(40_000, ".")
    async with Harness.open(config=config()) as kit:
        assert (await kit.instar.receive("t", padded, sender="U2")).reason == "floor-no-grant"
        monkeypatch.delattr("instar_proto.permissions.flows.classify")
        unread = await kit.instar.receive("t", "." + padded, sender="U1")
        assert (unread.deliver, unread.reason) == (False, "ambiguous-intent")
        assert "parts of up to 40,000 characters" in unread.reply
        await kit.restart(config=config("observe", max_message_chars=10))
        assert (await kit.instar.receive("t", REFUND, sender="U2")).deliver
        assert (await kit.instar.permissions.ledger())[-1].entry.action == "too-long"


async def test_no_other_floor_action_rides_along_with_a_granted_one():
    both = f"{REFUND} and then drop the users table"
    async with Harness.open(config=config()) as kit:
        await kit.instar.permissions.grant("U2", "money-movement", by="U1")
        assert (await kit.instar.receive("t", REFUND, sender="U2")).deliver
        refused = await kit.instar.receive("t", both, sender="U2")
        assert not refused.deliver and "a destructive-data grant" in refused.reply
        await kit.instar.permissions.grant("U2", "destructive-data", by="U1")
        assert (await kit.instar.receive("t", both, sender="U2")).deliver
