"""The manual's shell sessions and settings. The tutorial has a test of its own."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from zipfile import ZipFile

import pytest
from typer.main import get_command

from instar_adapters.cli import _app_of
from instar_adapters.config import load_config
from tests.manual.test_tutorial import serving
from tests.support import warm
from tests.support.manual import ROOT, documented


def sessions(page=None):
    """Each distinct block as a script, without what it prints."""
    typed = r"(?m)^\$ ((?:.*[\\|]\n)*.*\n)"
    scripts = ["".join(re.findall(typed, block.code)) for block in documented("console", page)]
    return list(dict.fromkeys(scripts + [block.code for block in documented("sh", page)]))


def commands():
    scripts = re.sub(r" +#.*", "", "".join(sessions()))
    for line in dict.fromkeys(re.findall(r"instar-proto ([^\n&)]+)", scripts)):
        yield pytest.param(shlex.split(line), id=line[:40])


@pytest.mark.parametrize("words", list(commands()))
def test_every_command_is_one_that_the_program_takes(cli, words):
    """Also those that would need the outside world to run."""
    name, *arguments = words
    if name == "hook":  # It parses by hand, to start quickly.
        assert set(arguments) <= set(re.findall(r"--[\w-]+", cli(name, "--help")[1]))
        return
    command = get_command(_app_of(name))
    if hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    command.make_context(name, arguments)


@pytest.fixture
def home(tmp_path):
    """A folder with the files that the sessions name."""

    def chat(number, title):
        message = {"uuid": "1", "sender": "human", "text": f"Always use shelf {number}."}
        return {"uuid": str(number), "name": title, "chat_messages": [message]}

    with ZipFile(tmp_path / "export.zip", "w") as export:
        chats = [chat(*each) for each in enumerate(["Seed library", "Tools", "Compost"])]
        export.writestr("conversations.json", json.dumps(chats))
    said = {"role": "user", "content": "We use Postgres for everything."}
    (tmp_path / "chat.json").write_text(json.dumps([said]))
    (garden := tmp_path / ".claude/projects/garden").mkdir(parents=True)
    record = {"type": "user", "uuid": "1", "sessionId": "s", "message": said}
    (garden / "s.jsonl").write_text(json.dumps(record) + "\n")
    (tmp_path / "WhatsApp Chat.txt").write_text(
        "25/03/2026, 09:00 - Ana: Never water at noon.\n25/03/2026, 09:01 - Garden Helper: Noted.\n"
    )
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path


def follow(script, home, model_url):
    with socket.create_server(("127.0.0.1", 0)) as free:
        script = script.replace("4040", str(free.getsockname()[1]))
    path = warm.path()
    env = {"PATH": path, "HOME": str(home), "OPENAI_BASE_URL": model_url, "OPENAI_API_KEY": "none"}
    with (home / "printed").open("w") as out:
        options = {"cwd": home, "env": env, "stdout": out, "start_new_session": True}
        with subprocess.Popen(["sh", "-ec", script], **options) as shell:
            try:
                assert shell.wait(240) == 0
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)  # What it started in the background.
    return (home / "printed").read_text()


def runnable():
    for page, words, printed in [
        ("topics.md", "track", "We use Postgres for everything."),
        ("track.md", "track", "Always use shelf 2."),
        ("org.md", "org show", "what we pay our suppliers"),
        ("hooks.md", "install-hooks", "settings.json"),
        ("http.md", "curl", "We host in Oslo."),
    ]:
        scripts = [script for script in sessions(page) if words in script]
        assert scripts
        yield from (pytest.param(script, printed, id=page) for script in scripts)


@pytest.mark.parametrize(("script", "printed"), list(runnable()))
def test_a_session_runs_as_written(home, script, printed):
    with serving(ROOT, None, "python examples/stand_in_model.py 0") as url:
        assert printed in follow(script, home, url)


@pytest.mark.parametrize("settings", documented("toml"), ids=lambda block: block.id)
def test_its_settings_load(tmp_path, settings):
    (tmp_path / "instar.toml").write_text(settings.code)
    load_config(tmp_path / "instar.toml")
