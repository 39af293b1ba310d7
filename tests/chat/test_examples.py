"""The example bots and the manual's first example, each run as a process against a fake."""

import os
import re
import socket
import time
from contextlib import asynccontextmanager

import anyio
import pytest

from tests.support import warm
from tests.support.manual import documented, each_examples, is_whole
from tests.support.models import fake_models
from tests.support.slack import BOT, CHANNEL

pytestmark = pytest.mark.anyio


def pointed_at(fake, examples, name, folder):
    fake.now = time.time
    settings = (examples / f"{name}.toml").read_text()
    copy = folder / f"{name}.toml"
    copy.write_text(settings.replace("enabled = true", f'enabled = true\nbase_url = "{fake.url}"'))
    return examples / f"{name}.py", copy


@asynccontextmanager
async def running(*arguments, **options):
    process = await anyio.open_process([warm.python(), *arguments], stderr=None, **options)
    try:
        yield process
    finally:
        process.terminate()
        await process.aclose()


async def converse(fake, start, member, stranger):
    async def answer(text, sender):
        count = len(fake.sent)
        await fake.say(text, **sender)
        return (await fake.until_sent(count + 1)).text

    async with start() as first:
        assert await answer("We will use Postgres for the ledger.", member) == "Noted."
        assert "owner" in await answer("Please refund order 4411.", member)
    async with start() as second:
        assert "Postgres for the ledger" in await answer("What have we decided?", member)
        assert await answer("Deploy the ledger to production.", stranger) != "Noted."
    assert (first.returncode, second.returncode, len(fake.sent)) == (0, 0, 4)


@each_examples("telegram_bot.py", "telegram_bot.toml")
async def test_the_telegram_bot_holds_a_conversation_across_a_restart(telegram, examples, tmp_path):
    command = pointed_at(telegram, examples, "telegram_bot", tmp_path)
    await converse(telegram, lambda: running(*command), {"user": 1002}, {"user": 5})


@each_examples("slack_bot.py", "slack_bot.toml")
async def test_the_slack_bot_holds_a_conversation_across_a_restart(slack, examples, tmp_path):
    command = pointed_at(slack, examples, "slack_bot", tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        slack.connect(f"http://127.0.0.1:{listener.getsockname()[1]}/slack/events")

        def start():
            return running(*command, "fd://0", stdin=listener)

        await converse(slack, start, {"user": "U0MEMBER"}, {"user": "U0OTHER", "channel": "D0X"})


@pytest.mark.parametrize(
    "code",
    [pytest.param(b.code, id=b.id) for b in documented("python", "chat.md") if is_whole(b.code)],
)
async def test_the_first_example_in_the_manual_runs(telegram, tmp_path, code):
    assert '{"enabled": True}' in code
    async with running(
        "-c", code.replace('{"enabled": True}', repr(telegram.settings())), cwd=tmp_path
    ):
        await telegram.say("hello")
        assert (await telegram.until_sent(1)).text == "You said: hello"


def read_databases(data):
    """A model that finds a choice of database, and takes it to replace any other."""
    text = data["message"]["text"]
    if not (named := re.search("Postgres|MongoDB", text)):
        return {"signals": []}
    others = [item["id"] for item in data["knownItems"] if named[0] not in item["text"]]
    stated = {"signal": "new-ref", "refKind": "decision", "stance": "firm", "quote": text}
    replaces = others[0] if others else None
    return {"signals": [stated | {"text": f"We use {named[0]}", "replaces": replaces}]}


@each_examples("slack_bot.py", "team_bot.toml")
async def test_a_team_disagrees_across_threads_until_its_owner_decides(slack, examples, tmp_path):
    program, _ = pointed_at(slack, examples, "slack_bot", tmp_path)
    _, settings = pointed_at(slack, examples, "team_bot", tmp_path)

    async def answer(user, text, channel=CHANNEL):
        count = len(slack.sent)
        await slack.say(f"<@{BOT}> {text}", user=user, channel=channel)
        return (await slack.until_sent(count + 1)).text

    async with fake_models() as model:
        model.on("topic-extraction", read_databases)
        model.on("arccheck", {"contradicts": [], "actsOn": []})
        env = os.environ | {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "test-only"}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            slack.connect(f"http://127.0.0.1:{listener.getsockname()[1]}/slack/events")
            command = program, settings, "fd://0"
            async with running(*command, stdin=listener, env=env):
                await answer("U0OWNER", "We use Postgres.")
                await answer("U0MEMBER", "nah, MongoDB")
                disputed = await answer("U0MEMBER", "Which database?")
                elsewhere = await answer("U0MEMBER", "Which database?", "C0OTHER")
                await answer("U0OWNER", "You are right, we use MongoDB.")
                decided = await answer("U0MEMBER", "Which database?")
    assert "STANDS: We use Postgres (by U0OWNER) AGAINST IT: We use MongoDB (by U0MEM" in disputed
    assert "MongoDB" not in disputed.partition("DISPUTED")[0]
    assert elsewhere == "Nothing so far."
    settled, _, withdrawn = decided.partition("WITHDRAWN")
    assert "SETTLED" in settled and "MongoDB" in settled and "Postgres" not in settled
    assert "Postgres" in withdrawn and "DISPUTED" not in decided
