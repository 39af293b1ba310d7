"""Slack: its Events API in, its Web API out, and people's names, which its events leave out."""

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

from instar_adapters.anyio import Driver
from instar_adapters.chat._http import Api, mended, secret
from instar_adapters.chat._platform import Button, ChatError, Forged, Intake, StyledPlatform, logger
from instar_adapters.chat._slack_events import (
    Message,
    MessageEvent,
    as_updates,
    people_in,
    replied_to,
)
from instar_adapters.settings.chat import SlackSettings
from instar_proto.errors import StateError, UsageError
from instar_proto.inbox import Run, Update
from instar_proto.text import one_line, redact
from instar_proto.times import HOUR

if TYPE_CHECKING:
    import httpx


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
        self._line = anyio.Lock()

    def of(self, user: str | None) -> str | None:
        return self._known.get(user or "", (None, 0))[0]

    def mention(self, user: str) -> str | None:
        """A user's name as one word, so that it adds no request to a message that mentions it."""
        return "_".join(re.findall(r"\w+", self.of(user) or "")) or None

    async def look_up(self, users: list[str]) -> None:
        """Events take turns, so that none overtakes one that waits for a name."""
        with anyio.move_on_after(_LOOKUP_SECONDS):
            async with self._line:
                for user in list(dict.fromkeys(users))[:_MOST_FOR_AN_EVENT]:
                    is_due = self._known.get(user, (None, 0))[1] <= self._now()
                    if is_due and re.fullmatch("[A-Z0-9]{1,40}", user):
                        await self._ask(user)

    async def _ask(self, user: str) -> None:
        self._known[user] = (self._known.pop(user, (None, 0))[0], self._now() + _RETRY_SECONDS)
        if len(self._known) > _MOST_KEPT:
            del self._known[next(iter(self._known))]
        with suppress(ChatError, ValueError, RecursionError):
            # This method takes its argument from the query, and not from a JSON body.
            response = await self._api.post(f"users.info?user={user}", {"user": user})
            found = msgspec.json.decode(mended(response.content), type=_UserInfo).user
            profile = found.profile
            name = profile.display_name or profile.real_name or found.real_name or found.name
            self._known[user] = (one_line(name or "", _NAME_CHARACTERS) or None, self._now() + HOUR)


_TOPIC = re.compile(r"slack:([A-Z0-9]+)(?::([0-9]+\.[0-9]+))?")
_FRESH_SECONDS = 300
_PARENT_SECONDS = 1.0
"""Of the three in which Slack wants an event answered."""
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
"""How their names start: a read-only channel, for one, is `restricted_action_read_only_channel`."""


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
        self._api = Api(driver, "Slack", settings.base_url.rstrip("/"), _wait_hint, headers)
        self._names = Names(self._api, driver.clock.now)
        self._bot: _Response | None = None
        if settings.operator_chat is not None:
            self.operator_topic = f"slack:{settings.operator_chat}"

    async def send(
        self, topic: str, text: str, buttons: Sequence[Button] = (), runs: Sequence[Run] = ()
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
            request = msgspec.json.decode(mended(body), type=_Request)
        except (ValueError, RecursionError):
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
        """An event that can never be stored is skipped, or Slack would count us as failing."""
        try:
            if msgspec.json.decode(body, type=_Typed).type in ("message", "app_mention"):
                event = msgspec.json.decode(body, type=MessageEvent)
                bot = (await self._me()).user_id
                await self._names.look_up([user for user in people_in(event) if user != bot])
                chats, names = self._settings.direct_chats, self._names
                for update in as_updates(event, bot, chats, names.mention):
                    named = replace(update, sender_name=names.of(update.sender))
                    await intake.put(await self._with_parent(named, event, bot))
        except StateError:
            raise  # We are shutting down, and the event is not at fault.
        except ValueError as error:
            logger.warning("skipped a malformed Slack event: %s", type(error).__name__)

    async def _with_parent(self, update: Update, event: MessageEvent, bot: str) -> Update:
        """A thread's first reply answers its parent, which its topic may never have had."""
        is_elsewhere = event.parent_user_id == bot or event.channel.startswith("D")
        if is_elsewhere and event.thread_ts not in (None, event.ts):
            query = urlencode({"channel": event.channel, "ts": event.thread_ts, "limit": 2})
            with suppress(ChatError), self._clock.move_on_after(_PARENT_SECONDS):
                said = (await self._call(f"conversations.replies?{query}")).messages
                if [message.ts for message in said[:2]] == [event.thread_ts, event.ts]:
                    return replace(update, replies_to=replied_to(said[0], bot))
        return update

    async def _me(self) -> _Response:
        if self._bot is None:
            self._bot = await self._call("auth.test")
        return self._bot

    async def _call(self, method: str, **arguments: Any) -> _Response:
        response = await self._api.post(method, arguments)
        try:
            answer = msgspec.json.decode(response.content, type=_Response)
        except ValueError:
            answer = _Response(False, "the answer is not the Web API's")
        if not answer.ok:
            reason = one_line(redact(answer.error), 200)
            message = f"Slack {method} got {response.status_code}: {reason}"
            raise ChatError(message, permanent=answer.error.startswith(_PERMANENT_ERRORS))
        return answer


def _blocks(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """The runs as rich text blocks, in which nothing is parsed, so no word becomes a mention."""

    def section_of(run: Run) -> str:
        kinds = (kind for style, kind in _SECTIONS.items() if style in run.styles)
        return next(kinds, "rich_text_section")

    def elements(run: Run) -> Iterator[dict[str, Any]]:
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


def _wait_hint(response: "httpx.Response") -> float:
    return float(response.headers.get("retry-after", 1))
