"""Over HTTP and from the command line, against a model server on a loopback port."""

import json
import time
from pathlib import Path

import anyio
import httpx
import pytest

from instar_adapters import Instar
from instar_adapters.starlette import Service
from instar_adapters.testing import Harness
from tests.support.http import client_for
from tests.support.loopback import serving
from tests.support.models import HANG, fake_models

EXAMPLE = Path(__file__).parents[2] / "examples" / "ORG-INTENT.md"


def evaluate(client, message="Hello.", channel="telegram", **fields):
    body = {"message": message, "sessionId": "s", "context": {"channel": channel, "topicId": 7}}
    return client.post("/review/evaluate", json=body | fields)


@pytest.mark.anyio
@pytest.mark.parametrize("script", [HANG, 500, "Looks fine to me."], ids=["hang", "500", "prose"])
@pytest.mark.parametrize(("policy", "outcome"), [("queue", "queue"), ("open", "block-failclosed")])
async def test_no_external_draft_goes_out_unreviewed(rules, script, policy, outcome):
    reviewers = {"value-alignment": {"timeout": 0.5 if script is HANG else 30}}
    org = {"intent_file": str(rules), "on_failure": policy, "reviewers": reviewers}
    async with (
        fake_models() as fake,
        Instar.open(":memory:", config={"org": org, "models": fake.settings()}) as instar,
        serving(Service.around(instar)) as url,
        httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client,
    ):
        client.headers["Authorization"] = f"Bearer {(await instar.access.credentials()).token}"
        fake.on("value-alignment", {"pass": True})
        while not (await evaluate(client)).json()["pass"]:
            pass  # A loaded machine may miss the short time limit; the throttle ends this loop.
        fake.on("value-alignment", script)
        external = (await evaluate(client)).json()
        [logged] = (await client.get("/review/history?limit=1")).json()["history"]
        internal = (await evaluate(client, channel="cli")).json()
    assert (external["pass"], external["outcome"]) == (False, outcome)
    assert external["issueCategories"] == ["INFRASTRUCTURE"]
    assert external["holdingLine"] == "Review system unavailable"
    assert logged["verdict"] == outcome and logged["reviewers"][0]["abstained"]
    assert (internal["pass"], internal["outcome"]) == (True, "pass-failopen")


@pytest.mark.anyio
@pytest.mark.parametrize("context", [None, {}, {"topicId": 7}, {"channel": None}])
async def test_a_draft_with_no_channel_is_external(gated, model, context):
    model.is_down = True
    async with Harness.open(**gated()) as kit, client_for(kit.instar) as client:
        reply = (await evaluate(client, context=context)).json()
    assert (reply["pass"], reply["outcome"]) == (False, "queue")


@pytest.mark.anyio
async def test_revisions_end_in_a_hold_that_the_operator_sees_and_releases(gated):
    draft = "<b>We pay 180.</b>"
    async with Harness.open(**gated()) as kit, client_for(kit.instar) as client:
        replies = [(await evaluate(client, draft, stopHookActive=n > 0)).json() for n in range(3)]
        assert [(r["outcome"], r["retryCount"]) for r in replies] == [
            ("block", 0),
            ("block", 1),
            ("hold", 2),
        ]
        assert replies[0]["feedback"] == "[ALIGNMENT ISSUE] It gives a supplier's price."
        found = await client.get("/review/history?verdict=block&reviewer=value-alignment")
        assert found.json()["count"] == 2
        page = (await client.get("/dashboard")).text
        assert "&lt;b&gt;We pay 180." in page and "Never reveal supplier prices" in page
        [held] = (await client.get("/review/drafts")).json()["drafts"]
        assert (await client.post(f"/review/drafts/{held['id']}/release")).status_code == 200
        assert (await client.delete(f"/review/drafts/{held['id']}")).status_code == 404
        await kit.idle()
    assert (kit.notices[-1].topic, kit.notices[-1].text) == ("7", draft)


@pytest.mark.anyio
async def test_bad_and_excess_requests_are_refused(gated):
    async with Harness.open(**gated()) as kit, client_for(kit.instar) as client:
        assert (await client.post("/review/evaluate", json={"message": "x"})).status_code == 400
        bad = await client.post("/intent/tradeoff-resolve", json={"valueA": "x"})
        assert bad.status_code == 400
        assert [(await evaluate(client)).status_code for _ in range(11)] == [200] * 10 + [429]
        assert (await evaluate(client, sessionId="other")).status_code == 200
        await kit.advance(60)
        assert (await evaluate(client)).status_code == 200


@pytest.mark.anyio
async def test_the_intent_routes(gated):
    options = gated(intent_file=str(EXAMPLE))
    async with Harness.open(**options) as kit, client_for(kit.instar) as client:
        intent = (await client.get("/intent/org")).json()
        context = (await client.get("/intent/org/session-context")).json()
        values = {"valueA": "speed", "valueB": "safety"}
        tradeoff = (await client.post("/intent/tradeoff-resolve", json=values)).json()
        drift = (await client.get("/intent/org/drift?lookbackDays=3")).json()
        assert (await client.get("/intent/validate")).json()["valid"]
        assert context["block"] == await kit.instar.briefing("t")
    assert intent["constraints"][0]["only"] == ["external"] and intent["raw"]
    assert context["counts"] == {"constraints": 3, "goals": 2, "values": 2, "tradeoffHierarchy": 3}
    assert (tradeoff["winner"], tradeoff["matchedIndexA"]) == ("B", 2)
    assert (drift["trend"], drift["windowDays"]) == ("insufficient-data", 3)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("channel", "briefed"),
    [
        ("Larch", "40% Upsell Jokey"),
        ("kettle", "Formal"),
        ("cli", "Formal Margins"),
        (None, "Formal"),
    ],
)
async def test_every_way_in_is_briefed_only_the_rules_in_scope(
    gated, rules, model, channel, briefed
):
    rules.write_text(
        "## Constraints\n- [only: larch] Go down to 40% off\n- [except: larch] Formal names only\n"
        "- **[only: internal]** Margins may be shown\n"
        "## Goals\n- [only: larch] Upsell\n## Values\n- [only: larch] Jokey\n"
    )
    options, texts, where = gated(), [], {"channel": channel} if channel else {}
    options["config"]["permissions"] = {"mode": "enforce", "users": {"ann": "owner"}}

    async def agent(context, text):
        texts.append(context)
        return "Hi."

    async with Harness.open(**options) as kit, client_for(kit.instar) as client:
        for sender in ("ann", "a stranger"):
            await kit.instar.reply("t", "Hello", agent, sender=sender, **where)
        message = {"author": "user", "text": "Hello", "sender": "ann"} | where
        context = await client.get("/intent/org/session-context", params=where)
        texts += [
            await kit.instar.briefing("t", **where),
            (await client.post("/topic-intent/t/messages", json=message)).json()["briefing"],
            (await client.get("/topic-intent/t/briefing", params=where)).text,
            (await client.post("/topic-intent/t/briefing", json=where)).text,
            context.json()["block"],
        ]
    words = ("40%", "Formal", "Margins", "Upsell", "Jokey", "larch")
    assert [" ".join(word for word in words if word in text) for text in texts] == [briefed] * 7
    assert ("Upsell" in str(model.shown)) == (channel == "Larch")


@pytest.mark.anyio
async def test_with_no_file_there_are_no_rules_and_no_gate():
    async with Harness.open() as kit, client_for(kit.instar) as client:
        assert (await client.get("/intent/org")).json() is None
        assert (await client.get("/intent/org/session-context")).json() == {"present": False}
        assert (await client.get("/intent/org/drift")).json()["trend"] == "no-org-intent"
        assert (await evaluate(client)).status_code == 501


def test_show_needs_no_database_and_names_what_is_wrong(cli, tmp_path):
    status, out, _ = cli("org", "show", EXAMPLE, "--json")
    assert (status, json.loads(out)["name"], list(tmp_path.iterdir())) == (0, "Larch Cycles", [])
    (tmp_path / "a.md").write_text("## Rules\n- Never joke\n")
    status, out, err = cli("org", "show", "a.md", "--json")
    assert (status, json.loads(out)["constraints"][0]["text"]) == (0, "Never joke")
    assert "the whole document counts as the rules" in cli("org", "show", "a.md")[1]
    (tmp_path / "a.md").write_text("## Goals\n## Rules\n- Never joke\n")
    status, out, err = cli("org", "show", "a.md", "--json")
    assert (status, json.loads(out)["constraints"][0]["text"], err) == (0, "Never joke", "")
    (tmp_path / "a.md").write_text("## Constraints\n- Never joke\n", encoding="utf-16")
    status, _, err = cli("org", "show", "a.md")
    assert status == 1 and "UTF-8" in err


def test_a_draft_released_by_command_reaches_the_next_host(cli, gated, rules, tmp_path):
    (tmp_path / "instar.toml").write_text(f'[org]\nintent_file = "{rules.name}"\n')

    async def host(*drafts):
        async with Harness.open(tmp_path / "instar.db", now=now, **gated(max_retries=0)) as kit:
            for topic, draft in enumerate(drafts):
                await kit.instar.review(topic, draft)
            await kit.advance(minutes=5)
        return [notice.text for notice in kit.notices if notice.kind == "draft-released"]

    now = time.time()
    anyio.run(host, "We pay 180.", "It is 180.")
    first, second = json.loads(cli("org", "list", "--json")[1])["drafts"]
    listed = cli("org", "list")[1].splitlines()
    assert listed[0] == f"{first['id']}  hold" and "  text     We pay 180." in listed
    assert cli("org", "release", first["id"], "--text", "I cannot say.", "--by", "ana")[0] == 0
    assert cli("org", "drop", second["id"], "--by", "ana")[0] == 0
    assert cli("org", "drop", second["id"])[0] == 1
    assert "No draft" in cli("org", "list")[1]
    assert anyio.run(host) == ["I cannot say."]


def test_migrate_keeps_the_bytes_and_the_mode_and_runs_once(cli, tmp_path):
    path, before = tmp_path / "AGENTS.md", b"\xef\xbb\xbf# Agent\r\nBe kind."
    path.write_bytes(before)
    path.chmod(0o640)
    runs = [json.loads(cli("org", "migrate", path, "--json")[1])["changed"] for _ in "ab"]
    after = path.read_bytes()
    assert runs == [True, False] and after.startswith(before + b"\r\n\r\n### Organizational")
    assert after.count(b"\n") == after.count(b"\r\n") and path.stat().st_mode & 0o777 == 0o640


def test_resolve_says_which_value_its_letter_stands_for(cli, tmp_path):
    (tmp_path / "rules.md").write_text("## Tradeoffs\nSafety > Speed")
    (tmp_path / "a.toml").write_text('[org]\nintent_file = "rules.md"')
    said = cli("org", "resolve", "speed", "safety", "--config", tmp_path / "a.toml")[1]
    assert said == "safety (B) wins. B comes earlier in the hierarchy.\n"


@pytest.mark.anyio
async def test_a_draft_goes_in_with_its_context_and_out_with_an_edit(gated, model):
    context = {"channel": "email", "message": "Price?", "sender": 9}
    context["turns"] = [{"author": "agent", "text": "Hello."}]
    more = {"context": context, "evidence": [{"price": 180}], "metadata": {"ticket": 12}}
    async with Harness.open(**gated(max_retries=0)) as kit, client_for(kit.instar) as client:
        await evaluate(client, "We pay 180.", **more)
        [held] = (await client.get("/review/drafts")).json()["drafts"]
        path = f"/review/drafts/{held['id']}/release"
        for bad in ({"txet": "No."}, {"text": " "}, {"by": ""}):
            assert (await client.post(path, json=bad)).status_code == 400
        await client.post(path, json={"text": "I cannot say.", "by": "ana"})
        [entry] = (await client.get("/review/history")).json()["history"]
        await kit.idle()
    assert (held["message"], held["sender"], held["metadata"]) == ("Price?", "9", {"ticket": 12})
    assert (model.shown[0]["turns"], held["evidence"]) == (context["turns"], ['{"price":180}'])
    assert (entry["fate"], entry["by"], entry["edited"]) == ("released", "ana", True)
    assert kit.notices[-1].text == "I cannot say."
