"""Slack: what its events mean to us, people's names, which they leave out, and its Web API."""

import hmac
import html
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import anyio
import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from instar_adapters._http import decode_body
from instar_adapters.anyio import Driver
from instar_adapters.chat._api import Api, secret, skipping_malformed
from instar_adapters.chat._platform import (
    NOT_SHOWN,
    Button,
    ChatError,
    Forged,
    Intake,
    StyledPlatform,
)
from instar_adapters.settings import SlackSettings
from instar_proto import message as core
from instar_proto.errors import UsageError
from instar_proto.inbox import (
    MAX_UPDATE_CHARACTERS,
    StyledText,
    Update,
    forwarded,
    with_attachments,
)
from instar_proto.text import one_line, redact
from instar_proto.times import HOUR

if TYPE_CHECKING:
    import httpx


# Events
#
# Each class has only the fields that we read.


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


def _people_in(event: MessageEvent) -> list[str]:
    """The ids of the person who wrote a message, and then of those whom it mentions."""
    message = event.message or event
    if message.bot_id or not message.user:
        return []
    return [message.user, *re.findall(r"<@(\w+)>", message.text)]


def _as_updates(
    event: MessageEvent, bot: str, direct_chats: tuple[str, ...], name_of: _NameOf
) -> Iterator[Update]:
    """An update for what a message forwards, and then one for its sender's own words.

    Only the last of them is answered.
    """
    own = _as_update(event, bot, direct_chats, name_of)
    # An edit changes only the comment, so what matters is that a message has come or gone.
    is_gone = event.subtype == "message_deleted" or (
        event.message is not None and event.message.subtype == "tombstone"
    )
    message = event.previous_message if is_gone else event
    shares = [each for each in (message and message.attachments) or () if each.is_share]
    text = "\n\n".join(each.text for each in shares if each.text)
    # A stand-in for the text, as a mention in another's words addresses nobody here.
    if text and (
        update := _as_update(replace(event, text="-", files=None), bot, direct_chats, name_of)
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


def _as_update(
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


def _replied_to(parent: Message, bot: str) -> core.Message:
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


# People's names


_LOOKUP_SECONDS = 1.0
"""For all of one event's people, out of the three seconds that Slack gives us."""
_RETRY_SECONDS = 300.0
_MOST_FOR_AN_EVENT = 6
_MOST_KEPT = 10_000
_NAME_CHARACTERS = 40


class _Profile(Struct, frozen=True):
    display_name: str | None = None
    real_name: str | None = None


class _User(Struct, frozen=True):
    name: str | None = None
    real_name: str | None = None
    profile: _Profile = field(default_factory=_Profile)


class _UserInfo(Struct, frozen=True):
    user: _User


class Names:
    """A cache of `users.info`. A lookup that fails or is slow only leaves a person their id."""

    def __init__(self, api: Api, now: Callable[[], float]) -> None:
        self._api, self._now = api, now
        self._known: dict[str, tuple[str | None, float]] = {}
        """Each name, and when to ask again. The one asked about last comes last."""
        self._lock = anyio.Lock()

    def of(self, user: str | None) -> str | None:
        return self._known.get(user or "", (None, 0))[0]

    def mention(self, user: str) -> str | None:
        """A user's name as one word, so that it adds no request to a message that mentions it."""
        return "_".join(re.findall(r"\w+", self.of(user) or "")) or None

    async def look_up(self, users: list[str]) -> None:
        """Fetch the names that are due, for one event at a time, so that events stay in order."""
        with anyio.move_on_after(_LOOKUP_SECONDS):
            async with self._lock:
                for user in list(dict.fromkeys(users))[:_MOST_FOR_AN_EVENT]:
                    is_due = self._known.get(user, (None, 0))[1] <= self._now()
                    if is_due and re.fullmatch("[A-Z0-9]{1,40}", user):
                        await self._ask(user)

    async def _ask(self, user: str) -> None:
        self._known[user] = (self._known.pop(user, (None, 0))[0], self._now() + _RETRY_SECONDS)
        if len(self._known) > _MOST_KEPT:
            del self._known[next(iter(self._known))]
        with suppress(ChatError, ValueError):
            # This method takes its argument from the query, and not from a JSON body.
            response = await self._api.post(f"users.info?user={user}", {"user": user})
            found = decode_body(response.content, _UserInfo).user
            profile = found.profile
            name = profile.display_name or profile.real_name or found.real_name or found.name
            self._known[user] = (one_line(name or "", _NAME_CHARACTERS) or None, self._now() + HOUR)


# The Web API and the webhook


_TOPIC = re.compile(r"slack:([A-Z0-9]+)(?::([0-9]+\.[0-9]+))?")
_FRESH_SECONDS = 300
_PARENT_SECONDS = 1.0
"""For fetching a thread's parent, out of the same three seconds."""
_ADDRESS = re.compile(r"(https?://[^\s<>]*[^\s<>.,;:!?)'\"])")
_SECTIONS = {"pre": "rich_text_preformatted", "quote": "rich_text_quote"}
_PERMANENT_ERRORS = (
    "cannot_reply_to_message",
    "channel_not_found",
    "invalid_blocks",
    "is_archived",
    "msg_blocks_too_long",
    "msg_too_long",
    "no_text",
    "not_in_channel",
    "restricted_action",
)
"""Prefixes: a read-only channel, for one, gives `restricted_action_read_only_channel`."""


class _Request(Struct, frozen=True):
    type: str
    challenge: str = ""
    event: Raw = Raw(b"{}")


class _Typed(Struct, frozen=True):
    type: str = ""


class _Response(Struct, frozen=True):
    ok: bool
    error: str = ""
    ts: str = ""
    user: str = ""
    user_id: str = ""
    messages: tuple[Message, ...] = ()


class Slack(StyledPlatform):
    """A Slack app. Its topics are `slack:CHANNEL` and `slack:CHANNEL:THREAD_TS`."""

    name = "slack"

    def __init__(self, settings: SlackSettings, driver: Driver) -> None:
        self._settings = settings
        self._clock = driver.clock
        token = secret("SLACK_BOT_TOKEN", r"[\w.-]+", "the bot token, which starts with xoxb-")
        self._signing_secret = ""
        if settings.updates == "webhook":
            wanted = "the app's signing secret"
            self._signing_secret = secret("SLACK_SIGNING_SECRET", r"[!-~]+", wanted)
        headers = {"authorization": f"Bearer {token}"}
        self._api = Api(driver, "Slack", settings.base_url.rstrip("/"), _retry_after, headers)
        self._names = Names(self._api, driver.clock.now)
        self._bot: _Response | None = None
        if settings.operator_chat is not None:
            self.operator_topic = f"slack:{settings.operator_chat}"

    async def send(
        self, topic: str, text: str, buttons: Sequence[Button] = (), runs: Sequence[StyledText] = ()
    ) -> str:
        address = _TOPIC.fullmatch(topic)
        if address is None:
            raise UsageError("a Slack topic is slack:CHANNEL or slack:CHANNEL:THREAD_TS")
        if buttons:
            raise UsageError("buttons are not supported on Slack")
        sent = await self._call(
            "chat.postMessage",
            channel=address[1],
            thread_ts=address[2],
            text=html.escape(text, quote=False),  # Or a draft could hold <!channel>.
            blocks=_blocks(runs) if runs else None,
            mrkdwn=False,
            unfurl_links=False,
            unfurl_media=False,
        )
        return sent.ts

    async def create_topic(self, chat: str, name: str) -> str:
        return f"{chat}:{await self.send(chat, name)}"

    async def check(self) -> str:
        return f"signed in as @{(await self._me()).user}"

    async def listen(self, intake: Intake) -> None:
        """Learn our own id now, so that no event's three seconds are spent on it."""
        await self._me()

    async def webhook(self, headers: Mapping[str, str], body: bytes, intake: Intake) -> str:
        if not self._signing_secret:
            return await super().webhook(headers, body, intake)
        self._verify(headers, body)
        try:
            request = decode_body(body, _Request)
        except ValueError:
            raise UsageError("the body is not a Slack event") from None
        if request.type == "url_verification":
            return request.challenge
        if request.type == "event_callback":
            await self._take(request.event, intake)
        return ""

    def _verify(self, headers: Mapping[str, str], body: bytes) -> None:
        timestamp = headers.get("x-slack-request-timestamp", "")
        if not re.fullmatch("[0-9]{1,12}", timestamp):
            raise Forged("the request has no timestamp")
        signed = b"v0:%b:%b" % (timestamp.encode(), body)
        expected = "v0=" + hmac.digest(self._signing_secret.encode(), signed, "sha256").hex()
        if not hmac.compare_digest(
            headers.get("x-slack-signature", "").encode(), expected.encode()
        ):
            raise Forged("the signature is wrong")
        if abs(self._clock.now() - int(timestamp)) > _FRESH_SECONDS:
            raise Forged(f"the timestamp is over {_FRESH_SECONDS} seconds from this machine's time")

    async def _take(self, body: Raw, intake: Intake) -> None:
        with skipping_malformed("Slack event"):
            if msgspec.json.decode(body, type=_Typed).type in ("message", "app_mention"):
                event = msgspec.json.decode(body, type=MessageEvent)
                bot = (await self._me()).user_id
                await self._names.look_up([user for user in _people_in(event) if user != bot])
                chats, names = self._settings.direct_chats, self._names
                for update in _as_updates(event, bot, chats, names.mention):
                    named = replace(update, sender_name=names.of(update.sender))
                    await intake.put(await self._with_parent(named, event, bot))

    async def _with_parent(self, update: Update, event: MessageEvent, bot: str) -> Update:
        """The update, quoting its thread's parent if it is the first reply: its topic lacks it."""
        is_elsewhere = event.parent_user_id == bot or event.channel.startswith("D")
        if is_elsewhere and event.thread_ts not in (None, event.ts):
            query = urlencode({"channel": event.channel, "ts": event.thread_ts, "limit": 2})
            with suppress(ChatError), self._clock.move_on_after(_PARENT_SECONDS):
                said = (await self._call(f"conversations.replies?{query}")).messages
                if [message.ts for message in said[:2]] == [event.thread_ts, event.ts]:
                    return replace(update, replies_to=_replied_to(said[0], bot))
        return update

    async def _me(self) -> _Response:
        if self._bot is None:
            self._bot = await self._call("auth.test")
        return self._bot

    async def _call(self, method: str, **arguments: Any) -> _Response:
        response = await self._api.post(method, arguments)
        try:
            answer = decode_body(response.content, _Response)
        except ValueError:
            answer = _Response(False, "the answer is not the Web API's")
        if not answer.ok:
            reason = one_line(redact(answer.error), 200)
            message = f"Slack {method} got {response.status_code}: {reason}"
            raise ChatError(message, permanent=answer.error.startswith(_PERMANENT_ERRORS))
        return answer


def _blocks(runs: Sequence[StyledText]) -> list[dict[str, Any]]:
    """The runs as rich text blocks, in which nothing is parsed, so no word becomes a mention."""

    def section_of(run: StyledText) -> str:
        kinds = (kind for style, kind in _SECTIONS.items() if style in run.styles)
        return next(kinds, "rich_text_section")

    def elements(run: StyledText) -> Iterator[dict[str, Any]]:
        style = {name: True for name in run.styles if name not in _SECTIONS}
        is_whole = run.url or {"code", "pre"} & set(run.styles)
        for n, text in enumerate([run.text] if is_whole else _ADDRESS.split(run.text)):
            url = text if n % 2 else run.url
            element = {"type": "link" if url else "text", "text": text, "url": url, "style": style}
            if text:
                yield {key: value for key, value in element.items() if value}

    sections = [
        {"type": kind, "elements": [element for run in group for element in elements(run)]}
        for kind, group in groupby(runs, section_of)
    ]
    return [{"type": "rich_text", "elements": sections}]


def _retry_after(response: "httpx.Response") -> float:
    return float(response.headers.get("retry-after", 1))
