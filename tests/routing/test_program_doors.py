"""The program doors, on shell scripts that stand in for the real programs."""

import json
import os
import sys
from pathlib import Path

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness
from instar_proto.questions.confirmation import Confirmation
from tests.routing.questions import GATE, PLAIN, SECRET_TEXT, YES

pytestmark = pytest.mark.anyio

ANSWER = json.dumps(YES)


class Programs:
    """PATH holds only these, so that no real program can be started."""

    def __init__(self, folder):
        self.folder = folder

    def add(self, name, stdout="", status=0, script=None):
        lines = stdout if isinstance(stdout, list) else [stdout]
        text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
        (self.folder / "stdout").write_text(text)
        usual = (
            'cat > "$F/stdin"; printf "%s\\0" "$@" > "$F/arguments"; env > "$F/variables"\n'
            f'pwd > "$F/cwd"; cat "$F/stdout"; exit {status}'
        )
        start = f"#!/bin/sh\nPATH={os.defpath}\nF='{self.folder}'"
        (self.folder / name).write_text(f"{start}\n{script or usual}\n")
        (self.folder / name).chmod(0o755)

    def seen(self, name):
        return (self.folder / name).read_text()

    def after(self, flag):
        arguments = self.seen("arguments").split("\0")
        return arguments[arguments.index(flag) + 1]

    async def pids(self):
        while not (self.folder / "pids").exists():  # noqa: ASYNC110
            await anyio.sleep(0.01)
        return [int(pid) for pid in self.seen("pids").split()]


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    return Programs(tmp_path)


async def attempt(door, question=PLAIN, **settings):
    async with Instar.open(":memory:", model=door, config={"models": settings}) as instar:
        answer = await instar.models.ask(question)
        return question.read(answer), (await instar.models.attempts())[-1].entry


def claude(**fields):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 95, "output_tokens": 7}
    return {"type": "result", "subtype": "success", "is_error": False, "usage": usage, **fields}


def said(text):
    return {"type": "item.completed", "item": {"type": "agent_message", "text": text}}


async def test_claude_gets_the_data_on_stdin_with_no_tools_and_no_secrets(programs, monkeypatch):
    for name in ("CLAUDECODE", "ANTHROPIC_API_KEY", "INSTAR_TOKEN"):
        monkeypatch.setenv(name, "private")
    programs.add("claude", claude(result="Done.", structured_output=YES))
    verdict, record = await attempt("claude-code")
    assert (verdict, record.input_tokens, record.output_tokens) == ("positive", 100, 7)
    assert SECRET_TEXT in programs.seen("stdin") and SECRET_TEXT not in programs.seen("arguments")
    assert (programs.after("--tools"), programs.after("--model")) == ("", "claude-haiku-4-5")
    assert json.loads(programs.after("--json-schema")) == PLAIN.schema
    assert "CLAUDE_CODE_EFFORT_LEVEL=low" in programs.seen("variables")
    assert "=private" not in programs.seen("variables")
    assert not await anyio.Path(programs.seen("cwd").strip()).exists()


async def test_the_clamp_follows_the_kind_of_door_not_its_name(programs):
    programs.add("claude", claude(result=ANSWER))
    settings = {
        "doors": {"mine": {"kind": "claude-code"}},
        "components": {GATE.component: {"tier": "capable"}},
    }
    _, record = await attempt("mine", GATE, **settings)
    assert record.clamped and programs.after("--model") == "claude-sonnet-4-6"


@pytest.mark.parametrize(
    ("stdout", "status", "outcome"),
    [
        (claude(is_error=True, result="You've hit your limit · resets 3pm"), 0, "rate_limited"),
        (claude(is_error=True, api_error_status=429), 1, "rate_limited"),
        (claude(is_error=True, api_error_status=500, result="rate limit"), 1, "error"),
        (claude(is_error=True, result="Could not process: our usage limit is 5"), 1, "error"),
        (claude(result="The rate limit is fine."), 0, "ok"),
        (claude(result=ANSWER, stop_reason="refusal"), 0, "bad_output"),
        (claude(subtype="error_max_structured_output_retries", is_error=True), 1, "bad_output"),
        (json.dumps([{"type": "system"}, claude(result=ANSWER)]), 0, "ok"),
        (json.dumps([{"type": "system"}]), 0, "error"),
        (claude(structured_output=YES, stop_reason="tool_use"), 0, "ok"),
        (claude(subtype="error_during_execution", errors=["Weekly limit hit"]), 1, "rate_limited"),
        ("Please log in", 1, "error"),
    ],
)
async def test_claudes_failures(programs, stdout, status, outcome):
    programs.add("claude", stdout, status)
    _, record = await attempt("claude-code", Confirmation("our usage limit is 5", "yes"))
    assert record.outcome == outcome


async def test_codex_answers_with_its_last_message(programs):
    done = {"type": "turn.completed", "usage": {"input_tokens": 9, "output_tokens": 2}}
    noise = ["a banner", {"type": "new.kind"}, {"type": "error", "message": "Reconnecting"}]
    programs.add("codex", [*noise, said("Thinking"), said(ANSWER), done])
    verdict, record = await attempt("codex-cli")
    assert (verdict, record.input_tokens) == ("positive", 9)
    assert (programs.after("--sandbox"), programs.after("--disable")) == ("read-only", "shell_tool")
    assert programs.after("-c") == 'web_search="disabled"'
    assert programs.seen("arguments").count("--disable") == 1  # An unknown name would fail it.
    assert "features.image_generation=false" in programs.seen("arguments")
    assert "--model" not in programs.seen("arguments")
    await attempt("codex-cli:mine")
    assert programs.after("--model") == "mine"
    assert SECRET_TEXT in programs.seen("stdin") and SECRET_TEXT not in programs.seen("arguments")


@pytest.mark.parametrize(
    ("last", "outcome"),
    [
        (
            {"type": "turn.failed", "error": {"message": "You've hit your usage limit"}},
            "rate_limited",
        ),
        ({"type": "turn.failed", "error": {"message": "stream disconnected"}}, "error"),
        ({"type": "error", "message": "You've hit your usage limit"}, "rate_limited"),
        (said("and then it died"), "error"),
    ],
)
async def test_codexs_failures(programs, last, outcome):
    programs.add("codex", [said(ANSWER), last], 1)
    assert (await attempt("codex-cli"))[1].outcome == outcome


def program(*arguments, **settings):
    return {"doors": {"p": {"kind": "program", "command": ["tool", *arguments], **settings}}}


async def test_any_program(programs, monkeypatch):
    monkeypatch.setenv("TOOL_KEY", "passed")
    programs.add("tool", f"Sure!\n```json\n{ANSWER}\n```")
    verdict, _ = await attempt("p:big", **program("-m", "{model}", pass_env=["TOOL_KEY"]))
    assert (verdict, programs.after("-m")) == ("positive", "big")
    assert "TOOL_KEY=passed" in programs.seen("variables")


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        ("exit 3", "error"),
        ("echo unread", "ok"),
        ("sleep 100 & echo left a child", "ok"),
        ("yes", "bad_output"),
        ("cat > /dev/null", "bad_output"),
    ],
)
async def test_programs_that_misbehave(programs, script, outcome):
    programs.add("tool", script=script)
    _, record = await attempt("p", Confirmation("x" * 1_000_000, "yes"), **program())
    assert record.outcome == outcome


async def test_a_missing_program_is_no_door(programs):
    verdict, record = await attempt("claude-code")
    assert (verdict, record.detail) == (None, "the program claude is not on PATH")


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("end", ["timeout", "cancellation"])
@pytest.mark.both_loops
async def test_a_hung_program_and_its_child_are_killed(programs, end):
    hang = 'trap "" TERM; sleep 100 & echo $$ $! > "$F/new"; mv "$F/new" "$F/pids"; wait'
    programs.add("tool", script=hang)
    async with Harness.open(model="p", config={"models": program()}) as harness:
        async with anyio.create_task_group() as group:
            group.start_soon(harness.instar.models.ask, GATE)
            child, grandchild = await programs.pids()
            if end == "timeout":
                harness.clock.jump_to(harness.clock.now() + 30)
            else:
                group.cancel_scope.cancel()
        with anyio.fail_after(30):
            while is_running(grandchild) or harness.instar.driver.in_handlers:  # noqa: ASYNC110
                await anyio.sleep(0.01)
        with pytest.raises(ProcessLookupError):
            os.kill(child, 0)  # A zombie would still be found.
