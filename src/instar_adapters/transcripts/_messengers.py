"""The JSON exports of Telegram, Slack and Discord, in which speakers have names and no roles."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import TypeAlias, TypeVar

import msgspec
from msgspec import Struct, field

from instar_adapters.chat._slack import plain_text
from instar_adapters.transcripts._export import Transcript
from instar_adapters.transcripts._json import Document, Record
from instar_adapters.transcripts._reading import Chat, Format, Reading, place, read_time, topic_from
from instar_proto.errors import UsageError
from instar_proto.message import Author, Message, checked_message

T = TypeVar("T")


def _convert(value: object, shape: type[T], product: str) -> T:
    members = Record(value) if isinstance(value, dict) else value
    try:
        return msgspec.convert(members, shape, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"not as {product} exports it: {error}") from None


# Telegram
#
# Telegram Desktop's `result.json` has one chat, or a whole account.


class _Span(Struct):
    text: str = ""


class _TelegramEntry(Struct):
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


class _TelegramChat(Struct):
    id: int | None = None
    name: str | None = None
    type: str = ""


def _is_telegram(record: Record) -> bool:
    return "list" in record.record("chats") or any(
        "role" not in entry and entry.keys() & {"from_id", "actor_id", "from"}
        for entry in islice(record.records("messages"), 100)
    )


def _read_telegram(document: Document, reading: Reading) -> Iterator[Transcript]:
    for record in document.records(reading.skip):
        for chat in record.record("chats").records("list") if "chats" in record else [record]:
            yield from _read_telegram_chat(chat, reading)


def _read_telegram_chat(record: Record, reading: Reading) -> list[Transcript]:
    """A transcript for the chat, and one for each of its forum topics."""
    chat = _convert(record, _TelegramChat, "Telegram")
    general = Transcript(topic_from(str(chat.id or chat.name or "telegram")), [], chat.name)
    transcripts = [general]
    # An export marks no topic: a message is in the one that its chain of replies leads up to.
    home: dict[int | None, Transcript] = {}
    for number, value in enumerate(record.elements("messages"), 1):
        with place(f"entry {number}"):
            entry = _convert(value if isinstance(value, dict) else {}, _TelegramEntry, "Telegram")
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
        author = reading.speakers.author(names, _guess_author(chat, entry, sender))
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


def _guess_author(chat: _TelegramChat, entry: _TelegramEntry, sender: str | None) -> Author:
    """Guess whether a sender is the agent.

    An export does not say who is a bot, except in a private chat with one.
    """
    if chat.type == "bot_chat" and chat.id is not None:
        return "agent" if sender == str(chat.id) else "user"
    name = entry.name or ""
    return "agent" if name.endswith(("Bot", "BOT", " bot", "_bot", "-bot")) else "user"


TELEGRAM = Format("Telegram", _is_telegram, _read_telegram)


# Slack
#
# An export has a folder for each conversation, with a file for each day.


_Load: TypeAlias = Callable[[str], Document]
"""Gives the JSON document at a path within the export."""

_DAY_FILE = re.compile(r"(?:.*/)?\d{4}-\d\d-\d\d\.json")
_SLACK_SPEECH = (None, "bot_message", "thread_broadcast", "file_share", "me_message")


class _Profile(Struct):
    name: str | None = None
    real_name: str | None = None
    display_name: str | None = None


class _SlackUser(Struct):
    id: str = ""
    name: str | None = None
    real_name: str | None = None
    is_bot: bool = False
    profile: _Profile = field(default_factory=_Profile)


_NOBODY = _SlackUser()


class _SlackEntry(Struct):
    ts: str | float | None = None
    subtype: str | None = None
    text: str | None = None
    user: str | None = None
    username: str | None = None
    bot_id: str | None = None
    user_profile: _Profile | None = None
    bot_profile: _Profile | None = None


def _is_slack(record: Record) -> bool:
    """Whether a record is a Slack message. A `ts` is not enough, as logs have one too."""
    is_message = record.get("type") == "message" or record.keys() & {"text", "subtype"}
    return "ts" in record and "role" not in record and bool(is_message)


def _read_one_day(document: Document, reading: Reading) -> Iterator[Transcript]:
    topic = topic_from(reading.name)
    yield Transcript(topic, _read_day(document, topic, {}, reading), reading.title)


SLACK = Format("Slack", _is_slack, _read_one_day)


def is_slack_export(names: Iterable[str], load: _Load) -> bool:
    """Whether these files are a Slack export.

    Other chats may be filed by date too, so the first entry decides.
    """
    for name in filter(_DAY_FILE.fullmatch, names):
        with place(name):
            for _, record in load(name).values():
                return _is_slack(Record(record))
    return False


def read_slack_export(names: Collection[str], load: _Load, reading: Reading) -> list[Transcript]:
    """A transcript for each channel. Days that are in no folder take the export's name."""
    users: dict[str, _SlackUser] = {}
    for name in names:
        if name.rpartition("/")[2] in ("users.json", "org_users.json"):
            with place(name):
                users |= {user.id: user for user in _read_users(load(name))}
    channels: dict[str, Transcript] = {}
    for name in sorted(filter(_DAY_FILE.fullmatch, names)):
        channel = name.rpartition("/")[0].rpartition("/")[2] or reading.name
        transcript = channels.setdefault(
            channel, Transcript(topic_from(channel), [], f"#{channel}")
        )
        with place(name):
            transcript.messages.extend(_read_day(load(name), transcript.topic, users, reading))
    for transcript in channels.values():
        transcript.messages.sort(key=lambda message: message.at or 0)
    return list(channels.values())


def _read_users(document: Document) -> Iterator[_SlackUser]:
    for where, value in document.values():
        with place(where):
            yield _convert(value, _SlackUser, "Slack")


def _read_day(
    document: Document, channel: str, users: dict[str, _SlackUser], reading: Reading
) -> list[Message]:
    messages = []
    for where, value in document.values("message"):
        with place(where):
            entry = _convert(value, _SlackEntry, "Slack")
            if entry.subtype not in _SLACK_SPEECH or not entry.text:
                reading.skip(entry.subtype or "no text")
                continue
            author = _slack_author(entry, users.get(entry.user or "", _NOBODY), reading)
            if author == "system" or entry.user == "USLACKBOT":
                reading.skip("other bot")
                continue
            if entry.ts is None:
                raise UsageError('it has no "ts"')
            text = plain_text(entry.text, lambda user_id: users.get(user_id, _NOBODY).name)
            sender, at = entry.user or entry.bot_id, read_time(entry.ts)
            messages.append(checked_message(f"{channel}:{entry.ts}", author, text, sender, at))
    return messages


def _slack_author(entry: _SlackEntry, user: _SlackUser, reading: Reading) -> Author:
    names = [user.real_name, user.name, entry.username]
    for profile in filter(None, (user.profile, entry.user_profile, entry.bot_profile)):
        names += [profile.real_name, profile.display_name, profile.name]
    is_bot = user.is_bot or entry.bot_id or entry.subtype == "bot_message"
    names += [entry.user, entry.bot_id]
    return reading.speakers.author(names, "agent" if is_bot else "user")


# Discord
#
# DiscordChatExporter writes one channel.


# Any other type is a notice, worded by the exporter in a person's name.
_DISCORD_SPEECH = ("default", "reply")


def _is_discord(record: Record) -> bool:
    return record.keys() >= {"guild", "channel", "messages"}


def _read_discord(document: Document, reading: Reading) -> Iterator[Transcript]:
    for record in document.records(reading.skip):
        chat = Chat(reading)
        bots: set[str] = set()
        for message in record.records("messages"):
            who = message.record("author")
            names = [who.string(key) for key in ("nickname", "name", "id")]
            author = reading.speakers.author(names, "agent" if who.flag("isbot") else "user")
            if message.word("type") not in _DISCORD_SPEECH:
                reading.skip("notice")
            elif message.record("reference").word("type") == "forward":
                reading.skip("forwarded")
            elif author == "system" or not message.get("content"):
                reading.skip("other bot" if author == "system" else "no text")
            else:
                chat.say(author, message["content"], message.get("timestamp"), names[2])
                if author == "agent":
                    bots.add(names[1][:40])
        if len(bots) > 1 and not reading.speakers.agent_names:
            listed = ", ".join(sorted(bots)[:10])
            reading.warnings.append(f"every bot is taken for the agent ({listed}); use --agent")
        channel = record.record("channel")
        name = channel.string("name")
        yield chat.transcript(channel.string("id") or None, name and f"#{name}")


DISCORD = Format("Discord", _is_discord, _read_discord)
