"""Telegram Desktop's `result.json`, of one chat or a whole account."""

from typing import Any

import msgspec
from msgspec import Struct, field

from instar_adapters.transcripts._transcript import (
    Speakers,
    Transcript,
    place,
    read_time,
    topic_from,
)
from instar_proto.errors import UsageError
from instar_proto.message import Author, checked_message


class _Span(Struct):
    text: str = ""


class _Entry(Struct):
    id: int | None = None
    type: str = "message"
    date: str | None = None
    date_unixtime: str | float | None = None
    name: str | None = field(default=None, name="from")
    from_id: str | int | None = None
    reply_to_message_id: int | None = None
    forwarded_from: str | msgspec.UnsetType | None = msgspec.UNSET
    action: str | None = None
    title: str | None = None
    text: str | list[str | _Span] | None = None


class _Chat(Struct):
    id: int | None = None
    name: str | None = None
    type: str = ""
    messages: list[_Entry] = []


def is_export(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    if isinstance(document.get("chats"), dict):
        return "list" in document["chats"]
    entries = document.get("messages")
    return isinstance(entries, list) and any(
        isinstance(entry, dict)
        and "role" not in entry
        and entry.keys() & {"from_id", "actor_id", "from"}
        for entry in entries[:100]
    )


def read(document: dict[str, Any], speakers: Speakers) -> list[Transcript]:
    try:
        if "chats" in document:
            chats = msgspec.convert(document["chats"]["list"], list[_Chat], strict=False)
        else:
            chats = [msgspec.convert(document, _Chat, strict=False)]
    except msgspec.ValidationError as error:
        raise UsageError(f"not as Telegram exports it: {error}") from None
    return [transcript for chat in chats for transcript in _read_chat(chat, speakers)]


def _read_chat(chat: _Chat, speakers: Speakers) -> list[Transcript]:
    general = Transcript(topic_from(str(chat.id or chat.name or "telegram")), [], chat.name)
    transcripts = [general]
    # An export marks no topic: a message is in the one that its chain of replies leads up to.
    home: dict[int | None, Transcript] = {}
    for entry in chat.messages:
        if entry.id is None:
            continue
        if entry.action == "topic_created":
            transcripts.append(Transcript(f"{general.topic}:{entry.id}", [], entry.title))
            home[entry.id] = transcripts[-1]
            continue
        transcript = home[entry.id] = home.get(entry.reply_to_message_id, general)
        spans = entry.text if isinstance(entry.text, list) else [entry.text or ""]
        text = "".join(span if isinstance(span, str) else span.text for span in spans)
        if entry.type == "service" or not text.strip():
            continue
        sender = str(entry.from_id or "").removeprefix("user") or None
        author = speakers.author([entry.name, entry.from_id, sender], _guess(chat, entry, sender))
        if author != "system" and entry.forwarded_from is msgspec.UNSET:
            with place(f"message {entry.id}"):
                at = read_time(entry.date_unixtime or entry.date)
                message_id = f"{general.topic}:{entry.id}"
                transcript.messages.append(checked_message(message_id, author, text, sender, at))
    return transcripts


def _guess(chat: _Chat, entry: _Entry, sender: str | None) -> Author:
    """An export does not say who is a bot, except in a private chat with one."""
    if chat.type == "bot_chat" and chat.id is not None:
        return "agent" if sender == str(chat.id) else "user"
    name = entry.name or ""
    return "agent" if name.endswith(("Bot", "BOT", " bot", "_bot", "-bot")) else "user"
