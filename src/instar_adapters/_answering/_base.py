"""What both kinds of agent do."""

from abc import ABC, abstractmethod

from instar_proto.conversation import TurnContext
from instar_proto.errors import InstarError
from instar_proto.message import Author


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
