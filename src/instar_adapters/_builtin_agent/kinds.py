"""The two kinds of agent: a model, and a URL that gets the turn as JSON. Both need httpx."""

import os
from pathlib import Path

import httpx
import msgspec

from instar_adapters._builtin_agent.answerer import Answerer, NoAnswer, chatting_door
from instar_adapters.anyio import Clock
from instar_adapters.chat._http import mended
from instar_adapters.config import Config, read_small_file
from instar_adapters.models._door import open_door
from instar_adapters.models._http import is_local, new_client
from instar_adapters.models._tracing import ask_traced
from instar_adapters.settings.agent import AgentSettings
from instar_proto.conversation import TurnContext
from instar_proto.errors import ConfigError
from instar_proto.internal.conversation import agent_prompt as prompts
from instar_proto.message import Author, Message
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult


class ModelAnswerer(Answerer):
    def __init__(self, config: Config, clock: Clock) -> None:
        self._spec = (config.agent.model or "").strip()
        path = config.agent.system_prompt_file
        try:
            door = chatting_door(config.models, self._spec)
            written = read_small_file(Path(path)).strip() if path else ""
        except ConfigError as error:
            raise ConfigError(f"[agent]: {error}") from None
        self._instructions = written or prompts.DEFAULT_INSTRUCTIONS
        is_api = door.kind in ("openai", "anthropic")
        self._prompt = prompts.as_chat if is_api else prompts.as_one_text
        self._door = open_door(door, clock)

    async def draft(self, author: Author, context: str, text: str, turn: TurnContext) -> str:
        result = await self._ask(self._prompt(self._instructions, context, text, turn))
        if not (reply := prompts.without_thoughts(result.text or "")):
            raise NoAnswer(f"{self._spec}: {result.detail or 'the answer is empty'}")
        return reply

    async def check(self) -> str:
        result = await self._ask(self._prompt(self._instructions, "", "Hello", TurnContext("")))
        if result.outcome != "ok":
            said = f". It said: {result.server_text}" if result.server_text else ""
            raise NoAnswer(f"{self._spec}: {result.detail or result.outcome}{said}")
        return f"{self._spec} answers"

    async def aclose(self) -> None:
        await self._door.aclose()

    async def _ask(self, prompt: Prompt) -> DoorResult:
        return await ask_traced(self._door, prompt, "balanced")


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
