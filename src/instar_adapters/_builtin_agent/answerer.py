"""What both kinds of agent do, and the door of the one that is a model."""

from abc import ABC, abstractmethod

from msgspec.structs import replace

from instar_proto.conversation import TurnContext
from instar_proto.errors import ConfigError, InstarError
from instar_proto.internal.routing import DoorSettings, check_models
from instar_proto.message import Author
from instar_proto.routing import RoutingSettings


class NoAnswer(InstarError):
    """The agent failed. Its message goes to the log, so it quotes nobody."""


class Answerer(ABC):
    @abstractmethod
    async def draft(self, author: Author, context: str, text: str, turn: TurnContext) -> str:
        """Blank for silence. The caller keeps the time limit. Raises `NoAnswer`."""

    @abstractmethod
    async def check(self) -> str:
        """Say what it is and that it is there, or raise `NoAnswer`."""

    @abstractmethod
    async def aclose(self) -> None: ...


def chatting_door(models: RoutingSettings, spec: str) -> DoorSettings:
    door = models.door(spec)
    check_models(spec, door)
    if door.kind in ("offline", "callable"):
        raise ConfigError(f"{spec!r} cannot chat; name a model, as in openai:MODEL")
    return replace(door, structured=False)
