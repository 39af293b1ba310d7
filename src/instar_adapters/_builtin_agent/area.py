"""Has the configured agent answer the chats, and checks it for `doctor`."""

import logging
from functools import partial

from msgspec.structs import replace

from instar_adapters._builtin_agent.answerer import Answerer, NoAnswer
from instar_adapters.areas.base import Area, Check, Wiring
from instar_adapters.areas.chats import ChatsArea
from instar_adapters.config import Config
from instar_proto import flow
from instar_proto.conversation import TurnContext
from instar_proto.errors import ConfigError, TaskFailed, UsageError
from instar_proto.inbox import Delayed, Inbox, Update

logger = logging.getLogger("instar.agent")

_HISTORY = 20
_DRAFTS = 3
_GATE_SECONDS = 300
_CHECK_SECONDS = 60


def with_agent(config: Config) -> Config:
    """The config with a longer default history if `[agent]` is on, as that agent keeps none."""
    if not config.agent.enabled or config.topics.history is not None:
        return config
    return replace(config, topics=replace(config.topics, history=_HISTORY))


def hears_chat(config: Config) -> bool:
    return any(each.enabled and each.updates != "off" for each in (config.telegram, config.slack))


class Answering(Area):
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
        from instar_adapters._builtin_agent.kinds import ModelAnswerer, UrlAnswerer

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
