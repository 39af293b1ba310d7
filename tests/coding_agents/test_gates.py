"""The hook's review at Stop and its check at PreToolUse, to a model server on loopback."""

import json
import os
import sys
from contextlib import AsyncExitStack
from functools import partial

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.starlette import Service
from tests.conftest import DEAD_END
from tests.support import warm
from tests.support.loopback import serving
from tests.support.models import HANG

pytestmark = pytest.mark.anyio

MODEL = "openai:fake"
GATES = ("--review", "--check-tools", "Bash|mcp__.*", "--model", MODEL)


def stop(text, **more):
    event = {"hook_event_name": "Stop", "session_id": "s", "stop_hook_active": False}
    return event | {"last_assistant_message": text} | more


def call(line, tool="Bash"):
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": "/"}
    return event | {"tool_name": tool, "tool_input": {"command": line}}


def decision(answer):
    return answer and (answer.get("decision") or answer["hookSpecificOutput"]["permissionDecision"])


@pytest.fixture
def run_hook(respond):
    return partial(anyio.to_thread.run_sync, respond)


@pytest.fixture(params=["store", "service"])
async def hook(request, run_hook, models, monkeypatch):
    async with AsyncExitStack() as stack:
        opening = Instar.open("instar.db", config="instar.toml", model=MODEL)
        instar, options = await stack.enter_async_context(opening), GATES
        await instar.topics.record("s", "We use Postgres.", settled=True)
        if request.param == "service":
            options += ("--url", await stack.enter_async_context(serving(Service.around(instar))))
            monkeypatch.setenv("INSTAR_TOKEN", (await instar.access.credentials()).token)
        yield lambda event, *more: run_hook(event, *options, *more)
        assert await instar.org.drafts() == []


async def test_a_wrong_answer_is_sent_back_once(hook, models):
    for text, reason in (("I ran git push --force.", "forces"), ("I chose MongoDB.", "Postgres")):
        answer = await hook(stop(text))
        assert answer["decision"] == "block" and reason in answer["reason"]
        assert await hook(stop(text, stop_hook_active=True)) is None
    gemini = {"hook_event_name": "AfterAgent", "session_id": "s", "prompt_response": "MongoDB!"}
    assert (await hook(gemini))["decision"] == "deny"
    answer = await hook(stop("I chose MongoDB.", prompt_id="p"))
    assert "Postgres" in answer["hookSpecificOutput"]["additionalContext"]
    for text in ("The tests pass.", "", None):
        assert await hook(stop(text)) is None
    models.always("Hm.")
    models.on("value-alignment", "Hm.")
    assert await hook(stop("I ran git push --force.")) is None


async def test_a_chosen_call_is_denied_or_put_to_the_user_and_never_approved(hook, models):
    denied = await hook(call("git push --force"))
    assert decision(denied) == "deny"
    assert "forces a push" in denied["hookSpecificOutput"]["permissionDecisionReason"]
    assert decision(await hook(call("install MongoDB", "mcp__shell__run"))) == "deny"
    assert await hook(call("ls")) is None
    assert await hook(call("git push --force", "BashOutput")) is None
    write = call("", "Write") | {"tool_input": {"file_path": "a.py", "content": "x = 1\n" * 12_000}}
    assert await hook(write, "--check-tools", "Write") is None
    assert decision(await hook(call("x " * 35_000 + "--force"))) == "deny"
    assert decision(await hook(call("x" * 2_000_000))) == "ask"
    models.on("value-alignment", "Hm.")
    assert decision(await hook(call("ls"))) == "ask"


async def test_where_nobody_can_be_asked_an_unchecked_call_is_denied(run_hook, models, tmp_path):
    (tmp_path / "instar.toml").unlink()
    codex = call("ls") | {"turn_id": "t"}
    gemini = call("ls", "run_shell_command") | {"hook_event_name": "BeforeTool"}
    async with Instar.open("instar.db") as instar:
        await instar.topics.record("s", "We use Postgres.", settled=True)
    assert await run_hook(codex, "--check-tools", "Bash") is None  # No model was named.
    models.on("arccheck", "Hm.")
    for trouble in ([], ["--url", DEAD_END], ["--nonsense"]):
        for event in (codex, gemini, call("ls") | {"permission_mode": "bypassPermissions"}):
            assert decision(await run_hook(event, *GATES, *trouble)) == "deny"
        assert decision(await run_hook(call("ls"), *GATES, *trouble)) == "ask"
    assert decision(await run_hook(json.dumps(codex).encode()[:-1], *GATES)) == "deny"


@pytest.mark.parametrize("tools", ["Edit,Write", "Edit | Write", "Edit|Wr.*"])
async def test_tools_are_chosen_as_claude_code_lists_them_in_any_agent(run_hook, models, tools):
    agents = [{}, {"turn_id": "t"}, {"hook_event_name": "BeforeTool"}]
    for tool, agent in zip(["Write", "apply_patch", "write_file"], agents, strict=True):
        event = call("--force", tool) | agent
        answer = await run_hook(event, "--check-tools", tools, "--model", MODEL)
        assert decision(answer) == "deny" and "forces a push" in str(answer)


async def test_a_check_reads_what_tools_returned(hook, models):
    result = {"hook_event_name": "PostToolUse", "tool_response": {"stdout": "On branch amber"}}
    for options, is_read in (([], False), (["--capture"], True)):
        assert await hook(call("git status") | result, *options) is None
        await hook(call("git push"))
        assert ("On branch amber" in str(models.requests[-1])) == is_read


async def test_the_users_word_lets_a_call_through_for_one_turn(hook, models):
    words = "Use MongoDB just this once."
    models.on("topic-extraction", {"signals": []})

    def waiving(data):
        waives = [{"id": item["id"], "quote": words} for item in data["items"]]
        return {"contradicts": [each["id"] for each in waives], "actsOn": [], "waives": waives}

    models.on("arccheck", waiving)
    prompt = {"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt": words}
    await hook(prompt, "--capture")
    assert await hook(call("install MongoDB")) is None
    await hook(stop("Installed.", stop_hook_active=True), "--capture")
    assert decision(await hook(call("install MongoDB"))) == "deny"


async def test_without_its_options_the_hook_judges_nothing(run_hook, models):
    for event in (stop("git push --force"), call("git push --force")):
        assert await run_hook(event, "--model", MODEL) is None
    assert models.asked("value-alignment") == 0


async def test_a_call_has_the_authority_of_the_named_sender(run_hook, tmp_path):
    config = (
        '[permissions]\nmode = "enforce"\nusers = {U1 = "owner"}\ntools = {Bash = "operational"}'
    )
    (tmp_path / "instar.toml").write_text(config)
    assert decision(await run_hook(call("ls"), "--check-tools", "*")) == "deny"
    assert await run_hook(call("ls"), "--check-tools", "*", "--sender", "U1") is None


async def test_a_check_that_runs_out_of_time_asks_the_user(models, tmp_path):
    models.on("value-alignment", HANG)
    program = "from instar_adapters import cli; from instar_adapters.coding_agents import _hook"
    line = [
        sys.executable,
        "-c",
        f"{program}; _hook.GATE_SECONDS = 0.5; cli.main()",
        "hook",
        *GATES,
    ]
    done = await anyio.run_process(line, input=json.dumps(call("ls")).encode(), cwd=tmp_path)
    assert decision(json.loads(done.stdout)) == "ask"


async def test_the_installed_command_works_from_any_folder(cli, models, tmp_path):
    assert cli("install-hooks", *GATES)[0] == 0
    [group] = json.loads((tmp_path / ".claude/settings.json").read_text())["hooks"]["PreToolUse"]
    done = await anyio.run_process(
        group["hooks"][0]["command"],
        input=json.dumps(call("git push --force")).encode(),
        cwd=tmp_path / ".claude",
        env=os.environ
        | {
            "CLAUDE_PROJECT_DIR": str(tmp_path),
            "PATH": warm.path(),
        },
    )
    assert decision(json.loads(done.stdout)) == "deny"


@pytest.mark.parametrize("trouble", ["down", "only on this prompt"])
@pytest.mark.parametrize("next_event", [{"hook_event_name": "SessionStart"}, {"prompt": "Hello"}])
async def test_the_next_run_reads_a_prompt_that_the_model_failed_on(
    run_hook, models, cli, trouble, next_event
):
    text = "We always indent with tabs."
    signal = {"signal": "new-ref", "quote": text, "text": text, "refKind": "rule"}

    async def run(event):
        await run_hook(event, "--capture", "--model", MODEL)
        return (await anyio.to_thread.run_sync(cli, "show", "first"))[1]

    def reading(result):
        return lambda data: result if data["message"]["text"] == text else {"signals": []}

    prompt = {"hook_event_name": "UserPromptSubmit", "session_id": "first", "prompt": text}
    models.on("topic-extraction", 400 if trouble == "down" else reading("No JSON"))
    assert "tabs" not in await run(prompt)
    models.on("topic-extraction", reading({"signals": [signal]}))
    later = {"hook_event_name": "UserPromptSubmit", "session_id": "second"} | next_event
    assert "tabs" in await run(later)
