"""Embedders, which turn texts into vectors so that items can be found by meaning.

There are three: a user's function, a model in this process, and a server. `Embedding` runs the
core's `Embed` tasks on the one that the settings name.
"""

import json
import logging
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
from msgspec.structs import replace

from instar_adapters._area import Area, Check, Wiring
from instar_adapters.anyio import Clock
from instar_adapters.config import Config
from instar_adapters.models._refusal import is_malformed
from instar_proto.errors import ConfigError, InstarError, TaskFailed
from instar_proto.internal.routing import DoorSettings
from instar_proto.internal.topics import embed_stored, try_embedder
from instar_proto.questions import Prompt
from instar_proto.routing import RoutingSettings
from instar_proto.topics import events

__all__: list[str] = []


EmbedFunction: TypeAlias = Callable[[list[str]], Awaitable[Sequence[Sequence[float]]]]
"""Gives a vector for each text, in order. They all have one length."""


class EmbedderFailed(InstarError):
    """An embedder's failure. The message is our own, so it quotes no text and no key."""


class Embedder(ABC):
    """A source of vectors for texts."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    async def embed(self, texts: list[str]) -> list[list[float]]:
        """Try once. The caller keeps the time limit, by cancelling. Raises `EmbedderFailed`."""

    async def aclose(self) -> None:  # noqa: B027
        """Release what calls share."""


class FunctionEmbedder(Embedder):
    """A function of the user's."""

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


_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_MODEL, _TOKENIZER = "onnx/model.onnx", "tokenizer.json"
_PACKAGES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
_TRUNCATION = {"max_length": 256, "direction": "Right", "strategy": "LongestFirst", "stride": 0}
_LOAD_WAIT_SECONDS = 30


class LocalEmbedder(Embedder):
    """all-MiniLM-L6-v2 on ONNX Runtime, in this process. It needs the extra `local`."""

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
    """The tokenizer, set up by editing its JSON, as the calls for that changed in release 1.0."""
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


class OpenAIEmbedder(Embedder):
    """Any server with OpenAI's `/v1/embeddings`, reached as a chat model's server is."""

    def __init__(self, name: str, settings: DoorSettings, clock: Clock) -> None:
        from instar_adapters.models._apis import EmbeddingsDoor  # It loads httpx.

        super().__init__(name)
        self._door = EmbeddingsDoor(replace(settings, temperature=None, extra_body={}), clock)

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


logger = logging.getLogger("instar.models")

_CHECK_SECONDS = 10
_REST_SECONDS = 30
_MEANWHILE = "until then, items are found by their words"


def with_embedder(config: Config, embed: str | EmbedFunction | None) -> Config:
    """The settings with `embed=` folded in."""
    if embed is None:
        return config
    if not (isinstance(embed, str) or callable(embed)):
        raise ConfigError('embed must be "openai:MODEL", "local" or an async function')
    name = embed.strip() if isinstance(embed, str) else "callable"
    return replace(config, models=replace(config.models, embed=name))


def _open(
    settings: RoutingSettings, clock: Clock, embed: str | EmbedFunction | None
) -> Embedder | None:
    """The embedder that is named, if any, not yet connected or loaded. Raises `ConfigError`."""
    if callable(embed):
        return FunctionEmbedder(embed)
    if settings.embed is None or settings.embed == "callable":
        return None
    kind, _, folder = settings.embed.partition(":")
    if kind == "local":
        return LocalEmbedder(folder or None)
    return OpenAIEmbedder(settings.embed, settings.door(settings.embed), clock)


class Embedding(Area):
    """Runs the core's `Embed` tasks, and checks the embedder for `doctor`."""

    def __init__(self, wiring: Wiring, embed: str | EmbedFunction | None) -> None:
        super().__init__(wiring)
        self._embedder = _open(self._config.models, self._driver.clock, embed)
        self._trouble: str | None = None
        self._lengths: set[int] = set()
        self._gave_up_at = self._waited = 0.0

    def _install(self) -> None:
        if self._embedder:
            self._driver.handle(events.Embed, self._embed)
            self._driver.closers.push_async_callback(self._embedder.aclose)

    async def _start(self) -> None:
        if self._embedder and self._config.topics.enabled and self._driver.is_worker:
            self._driver.spawn(self._driver.run, embed_stored())

    async def _embed(self, task: events.Embed) -> tuple[str, list[list[float]]]:
        assert self._embedder
        start = self._driver.clock.now()
        if task.seconds <= self._waited and 0 <= start - self._gave_up_at < _REST_SECONDS:
            # It has just timed out, and a turn would otherwise wait again at each of its steps.
            raise TaskFailed("timeout")
        try:
            vectors = await self._embedder.embed(list(task.texts))
        except anyio.get_cancelled_exc_class():
            if (now := self._driver.clock.now()) - start >= 0.9 * task.seconds:
                self._gave_up_at, self._waited = now, task.seconds
            raise
        except EmbedderFailed as failure:
            if str(failure) != self._trouble:
                logger.warning("the embedder %s failed: %s", self._embedder.name, failure)
            self._trouble = str(failure)
            raise TaskFailed("error") from None
        self._trouble, self._waited = None, 0
        self._lengths.update(map(len, vectors[:1]))
        return self._embedder.name, vectors

    async def _checks(self) -> list[Check]:
        if self._embedder is None:
            return []
        name, wait = f"embedder {self._embedder.name}", self._config.topics.embed_wait
        try:
            found = await self._driver.run(try_embedder(_CHECK_SECONDS))
        except TaskFailed as failure:
            detail = {
                "timeout": f"no answer in {_CHECK_SECONDS} s",
                "bad_output": "it did not give each text a vector of finite numbers, of one length",
            }.get(failure.reason, self._trouble or "it failed")
            return [Check(name, "error", detail, f"check [models] embed; {_MEANWHILE}")]
        detail = f"it gave {found.dimension} dimensions in {found.seconds:.2f} s"
        if not found.is_steady or len(self._lengths) > 1:
            fix = f"keep one model behind it. Items are embedded anew after a change; {_MEANWHILE}"
            return [Check(name, "warning", f"{detail}, but its dimension or model changes", fix)]
        if found.outdated_topics:
            detail += f"; the dimension or model has changed since {found.outdated_topics} topics'"
            fix = f"a running instance embeds them anew; {_MEANWHILE}"
            return [Check(name, "warning", f"{detail} items were embedded", fix)]
        if found.seconds > wait:
            fix = f"use a quicker one, or raise [topics] embed_wait from {wait:g}; {_MEANWHILE}"
            return [Check(name, "warning", f"{detail}, too slow for a turn", fix)]
        return [Check(name, "ok", detail)]
