"""Telegram: what its updates mean to us, and its Bot API, by long polling or by webhook."""

import hmac
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import astuple, replace

from instar_adapters._http import decode_body
from instar_adapters.anyio import Driver
from instar_adapters.chat._api import Api, secret, skipping_malformed
from instar_adapters.chat._platform import (
    NOT_SHOWN,
    Button,
    ChatError,
    Forged,
    Intake,
    Press,
    StyledPlatform,
    split,
)
from instar_adapters.settings import TelegramSettings
from instar_proto import message as core
from instar_proto.errors import TooLarge, UsageError
from instar_proto.inbox import StyledText, Update, forwarded, with_attachments
from instar_proto.text import REDACTED, one_line, well_formed

if TYPE_CHECKING:
    import httpx


# Updates
#
# Each class has only the fields that we read.


_QUOTES = ("blockquote", "expandable_blockquote", "pullquote")


class RichText:
    """A rich message as plain text. Telegram often adds kinds of block, so this goes by fields."""

    def __init__(self, message: Any) -> None:
        self._mentions: list[dict[str, Any]] = []
        self.text = self._block(message).strip()

    def addresses(self, bot_id: int, username: str) -> bool:
        for part in tuple(self._mentions):
            user = part.get("user")
            name = str(part.get("username") or self._inline(part.get("text"))).rpartition("@")[2]
            is_bare_command = name.startswith("/") and self.text.startswith(name)
            is_by_id = isinstance(user, dict) and user.get("id") == bot_id
            if is_by_id or is_bare_command or (not user and name.lower() == username.lower()):
                return True
        return False

    def _block(self, block: Any) -> str:
        if isinstance(block, list):
            return "\n".join(filter(None, map(self._block, block)))
        if not isinstance(block, dict):
            return ""
        rows = [row for row in block.get("cells") or () if isinstance(row, list)]
        parts = [
            self._inline(block.get("summary")),
            self._inline(block),
            self._block(block.get("blocks")),
            self._block(block.get("items")),
            *(" | ".join(map(self._inline, row)) for row in rows),
            self._inline(block.get("caption")),
            self._inline(block.get("credit")),
        ]
        text = "\n".join(filter(None, parts))
        if block.get("type") in _QUOTES:
            return "\n".join(f"> {line}" for line in text.splitlines())
        if block.get("type") == "pre":
            return f"```\n{text}\n```"
        box = ("[x]" if block.get("is_checked") else "[ ]") if block.get("has_checkbox") else ""
        return " ".join(filter(None, [self._inline(block.get("label")), box, text]))

    def _inline(self, part: Any) -> str:
        if isinstance(part, list):
            return "".join(map(self._inline, part))
        if not isinstance(part, dict):
            return part if isinstance(part, str) else ""
        if part.get("type") in ("mention", "text_mention", "bot_command"):
            self._mentions.append(part)
        text = self._inline(
            part.get("text") or part.get("expression") or part.get("alternative_text")
        )
        url = part.get("url")
        return f"{text} ({url})" if isinstance(url, str) and text not in url else text


_MAX_LENGTH = 4096
"""An app cuts a longer text into several messages, at a gap in the second half of each."""
_MARKED: dict[str, Callable[[str, str], str]] = {
    "blockquote": lambda text, _: "\n> " + text.replace("\n", "\n> "),
    "expandable_blockquote": lambda text, _: "\n> " + text.replace("\n", "\n> "),
    "pre": lambda text, _: f"```\n{text}\n```",
    "text_link": lambda text, url: f"{text} ({url})",
}


class User(Struct, frozen=True):
    id: int
    is_bot: bool = False
    username: str = ""
    first_name: str = ""


class Chat(Struct, frozen=True):
    id: int
    type: str = ""
    title: str = ""


class Origin(Struct, frozen=True):
    """Who first wrote a forwarded message."""

    sender_user: User | None = None
    sender_user_name: str = ""
    sender_chat: Chat | None = None
    chat: Chat | None = None

    @property
    def name(self) -> str:
        if chat := self.sender_chat or self.chat:
            return chat.title
        return self.sender_user.first_name if self.sender_user else self.sender_user_name


class Entity(Struct, frozen=True):
    type: str = ""
    offset: int = 0
    length: int = 0
    user: User | None = None
    url: str = ""


class Attachment(Struct, frozen=True):
    """Anything that a message carries beside its text."""

    file_name: str = ""
    emoji: str = ""
    title: str = ""
    question: str = ""
    address: str = ""
    first_name: str = ""
    phone_number: str = ""
    latitude: float | None = None
    longitude: float | None = None

    @property
    def details(self) -> str:
        return ", ".join(str(value) for value in astuple(self) if value not in ("", None))


class Title(Struct, frozen=True):
    name: str | None = None


class Quote(Struct, frozen=True):
    """The part of a message that a reply picks out."""

    text: str = ""


class Message(Struct, frozen=True):
    message_id: int
    chat: Chat
    date: float | None = None
    author: User | None = field(name="from", default=None)
    sender_chat: Chat | None = None
    is_automatic_forward: bool = False
    is_topic_message: bool = False
    message_thread_id: int | None = None
    forward_origin: Origin | None = None
    forward_date: float | None = None
    """All that a server before Bot API 7 is sure to give of a forward."""
    via_bot: User | None = None
    text: str = ""
    rich_message: Any = None
    caption: str = ""
    entities: tuple[Entity, ...] = ()
    caption_entities: tuple[Entity, ...] = ()
    reply_to_message: "Message | None" = None
    quote: Quote | None = None
    forum_topic_created: Title | None = None
    forum_topic_edited: Title | None = None
    media_group_id: str | None = None
    photo: tuple[Attachment, ...] = ()
    animation: Attachment | None = None
    audio: Attachment | None = None
    checklist: Attachment | None = None
    contact: Attachment | None = None
    dice: Attachment | None = None
    document: Attachment | None = None
    location: Attachment | None = None
    paid_media: Attachment | None = None
    poll: Attachment | None = None
    sticker: Attachment | None = None
    story: Attachment | None = None
    venue: Attachment | None = None
    video: Attachment | None = None
    video_note: Attachment | None = None
    voice: Attachment | None = None

    @property
    def attachments(self) -> list[str]:
        """The attachment, in words.

        Only the first counts: an animation also comes as a document, and a venue as a location.
        """
        in_words = {
            "a venue": self.venue,
            "a location": self.location,
            "a contact": self.contact,
            "a sticker": self.sticker,
        }
        not_shown = {
            "a photo": self.photo[0] if self.photo else None,
            "a voice note": self.voice,
            "an animation": self.animation,
            "a video": self.video or self.video_note,
            "an audio file": self.audio,
            "a file": self.document,
            "a poll": self.poll,
            "a checklist": self.checklist,
            "a throw of dice": self.dice,
            "a story": self.story,
            "paid media": self.paid_media,
        }
        return [
            ", ".join(filter(None, [kind, thing.details, NOT_SHOWN if kind in not_shown else ""]))
            for kind, thing in (in_words | not_shown).items()
            if thing
        ][:1]

    @property
    def words(self) -> str:
        """The message's text, with what its entities set apart or hide put back as typed."""
        rest = (self.text or self.caption).encode("utf-16-le")
        marked = [each for each in self.entities or self.caption_entities if each.type in _MARKED]
        done, start = [], 0
        for entity in sorted(marked, key=lambda each: (each.offset, -each.length)):
            if (begin := 2 * entity.offset) >= start:
                end = begin + 2 * max(0, entity.length)
                text = _decoded(rest[begin:end])
                done += [_decoded(rest[start:begin]), _MARKED[entity.type](text, entity.url)]
                start = end
        return (
            "".join([*done, _decoded(rest[start:])]).strip("\n") or RichText(self.rich_message).text
        )

    @property
    def is_forward(self) -> bool:
        return bool(self.forward_origin or self.forward_date)

    @property
    def topic(self) -> str:
        # A reply outside any forum topic has a thread id too.
        return _topic_id(self.chat.id, self.message_thread_id if self.is_topic_message else None)


class CallbackQuery(Struct, frozen=True):
    id: str | int
    presser: User = field(name="from")
    message: Message | None = None
    data: str = ""

    def as_press(self) -> Press | None:
        if self.message is None:
            return None
        message = self.message
        return Press(message.topic, str(message.message_id), str(self.presser.id), self.data)


class Envelope(Struct, frozen=True):
    """What Telegram calls an update."""

    update_id: int
    message: Message | None = None
    edited_message: Message | None = None
    callback_query: CallbackQuery | None = None


def _topic_id(chat: int, thread: int | None = None) -> str:
    return f"telegram:{chat}" if thread is None else f"telegram:{chat}:{thread}"


def _utf16_length(text: str) -> int:
    """A text's length as Telegram counts it."""
    return len(text.encode("utf-16-le")) // 2


def _decoded(utf16: bytes) -> str:
    return utf16.decode("utf-16-le", errors="replace")


def _as_update(envelope: Envelope, bot: User, direct_chats: tuple[int, ...]) -> Update | None:
    """The envelope as an `Update`, or None unless a person sent or changed something."""
    message = envelope.message or envelope.edited_message
    if message is None or message.is_automatic_forward:
        return None
    # Someone who writes in a chat's name has a bot as a stand-in, shared with all such people.
    sender = message.sender_chat or message.author
    if sender is None or (isinstance(sender, User) and sender.is_bot):
        return None
    text = with_attachments(_without_bots_name(message.words, bot), message.attachments)
    is_edit, size = envelope.message is None, _utf16_length(message.text)
    if message.location if is_edit else not text:  # A live location is edited as it moves.
        return None
    joiner = "" if size == _MAX_LENGTH and not message.is_forward else "\n"
    quoted = _replied_to(message, bot)
    is_direct = message.chat.type == "private" or message.chat.id in direct_chats
    update = Update(
        id=f"edit {envelope.update_id}" if is_edit else str(message.message_id),
        topic=message.topic,
        message_id=str(message.message_id),
        text=text,
        sender=str(sender.id),
        sender_name=(sender.first_name or None) if isinstance(sender, User) else None,
        kind="message" if not is_edit else "edit" if text else "deletion",
        directed=is_direct or (quoted is not None and quoted.author == "agent"),
        replies_to=quoted,
        at=message.date,
        joiner=joiner if size >= _MAX_LENGTH // 2 or message.media_group_id else None,
    )
    if message.is_forward:
        return forwarded(update, (message.forward_origin or Origin()).name)
    if message.via_bot:
        return forwarded(update, f"@{message.via_bot.username}")
    # Only now, as a mention in another's words addresses nobody here.
    if _mentions(message, bot) or RichText(message.rich_message).addresses(bot.id, bot.username):
        return replace(update, directed=True, is_mention=True)
    return update


def _without_bots_name(text: str, bot: User) -> str:
    """The text without the bot's name, where that opens it or ends its opening command."""
    name = rf"@{re.escape(bot.username)}\b"
    return re.sub(rf"(?i)^(?:\s*+{name}[\s,:]*+(?=.)|(/\w++){name})", r"\1", text)


def _replied_to(message: Message, bot: User) -> core.Message | None:
    parent, picked = message.reply_to_message, message.quote.text if message.quote else ""
    # Each plain message in a forum topic "replies" to its creation, which may be the bot's.
    if parent is None or parent.forum_topic_created is not None:
        return core.Message("", "system", picked) if picked else None  # From another chat.
    text = picked or with_attachments(parent.words, parent.attachments)
    who = parent.sender_chat or parent.author
    if parent.author and parent.author.id == bot.id:
        return core.Message(str(parent.message_id), "agent", text, None, parent.date)
    is_own = not (parent.is_forward or parent.via_bot or (isinstance(who, User) and who.is_bot))
    author: core.Author = "user" if is_own else "system"
    sender = str(who.id) if who else None
    return core.Message(str(parent.message_id), author, text, sender, parent.date)


def _mentions(message: Message, bot: User) -> bool:
    utf16, ours = (message.text or message.caption).encode("utf-16-le"), bot.username.lower()
    for entity in message.entities or message.caption_entities:
        if entity.user and entity.user.id == bot.id:
            return True
        if entity.type in ("mention", "bot_command"):
            span = utf16[2 * entity.offset : 2 * (entity.offset + entity.length)]
            _, at, name = _decoded(span).partition("@")
            if name.lower() == ours if at else entity.offset == 0:
                return True
    return False


# The Bot API


T = TypeVar("T")

_TOPIC = re.compile(r"telegram:(-?[0-9]{1,19})(?::([0-9]{1,19}))?")
_UPDATE_KINDS = ("message", "edited_message", "callback_query")
_ENTITIES = {"strike": "strikethrough", "quote": "blockquote"}
_MENTION = re.compile(r"(?<![\w/@.])(@[A-Za-z]\w{3,})", re.ASCII)
_POLL_SECONDS = 50
_MAX_DATA_BYTES = 64
_MAX_ANSWER_LENGTH = 200


class _Parameters(Struct, frozen=True):
    retry_after: float = 1
    migrate_to_chat_id: int | None = None


class _Response(Struct, frozen=True):
    ok: bool
    result: Raw = Raw(b"null")
    description: str = ""
    parameters: _Parameters = field(default_factory=_Parameters)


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
    """A Telegram bot. Its topics are `telegram:CHAT`, or in a forum `telegram:CHAT:THREAD`."""

    name = "telegram"
    max_length = _MAX_LENGTH

    def __init__(self, settings: TelegramSettings, driver: Driver) -> None:
        self._settings = settings
        self._driver = driver
        self._token = secret("TELEGRAM_BOT_TOKEN", r"\d+:[\w-]+", "the token from @BotFather")
        self._webhook_secret = ""
        if settings.updates == "webhook":
            wanted = "1 to 256 of A-Z a-z 0-9 _ -"
            self._webhook_secret = secret("TELEGRAM_WEBHOOK_SECRET", r"[\w-]{1,256}", wanted)
        url = f"{settings.base_url.rstrip('/')}/bot{self._token}"
        self._api = Api(driver, "Telegram", url, _retry_after)
        self._bot: User | None = None
        if settings.operator_chat is not None:
            self.operator_topic = _topic_id(settings.operator_chat)

    async def send(
        self, topic: str, text: str, buttons: Sequence[Button] = (), runs: Sequence[StyledText] = ()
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
        return _topic_id(chat_id, created.message_thread_id)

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
                allowed_updates=_UPDATE_KINDS,
                max_connections=1,  # With more, updates overtake one another.
            )

    async def webhook(self, headers: Mapping[str, str], body: bytes, intake: Intake) -> str:
        if not self._webhook_secret:
            return await super().webhook(headers, body, intake)
        given = headers.get("x-telegram-bot-api-secret-token", "")
        if not hmac.compare_digest(given.encode(), self._webhook_secret.encode()):
            raise Forged("the secret token is wrong")
        try:
            update = decode_body(body, Raw)
            msgspec.json.decode(update, type=_Numbered)
        except ValueError:
            raise UsageError("the body is not a Telegram update") from None
        await self._take(update, intake)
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
                allowed_updates=_UPDATE_KINDS,
            )
            # An offset is needed only once, and after a quiet week ids may start lower.
            offset = None
            for body in batch:
                await self._take(body, intake)
                offset = msgspec.json.decode(body, type=_Numbered).update_id + 1
            if not batch:  # A server that ignores the timeout must not make us spin.
                await clock.sleep(min(1, asked_at + 1 - clock.now()))

    async def _take(self, body: Raw, intake: Intake) -> None:
        bot = await self._me()
        with skipping_malformed("Telegram update"):
            envelope = msgspec.json.decode(body, type=Envelope)
            if envelope.callback_query:
                await self._answer(envelope.callback_query, intake)
            if envelope.message:
                await _note_name(envelope.message, intake)
            if update := _as_update(envelope, bot, self._settings.direct_chats):
                await intake.put(update)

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
                answer = decode_body(response.content, _Response)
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


def _entities(runs: Sequence[StyledText]) -> list[dict[str, Any]]:
    """The runs' styles as entities.

    An @name becomes code, or Telegram would notify that user. Code may lie only in a quotation.
    """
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
                last[key]["length"] += _utf16_length(piece)
            offset += _utf16_length(piece)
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


def _retry_after(response: "httpx.Response") -> float:
    return msgspec.json.decode(response.content, type=_Response).parameters.retry_after
