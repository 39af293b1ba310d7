import json
import shlex

import pytest

THEIRS = {"type": "command", "command": "make lint && instar-proto hook"}
SETTINGS = {"env": {"NAME": "Zoë ]},"}, "hooks": {"Stop": [{"hooks": [THEIRS]}]}, "n": [1.5]}
BRIEFED = ("SessionStart", "UserPromptSubmit", "SubagentStart")
ALL = ("--capture", "--review", "--check-tools", "Bash|Edit")


@pytest.fixture
def file(tmp_path):
    (tmp_path / ".claude").mkdir()
    return tmp_path / ".claude/settings.json"


def commands(file):
    hooks = json.loads(file.read_bytes())["hooks"]
    return {
        event: [handler["command"] for group in groups for handler in group["hooks"]]
        for event, groups in hooks.items()
    }


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(SETTINGS),
        json.dumps(SETTINGS, indent=4, ensure_ascii=False).replace("1.5", "1.50") + "\n",
        "\ufeff" + json.dumps(SETTINGS, indent="\t").replace("\n", "\r\n"),
    ],
)
def test_the_rest_of_the_file_stays_as_it_was(cli, file, text):
    file.write_bytes(text.encode())
    file.chmod(0o640)
    assert cli("install-hooks", *ALL)[0] == 0
    installed, found = file.read_bytes(), commands(file)
    assert set(found) == {*BRIEFED, "Stop", "PreToolUse", "PostToolUse"}
    assert found["Stop"][0] == THEIRS["command"] and found["Stop"][1].endswith("--capture --review")
    assert installed.count(b"\r\n") == (installed.count(b"\n") if "\r" in text else 0)
    assert json.loads(cli("install-hooks", *ALL, "--json")[1])["changed"] is False
    assert file.read_bytes() == installed
    cli("install-hooks", "--remove")
    assert file.read_bytes() == text.encode() and file.stat().st_mode & 0o777 == 0o640


def test_new_options_replace_our_hooks_even_in_a_shared_group(cli, file):
    ours = {"type": "command", "command": "'/my tools/instar-proto' hook --capture"}
    file.write_text(json.dumps({"hooks": {"Stop": [{"hooks": [ours, THEIRS]}]}}))
    cli("install-hooks", *ALL)
    cli("install-hooks")
    found = commands(file)
    assert found.pop("Stop") == [THEIRS["command"]]
    assert {event: len(lines) for event, lines in found.items()} == dict.fromkeys(BRIEFED, 1)


@pytest.mark.parametrize(
    ("agent", "file", "event", "matcher", "timeout"),
    [
        ("codex", ".codex/hooks.json", "PreToolUse", "Bash|Edit|apply_patch", 60),
        (
            "gemini",
            ".gemini/settings.json",
            "BeforeTool",
            "Bash|Edit|run_shell_command|replace|invoke_agent",
            60_000,
        ),
    ],
)
def test_each_agent_gets_its_own_file_names_and_units(
    cli, tmp_path, agent, file, event, matcher, timeout
):
    cli("install-hooks", "--agent", agent, "--check-tools", "Bash, Edit")
    [group] = json.loads((tmp_path / file).read_text())["hooks"][event]
    assert (group["matcher"], group["hooks"][0]["timeout"]) == (matcher, timeout)
    cli("install-hooks", "--agent", agent, "--remove")
    assert commands(tmp_path / file) == {}


def test_it_starts_a_file_and_quotes_what_it_is_given(cli, tmp_path):
    assert (
        cli("install-hooks", "--local", "--check-tools", "a|$(b) 'c'", "--db", "my data.db")[0] == 0
    )
    [line] = commands(tmp_path / ".claude/settings.local.json")["PreToolUse"]
    assert shlex.split(line)[1:] == [
        *("hook", "--project", "--db", "${CLAUDE_PROJECT_DIR:-.}/my data.db"),
        "--check-tools=a|$(b) 'c'",
    ]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (b'{\n// mine\n"a": 1}', (), "line 2"),
        (b"[]", (), "not a settings file"),
        (b'{"hooks": {"Stop": {}}}', (), "$.hooks"),
        ("{}".encode("utf-16"), (), "UTF-8"),
        pytest.param(b"[" * 100_000, (), "too deeply", id="deep"),
        pytest.param(b" " * 2_000_000, (), "1 MB", id="large"),
        (b"{}", ("--check-tools", "("), "regular expression"),
        (b"{}", ("--check-tools", "(?i)bash"), "no flags"),
        (b"{}", ("--check-tools", " , "), "names"),
        (b"{}", ("--agent", "vim"), "codex or gemini"),
        (b"{}", ("--agent", "codex", "--local"), "Claude Code"),
        (b"{}", ("--db", "postgresql://me:secret@127.0.0.1/db"), "password"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(cli, file, content, options, cause):
    file.write_bytes(content)
    status, _, errors = cli("install-hooks", *options)
    assert status == 1 and cause in errors and file.read_bytes() == content


def test_it_says_when_its_checks_would_have_no_model(cli, tmp_path):
    for option in (["--review"], ["--check-tools", "Bash"], ["--review", "--model", "offline"]):
        assert "no model" in cli("install-hooks", *option)[2]
    assert cli("install-hooks", "--capture")[2] == ""
    assert cli("install-hooks", *ALL, "--model", "claude-code")[2] == ""
    (tmp_path / "instar.toml").write_text('[models]\norder = ["claude-code"]\n')
    assert cli("install-hooks", *ALL)[2] == ""
