"""The embedders: a user's function, a local model, and any server with OpenAI's API."""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any, TypeAlias

import anyio
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from instar_adapters.anyio import Clock
from instar_adapters.models._http import is_malformed
from instar_adapters.models._openai import OpenAIDoor
from instar_proto.errors import ConfigError, InstarError
from instar_proto.internal.routing import DoorSettings
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult, RoutingSettings

# The base class, and a user's function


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
        from instar_adapters.embedders._kinds import LocalEmbedder

        return LocalEmbedder(rest or None)
    from instar_adapters.embedders._kinds import OpenAIEmbedder

    return OpenAIEmbedder(settings.embed, settings.door(settings.embed), clock)


# The local model
#
# all-MiniLM-L6-v2 runs on ONNX Runtime, in this process. It needs the extra `local`.


_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_MODEL, _TOKENIZER = "onnx/model.onnx", "tokenizer.json"
_PACKAGES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
_TRUNCATION = {"max_length": 256, "direction": "Right", "strategy": "LongestFirst", "stride": 0}
_LOAD_WAIT_SECONDS = 30


class LocalEmbedder(Embedder):
    def __init__(self, folder: str | None) -> None:
        super().__init__("local")
        if not all(map(find_spec, _PACKAGES)):
            raise ConfigError(
                'embed = "local" needs an extra: pip install ".[local]", in the clone'
            )
        self._files = _files_in(Path(folder).expanduser()) if folder else None
        self._encode: Callable[[str], list[float]] | None = None
        self._loading = Lock()

    async def embed(self, texts: list[str]) -> list[list[float]]:
        return await anyio.to_thread.run_sync(self._embed, texts, abandon_on_cancel=True)

    def _embed(self, texts: list[str]) -> list[list[float]]:
        # A cancelled call's thread goes on, so threads must not pile up behind a slow download.
        if not self._loading.acquire(timeout=_LOAD_WAIT_SECONDS):
            raise EmbedderFailed("the model is still being downloaded")
        try:
            self._encode = self._encode or _load(*(self._files or _downloaded()))
        except Exception as error:
            where = "its folder" if self._files else f"{_REPOSITORY} on the Hugging Face hub"
            kind = type(error).__name__
            raise EmbedderFailed(f"the model could not be loaded from {where} ({kind})") from None
        finally:
            self._loading.release()
        return [self._encode(text) for text in texts]


def _files_in(folder: Path) -> tuple[Path, Path]:
    model = next((p for p in (folder / _MODEL, folder / "model.onnx") if p.is_file()), None)
    if model is None or not (folder / _TOKENIZER).is_file():
        raise ConfigError(f"embed: {folder} must hold model.onnx (or {_MODEL}) and {_TOKENIZER}")
    return model, folder / _TOKENIZER


def _downloaded() -> tuple[Path, Path]:
    hub = import_module("huggingface_hub")

    def fetch(name: str) -> Path:
        # The cache first, so that a start needs no network.
        cached = hub.try_to_load_from_cache(_REPOSITORY, name)
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(_REPOSITORY, name))

    return fetch(_MODEL), fetch(_TOKENIZER)


def _load(model: Path, vocabulary: Path) -> Callable[[str], list[float]]:
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # Its idle threads spin, beside the host's own work.
    session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return partial(_encode, session, _tokenizer(vocabulary))


def _tokenizer(file: Path) -> Any:
    """Release 1.0 of `tokenizers` changed its calls, but not the file, so the file is edited."""
    settings = json.loads(file.read_bytes()) | {"padding": None, "truncation": _TRUNCATION}
    tokenizer = import_module("tokenizers").Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _encode(session: Any, tokenizer: Any, text: str) -> list[float]:
    """The mean of the tokens' vectors. One text at a time needs no padding, and is no slower."""
    numpy = import_module("numpy")
    ids = numpy.array([tokenizer.encode(text).ids], dtype="int64")
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    tokens = session.run(None, {given.name: inputs[given.name] for given in session.get_inputs()})
    vector: list[float] = tokens[0][0].mean(axis=0).tolist()
    return vector


# OpenAI's `/v1/embeddings`
#
# It is reached as a chat model's server is.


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
