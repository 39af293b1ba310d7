"""Telegram's Bot API on loopback, with the real one's rules.

    async with fake_telegram(monkeypatch) as telegram:
        async with Harness.open(config={"telegram": telegram.settings()}, setup=...) as kit:
            await telegram.say("hello")  # returns once the bot has stored it
            await kit.idle()             # ... and now it has been handled and answered
            assert telegram.texts() == ["hi"]

`sent` holds the bot's messages, `await telegram.until_sent(n)` waits for the n-th, and
`await telegram.press(message, 0)` presses a button and gives the bot's answer.
"""

import itertools
import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from instar_proto.sim._host import START
from tests.support.loopback import serving

TOKEN = "7000000001:AAtest-only_token-of-the-fake-telegram"
BOT = {"id": 7000000001, "is_bot": True, "first_name": "Bot", "username": "instar_bot"}
USER = 42
FORUM = -1001234567890

_PATIENCE_SECONDS = 30


@dataclass
class Sent:
    """`buttons` are (label, data) pairs, and become empty when the bot removes them."""

    message_id: int
    chat: int
    thread: int | None
    text: str
    buttons: list[tuple[str, str]]
    styled: list[tuple[str, str]]
    """The type, or the URL, and the text of each entity."""


class Refusal(Exception):
    def __init__(self, status, description, **parameters):
        self.status = status
        self.body = {"ok": False, "error_code": status, "description": description}
        if parameters:
            self.body["parameters"] = parameters


class FakeChat:
    """What the fakes of all platforms share."""

    url: str

    def __init__(self):
        self.sent = []
        self.calls = []
        """(method, arguments) of every call."""
        self._changed = anyio.Event()

    def settings(self, **more):
        return {"enabled": True, "base_url": self.url, **more}

    async def until_sent(self, count):
        """Wait until the bot has sent so many messages in all, and give that one."""
        await self.until(lambda: len(self.sent) >= count)
        return self.sent[count - 1]

    async def until(self, test):
        """Wait until `test()` holds after a call."""
        with anyio.fail_after(_PATIENCE_SECONDS):
            while not test():
                await self._changed.wait()

    def _notify(self):
        self._changed.set()
        self._changed = anyio.Event()


class FakeTelegram(FakeChat):
    def __init__(self):
        super().__init__()
        self.unconfirmed = []
        self.topics = {}
        """(chat, thread) to name."""
        self.answers = {}
        self.webhook = None
        self.now = lambda: START
        """Dates the messages. After advancing a Harness, set it to `kit.clock.now`."""
        self._failures = {}
        self._ids = itertools.count(100)
        self._poller = None
        self.app = Starlette(routes=[Route("/bot{token}/{method}", self._serve, methods=["POST"])])

    def texts(self, chat=None):
        return [message.text for message in self.sent if chat in (None, message.chat)]

    def fail(self, method, status, description="Failed", *, times=1, **parameters):
        """Refuse the next calls of a method."""
        refusals = [Refusal(status, description, **parameters) for _ in range(times)]
        self._failures.setdefault(method, []).extend(refusals)

    def message(self, text=None, *, user=USER, chat=None, thread=None, **more):
        """A user's message, in their private chat unless another is named."""
        message = {
            "message_id": next(self._ids),
            "date": int(self.now()),
            "from": {"id": user, "is_bot": False, "first_name": "User"},
            "chat": _chat(chat or user),
        }
        if text is not None:
            message |= {"text": text, "entities": _entities(text)}
        if thread is not None:
            name = self.topics.setdefault((chat, thread), f"Topic {thread}")
            creation = {"message_id": thread, "chat": _chat(chat), "from": BOT}
            message |= {
                "is_topic_message": True,
                "message_thread_id": thread,
                "reply_to_message": creation | {"forum_topic_created": {"name": name}},
            }
        return message | more

    def queue(self, **content):
        """Add an update, such as `message=...`, without waiting for the bot."""
        update = {"update_id": next(self._ids), **content}
        self.unconfirmed.append(update)
        self._notify()
        return update

    async def deliver(self, **content):
        """Add an update, and wait until the bot has confirmed it."""
        update = self.queue(**content)
        await self.until(lambda: update not in self.unconfirmed)
        return update

    async def say(self, text, **where):
        return (await self.deliver(message=self.message(text, **where)))["message"]

    async def edit(self, message, text):
        await self.deliver(edited_message=message | {"text": text, "entities": _entities(text)})

    async def open_topic(self, name, *, chat=FORUM):
        """A user creates a forum topic. Gives its thread id."""
        thread = next(self._ids)
        self.topics[chat, thread] = name
        created = self.message(chat=chat, thread=thread, forum_topic_created={"name": name})
        del created["reply_to_message"]
        await self.deliver(message=created)
        return thread

    async def press(self, message, button, *, user=USER):
        """Press a `Sent` message's button, by its index or with any data. Gives the answer."""
        query = {
            "id": str(next(self._ids)),
            "from": {"id": user, "is_bot": False, "first_name": "User"},
            "message": {"message_id": message.message_id, "chat": _chat(message.chat), "date": 1},
            "data": message.buttons[button][1] if isinstance(button, int) else button,
        }
        await self.deliver(callback_query=query)
        await self.until(lambda: query["id"] in self.answers)
        return self.answers[query["id"]]

    async def _serve(self, request):
        method, arguments = request.path_params["method"], await request.json()
        self.calls.append((method, arguments))
        try:
            if request.path_params["token"] != TOKEN:
                raise Refusal(401, "Unauthorized")
            if self._failures.get(method):
                raise self._failures[method].pop(0)
            result = await getattr(self, f"_{method}")(**arguments)
            # As Telegram does, escape all that is not ASCII.
            return Response(json.dumps({"ok": True, "result": result}))
        except Refusal as refusal:
            return JSONResponse(refusal.body, refusal.status)
        finally:
            self._notify()

    async def _getMe(self):
        return BOT

    async def _setWebhook(self, **webhook):
        self.webhook = webhook
        return True

    async def _getWebhookInfo(self):
        return {"url": "", "pending_update_count": len(self.unconfirmed), **(self.webhook or {})}

    async def _getUpdates(self, offset=0, timeout=0, limit=100, allowed_updates=()):
        if self.webhook:
            raise Refusal(409, "Conflict: can't use getUpdates method while webhook is active")
        self.unconfirmed = [update for update in self.unconfirmed if update["update_id"] >= offset]
        self._poller = me = object()
        self._notify()
        with anyio.move_on_after(timeout):
            while not self.unconfirmed and self._poller is me:
                await self._changed.wait()
        if self._poller is not me:
            raise Refusal(409, "Conflict: terminated by other getUpdates request")
        return self.unconfirmed[:limit]

    async def _sendMessage(
        self,
        chat_id,
        text,
        message_thread_id=None,
        reply_markup=None,
        link_preview_options=None,
        entities=(),
    ):
        if not text.strip():
            raise Refusal(400, "Bad Request: message text is empty")
        if _units(text) > 4096:
            raise Refusal(400, "Bad Request: message is too long")
        if message_thread_id is not None and (chat_id, message_thread_id) not in self.topics:
            raise Refusal(400, "Bad Request: message thread not found")
        styled = _styled(text, entities)
        sent = Sent(
            next(self._ids), chat_id, message_thread_id, text, _buttons(reply_markup), styled
        )
        self.sent.append(sent)
        return {"message_id": sent.message_id, "chat": _chat(chat_id), "from": BOT, "text": text}

    async def _editMessageReplyMarkup(self, chat_id, message_id, reply_markup=None):
        for sent in self.sent:
            if (sent.chat, sent.message_id) == (chat_id, message_id):
                if sent.buttons == _buttons(reply_markup):
                    raise Refusal(400, "Bad Request: message is not modified")
                sent.buttons = _buttons(reply_markup)
                return {"message_id": message_id, "chat": _chat(chat_id)}
        raise Refusal(400, "Bad Request: message to edit not found")

    async def _answerCallbackQuery(self, callback_query_id, text=""):
        if len(text) > 200:
            raise Refusal(400, "Bad Request: MESSAGE_TOO_LONG")
        self.answers[callback_query_id] = text
        return True

    async def _createForumTopic(self, chat_id, name):
        if chat_id > 0 or not 1 <= len(name) <= 128:
            raise Refusal(400, "Bad Request: the chat is not a forum, or the name does not fit")
        thread = next(self._ids)
        self.topics[chat_id, thread] = name
        return {"message_thread_id": thread, "name": name}


def _chat(chat_id):
    return {"id": chat_id, "type": "private" if chat_id > 0 else "supergroup"}


def _units(text):
    return len(text.encode("utf-16-le")) // 2


def _entities(text):
    return [
        {
            "type": "mention" if match[0][0] == "@" else "bot_command",
            "offset": _units(text[: match.start()]),
            "length": _units(match[0]),
        }
        for match in re.finditer(r"(?<!\S)(?:@\w+|/\w+(?:@\w+)?)", text)
    ]


def _styled(text, entities):
    units, styled = text.encode("utf-16-le"), []
    for entity in entities[:100]:
        start, end = entity["offset"], entity["offset"] + entity["length"]
        if not 0 <= start < end <= _units(text):
            raise Refusal(400, "Bad Request: entity ends after the end of the text")
        styled.append(
            (entity.get("url", entity["type"]), units[2 * start : 2 * end].decode("utf-16-le"))
        )
    return styled


def _buttons(markup):
    rows = markup["inline_keyboard"] if markup else []
    buttons = [(button["text"], button["callback_data"]) for row in rows for button in row]
    if not all(1 <= len(data.encode()) <= 64 for _, data in buttons):
        raise Refusal(400, "Bad Request: BUTTON_DATA_INVALID")
    return buttons


@asynccontextmanager
async def fake_telegram(monkeypatch):
    """Serves the fake, and puts its token in the environment."""
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", TOKEN)
    telegram = FakeTelegram()
    async with serving(telegram.app) as telegram.url:
        try:
            yield telegram
        finally:
            telegram._poller = None
            telegram._notify()
