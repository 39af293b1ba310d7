import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.coding_agents._agents import Event
from instar_adapters.coding_agents._messages import message_in
from tests.conftest import DEAD_END
from tests.support.http import COMMAND, EVERY_AREA, TOKEN, running_service

START = {"session_id": "s-1", "cwd": "/", "hook_event_name": "SessionStart", "source": "compact"}
PROMPT = START | {"hook_event_name": "UserPromptSubmit", "prompt": "Always use tabs here."}


@pytest.fixture
def hook(respond):
    """Gives the context that the hook adds."""

    def run(event, *options):
        if answer := respond(event, *options):
            assert answer["hookSpecificOutput"]["hookEventName"] == event["hook_event_name"]
        return answer and answer["hookSpecificOutput"]["additionalContext"]

    return run


def said(change):
    return message_in(Event(PROMPT | change))


def record(topic, texts, **options):
    async def work():
        async with Instar.open("instar.db") as instar:
            for text in texts:
                await instar.topics.record(topic, text, **options)

    anyio.run(work)


def test_it_briefs_the_sessions_topic_and_by_default_captures_nothing(hook, cli):
    record("s-1", ["Login is by magic link."])
    briefing = cli("briefing", "s-1")[1].rstrip()
    assert hook(PROMPT).startswith(briefing) and "magic link" in briefing
    assert hook(START | {"session_id": "other"}) is None
    assert hook(START | {"session_id": "other"}, "--topic", "s-1") == hook(START)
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
        assert "did not arrive" in hook(START, "--url", url)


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


@pytest.mark.parametrize(
    "change",
    [
        *({"source": source} for source in ("sdk", "system", "loop_wakeup", "new", "")),
        {"agent_id": "a"},
        {"prompt": "<task-notification>x"},
        {"prompt": "<peer-message from='b'>Use tabs.</peer-message>"},
        {"prompt": "/loop 5m"},
        {"prompt": "/init"},
        {"prompt": "Stop hook feedback: use tabs"},
    ],
)
def test_what_a_program_wrote_is_not_the_users(change):
    assert said(change) is None


@pytest.mark.parametrize(
    ("prompt", "typed"),
    [
        ("<ide_selection>x = 1</ide_selection> We use tabs.", "We use tabs."),
        ("/plan Use tabs.", "Use tabs."),
        ("/etc/hosts is ours", None),
        ("/tmp fills up, so never write there", None),
        ("/health mustn't need a login", None),
        ("<Button> always gets a label", None),
        ("<my-card> never wraps", None),
        ('<pasted_content id="1">\nA log\n</pasted_content id="1">\nNever log names.', None),
    ],
)
def test_what_a_person_typed_is_theirs(prompt, typed):
    assert said({"prompt": prompt}).text == (typed or prompt)


def test_a_prompt_that_is_too_long_loses_only_its_middle():
    assert said({"prompt": "log " * 600_000 + "Use tabs."}).text.endswith("log Use tabs.")


def test_the_worker_stays_on_to_capture(cli):
    # With --debug it keeps stderr, so this waits for it too.
    command, event = [*COMMAND, "hook", "--capture", "--debug"], json.dumps(PROMPT).encode()
    subprocess.run(command, input=event, capture_output=True, check=True)
    assert "Always use tabs here." in cli("show", "s-1")[1]


def test_a_session_is_told_only_what_is_new_until_it_is_compacted(hook):
    record("s-1", ["Login is by magic link."])
    assert "magic link" in hook(START | {"source": "startup"})
    assert hook(PROMPT) is None and hook(START | {"source": "resume"}) is None
    record("s-1", ["We host in Oslo."])
    assert "Oslo" in (news := hook(PROMPT)) and "magic link" not in news
    subagent = START | {"hook_event_name": "SubagentStart", "agent_id": "a"}
    for event in (subagent, PROMPT | {"session_id": "s-2"}, START):
        assert "Oslo" in (whole := hook(event, "--topic", "s-1")) and "magic link" in whole
    assert hook(PROMPT) is None


def test_after_a_briefing_that_did_not_arrive_the_next_is_whole(hook):
    record("s-1", ["Login is by magic link."])
    hook(PROMPT)
    assert "did not arrive" in hook(START, "--url", DEAD_END)
    assert "magic link" in hook(PROMPT) and hook(PROMPT) is None


def test_gemini_is_briefed_again_after_a_summary_and_its_subagent_in_the_task(respond, tmp_path):
    record("s-1", ["Login is by magic link."])
    transcript = tmp_path / "chat.jsonl"
    prompt = PROMPT | {"hook_event_name": "BeforeAgent", "transcript_path": str(transcript)}
    assert "magic link" in str(respond(prompt)) and respond(prompt) is None
    transcript.write_text('{"text": "<state_snapshot>A summary</state_snapshot>"}')
    assert "magic link" in str(respond(prompt))
    call = {"tool_name": "invoke_agent", "tool_input": {"agent_name": "a", "prompt": "Tidy up"}}
    for _ in range(2):
        answer = respond(START | call | {"hook_event_name": "BeforeTool"})
        name, task = answer["hookSpecificOutput"]["tool_input"].values()
        assert name == "a" and "magic link" in task and task.endswith("\n\nTidy up")
    assert respond(prompt) is None


def test_a_new_session_is_told_where_the_last_one_stopped(hook, cli):
    def say(session, **event):
        return hook(START | {"session_id": session} | event, "--capture", "--topic", "t")

    say("a", hook_event_name="UserPromptSubmit", prompt="Can you port the importer?")
    say("b", hook_event_name="UserPromptSubmit", prompt="What is in the cellar?")
    say("a", hook_event_name="Stop", last_assistant_message="Two of five files are ported.")
    told = say("c", source="startup")
    assert "port the importer" in told and "Two of five" in told and "cellar" not in told
    assert "Two of five" in say("gemini", hook_event_name="BeforeAgent", prompt="")
    assert say("c", hook_event_name="UserPromptSubmit", prompt="") is None
    for event in ({"source": "compact"}, {"hook_event_name": "SubagentStart", "agent_id": "x"}):
        assert "LAST SESSION" not in (say("d", **event) or "")
    assert cli("forget", "t")[0] == 0
    assert say("e", source="startup") is None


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
        ({"turn_id": "Codex schedules nothing"}, True),
        ({"hook_event_name": "Stop", "last_assistant_message": "Shall I go on?"}, True),
    ],
)
def test_words_said_again_are_new_unless_a_schedule_may_have_sent_them(change, is_new):
    first, twin, later = (said(change | {"prompt_id": name}).id for name in "aab")
    assert first == twin and (first != later) == is_new


def test_a_long_briefing_keeps_the_top_of_every_section(hook, tmp_path):
    (tmp_path / "instar.toml").write_text("[topics]\nbriefing_chars = 20000")
    for options in ({"kind": "goal"}, {"settled": True}, {}):
        record("s-1", [f"{options} {n} " + '"😀' * 200 for n in range(8)], **options)
    context = hook(START)
    assert 5000 < len(context.encode("utf-16-le")) // 2 < 10_000
    assert context.count(" 7 ") == context.count("(more not shown)") == 3
    assert context.splitlines()[-1].startswith("=== END")
    assert context.count(" 0 ") < 3 == (context + hook(PROMPT) + hook(PROMPT)).count(" 0 ")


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


def test_a_missing_store_is_empty_and_of_a_broken_one_the_agent_is_told(hook, tmp_path):
    assert hook(START) is None and not list(tmp_path.iterdir())
    assert hook(START, "--nonsense") is None
    (tmp_path / "bad.db").write_text("not a database" * 100)
    for options in (["--db", "bad.db"], ["--config", "missing.toml"]):
        assert "did not arrive" in hook(START, *options)


@pytest.mark.parametrize("stalls", ["stdin", "config"])
def test_it_gives_up_whatever_hangs(tmp_path, stalls):
    os.mkfifo(tmp_path / "instar.toml")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "hook", "--debug"], cwd=tmp_path, **pipes) as process:
        process.stdin.write(json.dumps(START).encode())
        process.stdin.close() if stalls == "config" else process.stdin.flush()
        assert process.wait(60) == 0 and b"gave up" in process.stderr.read()
        assert (b"did not arrive" in process.stdout.read()) == (stalls == "config")


def test_it_briefs_from_a_locked_store_and_itself_loads_next_to_nothing(cli, tmp_path):
    program = (
        "import sys; from instar_adapters.cli import main;"
        "from instar_adapters.coding_agents import _hook; _hook.STORE_SECONDS = 4;"
        "_hook.START_SECONDS = 60; main(['hook']); print(*sys.modules)"
    )
    record("s-1", ["Login is by magic link."])
    with closing(sqlite3.connect(tmp_path / "instar.db")) as writer:
        writer.execute("BEGIN IMMEDIATE")
        event = json.dumps(START)
        printed = subprocess.check_output([sys.executable, "-c", program], input=event, text=True)
    answer, modules = printed.splitlines()
    assert "magic link" in answer and "msgspec" not in modules.split()


def test_the_briefing_follows_the_prompt(hook):
    record("s-1", ["Indent with tabs."])
    record("s-1", [f"Invoice {n} is filed." for n in range(250)], settled=True)
    assert "Indent with tabs." not in hook(START)
    assert "Indent with tabs." in hook(PROMPT)
