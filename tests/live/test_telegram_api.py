"""The Telegram adapter against npm's telegram-test-api, which others wrote from the same docs."""

import shutil
import subprocess
import time
from pathlib import Path

import anyio
import httpx
import pytest

from instar_adapters import Instar
from instar_adapters.chat import Button

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(300)]

VERSION = "4.2.1"
FOLDER = Path(__file__).parents[2] / ".cache" / f"telegram-test-api-{VERSION}"
TOKEN = "666:test-only"
ADA = {"id": 42, "is_bot": False, "first_name": "Ada"}
SERVER = """
const server = new (require("telegram-test-api"))({host: "127.0.0.1"});
server.config.port = 0;
server.start().then(() => console.log(server.server.address().port));
"""


@pytest.fixture(scope="module")
def installed():
    assert shutil.which("npm") and shutil.which("node"), "this test needs npm and node on PATH"
    if not (FOLDER / "installed").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        flags = ["--no-save", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
        command = ["npm", "install", "--prefix", FOLDER, *flags, f"telegram-test-api@{VERSION}"]
        subprocess.run(command, check=True)
        (FOLDER / "installed").touch()


@pytest.fixture
def server(installed, monkeypatch):
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", TOKEN)
    with subprocess.Popen(["node", "-e", SERVER], cwd=FOLDER, stdout=subprocess.PIPE) as node:
        try:
            yield f"http://127.0.0.1:{int(node.stdout.readline())}"
        finally:
            node.terminate()


async def read(client, chat, count):
    """The bot's next messages. The server can only be polled."""
    found = []
    with anyio.fail_after(30):
        while len(found) < count:
            response = await client.post("/getUpdates", json={"token": TOKEN, "chatId": chat})
            found += [update["message"] for update in response.json()["result"]]
            await anyio.sleep(0.05)
    return found


async def test_a_conversation_with_a_forum_topic_a_long_answer_and_a_button(server):
    presses, was_pressed = [], anyio.Event()

    async def agent(context, text):
        return "word " * 1000 if text == "long" else f"You said: {text}"

    async def pressed(press):
        presses.append(press)
        was_pressed.set()
        return "Granted."

    config = {"telegram": {"enabled": True, "base_url": server}}
    async with (
        Instar.open(":memory:", config=config) as instar,
        httpx.AsyncClient(base_url=server) as client,
    ):
        instar.chats.answer_with(agent)
        instar.chats.on_press("tc:", pressed)
        ada = {"botToken": TOKEN, "from": ADA, "date": int(time.time())}
        private = {"id": 42, "type": "private"}

        await client.post("/sendMessage", json=ada | {"chat": private, "text": "long"})
        parts = await read(client, 42, 2)
        assert "".join(part["text"] for part in parts) == ("word " * 1000).rstrip()

        in_topic = {
            "chat": {"id": -100, "type": "supergroup"},
            "is_topic_message": True,
            "message_thread_id": 7,
            "text": "@TestNameBot héllo 😀",
            "entities": [{"type": "mention", "offset": 0, "length": 12}],
        }
        await client.post("/sendMessage", json=ada | in_topic)
        (answer,) = await read(client, -100, 1)
        assert (answer["text"], answer["message_thread_id"]) == ("You said: héllo 😀", 7)

        asked = await instar.chats.send("telegram:42", "May I?", buttons=[Button("Yes", "tc:g:1")])
        (prompt,) = await read(client, 42, 1)
        data = prompt["reply_markup"]["inline_keyboard"][0][0]["callback_data"]
        message = {"message_id": int(asked), "chat": private}
        await client.post("/sendCallback", json=ada | {"message": message, "data": data})
        with anyio.fail_after(30):
            await was_pressed.wait()
        assert [(p.sender, p.message_id, p.data) for p in presses] == [("42", asked, "tc:g:1")]

        await instar.chats.remove_buttons("telegram:42", asked)
        history = (await client.post("/getUpdatesHistory", json={"token": TOKEN})).json()["result"]
        (edited,) = [entry for entry in history if str(entry["messageId"]) == asked]
        assert edited["message"]["reply_markup"] == {"inline_keyboard": []}
