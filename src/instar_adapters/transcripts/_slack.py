"""A Slack export: a folder for each conversation, with a file for each day."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import Struct, field

from instar_adapters.chat._slack import plain_text
from instar_adapters.transcripts._json import Document, fields
from instar_adapters.transcripts._transcript import (
    Format,
    Reading,
    Transcript,
    place,
    read_time,
    topic_from,
)
from instar_proto.errors import UsageError
from instar_proto.message import Message, checked_message

T = TypeVar("T")

Loader: TypeAlias = Callable[[str], Document]
"""Gives the JSON document at a path within the export."""

_DAY_FILE = re.compile(r"(?:.*/)?\d{4}-\d\d-\d\d\.json")
_SPEECH = (None, "bot_message", "thread_broadcast", "file_share", "me_message")


class _Profile(Struct):
    name: str | None = None
    real_name: str | None = None
    display_name: str | None = None


class _User(Struct):
    id: str = ""
    name: str | None = None
    real_name: str | None = None
    is_bot: bool = False
    profile: _Profile = field(default_factory=_Profile)


class _Entry(Struct):
    ts: str | float | None = None
    subtype: str | None = None
    text: str | None = None
    user: str | None = None
    username: str | None = None
    bot_id: str | None = None
    user_profile: _Profile | None = None
    bot_profile: _Profile | None = None


def _is_entry(record: dict[str, Any]) -> bool:
    """Whether a record is a Slack message. A `ts` is not enough, as logs have one too."""
    is_message = record.get("type") == "message" or record.keys() & {"text", "subtype"}
    return "ts" in record and "role" not in record and bool(is_message)


def _read_one_day(document: Document, reading: Reading) -> Iterator[Transcript]:
    topic = topic_from(reading.name)
    yield Transcript(topic, _read_day(document, topic, {}, reading), reading.title)


SLACK = Format("Slack", _is_entry, _read_one_day)


def is_export(names: Iterable[str], load: Loader) -> bool:
    """Whether these files are a Slack export.

    Other chats may be filed by date too, so the first entry decides.
    """
    for name in filter(_DAY_FILE.fullmatch, names):
        with place(name):
            for _, record in load(name).records():
                return _is_entry(fields(record))
    return False


def read_export(names: Collection[str], load: Loader, reading: Reading) -> list[Transcript]:
    """Day files that are in no folder of their own take the export's name as their channel."""
    users: dict[str, _User] = {}
    for name in names:
        if name.rpartition("/")[2] in ("users.json", "org_users.json"):
            with place(name):
                listed = (_convert(record, _User, where) for where, record in load(name).records())
                users |= {user.id: user for user in listed}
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


def _read_day(
    document: Document, channel: str, users: dict[str, _User], reading: Reading
) -> list[Message]:
    messages = []
    for where, record in document.records("message"):
        entry = _convert(record, _Entry, where)
        if entry.subtype not in _SPEECH or not entry.text:
            reading.skip(entry.subtype or "no text")
            continue
        user = users.get(entry.user or "", _User())
        names = [user.real_name, user.name, entry.username]
        for profile in filter(None, (user.profile, entry.user_profile, entry.bot_profile)):
            names += [profile.real_name, profile.display_name, profile.name]
        is_bot = user.is_bot or entry.bot_id or entry.subtype == "bot_message"
        names += [entry.user, entry.bot_id]
        author = reading.speakers.author(names, "agent" if is_bot else "user")
        if author == "system" or entry.user == "USLACKBOT":
            reading.skip("other bot")
            continue
        with place(where):
            if entry.ts is None:
                raise UsageError('it has no "ts"')
            text = plain_text(entry.text, lambda user_id: users.get(user_id, _User()).name)
            sender, at = entry.user or entry.bot_id, read_time(entry.ts)
            messages.append(checked_message(f"{channel}:{entry.ts}", author, text, sender, at))
    return messages


def _convert(record: Any, shape: type[T], where: str) -> T:
    try:
        return msgspec.convert(record, shape)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where}: not as Slack exports it: {error}") from None
