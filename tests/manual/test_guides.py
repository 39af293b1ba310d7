"""Each guide, today's and each release's, followed as a reader would, with a stand-in model."""

import os
import re
import subprocess
import time
from contextlib import ExitStack

import anyio
import pytest

from tests.manual.test_tutorial import FILE_NAME, assert_shown, serving, steps_of
from tests.support import warm
from tests.support.manual import GUIDES, RELEASES, ROOT, blocks
from tests.support.slack import BOT, CHANNEL, fake_slack

TEAM_BOT = "team-bot.md"


def guides(is_wanted):
    """The text of each guide whose file name is wanted, once for each distinct list of steps."""
    manuals = {"today": {f"docs/guides/{page.name}": page.read_text() for page in GUIDES}}
    distinct = {}
    for manual, files in (manuals | RELEASES).items():
        for path, text in files.items():
            folder, _, name = path.rpartition("/")
            if folder == "docs/guides" and is_wanted(name):
                distinct.setdefault(steps_of(text), pytest.param(text, id=f"{manual}-{name}"))
    return list(distinct.values())


@pytest.fixture
def env(tmp_path):
    path = warm.path()
    with serving(ROOT, None, "python examples/stand_in_model.py 0") as url:
        yield {"PATH": path, "HOME": str(tmp_path), "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "no"}


def save_files(page, folder):
    for _, block in steps_of(page):
        if named := FILE_NAME.match(block):
            (folder / named[2]).write_text(block)


def type_commands(page, folder, env):
    """A command goes on in lines that are indented by four."""
    typed = "".join(block for kind, block in steps_of(page) if kind == "console")
    steps = re.findall(r"(?m)^\$ (.*\n(?:    .*\n)*)((?:[^$].*\n)*)", typed)
    assert steps
    call_id = ""
    for command, shown in steps:
        shell = ["sh", "-c", command.replace("CALL_ID", call_id)]
        done = subprocess.run(shell, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        call_id = done.stdout.split()[0] if "calls list" in command else call_id
        assert_shown(shown.replace("CALL_ID", call_id), done.stdout)


@pytest.mark.parametrize("page", guides(lambda name: name != TEAM_BOT))
def test_a_guide_prints_what_it_shows(page, tmp_path, env):
    save_files(page, tmp_path)
    type_commands(page, tmp_path, env)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("page", guides(lambda name: name == TEAM_BOT))
async def test_the_teams_bot_answers_as_shown(anyio_backend, page, tmp_path, env, monkeypatch):
    save_files(page, tmp_path)
    [chat] = blocks(page, "text")
    async with fake_slack(monkeypatch) as slack:
        slack.now = time.time
        with (tmp_path / "instar.toml").open("a") as settings:
            settings.write(f'base_url = "{slack.url}"\n')
        env |= {name: os.environ[name] for name in ("SLACK_BOT_TOKEN", "SLACK_SIGNING_SECRET")}
        with ExitStack() as stack:
            service = serving(tmp_path, env, "instar-proto serve --port 0 --json")
            url = await anyio.to_thread.run_sync(stack.enter_context, service)
            slack.connect(f"{url}/webhooks/slack")
            turns = re.findall(r"(\w+): @bot (.*)\nbot: (.*)", chat)
            for count, (user, text, answer) in enumerate(turns, 1):
                await slack.say(f"<@{BOT}> {text}", user=user, channel=CHANNEL)
                assert (await slack.until_sent(count)).text == answer
    type_commands(page, tmp_path, env)
