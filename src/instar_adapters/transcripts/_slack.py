"""A Slack export: a folder for each conversation, with a file for each day."""

import re
from collections.abc import Callable, Collection
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import Struct, field

from instar_adapters.chat._slack_events import plain_text
from instar_adapters.transcripts._transcript import (
    Speakers,
    Transcript,
    place,
    read_time,
    topic_from,
)
from instar_proto.errors import UsageError
from instar_proto.message import Message, checked_message

T = TypeVar("T")

Loader: TypeAlias = Callable[[str], Any]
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


def is_day(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and "ts" in first and "role" not in first


def read_export(
    names: Collection[str], load: Loader, folder: str, speakers: Speakers
) -> list[Transcript]:
    """`folder` names the channel of the day files that are in no folder of their own."""
    users: dict[str, _User] = {}
    for name in names:
        if name.rpartition("/")[2] in ("users.json", "org_users.json"):
            document = load(name)
            with place(name):
                users |= {user.id: user for user in _convert(document, list[_User])}
    channels: dict[str, Transcript] = {}
    for name in sorted(filter(_DAY_FILE.fullmatch, names)):
        channel = name.rpartition("/")[0].rpartition("/")[2] or folder
        transcript = channels.setdefault(
            channel, Transcript(topic_from(channel), [], f"#{channel}")
        )
        document = load(name)
        with place(name):
            transcript.messages.extend(read_day(document, transcript.topic, users, speakers))
    for transcript in channels.values():
        transcript.messages.sort(key=lambda message: message.at or 0)
    return list(channels.values())


def read_day(
    document: Any, channel: str, users: dict[str, _User], speakers: Speakers
) -> list[Message]:
    messages = []
    for number, entry in enumerate(_convert(document, list[_Entry]), 1):
        if entry.subtype not in _SPEECH or not entry.text:
            continue
        user = users.get(entry.user or "", _User())
        names = [user.real_name, user.name, entry.username]
        for profile in filter(None, (user.profile, entry.user_profile, entry.bot_profile)):
            names += [profile.real_name, profile.display_name, profile.name]
        is_bot = user.is_bot or entry.bot_id or entry.subtype == "bot_message"
        author = speakers.author([*names, entry.user, entry.bot_id], "agent" if is_bot else "user")
        if author == "system" or entry.user == "USLACKBOT":
            continue
        with place(f"message {number}"):
            if entry.ts is None:
                raise UsageError('it has no "ts"')
            text = plain_text(entry.text, lambda user_id: users.get(user_id, _User()).name)
            sender, at = entry.user or entry.bot_id, read_time(entry.ts)
            messages.append(checked_message(f"{channel}:{entry.ts}", author, text, sender, at))
    return messages


def _convert(document: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise UsageError(f"not as Slack exports it: {error}") from None
