"""Telegram's Bot API, by long polling or by webhook."""

import hmac
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw, Struct, field

from instar_adapters.anyio import Driver
from instar_adapters.chat._http import Api, mended, secret
from instar_adapters.chat._platform import (
    Button,
    ChatError,
    Forged,
    Intake,
    StyledPlatform,
    logger,
    split,
)
from instar_adapters.chat._telegram_updates import (
    CallbackQuery,
    Envelope,
    Message,
    User,
    as_update,
    topic_id,
    units,
)
from instar_adapters.settings.chat import TelegramSettings
from instar_proto.errors import StateError, TooLarge, UsageError
from instar_proto.inbox import Run
from instar_proto.text import REDACTED, one_line, well_formed

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

_TOPIC = re.compile(r"telegram:(-?[0-9]{1,19})(?::([0-9]{1,19}))?")
_WANTED = ("message", "edited_message", "callback_query")
_ENTITIES = {"strike": "strikethrough", "quote": "blockquote"}
_MENTION = re.compile(r"(?<![\w/@.])(@[A-Za-z]\w{3,})", re.ASCII)
_POLL_SECONDS = 50
_MAX_DATA_BYTES = 64
_MAX_ANSWER_LENGTH = 200


class _Hints(Struct, frozen=True):
    retry_after: float = 1
    migrate_to_chat_id: int | None = None


class _Response(Struct, frozen=True):
    ok: bool
    result: Raw = Raw(b"null")
    description: str = ""
    parameters: _Hints = field(default_factory=_Hints)


class _Numbered(Struct, frozen=True):
    update_id: int


class _Sent(Struct, frozen=True):
    message_id: int


class _WebhookInfo(Struct, frozen=True):
    url: str = ""
    pending_update_count: int = 0
    last_error_message: str = ""


class _Created(Struct, frozen=True):
    message_thread_id: int


class Telegram(StyledPlatform):
    name = "telegram"
    max_length = 4096

    def __init__(self, settings: TelegramSettings, driver: Driver) -> None:
        self._settings = settings
        self._driver = driver
        self._token = secret("TELEGRAM_BOT_TOKEN", r"\d+:[\w-]+", "the token from @BotFather")
        self._webhook_secret = ""
        if settings.updates == "webhook":
            wanted = "1 to 256 of A-Z a-z 0-9 _ -"
            self._webhook_secret = secret("TELEGRAM_WEBHOOK_SECRET", r"[\w-]{1,256}", wanted)
        url = f"{settings.base_url.rstrip('/')}/bot{self._token}"
        self._api = Api(driver, "Telegram", url, _wait_hint)
        self._bot: User | None = None
        if settings.operator_chat is not None:
            self.operator_topic = topic_id(settings.operator_chat)

    async def send(
        self, topic: str, text: str, buttons: Sequence[Button] = (), runs: Sequence[Run] = ()
    ) -> str:
        chat, thread = _address(topic)
        if not all(0 < len(button.data.encode()) <= _MAX_DATA_BYTES for button in buttons):
            raise TooLarge(f"a button's data must be 1 to {_MAX_DATA_BYTES} bytes")
        row = [{"text": button.label, "callback_data": button.data} for button in buttons]
        sent = await self._call(
            "sendMessage",
            _Sent,
            chat_id=chat,
            message_thread_id=thread,
            text=text,
            entities=_entities(runs) or None,
            reply_markup={"inline_keyboard": [row]} if row else None,
            # Telegram fetches a link to preview it, which would use up a private one.
            link_preview_options={"is_disabled": True},
        )
        return str(sent.message_id)

    async def remove_buttons(self, topic: str, message_id: str) -> None:
        if not re.fullmatch("[0-9]{1,19}", message_id):
            raise UsageError("a Telegram message's id is a number")
        try:
            await self._call(
                "editMessageReplyMarkup",
                Raw,
                chat_id=_address(topic)[0],
                message_id=int(message_id),
                reply_markup={"inline_keyboard": []},
            )
        except ChatError as error:
            if not re.search("message is not modified|message to edit not found", str(error)):
                raise

    async def create_topic(self, chat: str, name: str) -> str:
        chat_id = _address(chat)[0]
        created = await self._call("createForumTopic", _Created, chat_id=chat_id, name=name)
        return topic_id(chat_id, created.message_thread_id)

    async def check(self) -> str:
        signed_in = f"signed in as @{(await self._me()).username}"
        if self._settings.updates == "off":
            return signed_in
        try:
            hook = await self._call("getWebhookInfo", _WebhookInfo)
        except ChatError:
            return f"{signed_in}; it would not say whether a webhook is set"
        self._require_reachable(hook)
        return signed_in

    def _require_reachable(self, hook: _WebhookInfo) -> None:
        host = urlsplit(hook.url).hostname  # Its path may be a secret.
        if self._settings.updates == "polling":
            if hook.url:
                raise ChatError(
                    f"a webhook to {host} is set, so polling hears nothing",
                    fix='call the Bot API\'s deleteWebhook, or set updates = "webhook"',
                )
        elif not (hook.url or self._settings.webhook_url):
            raise ChatError("no webhook is set, so no update comes", fix="set webhook_url")
        elif hook.pending_update_count and hook.last_error_message:
            raise ChatError(
                f"{hook.pending_update_count:,} updates wait, as the webhook to {host} fails:"
                f" {one_line(hook.last_error_message, 200)}",
                fix="check that the service runs, and that the webhook's URL leads to it",
            )

    async def listen(self, intake: Intake) -> None:
        if self._settings.updates == "polling":
            await self._poll(intake)
        elif self._settings.webhook_url:
            await self._call(
                "setWebhook",
                Raw,
                url=self._settings.webhook_url,
                secret_token=self._webhook_secret,
                allowed_updates=_WANTED,
                max_connections=1,  # With more, updates overtake one another.
            )

    async def webhook(self, headers: Mapping[str, str], body: bytes, intake: Intake) -> str:
        if not self._webhook_secret:
            return await super().webhook(headers, body, intake)
        given = headers.get("x-telegram-bot-api-secret-token", "")
        if not hmac.compare_digest(given.encode(), self._webhook_secret.encode()):
            raise Forged("the secret token is wrong")
        try:
            body = mended(body)
            msgspec.json.decode(body, type=_Numbered)
        except (ValueError, RecursionError):
            raise UsageError("the body is not a Telegram update") from None
        await self._take(body, intake)
        return ""

    async def _poll(self, intake: Intake) -> None:
        clock, offset = self._driver.clock, None
        while True:
            asked_at = clock.now()
            batch = await self._call(
                "getUpdates",
                list[Raw],
                offset=offset,
                timeout=_POLL_SECONDS,
                allowed_updates=_WANTED,
            )
            # An offset is needed only once, and after a quiet week ids may start lower.
            offset = None
            for body in batch:
                await self._take(body, intake)
                offset = msgspec.json.decode(body, type=_Numbered).update_id + 1
            if not batch:  # A server that ignores the timeout must not make us spin.
                await clock.sleep(min(1, asked_at + 1 - clock.now()))

    async def _take(self, body: bytes | Raw, intake: Intake) -> None:
        """An update that can never be stored is skipped, or it would come back for ever."""
        bot = await self._me()
        try:
            envelope = msgspec.json.decode(body, type=Envelope)
            if envelope.callback_query:
                await self._answer(envelope.callback_query, intake)
            if envelope.message:
                await _note_name(envelope.message, intake)
            if update := as_update(envelope, bot, self._settings.direct_chats):
                await intake.put(update)
        except StateError:
            raise  # We are shutting down, and the update is not at fault.
        except (ValueError, RecursionError) as error:
            logger.warning("skipped a malformed Telegram update: %s", type(error).__name__)

    async def _answer(self, query: CallbackQuery, intake: Intake) -> None:
        press = query.as_press()
        answer = await intake.press(press) if press else None
        parts = split(well_formed(answer or ""), _MAX_ANSWER_LENGTH)
        try:
            text = parts[0] if parts else None
            await self._call("answerCallbackQuery", Raw, callback_query_id=query.id, text=text)
        except ChatError as error:
            self._driver.report("answering a button", error)  # The press has acted all the same.

    async def _me(self) -> User:
        if self._bot is None:
            self._bot = await self._call("getMe", User)
        return self._bot

    async def _call(self, method: str, result: type[T], **arguments: Any) -> T:
        seconds = 30 + arguments.get("timeout", 0)
        for _ in range(2):
            response = await self._api.post(method, arguments, seconds)
            try:
                answer = msgspec.json.decode(mended(response.content), type=_Response)
                if answer.ok:
                    return msgspec.json.decode(answer.result, type=result)
            except ValueError:
                answer = _Response(False, description="the answer is not the Bot API's")
            if answer.parameters.migrate_to_chat_id is None:
                break
            arguments["chat_id"] = answer.parameters.migrate_to_chat_id
        reason = one_line(answer.description.replace(self._token, REDACTED), 200)
        status = response.status_code
        raise ChatError(f"Telegram {method} got {status}: {reason}", permanent=status in (400, 403))


def _entities(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Telegram finds @names in any text but code, and code may lie only in a quotation."""
    entities: list[dict[str, Any]] = []
    last: dict[tuple[str, str | None], dict[str, Any]] = {}
    offset = 0
    for run in runs:
        for n, piece in enumerate(_MENTION.split(run.text)):
            styles = {*run.styles, *["code"] * (n % 2)}
            if run.url:
                styles = (styles - {"code"}) | {"text_link"}
            elif fixed := styles & {"code", "pre"}:
                styles = {max(fixed)} | (styles & {"quote"})
            for style in sorted(styles) if piece else ():
                key = (style, run.url if style == "text_link" else None)
                if key not in last or last[key]["offset"] + last[key]["length"] != offset:
                    last[key] = {"type": _ENTITIES.get(style, style), "offset": offset, "length": 0}
                    last[key] |= {"url": key[1]} if key[1] else {}
                    entities.append(last[key])
                last[key]["length"] += units(piece)
            offset += units(piece)
    return entities


async def _note_name(message: Message, intake: Intake) -> None:
    if not message.is_topic_message:
        return
    parent = message.reply_to_message
    if (title := message.forum_topic_created or message.forum_topic_edited) and title.name:
        await intake.name(message.topic, title.name)
    elif parent and (title := parent.forum_topic_created) and title.name:
        await intake.name(message.topic, title.name, current=False)


def _address(topic: str) -> tuple[int, int | None]:
    match = _TOPIC.fullmatch(topic)
    if match is None:
        raise UsageError("a Telegram topic is telegram:CHAT or telegram:CHAT:THREAD, in numbers")
    thread = int(match[2] or 1)
    return int(match[1]), None if thread == 1 else thread  # General is 1, and must go unnamed.


def _wait_hint(response: "httpx.Response") -> float:
    return msgspec.json.decode(response.content, type=_Response).parameters.retry_after
