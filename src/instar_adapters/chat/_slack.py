"""Slack's Events API in, and its Web API out."""

import hmac
import html
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from instar_adapters.anyio import Driver
from instar_adapters.chat._http import Api, mended, secret
from instar_adapters.chat._platform import Button, ChatError, Forged, Intake, Platform, logger
from instar_adapters.chat._slack_events import MessageEvent, as_updates, people_in
from instar_adapters.chat._slack_names import Names
from instar_adapters.settings.chat import SlackSettings
from instar_proto.errors import StateError, UsageError
from instar_proto.text import one_line, redact

if TYPE_CHECKING:
    import httpx

_TOPIC = re.compile(r"slack:([A-Z0-9]+)(?::([0-9]+\.[0-9]+))?")
_FRESH_SECONDS = 300
_PERMANENT_ERRORS = (
    "cannot_reply_to_message",
    "channel_not_found",
    "is_archived",
    "msg_too_long",
    "no_text",
    "not_in_channel",
    "restricted_action",
)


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


class Slack(Platform):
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

    async def send(self, topic: str, text: str, buttons: Sequence[Button] = ()) -> str:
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
                    await intake.put(replace(update, sender_name=names.of(update.sender)))
        except StateError:
            raise  # We are shutting down, and the event is not at fault.
        except ValueError as error:
            logger.warning("skipped a malformed Slack event: %s", type(error).__name__)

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
            raise ChatError(message, permanent=answer.error in _PERMANENT_ERRORS)
        return answer


def _wait_hint(response: "httpx.Response") -> float:
    return float(response.headers.get("retry-after", 1))
