"""A chat message, with its authorship stated."""

import re
from collections.abc import Sequence
from hashlib import sha256
from typing import Literal

from msgspec import Struct

from instar_proto.errors import TooLarge, UsageError
from instar_proto.text import one_line, redact, well_formed, without_blocks
from instar_proto.times import check_time, zone_named

__all__ = ["Author", "Message"]

Author = Literal["user", "agent", "system"]
"""Who wrote a message. Only a human is a `user`: feedback, timers and other bots are `system`."""

MAX_TEXT_CHARACTERS = 2 * 1024 * 1024
MAX_ID_CHARACTERS = 256
_NAME_CHARACTERS = 80
_QUOTED_CHARACTERS = 4000
MAX_SCOPES = 8

FORWARDED = "forwarded:"
"""The prefix of a sender's id that stands for whoever wrote the words which they passed on."""

ATTACHED = re.compile(r"^\[Attached: [^\[\]\n]*+\]$\n?", re.MULTILINE)
"""A line that stands for a photo, a file or the like. It is not its sender's words."""

STAND_IN = "[This message was not delivered to you.]"
"""What the agent is shown in place of a refused message."""

RESTATED = "before-"
"""Starts the id of a reply that is taken from a client's history, as what its user saw last."""
RELEASED = "released-"
"""The prefix that makes a stored draft's id into that of the message which it became."""
REPLY_TO = "reply-to-"
"""The prefix that makes a message's id into that of the agent's answer."""

TOPIC_ID = re.compile(r"[A-Za-z0-9_.:@-]{1,200}")
TOPIC_ID_IN_WORDS = "an id is 1 to 200 of A-Z a-z 0-9 _ . : @ -"
_SLACK_THREAD = re.compile(r"(slack:[A-Z0-9]+):[0-9]+\.[0-9]+")


class Message(Struct, frozen=True):
    """One message of a conversation. `at` is when it was written; None means when it arrives."""

    id: str
    author: Author
    text: str
    sender: str | None = None
    at: float | None = None
    name: str | None = None
    """The sender's display name. It is only text, and carries no authority."""
    rank: int | None = None
    """The rank of the sender's role, from 0 up, where there are roles. The gate sets it."""
    directed: bool = True
    """False if it answers nothing, as it is not for the agent."""
    replies_to: "Message | None" = None
    """The earlier message that its sender picked to answer. Its words are not theirs."""
    time_zone: str | None = None
    """The sender's time zone, by its IANA name. It is remembered for their later messages."""


def checked_message(
    message_id: str | int,
    author: Author,
    text: str,
    sender: str | int | None = None,
    at: float | None = None,
    name: str | None = None,
    replies_to: str | Message | None = None,
    time_zone: str | None = None,
) -> Message:
    """Build a message from a caller's values, or raise an error that names the wrong one."""
    if author not in ("user", "agent", "system"):
        raise UsageError("author must be user, agent or system")
    return Message(
        check_id(message_id, "message_id"),
        "system" if isinstance(sender, str) and forwarder_of(sender) else author,
        check_text(text, "text"),
        optional_id(sender, "sender"),
        None if at is None else check_time(at, "at"),
        None if name is None else one_line(check_text(name, "sender_name"), _NAME_CHARACTERS),
        replies_to=as_quoted(replies_to),
        time_zone=None if time_zone is None else str(zone_named(time_zone)),
    )


def as_quoted(given: str | Message | None) -> Message | None:
    """What is kept of a message that is replied to: no secrets, and if long, no middle.

    Text alone is the agent's. An id may be empty, as not every host has one.
    """
    if given is None:
        return None
    if not isinstance(given, Message):
        given = Message("", "agent", check_text(given, "replies_to"))
    said = checked_message(given.id or "-", given.author, given.text, given.sender, given.at)
    text = redact(without_blocks(said.text)).strip()
    if len(text) > _QUOTED_CHARACTERS:
        text = f"{text[: _QUOTED_CHARACTERS - 1000]} … {text[-997:]}"
    return Message(given.id and said.id, said.author, text, said.sender, said.at) if text else None


def forwarder_of(sender: str | None) -> str | None:
    """Who passed the words on, if they are forwarded."""
    return sender.removeprefix(FORWARDED) if sender and sender.startswith(FORWARDED) else None


def _written(value: str | int) -> str:
    """An id as text, or "" for a number with more digits than Python will write."""
    try:
        return str(value)
    except ValueError:
        return ""


def check_topic(topic: str | int) -> str:
    """A topic's id as text. Raises `UsageError` if it is not valid."""
    if type(topic) not in (str, int) or not TOPIC_ID.fullmatch(_written(topic)):
        raise UsageError(f"invalid topic: {TOPIC_ID_IN_WORDS}")
    return str(topic)


def check_scopes(scopes: Sequence[str | int] | None) -> tuple[str, ...]:
    """Validate a list of scopes, and give them in their order, each once."""
    if scopes is None:
        return ()
    if isinstance(scopes, str | bytes) or not isinstance(scopes, Sequence):
        raise UsageError('scopes must be a list, such as ["customer:c1"]')
    if len(scopes) > MAX_SCOPES:
        raise UsageError(f"scopes must be at most {MAX_SCOPES}")
    for scope in scopes:
        if type(scope) not in (str, int) or not TOPIC_ID.fullmatch(_written(scope)):
            raise UsageError(
                f"invalid scope: {TOPIC_ID_IN_WORDS} (`topic_for` makes one from any other)"
            )
    return tuple(dict.fromkeys(map(str, scopes)))


def scopes_for(topic: str | int, named: Sequence[str | int] | None = None) -> tuple[str, ...]:
    """A conversation's scopes: those that a caller named, or else a Slack thread's channel."""
    if named is None and (thread := _SLACK_THREAD.fullmatch(check_topic(topic))):
        return (thread[1],)
    return check_scopes(named)


def topic_for(kind: str, key: str | int) -> str:
    """Make the id of a topic or a scope from an id of yours, such as an e-mail address.

    Args:
        kind: What it stands for, such as "customer": 1 to 40 of A-Z a-z 0-9 _ -.
        key: Any text. Case counts, and different keys give different ids.

    Returns:
        `kind:key` if the key is 1 to 64 of those same characters. Otherwise `kind:@` and the
        first 32 hex digits of the key's SHA-256.

    Raises:
        UsageError: The kind is not valid, or the key is empty or neither text nor a whole number.
    """
    if not (isinstance(kind, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,40}", kind)):
        raise UsageError("kind must be 1 to 40 of A-Z a-z 0-9 _ -")
    if type(key) not in (str, int) or not _written(key):
        raise UsageError("key must be a whole number, or text that is not empty")
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", str(key)):
        return f"{kind}:{key}"
    return f"{kind}:@{sha256(str(key).encode(errors='surrogatepass')).hexdigest()[:32]}"


def check_id(value: str | int, field: str) -> str:
    """An id as text. Raises `UsageError`, naming `field`, if it is not valid."""
    text = _written(value) if isinstance(value, str | int) else ""
    if not (0 < len(text) <= MAX_ID_CHARACTERS and text.isprintable()):
        raise UsageError(f"{field} must be 1 to {MAX_ID_CHARACTERS} printable characters")
    return text


def optional_id(value: str | int | None, field: str) -> str | None:
    return None if value is None else check_id(value, field)


def check_text(text: str, field: str) -> str:
    """A text fit to store. Raises `UsageError` or `TooLarge`, naming `field`."""
    if not isinstance(text, str):
        raise UsageError(f"{field} must be a string, not {type(text).__name__}")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise TooLarge(f"{field} is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
    return well_formed(text)


def public_topic_id(topic: str) -> str | int:
    """A topic id as JSON shows it: a number if it is a plain decimal that JavaScript can hold."""
    if re.fullmatch(r"0|-?[1-9][0-9]{0,15}", topic) and abs(int(topic)) < 2**53:
        return int(topic)
    return topic
