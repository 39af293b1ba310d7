"""`lint`, `eval`, `usage` and `doctor`, and the routing page."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from starlette.responses import JSONResponse

from instar_adapters import Instar
from instar_adapters.evaluation import load_cases, question_classes
from instar_adapters.stores import SQLiteStore
from instar_proto.routing import lint_registry
from instar_proto.routing._doors import ROUTES, Policy, Route
from instar_proto.routing._lints import lint_routes
from instar_proto.routing._measuring import fits
from instar_proto.runtime import Commit
from instar_proto.runtime._store import StoredTask
from tests.routing.questions import YES
from tests.support import warm
from tests.support.models import fake_models

ROOT = Path(__file__).parents[2]
CHAT = ROOT / "examples" / "conversation.txt"


@pytest.fixture
def fake(monkeypatch):
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(fake_models()) as it:
        monkeypatch.setenv("OPENAI_BASE_URL", it.url)
        yield it


def configure(text):
    Path("instar.toml").write_text(text)


def test_the_routing_page_has_each_row_as_it_is_in_the_code():
    page = (ROOT / "docs" / "routing.md").read_text()
    row = r"^\| `([\w-]+)` \| ([A-E]) \| (\w+) \| (\w+) \| (yes|no) \| (\d+) \| (\d*) ?\|$"
    documented = {
        name: Route(nature, chain, tier, gating == "yes", int(timeout), int(budget or 0) or None)
        for name, nature, chain, tier, gating, timeout, budget in re.findall(row, page, re.M)
    }
    asked = {question.component: Route() for question in question_classes()}
    assert lint_registry(asked | ROUTES, documented) == []
    assert documented == ROUTES


def test_lint(cli):
    assert cli("lint")[:2] == (0, "No findings.\n")
    configure('[models]\norder = ["claude-code:OPUS"]\ncomponents.value-alignment.chain = "SORT"')
    status, out, _ = cli("lint", "--json")
    findings = ["incoherent:value-alignment", "opus_on_cli:balanced", "opus_on_cli:fast"]
    assert (status, json.loads(out)) == (1, {"findings": findings})
    assert "name another model for fast" in cli("lint")[1]


def test_the_lint_sees_a_clamp_that_does_not_act(monkeypatch):
    monkeypatch.setattr(Policy, "tier", lambda self, door, route: route.tier)
    assert lint_routes(Policy(("claude-code",)), {}) == ["clamp_missing:capable"]


def test_a_bad_spec_lists_the_valid_ones(cli):
    status, _, error = cli("track", CHAT, "--model", "gpt-5")
    assert status == 1 and "openai:MODEL, anthropic:MODEL, claude-code, codex-cli" in error
    assert not Path("instar.db").exists()


def test_every_question_ships_cases_that_an_empty_reply_does_not_pass():
    cases = load_cases()
    assert {question.component for question in question_classes()} == cases.keys()
    for its_cases in cases.values():
        assert len({case.id for case in its_cases}) == len(its_cases) >= 20
        assert not any(fits(case.expect, {}) for case in its_cases)


def test_eval_scores_each_door_apart(cli, fake):
    cases = load_cases(components=["confirmation-answer"])["confirmation-answer"]
    labels = {case.question.prompt().user: case.expect for case in cases}

    def model(data):
        verdict = labels[json.dumps(data, ensure_ascii=False, separators=(",", ":"))]
        return {"negative": "I'd say no.", "ambiguous": YES}.get(verdict, {"verdict": verdict})

    fake.always(model)
    configure('[models]\norder = ["openai:m", "anthropic", "offline"]')
    status, out, _ = cli("eval", "--question", "confirmation-answer", "--json")
    live, dead, offline = json.loads(out)["results"]
    expected = [case.expect for case in cases]
    unparseable, wrong = expected.count("negative"), expected.count("ambiguous")
    assert live["accuracy"] == (len(cases) - unparseable - wrong) / len(cases)
    assert live["unparseableRate"] == unparseable / len(cases)
    assert live["p95Seconds"] >= live["medianSeconds"] > 0
    assert (status, dead["asked"], dead["failed"]) == (1, 3, 3)
    assert 0 < offline["accuracy"] < 1 and not Path("instar.db").exists()


def test_eval_reads_a_users_cases(cli):
    case = {"id": 1, "question": {"statement": "s", "userReply": "no"}, "expect": "positive"}
    file = Path("confirmation-answer.jsonl")
    file.write_text(f"\ufeff{json.dumps(case)}\r\n\r\n", encoding="utf-8")
    assert cli("eval", "--cases", file)[0] == 0
    assert cli("eval", "--cases", ".", "--min-accuracy", "0.5")[0] == 1
    file.write_text(json.dumps(case) + "\n" + json.dumps(case | {"question": {}}))
    assert "line 2: Object missing required field `statement`" in cli("eval", "--cases", file)[2]
    assert "only for arccheck" in cli("eval", "--question", "nope")[2]


def test_usage_and_the_cap_hold_across_processes(cli, fake):
    configure('[models]\norder = ["openai:m"]\ndaily_calls = 5')
    fake.on("topic-extraction-batch", "One at a time, please.")  # So each message costs a call.
    track = [warm.instar_proto(), "track", CHAT, "--topic"]
    runs = [subprocess.Popen([*track, topic], stdout=subprocess.DEVNULL) for topic in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    today = json.loads(cli("usage", "--json")[1])["today"]
    assert (len(fake.requests), today["calls"], today["tokens"]) == (4, 4, 440)
    assert "Today: 4 of 5 calls, 440 tokens" in cli("usage")[1]
    assert "shed" in cli("usage", "--attempts", "20")[1]


def doctor(cli, *arguments):
    status, out, _ = cli("doctor", "--json", *arguments)
    checks = {check["name"]: check for check in json.loads(out)["checks"]}
    assert all(check["fix"] for check in checks.values() if check["status"] != "ok")
    return status, checks


def files():
    return {path: path.read_bytes() for path in Path().iterdir()}


def test_doctor_tries_each_door_and_creates_nothing(cli, fake):
    configure('[models]\norder = ["openai:m", "anthropic"]')
    before = files()
    status, checks = doctor(cli)
    statuses = [checks[name]["status"] for name in ("store", "door openai:m", "door anthropic")]
    assert (status, statuses, files()) == (1, ["warning", "ok", "error"], before)
    fake.always("Yes, I think so.")
    assert "not in the JSON" in doctor(cli)[1]["door openai:m"]["detail"]


def test_doctor_shows_the_servers_own_words_for_a_real_schema_but_no_key(cli, fake, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    fake.always(JSONResponse({"error": {"message": "Deployment eu-7 is paused (hunter2)"}}, 400))
    detail = doctor(cli, "--model", "openai:m")[1]["door openai:m"]["detail"]
    assert "Deployment eu-7 is paused" in detail and "hunter2" not in detail
    assert all(word in json.dumps(fake.requests[0]) for word in ("maxLength", "maxItems"))


def test_doctor_finds_parked_tasks_and_changes_nothing(cli):
    with closing(SQLiteStore("instar.db")) as store:
        store.open()
        store.commit([Commit(key="", tasks=[StoredTask("", "1", "Notice", b"{}", None, 0, None)])])
    before = files()
    status, checks = doctor(cli)
    assert (status, checks["store"]["status"], files()) == (0, "ok", before)
    assert "1 Notice" in checks["tasks"]["detail"]


@pytest.mark.parametrize("flaw", ["garbage", "newer", "foreign"])
def test_doctor_reports_a_bad_store_and_goes_on(cli, flaw):
    if flaw == "garbage":
        Path("instar.db").write_text("not a database" * 100)
    else:
        if flaw == "newer":
            cli("track", CHAT)
        with closing(sqlite3.connect("instar.db")) as db:
            db.executescript("CREATE TABLE other (x); PRAGMA user_version = 99")
    before = files()
    status, checks = doctor(cli)
    assert (status, checks["store"]["status"], files()) == (1, "error", before)
    assert "instar.db" in checks["store"]["detail"] and "door offline" in checks


def test_doctor_reports_a_bad_configuration(cli):
    configure("[models]\nordre = []")
    status, checks = doctor(cli)
    assert status == 1 and "ordre" in checks["configuration"]["detail"]


def test_a_callable_door_needs_its_function_only_in_a_worker(cli):
    configure('[models]\norder = ["mine"]\ndoors.mine.kind = "callable"')
    assert doctor(cli)[1]["door mine"]["status"] == "warning"

    async def start():
        async with Instar.open(":memory:", config="instar.toml"):
            pass

    with pytest.raises(ValueError, match="register"):
        anyio.run(start)


def test_an_offline_start_imports_no_http_client(tmp_path):
    script = (
        "import sys; from instar_adapters.cli import main;"
        f"main(['track', {str(CHAT)!r}, '--db', ':memory:']); sys.exit('httpx' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
