"""Telegram's updates and rich messages: the fields that we read, and what they mean to us."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from instar_adapters.chat._platform import NOT_SHOWN, Press
from instar_proto import message as core
from instar_proto.inbox import Update, forwarded, with_attachments

# Rich messages as plain text
#
# Telegram adds kinds often, so this goes by fields.


_QUOTES = ("blockquote", "expandable_blockquote", "pullquote")


class RichText:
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


_LONGEST = 4096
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


class Thing(Struct, frozen=True):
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
    photo: tuple[Thing, ...] = ()
    animation: Thing | None = None
    audio: Thing | None = None
    checklist: Thing | None = None
    contact: Thing | None = None
    dice: Thing | None = None
    document: Thing | None = None
    location: Thing | None = None
    paid_media: Thing | None = None
    poll: Thing | None = None
    sticker: Thing | None = None
    story: Thing | None = None
    venue: Thing | None = None
    video: Thing | None = None
    video_note: Thing | None = None
    voice: Thing | None = None

    @property
    def attachments(self) -> list[str]:
        """One at most: an animation also comes as a document, and a venue as a location."""
        told = {
            "a venue": self.venue,
            "a location": self.location,
            "a contact": self.contact,
            "a sticker": self.sticker,
        }
        closed = {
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
            ", ".join(filter(None, [kind, thing.details, NOT_SHOWN if kind in closed else ""]))
            for kind, thing in (told | closed).items()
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
        return topic_id(self.chat.id, self.message_thread_id if self.is_topic_message else None)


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
    update_id: int
    message: Message | None = None
    edited_message: Message | None = None
    callback_query: CallbackQuery | None = None


def topic_id(chat: int, thread: int | None = None) -> str:
    return f"telegram:{chat}" if thread is None else f"telegram:{chat}:{thread}"


def units(text: str) -> int:
    """A text's length as Telegram counts it."""
    return len(text.encode("utf-16-le")) // 2


def _decoded(utf16: bytes) -> str:
    return utf16.decode("utf-16-le", errors="replace")


def as_update(envelope: Envelope, bot: User, direct_chats: tuple[int, ...]) -> Update | None:
    """The envelope as an `Update`, or None unless a person sent or changed something."""
    message = envelope.message or envelope.edited_message
    if message is None or message.is_automatic_forward:
        return None
    # Someone who writes in a chat's name has a bot as a stand-in, shared with all such people.
    sender = message.sender_chat or message.author
    if sender is None or (isinstance(sender, User) and sender.is_bot):
        return None
    text = with_attachments(_request(message.words, bot), message.attachments)
    is_edit, size = envelope.message is None, units(message.text)
    if message.location if is_edit else not text:  # A live location is edited as it moves.
        return None
    joiner = "" if size == _LONGEST and not message.is_forward else "\n"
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
        joiner=joiner if size >= _LONGEST // 2 or message.media_group_id else None,
    )
    if message.is_forward:
        return forwarded(update, (message.forward_origin or Origin()).name)
    if message.via_bot:
        return forwarded(update, f"@{message.via_bot.username}")
    # Only now, as a mention in another's words addresses nobody here.
    if _mentions(message, bot) or RichText(message.rich_message).addresses(bot.id, bot.username):
        return replace(update, directed=True, is_mention=True)
    return update


def _request(text: str, bot: User) -> str:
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
