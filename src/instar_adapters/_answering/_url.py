"""A URL of the user's as the agent: the turn goes there as JSON, and the draft comes back."""

import os

import httpx
import msgspec

from instar_adapters._answering._base import Answerer, NoAnswer
from instar_adapters.chat._http import mended
from instar_adapters.models._api import is_local, new_client
from instar_adapters.settings.agent import AgentSettings
from instar_proto.conversation import TurnContext
from instar_proto.errors import ConfigError
from instar_proto.message import Author, Message

_MAX_REPLY_BYTES = 1024 * 1024


class _Reply(msgspec.Struct):
    text: str | None


def _shown(said: Message) -> dict[str, str | None]:
    return {"author": said.author, "sender": said.sender, "text": said.text}


class UrlAnswerer(Answerer):
    def __init__(self, settings: AgentSettings) -> None:
        self._url = url = settings.url or ""
        headers = {"content-type": "application/json"}
        if name := settings.api_key_env:
            key = os.environ.get(name, "").strip()
            if not (key and key.isascii() and key.isprintable()):
                raise ConfigError(f"[agent]: {name} is {'malformed' if key else 'not set'}")
            headers["authorization"] = f"Bearer {key}"
        direct = httpx.AsyncHTTPTransport() if is_local(url) else None
        self._client = new_client(headers, transport=direct)

    async def draft(self, author: Author, context: str, text: str, turn: TurnContext) -> str:
        request = {
            "topic": turn.topic,
            "messageId": turn.message_id,
            "channel": turn.channel,
            "sender": turn.sender,
            "author": author,
            "text": text,
            "briefing": context,
            "history": [_shown(said) for said in turn.turns],
            "repliesTo": turn.replies_to and _shown(turn.replies_to),
            "scopes": turn.scopes,
            "attempt": turn.attempt,
        }
        response, body = await self._call("POST", msgspec.json.encode(request))
        if not response.is_success:
            raise NoAnswer(f"{self._url} gave HTTP {response.status_code}")
        if not body.strip():
            return ""
        is_plain = response.headers.get("content-type", "").lower().startswith("text/plain")
        try:
            return msgspec.json.decode(mended(body), type=_Reply).text or ""
        except (ValueError, RecursionError):
            if is_plain:
                return body.decode(response.encoding or "utf-8", errors="replace")
            raise NoAnswer(f'{self._url} gave neither {{"text": ...}} nor text/plain') from None

    async def check(self) -> str:
        # A made-up turn might set its tools to work.
        await self._call("OPTIONS", None)
        return f"{self._url} can be reached; it was sent no turn"

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _call(self, method: str, content: bytes | None) -> tuple[httpx.Response, bytes]:
        body = bytearray()
        try:
            async with self._client.stream(method, self._url, content=content) as response:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _MAX_REPLY_BYTES:
                        raise NoAnswer(f"{self._url} gave over 1 MB")
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise NoAnswer(f"{self._url} gave no whole answer ({type(error).__name__})") from None
        return response, bytes(body).removeprefix(b"\xef\xbb\xbf")
