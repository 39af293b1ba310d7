"""Any server with OpenAI's `/v1/embeddings`, reached as a chat model's server is."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from instar_adapters.anyio import Clock
from instar_adapters.embedders._embedder import Embedder, EmbedderFailed
from instar_adapters.models._http import is_malformed
from instar_adapters.models._openai import OpenAIDoor
from instar_proto.internal.routing import DoorSettings
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult


class _Embedding(Struct):
    embedding: list[float]
    index: int = 0


class _Embeddings(Struct):
    data: list[_Embedding]


class _EmbeddingsDoor(OpenAIDoor):
    """A door whose prompt is a JSON list of texts, and whose answer is a JSON list of vectors."""

    def url(self) -> str:
        return f"{self.base_url}/embeddings"

    def request(self, prompt: Prompt, model: str, *without: object) -> dict[str, Any]:
        texts = msgspec.json.decode(prompt.user)
        return {"model": model, "input": texts, "encoding_format": "float"}

    def read(self, body: bytes) -> DoorResult:
        rows = sorted(msgspec.json.decode(body, type=_Embeddings).data, key=lambda row: row.index)
        return DoorResult("ok", msgspec.json.encode([row.embedding for row in rows]).decode())


class OpenAIEmbedder(Embedder):
    def __init__(self, name: str, settings: DoorSettings, clock: Clock) -> None:
        super().__init__(name)
        self._door = _EmbeddingsDoor(replace(settings, temperature=None, extra_body={}), clock)

    async def embed(self, texts: list[str]) -> list[list[float]]:
        listed = msgspec.json.encode(texts).decode()
        result = await self._door.ask(Prompt("embeddings", "", listed, {}), "fast")
        if result.text is not None:
            return msgspec.json.decode(result.text, type=list[list[float]])
        # Servers limit a batch, each in its own way.
        if (result.rejected or is_malformed(result)) and (half := len(texts) // 2):
            return await self.embed(texts[:half]) + await self.embed(texts[half:])
        raise EmbedderFailed(result.detail or result.outcome)

    async def aclose(self) -> None:
        await self._door.aclose()
