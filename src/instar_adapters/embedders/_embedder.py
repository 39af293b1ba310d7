"""What an embedder is, and the one that is a user's function."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

from instar_adapters.anyio import Clock
from instar_proto.errors import InstarError
from instar_proto.routing import RoutingSettings

EmbedFunction: TypeAlias = Callable[[list[str]], Awaitable[Sequence[Sequence[float]]]]
"""Gives a vector for each text, in order. They all have one length."""


class EmbedderFailed(InstarError):
    """An embedder's failure. The message is our own, so it quotes no text and no key."""


class Embedder(ABC):
    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    async def embed(self, texts: list[str]) -> list[list[float]]:
        """Try once. The caller keeps the time limit, by cancelling. Raises `EmbedderFailed`."""

    async def aclose(self) -> None:  # noqa: B027
        """Release what calls share."""


class FunctionEmbedder(Embedder):
    def __init__(self, function: EmbedFunction) -> None:
        super().__init__(f"function {getattr(function, '__name__', type(function).__name__)}")
        self._function = function

    async def embed(self, texts: list[str]) -> list[list[float]]:
        try:
            return [[float(value) for value in row] for row in await self._function(texts)]
        except Exception as error:
            kind = type(error).__name__
            raise EmbedderFailed(
                f"it raised, or is not async, or gave no vectors ({kind})"
            ) from None


def open_embedder(
    settings: RoutingSettings, clock: Clock, function: EmbedFunction | None
) -> Embedder | None:
    """The one that is named, if any. Nothing is connected or loaded yet. Raises `ConfigError`."""
    if function:
        return FunctionEmbedder(function)
    if settings.embed is None or settings.embed == "callable":
        return None
    kind, _, rest = settings.embed.partition(":")
    if kind == "local":
        from instar_adapters.embedders._local import LocalEmbedder

        return LocalEmbedder(rest or None)
    from instar_adapters.embedders._openai import OpenAIEmbedder

    return OpenAIEmbedder(settings.embed, settings.door(settings.embed), clock)
