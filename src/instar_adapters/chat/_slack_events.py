"""Slack's events: the fields that we read, and what they mean to us."""

import re
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from instar_adapters.chat._platform import NOT_SHOWN
from instar_proto import message as core
from instar_proto.inbox import MAX_UPDATE_CHARACTERS, Update, forwarded, with_attachments

_NameOf = Callable[[str], str | None]

_SPEECH = (None, "thread_broadcast", "file_share", "me_message")
_MARKUP = re.compile(r"<([^<>|]{1,2000})(?:\|([^<>]{0,2000}))?>")


class Attachment(Struct, frozen=True):
    """A shared message or, without `is_share`, a link's preview."""

    is_share: bool | None = None
    author_name: str | None = None
    text: str | None = None


class File(Struct, frozen=True):
    name: str | None = None
    mimetype: str | None = None
    subtype: str | None = None

    @property
    def description(self) -> str:
        kind = "an image" if (self.mimetype or "").startswith("image/") else "a file"
        kind = "a voice note" if self.subtype == "slack_audio" else kind
        return ", ".join(filter(None, [kind, self.name, NOT_SHOWN]))


class Message(Struct, frozen=True):
    """A Slack message. `ts` is a message's id within its channel, and also its time."""

    ts: str = ""
    subtype: str | None = None
    thread_ts: str | None = None
    user: str | None = None
    bot_id: str | None = None
    parent_user_id: str | None = None
    text: str = ""
    attachments: tuple[Attachment, ...] | None = None
    files: tuple[File, ...] | None = None

    def readable(self, text: str, name_of: _NameOf = lambda _: None) -> str:
        files = (file.description for file in self.files or ())
        return with_attachments(plain_text(text, name_of), files)


class MessageEvent(Message, frozen=True):
    channel: str = ""
    message: Message | None = None
    previous_message: Message | None = None


def people_in(event: MessageEvent) -> list[str]:
    """The ids of the person who wrote a message, and then of those whom it mentions."""
    message = event.message or event
    if message.bot_id or not message.user:
        return []
    return [message.user, *re.findall(r"<@(\w+)>", message.text)]


def as_updates(
    event: MessageEvent, bot: str, direct_chats: tuple[str, ...], name_of: _NameOf
) -> Iterator[Update]:
    """What a message forwards, and then its sender's own words, which get the one answer."""
    own = as_update(event, bot, direct_chats, name_of)
    # An edit changes only the comment, so what matters is that a message has come or gone.
    is_gone = event.subtype == "message_deleted" or (
        event.message is not None and event.message.subtype == "tombstone"
    )
    message = event.previous_message if is_gone else event
    shares = [each for each in (message and message.attachments) or () if each.is_share]
    text = "\n\n".join(each.text for each in shares if each.text)
    # A stand-in for the text, as a mention in another's words addresses nobody here.
    if text and (
        update := as_update(replace(event, text="-", files=None), bot, direct_chats, name_of)
    ):
        update = replace(
            update,
            id=f"{update.id}-shared",
            message_id=f"{update.message_id}-shared",
            text="" if is_gone else plain_text(text)[: MAX_UPDATE_CHARACTERS // 2],
            directed=update.directed and own is None,
            is_follow_up=False,
        )
        yield forwarded(update, shares[0].author_name if len(shares) == 1 else None)
    if own:
        yield own


def as_update(
    event: MessageEvent, bot: str, direct_chats: tuple[str, ...], name_of: _NameOf
) -> Update | None:
    """The event as an `Update`, or None unless a person sent, changed or deleted something."""
    before, after = event.previous_message, event.message
    if event.subtype == "message_changed" and after and after.subtype != "tombstone":
        # A link's preview, or a first reply, also counts as a change.
        if before and before.text == after.text:
            return None
        message, is_gone = after, not (after.text or after.files)
    elif event.subtype in ("message_changed", "message_deleted") and before:
        message, is_gone = before, True
    else:
        message, is_gone = event, False
    if message.subtype not in _SPEECH or message.bot_id or message.user in (None, bot, "USLACKBOT"):
        return None
    if not (message.text or message.files or is_gone):
        return None

    is_new, is_private = message is event, event.channel.startswith("D")
    # In a channel, each message starts a thread. In a direct chat, only a reply does.
    thread = message.thread_ts or message.ts
    is_unthreaded = is_private and thread == message.ts
    mention = rf"<@{re.escape(bot)}(?:\|[^<>]*+)?>"
    request = re.sub(rf"^\s*+{mention}[\s,:]*+(?=.)", "", message.text)
    is_mention = re.search(mention, message.text) is not None
    return Update(
        # A mention comes twice, as two events that share only the message's ts.
        id=event.ts if is_new else f"{event.subtype} {event.ts}",
        topic=f"slack:{event.channel}" if is_unthreaded else f"slack:{event.channel}:{thread}",
        message_id=message.ts,
        text="" if is_gone else message.readable(request, name_of),
        sender=message.user,
        kind="message" if is_new else "deletion" if is_gone else "edit",
        directed=is_private
        or event.channel in direct_chats
        or message.parent_user_id == bot
        or is_mention,
        is_mention=is_mention,
        at=float(message.ts),
        # "@bob, what do you think?" is for Bob, whoever the bot was talking to.
        is_follow_up=thread != message.ts and not re.match(r"\s*+<[@!]", message.text),
    )


def replied_to(parent: Message, bot: str) -> core.Message:
    if parent.user == bot:
        return core.Message(parent.ts, "agent", parent.readable(parent.text))
    author: core.Author = "system" if parent.bot_id else "user"
    return core.Message(parent.ts, author, parent.readable(parent.text), parent.user)


def plain_text(text: str, name_of: _NameOf = lambda _: None) -> str:
    """A message as its readers see it. `name_of` gives the name for a user's id."""

    def readable(markup: re.Match[str]) -> str:
        target, label = markup[1], markup[2]
        if target[0] not in "@#!":
            return f"{label} ({target})" if label and label not in target else label or target
        name = label or name_of(target[1:]) or target[1:]
        return ("#" if target[0] == "#" else "@") + name.lstrip("@")

    text = _MARKUP.sub(readable, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
