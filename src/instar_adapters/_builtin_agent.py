"""The agent that `[agent]` names, a model or a URL, and the area that has it answer the chats."""

import logging
import os
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from instar_adapters._area import Area, Check, Wiring
from instar_adapters._http import decode_body, new_client, read_body
from instar_adapters.anyio import Clock
from instar_adapters.areas.chats import ChatsArea
from instar_adapters.config import Config, read_small_file
from instar_adapters.models import open_door
from instar_adapters.models._tracing import ask_traced
from instar_adapters.settings import AgentSettings
from instar_proto import flow
from instar_proto.conversation import TurnContext
from instar_proto.errors import ConfigError, InstarError, TaskFailed, UsageError
from instar_proto.inbox import Delayed, Inbox, Update
from instar_proto.internal.conversation import agent_prompt as prompts
from instar_proto.internal.routing import DoorSettings, check_models
from instar_proto.message import Author, Message
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult, RoutingSettings

if TYPE_CHECKING:
    import httpx

logger = logging.getLogger("instar.agent")

_MAX_REPLY_BYTES = 1024 * 1024
_HISTORY = 20
_DRAFTS = 3
_GATE_SECONDS = 300
_CHECK_SECONDS = 60


class NoAnswer(InstarError):
    """Raised if the agent fails. Its message goes to the log, so it quotes nobody."""


class Answerer(ABC):
    """The configured agent, of either kind."""

    @abstractmethod
    async def draft(self, author: Author, context: str, text: str, turn: TurnContext) -> str:
        """Give a draft, blank for silence, or raise `NoAnswer`. The caller keeps the time limit."""

    @abstractmethod
    async def check(self) -> str:
        """Try the agent, and give its line for `doctor`, or raise `NoAnswer`."""

    @abstractmethod
    async def aclose(self) -> None: ...


def chatting_door(models: RoutingSettings, spec: str) -> DoorSettings:
    """The settings of a door that is to answer in free text. Raises `ConfigError`."""
    door = models.door(spec)
    check_models(spec, door)
    if door.kind in ("offline", "callable"):
        raise ConfigError(f"{spec!r} cannot chat; name a model, as in openai:MODEL")
    return replace(door, structured=False)


class ModelAnswerer(Answerer):
    """A model, with the user's system prompt or ours."""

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


class _Reply(msgspec.Struct):
    text: str | None


def _shown(said: Message) -> dict[str, str | None]:
    return {"author": said.author, "sender": said.sender, "text": said.text}


class UrlAnswerer(Answerer):
    """A URL of the user's, which gets each turn as JSON."""

    def __init__(self, settings: AgentSettings) -> None:
        self._url = url = settings.url or ""
        headers = {"content-type": "application/json"}
        if name := settings.api_key_env:
            key = os.environ.get(name, "").strip()
            if not (key and key.isascii() and key.isprintable()):
                raise ConfigError(f"[agent]: {name} is {'malformed' if key else 'not set'}")
            headers["authorization"] = f"Bearer {key}"
        self._client = new_client(url, headers)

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
            return decode_body(body, _Reply).text or ""
        except ValueError:
            if is_plain:
                return body.decode(response.encoding or "utf-8", errors="replace")
            raise NoAnswer(f'{self._url} gave neither {{"text": ...}} nor text/plain') from None

    async def check(self) -> str:
        # A made-up turn might set its tools to work.
        await self._call("OPTIONS", None)
        return f"{self._url} can be reached; it was sent no turn"

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _call(self, method: str, content: bytes | None) -> tuple["httpx.Response", bytes]:
        import httpx

        try:
            async with self._client.stream(method, self._url, content=content) as response:
                body = await read_body(response.aiter_bytes(), _MAX_REPLY_BYTES)
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise NoAnswer(f"{self._url} gave no whole answer ({type(error).__name__})") from None
        if body is None:
            raise NoAnswer(f"{self._url} gave over 1 MB")
        return response, body.removeprefix(BOM_UTF8)


def with_agent(config: Config) -> Config:
    """The config with a longer default history if `[agent]` is on, as that agent keeps none."""
    if not config.agent.enabled or config.topics.history is not None:
        return config
    return replace(config, topics=replace(config.topics, history=_HISTORY))


def hears_chat(config: Config) -> bool:
    return any(each.enabled and each.updates != "off" for each in (config.telegram, config.slack))


class Answering(Area):
    """Has the configured agent answer the chats, and checks it for `doctor`."""

    def __init__(self, wiring: Wiring, chats: ChatsArea) -> None:
        super().__init__(wiring)
        self._settings = self._config.agent
        self._chats = chats

    def _install(self) -> None:
        # A one-off command answers nobody, so it needs neither the prompt nor the key.
        if self._settings.enabled and self._driver.is_worker:
            limit = _DRAFTS * self._settings.timeout + _GATE_SECONDS
            answer = partial(self._answer, self._open())
            try:
                self._chats.on_message(answer, timeout=limit)
            except UsageError:
                raise ConfigError("the program handles messages itself; remove [agent]") from None

    def _open(self) -> Answerer:
        agent: Answerer = (
            UrlAnswerer(self._settings)
            if self._settings.url
            else ModelAnswerer(self._config, self._driver.clock)
        )
        self._driver.closers.push_async_callback(agent.aclose)
        return agent

    async def _answer(self, agent: Answerer, update: Update) -> None:
        async def draft(context: str, text: str, turn: TurnContext) -> str:
            with self._driver.clock.move_on_after(self._settings.timeout):
                return await agent.draft(update.author, context, text, turn)
            raise NoAnswer(f"no answer in {self._settings.timeout:g} s")

        try:
            chats = self._chats
            await (chats.reply(update, draft) if update.directed else chats.receive(update))
        except NoAnswer as error:
            logger.warning("the agent failed in %s: %s", update.topic, error)
            await self._driver.run(flow.send(Inbox, update.topic, Delayed()))
            raise TaskFailed("agent-failed") from None

    async def _checks(self) -> list[Check]:
        if not self._settings.enabled:
            return []
        checks = [await self._check_agent()]
        if not hears_chat(self._config):
            fix = "set enabled = true in [telegram] or [slack], with updates not off"
            checks.append(Check("agent's chats", "warning", "no chat reaches the agent", fix))
        return checks

    async def _check_agent(self) -> Check:
        limit = min(self._settings.timeout, _CHECK_SECONDS)
        detail = f"no answer in {limit:g} s"
        try:
            with self._driver.clock.move_on_after(limit):
                return Check("agent", "ok", await self._open().check())
        except (ConfigError, NoAnswer) as error:
            detail = str(error)
        return Check("agent", "error", detail, "check [agent], and that what it names is running")
