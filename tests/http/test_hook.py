import io
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters import _coding_agent as coding_agent
from instar_adapters.cli import _hook as command
from tests.conftest import DEAD_END
from tests.support.http import COMMAND, EVERY_AREA, TOKEN, running_service

START = {"session_id": "s-1", "cwd": "/", "hook_event_name": "SessionStart", "source": "compact"}
PROMPT = START | {"hook_event_name": "UserPromptSubmit", "prompt": "Always use tabs here."}


@pytest.fixture
def hook(cli, monkeypatch):
    """Runs the hook here, with no time limit to trip on a busy machine. Gives the context."""
    monkeypatch.setattr(command, "_BRIEFING_SECONDS", 600)
    monkeypatch.setattr(command, "_CLOSING_SECONDS", 600)
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)
    children, start = [], subprocess.Popen

    def remembered(*arguments, **options):
        children.append(start(*arguments, **options))
        return children[-1]

    def run(event, *options):
        raw = event if isinstance(event, bytes) else json.dumps(event).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(raw)))
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "Popen", remembered)
            status, output, errors = cli("hook", *options)
        assert (status, errors) == (0, "") and len(output) < 10_000
        assert all(child.wait(60) == 0 for child in children)
        if not output:
            return None
        answer = json.loads(output)["hookSpecificOutput"]
        assert answer["hookEventName"] == event["hook_event_name"]
        return answer["additionalContext"]

    return run


def record(topic, texts, **options):
    async def work():
        async with Instar.open("instar.db") as instar:
            for text in texts:
                await instar.topics.record(topic, text, **options)

    anyio.run(work)


def test_it_briefs_the_sessions_topic_and_by_default_captures_nothing(hook, cli):
    record("s-1", ["Login is by magic link."])
    briefing = cli("briefing", "s-1")[1].rstrip()
    assert hook(PROMPT) == hook(START) == briefing and "magic link" in briefing
    assert hook(START | {"session_id": "other"}) is None
    assert hook(START | {"session_id": "other"}, "--topic", "s-1") == briefing
    assert hook(START | {"hook_event_name": "Stop"}) is None


def test_it_gives_the_organisations_rules_with_no_model_and_no_store(hook, tmp_path):
    (tmp_path / "instar.toml").write_text(EVERY_AREA)
    assert "Larch Cycles" in hook(START)


def test_the_hook_and_the_command_brief_their_channels_rules(hook, cli, tmp_path):
    (tmp_path / "instar.toml").write_text('[org]\nintent_file = "rules.md"')
    (tmp_path / "rules.md").write_text(
        "## Constraints\n- [only: cli] Tabs\n- [only: larch] 40% off"
    )
    record("t", ["Login is by magic link."])
    texts = (hook(START), cli("briefing", "t", "--channel", "larch")[1])
    assert [("Tabs" in text, "40%" in text) for text in texts] == [(True, False), (False, True)]


def test_a_users_scope_carries_their_rules_to_another_project(hook, tmp_path):
    one, other = ({"cwd": str(tmp_path / name)} for name in ("one", "other"))
    hook(PROMPT | one, "--project", "--capture", "--scope", "user:ann")
    assert "tabs" in hook(START | other, "--project", "--scope", "user:ann")
    assert hook(START | other, "--project", "--scope", "user:bob") is None


def test_a_projects_next_session_hears_what_was_captured(hook, tmp_path):
    (tmp_path / ".git").mkdir()
    hook(PROMPT | {"cwd": str(tmp_path / "src")}, "--project", "--capture")
    assert "tabs" in hook(START | {"session_id": "s-2", "cwd": str(tmp_path)}, "--project")
    assert hook(START | {"cwd": str(tmp_path.parent)}, "--project") is None


def test_through_a_running_service(hook, tmp_path, monkeypatch):
    with running_service(tmp_path) as (_, url):
        monkeypatch.setenv("INSTAR_TOKEN", TOKEN)
        hook(PROMPT, "--url", url, "--capture")

        async def caught_up():
            async with Instar.open("instar.db", worker=False) as instar:
                await instar.topics.caught_up("s-1")

        anyio.run(caught_up)
        assert "tabs" in hook(START, "--url", url)
        monkeypatch.setenv("INSTAR_TOKEN", "wrong")
        assert hook(START, "--url", url) is None


def test_a_captured_prompt_is_the_named_senders(hook, cli, tmp_path, monkeypatch):
    async def caught_up():
        async with Instar.open("instar.db", worker=False) as instar:
            await instar.topics.caught_up("served")

    (tmp_path / "instar.toml").write_text('[permissions]\nmode = "enforce"\nusers.ann = "owner"')
    monkeypatch.setenv("INSTAR_TOKEN", TOKEN)
    with running_service(tmp_path) as (_, url):
        hook(PROMPT, "--capture", "--sender", "ann", "--topic", "served", "--url", url)
        anyio.run(caught_up)
    hook(PROMPT, "--capture", "--sender", "ann", "--topic", "local")
    assert all("tabs" in cli("show", topic)[1] for topic in ("served", "local"))
    assert cli("forget-person", "ann")[0] == 0
    assert not any("tabs" in cli("show", topic)[1] for topic in ("served", "local"))


def test_what_a_program_wrote_is_not_the_users():
    for change in ({"prompt": "<task-notification>x"}, {"prompt": "/loop 5m"}, {"agent_id": "a"}):
        assert coding_agent.message_in(PROMPT | change) is None
    for source in ("sdk", "system", "loop_wakeup", "schedule_wakeup", "poll_event", "new", ""):
        assert coding_agent.message_in(PROMPT | {"source": source}) is None
    assert coding_agent.message_in(PROMPT | {"prompt": "Stop hook feedback: use tabs"}) is None
    beside = {"source": "user", "prompt": "<ide_selection>x = 1</ide_selection> We use tabs."}
    assert coding_agent.message_in(PROMPT | beside).text == "We use tabs."
    assert coding_agent.message_in(PROMPT | {"prompt": "/plan Use tabs."}).text == "Use tabs."
    assert coding_agent.message_in(PROMPT | {"prompt": "/etc/hosts is ours"}).author == "user"
    assert coding_agent.message_in(PROMPT).id == coding_agent.message_in(dict(PROMPT)).id
    stop = START | {"hook_event_name": "Stop", "last_assistant_message": "Shall I use tabs?"}
    assert coding_agent.message_in(stop).author == "agent"


def test_a_second_yes_in_a_session_counts(hook, tmp_path):
    session = {"transcript_path": str(tmp_path / "session.jsonl")}
    for turn, proposal in enumerate(["Shall we use tabs?", "Shall we host in Oslo?"], 1):
        (tmp_path / "session.jsonl").write_text("{}\n" * turn)
        stop = {"hook_event_name": "Stop", "last_assistant_message": proposal}
        hook(START | session | stop, "--capture")
        hook(PROMPT | session | {"prompt": "yes, do that"}, "--capture")
    briefing = hook(START)
    assert "tabs" in briefing and "Oslo" in briefing


@pytest.mark.parametrize(
    ("change", "is_new"),
    [
        ({}, False),
        ({"source": "user"}, True),
        ({"prompt": "No."}, True),
        ({"hook_event_name": "Stop", "last_assistant_message": "Shall I go on?"}, True),
    ],
)
def test_words_said_again_are_new_unless_a_schedule_may_have_sent_them(change, is_new):
    first, twin, later = (coding_agent.message_in(PROMPT | change, None, n).id for n in (5, 5, 9))
    assert first == twin and (first != later) == is_new


def test_a_long_briefing_keeps_the_top_of_every_section(hook, tmp_path):
    (tmp_path / "instar.toml").write_text("[topics]\nbriefing_chars = 20000")
    for options in ({"kind": "goal"}, {"settled": True}, {}):
        record("s-1", [f"{options} {n} " + '"😀' * 200 for n in range(8)], **options)
    context = hook(START)
    assert 5000 < len(context.encode("utf-16-le")) // 2 < 10_000
    assert context.count(" 7 ") == context.count("(more not shown)") == 3
    assert context.splitlines()[-1].startswith("=== END")


def test_earlier_messages_give_way_before_any_rule(hook, tmp_path):
    async def talk():
        async with Instar.open("instar.db") as instar:
            for n in range(60):
                text = f"Is kiln {n} {'very ' * 25}hot?"
                await instar.receive("s-1", text, author="agent", at=1_700_000_000 + n)

    (tmp_path / "instar.toml").write_text("[topics]\nbriefing_chars = 20000")
    anyio.run(talk)
    record("s-1", [f"Rule {n}: {'never ' * 30}" for n in range(35)], kind="rule", settled=True)
    context = hook(PROMPT | {"prompt": "What did you say about the kiln?"})
    assert context.count("[rule]") == 35 and "not shown" not in context
    assert "kiln 59 " in context and "kiln 0 " not in context


@pytest.mark.parametrize("event", [b"", b"{", b"[]", b"\xff", {}, START | {"session_id": "a b"}])
def test_bad_input_prints_nothing(hook, event):
    assert hook(event) is None


def test_bad_options_and_a_missing_or_damaged_store_print_nothing(hook, tmp_path):
    assert hook(START) is None and not list(tmp_path.iterdir())
    (tmp_path / "bad.db").write_text("not a database" * 100)
    for options in (["--db", "bad.db"], ["--config", "missing.toml"], ["--nonsense"], ["--db"]):
        assert hook(START, *options) is None


@pytest.mark.parametrize("stalls", ["stdin", "config"])
def test_it_gives_up_whatever_hangs(tmp_path, stalls):
    os.mkfifo(tmp_path / "instar.toml")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "hook"], cwd=tmp_path, **pipes) as process:
        process.stdin.write(json.dumps(START).encode())
        process.stdin.close() if stalls == "config" else process.stdin.flush()
        assert process.wait(60) == 0
        assert process.stdout.read() == process.stderr.read() == b""


def run_alone(seconds, *options, **how):
    """In a process of its own, which it may end, with that time limit."""
    program = (
        "import sys; from instar_adapters.cli import _hook as hook;"
        f"hook._BRIEFING_SECONDS = {seconds};"
        "hook.app(sys.argv[1:], prog_name='hook'); print(*sys.modules, file=sys.stderr)"
    )
    command = [sys.executable, "-c", program, *options]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60, **how)


def test_it_briefs_from_a_locked_store_and_leaves_without_closing_it(cli, tmp_path):
    record("s-1", ["Login is by magic link."])
    with closing(sqlite3.connect(tmp_path / "instar.db")) as writer:
        writer.execute("BEGIN IMMEDIATE")
        done = run_alone(600, input=json.dumps(START))
    assert "magic link" in done.stdout and done.stderr == ""


def test_asking_a_service_loads_neither_httpx_nor_the_areas(cli):
    done = run_alone(600, "--url", DEAD_END, input=json.dumps(START))
    loaded = set(done.stderr.split())
    assert "urllib.request" in loaded and not loaded & {"httpx", "instar_adapters.instar"}


def test_debug_explains_a_silence(cli):
    assert "no database at" in run_alone(600, "--debug", input=json.dumps(START)).stderr
    reader, writer = os.pipe()
    with os.fdopen(reader) as stalled, os.fdopen(writer, "w"):
        assert "gave up" in run_alone(0.1, "--debug", stdin=stalled).stderr


def test_the_briefing_follows_the_prompt(hook):
    record("s-1", ["Indent with tabs."])
    record("s-1", [f"Invoice {n} is filed." for n in range(250)], settled=True)
    assert "Indent with tabs." not in hook(START)
    assert "Indent with tabs." in hook(PROMPT)
