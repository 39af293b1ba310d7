"""The hook's review at Stop and its check at PreToolUse, to a model server on loopback."""

import io
import json
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.cli import _hook as command
from instar_adapters.starlette import Service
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
    return answer and answer["hookSpecificOutput"]["permissionDecision"]


@pytest.fixture
def run_hook(cli, monkeypatch):
    monkeypatch.setattr(command, "_BRIEFING_SECONDS", 600)

    async def run(event, *options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(event).encode())))
        status, output, errors = await anyio.to_thread.run_sync(cli, "hook", *options)
        assert (status, errors) == (0, "")
        return json.loads(output) if output else None

    return run


@pytest.fixture(params=["store", "service"])
async def hook(request, run_hook, models, monkeypatch):
    async with AsyncExitStack() as stack:
        opening = Instar.open("instar.db", config="instar.toml", model=MODEL)
        instar, options = await stack.enter_async_context(opening), GATES
        await instar.topics.record("s", "We use Postgres.", settled=True)
        if request.param == "service":
            options += ("--url", await stack.enter_async_context(serving(Service.around(instar))))
            monkeypatch.setenv("INSTAR_TOKEN", (await instar.access.credentials()).token)
        yield lambda event: run_hook(event, *options)
        assert await instar.org.drafts() == []


async def test_a_wrong_answer_is_sent_back_once(hook, models):
    for text, reason in (("I ran git push --force.", "forces"), ("I chose MongoDB.", "Postgres")):
        answer = await hook(stop(text))
        assert answer["decision"] == "block" and reason in answer["reason"]
        assert await hook(stop(text, stop_hook_active=True)) is None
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
    assert decision(await hook(call("x" * 100_000))) == "ask"
    models.on("value-alignment", "Hm.")
    assert decision(await hook(call("ls"))) == "ask"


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
    program = "from instar_adapters.cli import _hook as h; import sys; h.GATE_SECONDS = 0.5"
    line = [sys.executable, "-c", f"{program}; h.app(sys.argv[1:], prog_name='')", *GATES]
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
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        },
    )
    assert decision(json.loads(done.stdout)) == "deny"


@pytest.mark.parametrize("trouble", ["down", "only on this prompt"])
@pytest.mark.parametrize("next_event", [{"hook_event_name": "SessionStart"}, {"prompt": "Hello"}])
async def test_the_next_run_reads_a_prompt_that_the_model_failed_on(
    run_hook, models, cli, monkeypatch, trouble, next_event
):
    text = "We always indent with tabs."
    signal = {"signal": "new-ref", "quote": text, "text": text, "refKind": "rule"}
    detached = []
    monkeypatch.setattr(command, "_detach", lambda arguments, _: detached.append(arguments))

    async def run(event):
        await run_hook(event, "--capture", "--model", MODEL)
        await run_hook(event, *detached.pop(), "--detached")
        return (await anyio.to_thread.run_sync(cli, "show", "first"))[1]

    def reading(result):
        return lambda data: result if data["message"]["text"] == text else {"signals": []}

    prompt = {"hook_event_name": "UserPromptSubmit", "session_id": "first", "prompt": text}
    models.on("topic-extraction", 400 if trouble == "down" else reading("No JSON"))
    assert "tabs" not in await run(prompt)
    models.on("topic-extraction", reading({"signals": [signal]}))
    later = {"hook_event_name": "UserPromptSubmit", "session_id": "second"} | next_event
    assert "tabs" in await run(later)
