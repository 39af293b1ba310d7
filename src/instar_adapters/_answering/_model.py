"""A model as the agent, through one door."""

from pathlib import Path

from msgspec.structs import replace

from instar_adapters._answering._base import Answerer, NoAnswer
from instar_adapters.anyio import Clock
from instar_adapters.config import Config, read_small_file
from instar_adapters.models import open_door
from instar_adapters.models._tracing import ask_traced
from instar_proto.conversation import TurnContext
from instar_proto.conversation import _agent_prompt as prompts
from instar_proto.errors import ConfigError
from instar_proto.message import Author
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult, DoorSettings, RoutingSettings
from instar_proto.routing._doors import check_models


def chatting_door(models: RoutingSettings, spec: str) -> DoorSettings:
    door = models.door(spec)
    check_models(spec, door)
    if door.kind in ("offline", "callable"):
        raise ConfigError(f"{spec!r} cannot chat; name a model, as in openai:MODEL")
    return replace(door, structured=False)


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
