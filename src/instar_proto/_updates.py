"""What a chat platform delivers, and how its topics are named. `inbox` exports these."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.errors import TooLarge, UsageError
from instar_proto.machine import Notice
from instar_proto.message import FORWARDED, Author, Message, check_id, checked_message
from instar_proto.text import one_line

MAX_UPDATE_CHARACTERS = 100_000


class Update(Struct, frozen=True, kw_only=True):
    """What a person did on a chat platform.

    `topic` is `platform:chat` or `platform:chat:thread`. `id` is the same for each delivery of
    the update, and differs from those of the topic's other updates.
    """

    id: str
    topic: str
    message_id: str
    text: str = ""
    sender: str | None = None
    kind: Literal["message", "edit", "deletion"] = "message"
    directed: bool = True
    at: float | None = None
    author: Author = "user"
    """`system` for a wake-up, which has no sender, and for a forwarded message."""
    sender_name: str | None = None
    is_follow_up: bool = False
    """A reply in a thread that addresses nobody. It is directed if the bot was talking to them."""
    replies_to: Message | None = None
    """The earlier message that its sender picked to answer."""
    is_mention: bool = False
    """Whether it names the bot. An edit that newly does so is answered."""
    joiner: str | None = None
    """Set if the platform may have cut the message here: what goes between it and the rest."""

    @property
    def is_awaited(self) -> bool:
        return self.directed and self.kind == "message" and not self.is_wake_up

    @property
    def is_wake_up(self) -> bool:
        return self.author == "system" and self.sender is None

    @property
    def platform(self) -> str:
        return platform_of(self.topic)


class Run(Struct, frozen=True, omit_defaults=True):
    """A stretch of an answer in one format: any of bold, italic, strike, code, pre and quote."""

    text: str
    styles: tuple[str, ...] = ()
    url: str | None = None


Part = str | tuple[Run, ...]
"""One message of an answer: plain, or with styles."""


class ChatTopic(Struct, frozen=True):
    """A named thread of a chat, such as a forum topic."""

    id: str
    name: str

    @property
    def number(self) -> int | None:
        """The platform's own id for the thread, where that is an integer."""
        thread = self.id.rpartition(":")[2]
        return int(thread) if thread.isdecimal() else None


def platform_of(topic: str) -> str:
    """The platform that a topic's id starts with, or ""."""
    platform, colon, _ = topic.partition(":")
    return platform if colon else ""


def chat_of(topic: str) -> str:
    """The topic without its thread."""
    return ":".join(topic.split(":")[:2])


def wake_up(topic: str, notice: Notice) -> Update | None:
    """The turn that a notice becomes, if it is for the agent and not for the chat."""
    if notice.kind != "promise-due":
        return None
    name = f"wake-{notice.id}"
    return Update(id=name, topic=topic, message_id=name, text=notice.text, author="system")


def with_attachments(text: str, things: Iterable[str]) -> str:
    """A message's text, after a line for each thing that came with it."""
    named = (one_line(thing, 300).replace("[", "(").replace("]", ")") for thing in things)
    return "\n".join(filter(None, [*(f"[Attached: {thing}]" for thing in named), text]))


def forwarded(update: Update, origin: str | None) -> Update:
    """Mark an update as words that its sender passed on, which carry none of their authority."""
    source = f" from {one_line(origin, 64)}" if origin else ""
    return replace(
        update,
        text=update.text and f"[Forwarded{source}]\n{update.text}",
        sender=f"{FORWARDED}{update.sender}",
        author="system",
    )


def checked_update(update: Update) -> Update:
    """Validate an update, or raise an error that names what is wrong."""
    if update.kind not in ("message", "edit", "deletion"):
        raise UsageError("an update's kind must be message, edit or deletion")
    message = checked_message(
        update.message_id,
        update.author,
        update.text,
        update.sender,
        update.at,
        None,
        update.replies_to,
    )
    if len(message.text) > MAX_UPDATE_CHARACTERS:
        raise TooLarge(f"an update's text is over {MAX_UPDATE_CHARACTERS:,} characters")
    return replace(
        update,
        id=check_id(update.id, "an update's id"),
        message_id=message.id,
        text=message.text,
        sender=message.sender,
        replies_to=message.replies_to,
    )
