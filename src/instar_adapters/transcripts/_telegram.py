"""Telegram Desktop's `result.json`, of one chat or a whole account."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from instar_adapters.transcripts._json import Document, fields, items
from instar_adapters.transcripts._transcript import (
    Format,
    Reading,
    Transcript,
    place,
    read_time,
    topic_from,
)
from instar_proto.errors import UsageError
from instar_proto.message import Author, checked_message

T = TypeVar("T")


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
    via_bot: str | None = None
    action: str | None = None
    title: str | None = None
    text: str | list[str | _Span] | None = None


class _Chat(Struct):
    id: int | None = None
    name: str | None = None
    type: str = ""
    messages: Any = None


def _is_export(record: dict[str, Any]) -> bool:
    return "list" in fields(record.get("chats")) or any(
        "role" not in entry and entry.keys() & {"from_id", "actor_id", "from"}
        for entry in map(fields, islice(items(record.get("messages")), 100))
    )


def _read(document: Document, reading: Reading) -> Iterator[Transcript]:
    for record in document.objects(reading.skip):
        for chat in items(fields(record["chats"]).get("list")) if "chats" in record else [record]:
            yield from _read_chat(_convert(chat, _Chat), reading)


TELEGRAM = Format("Telegram", _is_export, _read)


def _convert(record: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert(fields(record), shape, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"not as Telegram exports it: {error}") from None


def _read_chat(chat: _Chat, reading: Reading) -> list[Transcript]:
    general = Transcript(topic_from(str(chat.id or chat.name or "telegram")), [], chat.name)
    transcripts = [general]
    # An export marks no topic: a message is in the one that its chain of replies leads up to.
    home: dict[int | None, Transcript] = {}
    for number, record in enumerate(items(chat.messages), 1):
        with place(f"entry {number}"):
            entry = _convert(record, _Entry)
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
            reading.skip("notice" if entry.type == "service" else "no text")
            continue
        sender = str(entry.from_id or "").removeprefix("user") or None
        names = [entry.name, entry.from_id, sender]
        author = reading.speakers.author(names, _guess(chat, entry, sender))
        if entry.forwarded_from is not msgspec.UNSET:
            reading.skip("forwarded")
        elif author == "system" or entry.via_bot:
            reading.skip("other bot")
        else:
            with place(f"message {entry.id}"):
                at = read_time(entry.date_unixtime or entry.date)
                message_id = f"{general.topic}:{entry.id}"
                transcript.messages.append(checked_message(message_id, author, text, sender, at))
    return transcripts


def _guess(chat: _Chat, entry: _Entry, sender: str | None) -> Author:
    """Guess whether a sender is the agent.

    An export does not say who is a bot, except in a private chat with one.
    """
    if chat.type == "bot_chat" and chat.id is not None:
        return "agent" if sender == str(chat.id) else "user"
    name = entry.name or ""
    return "agent" if name.endswith(("Bot", "BOT", " bot", "_bot", "-bot")) else "user"
